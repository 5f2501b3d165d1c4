//! Finding the layer that scores the classes, and giving it new weights.

mod replace;

use tenon_tensor::{Error, Result, Tensor, ensure, error};

use crate::Model;
use crate::proto::Node;
use crate::surgery::{Editor, Layer, LayerKind, Links, Operand, transpose};

/// The metadata key under which a model's class names are stored.
pub const CLASSES_KEY: &str = "tenon.classes";

/// Operators that keep the elements and their order.
const RESHAPES: &[&str] = &["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"];

/// Other operators that may follow a head: each works on its first input, for any number of classes.
#[rustfmt::skip]
const AFTER_HEAD: &[&str] = &[
    "Cast", "CastLike", "Transpose", "Dropout", "QuantizeLinear", "DequantizeLinear", "Resize", "Upsample",
    "Softmax", "LogSoftmax", "Sigmoid", "Log", "Exp", "Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Clip", "Tanh",
    "Softplus", "HardSigmoid", "HardSwish", "Gelu", "Neg", "BatchNormalization", "LpNormalization",
    "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "ReduceSum",
    "ArgMax", "TopK",
];

/// The last dense layer or 1×1 convolution before a model's first output.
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
}

/// A head, with the places of its parts.
struct Site<'a> {
    layer: Layer<'a>,
    bias: Option<Operand<'a>>,
    logits: &'a str,
    inputs: usize,
}

impl Model {
    /// Finds the head by the graph's structure.
    pub fn head(&self) -> Result<Head> {
        let links = Links::new(self.graph());
        let Site { layer, bias, logits, inputs } = Site::find(&links)?;
        let node = links.node(layer.node());
        Ok(Head {
            label: node.label(),
            weight: layer.weight.constant.source.into(),
            bias: bias.map(|bias| bias.constant.source.into()),
            features: node.input(0).into(),
            logits: logits.into(),
            classes: layer.channels,
            inputs,
            is_convolution: layer.kind == LayerKind::Conv,
        })
    }

    /// The model whose head computes `weight · features + bias`, for a `weight` of `[classes, inputs]`.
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
        let index = last_layer(links)?;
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
        let is_pointwise = shape[2..].iter().all(|&size| size == 1) && node.int("group").unwrap_or(1) == 1;
        if layer.kind == LayerKind::ConvTranspose || !is_pointwise {
            return Err(no_head(node, "is not a plain 1×1 convolution"));
        }
        let inputs = layer.weight.constant.ty.len() / layer.channels;
        let bias = match node.input(2) {
            "" => layer.added_bias.clone().or_else(|| bias_after_reshape(links, &layer)),
            _ => layer.own_bias.clone(),
        };
        let logits = links.node(bias.as_ref().map_or(index, |bias| bias.node)).output(0);
        Ok(Self { layer, bias, logits, inputs })
    }

    /// Stores a weight of `[classes, inputs]` and its bias in the layouts that the nodes take.
    fn write(&self, editor: &mut Editor, weight: &Tensor, bias: &Tensor) -> Result<()> {
        let Self { layer, .. } = self;
        let (index, old) = (layer.node(), &layer.weight.constant.ty);
        let (weight, bias) = (weight.cast(old.dtype)?, bias.cast(old.dtype)?);
        let node = &mut editor.graph.nodes[index];
        if node.attribute("alpha").is_some() {
            node.set("alpha", 1.0);
        }
        let weight = match layer.kind {
            LayerKind::Conv => weight.reshape(&[weight.shape(), &old.shape[2..]].concat())?,
            _ if node.flag("transB") => weight,
            _ => transpose(&weight, &[1, 0])?,
        };
        editor.set_operand(index, 1, &weight)?;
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

/// Walks back from the first output to a node that multiplies.
fn last_layer(links: &Links) -> Result<usize> {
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
            _ if LayerKind::of(node).is_some() => return Ok(index),
            op if RESHAPES.contains(&op) || AFTER_HEAD.contains(&op) => node.input(0),
            "Add" | "Sub" | "Mul" | "Div" if is_constant(1) => node.input(0),
            "Add" | "Sub" | "Mul" | "Div" if is_constant(0) => node.input(1),
            "Add" | "Sub" | "Mul" | "Div" | "Sum" | "Mean" | "Concat" => {
                return Err(no_head(node, "joins several branches"));
            }
            _ => {
                return Err(no_head(
                    node,
                    "is not a Gemm, MatMul or 1×1 Conv, nor something that may follow one",
                ));
            }
        };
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
