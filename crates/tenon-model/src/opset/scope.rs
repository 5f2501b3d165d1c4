//! What can be known of the values that a node sees.

use std::collections::HashMap;

use tenon_tensor::{DType, Tensor};

use crate::proto::{Graph, Node, ValueInfo};
use crate::weights::Stored;
use crate::{Dim, ValueType};

/// Operators whose first output has the element type of their first input.
const KEEPING_TYPE: &str = "Abs Add AveragePool BatchNormalization Ceil Clip Concat Conv ConvTranspose Cos \
    DepthToSpace Div Dropout Elu Erf Exp Expand Flatten Floor GRU Gather Gemm GlobalAveragePool GlobalMaxPool \
    HardSigmoid Identity InstanceNormalization LRN LSTM LeakyRelu Log LogSoftmax MatMul Max MaxPool Mean Min Mul \
    Neg PRelu Pad Pow RNN Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu \
    Reshape Resize Selu Sigmoid Sign Sin Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh \
    Tile Transpose Unsqueeze Upsample";

/// The values of one graph as it was, and of those around it.
pub(super) struct Scope<'a> {
    stored: HashMap<&'a str, Stored<'a>>,
    declared: HashMap<&'a str, &'a ValueInfo>,
    makers: HashMap<&'a str, &'a Node>,
    outer: Option<&'a Scope<'a>>,
    /// Only the main graph's types are learnt.
    learnt: Option<&'a dyn Fn(&str) -> ValueType>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(graph: &'a Graph, outer: Option<&'a Scope<'a>>) -> Self {
        let declared = graph.inputs.iter().chain(&graph.outputs).chain(&graph.value_info);
        Self {
            stored: graph.stored().collect(),
            declared: declared.map(|info| (info.name.as_str(), info)).collect(),
            makers: graph.nodes.iter().flat_map(|node| node.made().map(move |name| (name, node))).collect(),
            outer,
            learnt: None,
        }
    }

    pub(super) fn main(graph: &'a Graph, types: &'a dyn Fn(&str) -> ValueType) -> Self {
        Self { learnt: Some(types), ..Self::new(graph, None) }
    }

    pub(super) fn constant(&self, name: &str) -> Option<Tensor> {
        self.owner(name)?.stored.get(name)?.tensor().ok()
    }

    pub(super) fn dims(&self, name: &str) -> Option<Vec<Dim>> {
        self.tensor_type(name)?.1
    }

    pub(super) fn dtype<'n>(&'n self, mut name: &'n str) -> Option<DType> {
        // Looking only outwards, the walk can't come back to a name.
        let mut scope = self;
        loop {
            scope = scope.owner(name)?;
            if let Some((dtype, _)) = scope.tensor_type(name) {
                return Some(dtype);
            }
            let maker = scope.makers.get(name)?;
            name = match maker.standard_op() {
                "Cast" => return DType::from_onnx_code(maker.int("to")?),
                "Where" => maker.input(1),
                op if maker.output(0) == name && KEEPING_TYPE.split(' ').any(|own| own == op) => {
                    maker.input(0)
                }
                _ => return None,
            };
        }
    }

    fn owner(&self, name: &str) -> Option<&Self> {
        std::iter::successors(Some(self), |scope| scope.outer).find(|scope| {
            scope.stored.contains_key(name)
                || scope.makers.contains_key(name)
                || scope.declared.contains_key(name)
        })
    }

    fn tensor_type(&self, name: &str) -> Option<(DType, Option<Vec<Dim>>)> {
        let scope = self.owner(name)?;
        let ty = match (scope.stored.get(name).and_then(|stored| stored.ty()), scope.learnt) {
            (Some(ty), _) => ValueType::fixed(ty.dtype, &ty.shape),
            (None, Some(learnt)) => learnt(name),
            (None, None) => scope.declared.get(name)?.ty(),
        };
        if let ValueType::Tensor { dtype, shape } = ty { Some((dtype, shape)) } else { None }
    }
}
