//! Finding the layer that scores the classes, and giving it new weights.

mod plain;
mod replace;

use tenon_tensor::{DType, Error, Result, Tensor, ensure, error};

use crate::Model;
use crate::proto::Node;
use crate::surgery::{Editor, Layer, LayerKind, Links, Operand, transpose};

/// The metadata key under which a model's class names are stored.
pub const CLASSES_KEY: &str = "tenon.classes";

/// Operators that keep the elements and their order.
const RESHAPES: &[&str] = &["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"];

/// What may follow a head, for any number of classes. These move or pool the scores, whatever their scale.
#[rustfmt::skip]
const MOVES: &[&str] = &[
    "Cast", "CastLike", "Transpose", "Dropout", "Resize", "Upsample",
    "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax",
];

/// These bend them.
#[rustfmt::skip]
const ACTIVATIONS: &[&str] = &[
    "Softmax", "LogSoftmax", "Sigmoid", "Log", "Exp", "Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Clip", "Tanh",
    "Softplus", "HardSigmoid", "HardSwish", "Gelu", "Neg", "LpNormalization",
];

/// And these do something else.
const OTHERS: &[&str] =
    &["QuantizeLinear", "DequantizeLinear", "BatchNormalization", "ReduceSum", "ArgMax", "TopK"];

/// The last dense layer or convolution before a model's first output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// How messages name its node.
    pub label: String,
    /// The name under which its weight is stored.
    pub weight: String,
    /// The name under which its bias is stored.
    pub bias: Option<String>,
    /// The value that enters it.
    pub features: String,
    /// The value that leaves it, after the bias.
    pub logits: String,
    /// How many scores it gives.
    pub classes: usize,
    /// How many features it takes.
    pub inputs: usize,
    /// Whether features and classes lie along axis 1, rather than along the last.
    pub is_convolution: bool,
    /// The positions in its kernel; 1 for a dense layer.
    pub window: usize,
    /// Whether its scores reach the output at their own scale.
    pub is_plain: bool,
}

/// A head, with the places of its parts.
struct Site<'a> {
    layer: Layer<'a>,
    bias: Option<Operand<'a>>,
    logits: &'a str,
    inputs: usize,
    window: usize,
    /// The nodes between it and the output, the last first.
    after: Vec<usize>,
}

impl Model {
    /// Finds the head by the graph's structure.
    pub fn head(&self) -> Result<Head> {
        let links = Links::new(self.graph());
        let site = Site::find(&links)?;
        let is_plain = site.is_plain(&links);
        let Site { layer, bias, logits, inputs, window, .. } = site;
        let node = links.node(layer.node());
        Ok(Head {
            label: node.label(),
            weight: layer.weight.constant.source.into(),
            bias: bias.map(|bias| bias.constant.source.into()),
            features: node.input(0).into(),
            logits: logits.into(),
            classes: layer.channels,
            inputs,
            is_convolution: matches!(layer.kind, LayerKind::Conv | LayerKind::ConvTranspose),
            window,
            is_plain,
        })
    }

    /// The model whose head computes `weight · features + bias`, for a `weight` of `[classes, inputs]`.
    ///
    /// A larger kernel gets the mean of the features under it.
    pub fn with_head_weights(&self, weight: &Tensor, bias: &Tensor) -> Result<Self> {
        let links = Links::new(self.graph());
        let site = Site::find(&links)?;
        let shape = [site.layer.channels, site.inputs];
        ensure!(
            weight.shape() == shape && bias.shape() == &shape[..1],
            Shape,
            "the head needs a weight of {shape:?} and a bias of {:?}, but {:?} and {:?} were given",
            &shape[..1],
            weight.shape(),
            bias.shape()
        );
        let mut editor = Editor::new(self, &links);
        site.write(&mut editor, weight, bias)?;
        editor.finish()
    }
}

impl<'a> Site<'a> {
    fn find(links: &Links<'a>) -> Result<Self> {
        let (index, after) = last_layer(links)?;
        let node = links.node(index);
        let Some(layer) = links.layer(index) else {
            return Err(match links.made_by(node.input(1)).map(Node::known_op) {
                Some("DequantizeLinear") => {
                    no_head(node, "is quantised").help("use the float model that it came from")
                }
                _ => no_head(node, "has no stored matrix as its second input"),
            });
        };
        let shape = &layer.weight.constant.ty.shape;
        if node.int("group").unwrap_or(1) != 1 {
            return Err(no_head(node, "is a grouped convolution"));
        }
        let window: usize = shape[2..].iter().product();
        let inputs = layer.weight.constant.ty.len() / (layer.channels * window);
        let bias = match node.input(2) {
            "" => layer.added_bias.clone().or_else(|| bias_after_reshape(links, &layer)),
            _ => layer.own_bias.clone(),
        };
        let logits = links.node(bias.as_ref().map_or(index, |bias| bias.node)).output(0);
        Ok(Self { layer, bias, logits, inputs, window, after })
    }

    /// Stores a weight of `[classes, inputs]` and its bias in the layouts that the nodes take.
    fn write(&self, editor: &mut Editor, weight: &Tensor, bias: &Tensor) -> Result<()> {
        let Self { layer, .. } = self;
        let (index, old) = (layer.node(), &layer.weight.constant.ty);
        let bias = bias.cast(old.dtype)?;
        let node = &mut editor.graph.nodes[index];
        if node.attribute("alpha").is_some() {
            node.set("alpha", 1.0);
        }
        let weight = match layer.kind {
            LayerKind::Conv => self.spread(weight, self.window)?,
            LayerKind::ConvTranspose => {
                // Each of its results meets only some of the kernel.
                let strides = node.attribute("strides").map_or(1, |strides| {
                    strides.ints.iter().fold(1, |all: i64, &one| all.saturating_mul(one))
                });
                self.spread(&transpose(weight, &[1, 0])?, self.window.div_ceil(strides.max(1) as usize))?
            }
            _ if node.flag("transB") => weight.clone(),
            _ => transpose(weight, &[1, 0])?,
        };
        editor.set_operand(index, 1, &weight.cast(old.dtype)?)?;
        match &self.bias {
            Some(old) => {
                let bias = bias.reshape(&self.shape_for(old, bias.len()))?;
                if old.node == index {
                    layer.set_own_bias(editor, &bias)
                } else {
                    editor.set_operand(old.node, old.slot, &bias)
                }
            }
            None if layer.kind == LayerKind::MatMul => {
                let name = editor.add_constant(&format!("{}.bias", self.logits), &bias);
                let add = Node::new("Add", &[&name], &[]);
                editor.insert_after(
                    index,
                    "/unbiased",
                    if editor.opset < 7 { add.with("broadcast", 1) } else { add },
                );
                Ok(())
            }
            None => layer.set_own_bias(editor, &bias),
        }
    }

    /// A kernel that has each element of `matrix`, shared among so many `taps`, at all of its positions.
    fn spread(&self, matrix: &Tensor, taps: usize) -> Result<Tensor> {
        let shape = [matrix.shape(), &self.layer.weight.constant.ty.shape[2..]].concat();
        let shares = matrix.to_vec::<f32>()?.into_iter().map(|weight| weight / taps as f32);
        Tensor::from_numbers(
            DType::F32,
            &shape,
            shares.flat_map(|share| std::iter::repeat_n(share, self.window)),
        )
    }

    /// The shape that a constant with one element for each class takes for `classes` of them.
    fn shape_for(&self, operand: &Operand, classes: usize) -> Vec<usize> {
        let mut shape = operand.constant.ty.shape.clone();
        let after = self.layer.weight.constant.ty.shape.len() - 2;
        let expected = shape.len().checked_sub(after + 1).filter(|&axis| shape[axis] == self.layer.channels);
        match expected.or_else(|| shape.iter().rposition(|&size| size == self.layer.channels)) {
            Some(axis) => shape[axis] = classes,
            None => shape.push(classes),
        }
        shape
    }
}

/// Walks back from the first output to a node that multiplies, and gives the nodes on the way too.
fn last_layer(links: &Links) -> Result<(usize, Vec<usize>)> {
    let mut after = Vec::new();
    let mut value = links.graph.outputs.first().map_or("", |output| &output.name);
    loop {
        let Some(index) = links.maker(value) else {
            return Err(error!(
                Unsupported,
                "the model has no head: no Gemm, MatMul or Conv leads to its first output"
            ));
        };
        let node = links.node(index);
        let is_constant = |slot| links.constant(node.input(slot)).is_some();
        value = match node.standard_op() {
            _ if LayerKind::of(node).is_some() => return Ok((index, after)),
            op if [RESHAPES, MOVES, ACTIVATIONS, OTHERS].iter().any(|ops| ops.contains(&op)) => node.input(0),
            "Add" | "Sub" | "Mul" | "Div" if is_constant(1) => node.input(0),
            "Add" | "Sub" | "Mul" | "Div" if is_constant(0) => node.input(1),
            "Add" | "Sub" | "Mul" | "Div" | "Sum" | "Mean" | "Concat" => {
                return Err(no_head(node, "joins several branches"));
            }
            _ => {
                return Err(no_head(
                    node,
                    "is not a Gemm, MatMul or Conv, nor something that may follow one",
                ));
            }
        };
        after.push(index);
    }
}

/// TensorFlow multiplies rows of features, restores the other axes, and only then adds the bias.
fn bias_after_reshape<'a>(links: &Links<'a>, layer: &Layer) -> Option<Operand<'a>> {
    let mut value = links.node(layer.node()).output(0);
    loop {
        let reader = links.node(links.sole_reader(value)?);
        value = RESHAPES.contains(&reader.standard_op()).then(|| reader.output(0))?;
        if let Some(bias) = links.added_constant(value) {
            return Some(bias).filter(|bias| bias.has_one_for_each(layer.channels));
        }
    }
}

fn no_head(node: &Node, cause: &str) -> Error {
    error!(Unsupported, "the model has no head that Tenon can find: {}, before its first output, {cause}", node.label();
        "cut the model after the layer that scores the classes, or train it with the outputs that it has")
}
