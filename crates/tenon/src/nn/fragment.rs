//! Writing the few ONNX nodes of one call.

use std::cell::RefCell;
use std::sync::Arc;

use tenon_model::{Attribute, Graph, Node, ValueInfo, ValueType};
use tenon_tensor::{Context, DType, Result, Tensor, TensorType, ensure};

use super::layer::{Layer, Weight};
use super::symbol::Call;
use super::{Init, OPSET, Symbol};

/// A value of a fragment. Absent inputs are [`Local::ABSENT`].
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Local(usize);

impl Local {
    pub(super) const ABSENT: Self = Self(0);

    fn name(self) -> String {
        if self == Self::ABSENT { String::new() } else { self.0.to_string() }
    }
}

/// The nodes of a call so far.
pub(super) struct Fragment(RefCell<Parts>);

#[derive(Default)]
struct Parts {
    values: usize,
    nodes: Vec<Node>,
    inputs: Vec<(Local, Symbol)>,
    weights: Vec<(Local, Weight)>,
    opset: i64,
}

/// Calls `layer`, whose nodes `write` adds; it gives their outputs.
pub(super) fn call_for_all(
    layer: &Arc<Layer>,
    write: impl FnOnce(&Fragment) -> Result<Vec<Local>>,
) -> Result<Vec<Symbol>> {
    let fragment = Fragment(RefCell::new(Parts { opset: OPSET, ..Parts::default() }));
    write(&fragment).and_then(|outputs| fragment.0.into_inner().finish(layer, &outputs)).at(|| layer)
}

/// As [`call_for_all`], for one output.
pub(super) fn call(layer: &Arc<Layer>, write: impl FnOnce(&Fragment) -> Result<Local>) -> Result<Symbol> {
    Ok(call_for_all(layer, |fragment| Ok(vec![write(fragment)?]))?.swap_remove(0))
}

/// Calls a layer that has no weights, and so need not be kept.
pub(super) fn function(kind: &str, write: impl FnOnce(&Fragment) -> Result<Local>) -> Result<Symbol> {
    call(&Layer::new(kind), write)
}

impl Parts {
    fn finish(self, layer: &Arc<Layer>, outputs: &[Local]) -> Result<Vec<Symbol>> {
        let declared = self.inputs.iter().map(|(local, symbol)| ValueInfo::new(local.name(), &symbol.ty()));
        let weights = self.weights.iter().map(|(local, weight)| {
            ValueInfo::new(local.name(), &ValueType::fixed(weight.ty.dtype, &weight.ty.shape))
        });
        let graph = Graph {
            inputs: declared.chain(weights).collect(),
            outputs: outputs.iter().map(|local| ValueInfo::new(local.name(), &ValueType::Unknown)).collect(),
            nodes: self.nodes,
            ..Graph::default()
        };
        let weights: Vec<_> = self.weights.into_iter().map(|(_, weight)| weight).collect();
        weights.iter().try_for_each(Weight::check)?;
        let body = tenon_model::Model::from_graph(graph, self.opset)?;
        let outputs = Call::make(layer, body, self.inputs.into_iter().map(|(_, symbol)| symbol).collect())?;
        layer.settle(&weights).map(|()| outputs)
    }
}

impl Fragment {
    fn fresh(&self) -> Local {
        let values = &mut self.0.borrow_mut().values;
        *values += 1;
        Local(*values)
    }

    pub(super) fn set_opset(&self, opset: i64) {
        self.0.borrow_mut().opset = opset;
    }

    pub(super) fn input(&self, symbol: &Symbol) -> Local {
        let local = self.fresh();
        self.0.borrow_mut().inputs.push((local, symbol.clone()));
        local
    }

    /// An input of floats with at least `rank` axes, which `layout` names.
    pub(super) fn floats(&self, symbol: &Symbol, rank: usize, layout: &str) -> Result<Local> {
        ensure!(symbol.dtype().is_float(), Input, "its input is {symbol}"; "cast it to floats, or embed it if it holds indices");
        ensure!(symbol.rank() >= rank, Shape, "its input is {symbol}"; "give it {layout}");
        Ok(self.input(symbol))
    }

    /// A weight whose first axis has the outputs, and whose others the inputs of each.
    pub(super) fn weight(&self, suffix: &str, dtype: DType, shape: &[usize], init: &Init) -> Local {
        let product =
            |sizes: &[usize]| sizes.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        let fans =
            (product(&shape[1..]), shape[0].saturating_mul(product(shape.get(2..).unwrap_or_default())));
        self.weight_with_fans(suffix, TensorType::new(dtype, shape), init, fans)
    }

    pub(super) fn weight_with_fans(
        &self,
        suffix: &str,
        ty: TensorType,
        init: &Init,
        fans: (usize, usize),
    ) -> Local {
        let local = self.fresh();
        self.0
            .borrow_mut()
            .weights
            .push((local, Weight { suffix: suffix.into(), ty, init: init.clone(), fans }));
        local
    }

    pub(super) fn constant(&self, tensor: &Tensor) -> Local {
        self.node("Constant", &[], [("value", tensor.into())])
    }

    pub(super) fn scalar(&self, dtype: DType, value: f64) -> Result<Local> {
        Ok(self.constant(&Tensor::from_numbers(dtype, &[], [value])?))
    }

    pub(super) fn ints(&self, values: &[i64]) -> Result<Local> {
        Ok(self.constant(&Tensor::new(&[values.len()], values)?))
    }

    /// A node with no attributes and one output.
    pub(super) fn op(&self, op: &str, inputs: &[Local]) -> Local {
        self.node(op, inputs, [])
    }

    /// A node whose second input is a list of integers, such as axes or a shape.
    pub(super) fn along(&self, op: &str, input: Local, ints: &[i64]) -> Result<Local> {
        Ok(self.op(op, &[input, self.ints(ints)?]))
    }

    pub(super) fn cast(&self, input: Local, dtype: DType) -> Local {
        self.node("Cast", &[input], [("to", i64::from(dtype.onnx_code()).into())])
    }

    pub(super) fn transpose(&self, input: Local, order: &[i64]) -> Local {
        self.node("Transpose", &[input], [("perm", order.into())])
    }

    /// The size of one axis, as a vector of one.
    pub(super) fn size(&self, input: Local, axis: i64) -> Local {
        self.node("Shape", &[input], [("start", axis.into()), ("end", (axis + 1).into())])
    }

    pub(super) fn concat(&self, inputs: &[Local], axis: i64) -> Local {
        self.node("Concat", inputs, [("axis", axis.into())])
    }

    /// A tensor with one value everywhere, whose shape is known only when it runs.
    pub(super) fn full(&self, sizes: &[Local], dtype: DType, value: f64) -> Result<Local> {
        let value = Tensor::from_numbers(dtype, &[1], [value])?;
        Ok(self.node("ConstantOfShape", &[self.concat(sizes, 0)], [("value", (&value).into())]))
    }

    /// A node with one output.
    pub(super) fn node<'a>(
        &self,
        op: &str,
        inputs: &[Local],
        attributes: impl IntoIterator<Item = (&'a str, Attribute)>,
    ) -> Local {
        self.nodes(op, inputs, attributes, 1)[0]
    }

    pub(super) fn nodes<'a>(
        &self,
        op: &str,
        inputs: &[Local],
        attributes: impl IntoIterator<Item = (&'a str, Attribute)>,
        outputs: usize,
    ) -> Vec<Local> {
        let made: Vec<_> = (0..outputs).map(|_| self.fresh()).collect();
        let names = |locals: &[Local]| locals.iter().map(|local| local.name()).collect();
        let mut node =
            Node { op_type: op.into(), inputs: names(inputs), outputs: names(&made), ..Node::default() };
        attributes.into_iter().for_each(|(name, value)| node.set(name, value));
        self.0.borrow_mut().nodes.push(node);
        made
    }
}

/// Sizes, as ONNX's attributes hold them.
pub(super) fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| i64::try_from(size).unwrap_or(i64::MAX)).collect()
}
