//! What was not written as a layer: a loaded model, and any ONNX operator.

use std::sync::{Arc, Mutex, Weak};

use tenon_model::{Dim, ValueType};
use tenon_tensor::{Context, Result, Tensor, ensure};

use super::fragment::{Local, call_for_all};
use super::layer::Layer;
use super::symbol::Call;
use super::{OPSET, Symbol};
use crate::Model;
use crate::feeds::quoted;
use crate::runtime::lock;

/// The value of an operator's attribute.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "ONNX's own names")]
pub enum Attribute {
    Int(i64),
    Float(f32),
    String(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<String>),
    Tensor(Tensor),
}

impl From<&Attribute> for tenon_model::Attribute {
    fn from(attribute: &Attribute) -> Self {
        match attribute {
            Attribute::Int(value) => (*value).into(),
            Attribute::Float(value) => (*value).into(),
            Attribute::String(text) => text.as_str().into(),
            Attribute::Ints(values) => values.as_slice().into(),
            Attribute::Floats(values) => values.as_slice().into(),
            Attribute::Strings(texts) => {
                texts.iter().map(String::as_str).collect::<Vec<_>>().as_slice().into()
            }
            Attribute::Tensor(tensor) => tensor.into(),
        }
    }
}

/// Any standard ONNX operator, with so many outputs. `None` stands for an absent input.
///
/// It has the form of `opset`: by default 17, or the one that brought it. The whole model is raised to that.
pub fn op(
    name: &str,
    inputs: &[Option<&Symbol>],
    attributes: &[(&str, Attribute)],
    outputs: usize,
    opset: Option<i64>,
) -> Result<Vec<Symbol>> {
    named_op("", name, inputs, attributes, outputs, opset)
}

/// An [`op`] whose node and first output are called `label`. A Constant with a label becomes an initializer.
#[doc(hidden)]
pub fn named_op(
    label: &str,
    name: &str,
    inputs: &[Option<&Symbol>],
    attributes: &[(&str, Attribute)],
    outputs: usize,
    opset: Option<i64>,
) -> Result<Vec<Symbol>> {
    call_for_all(&Layer::named(name, label), |f| {
        let known: Vec<_> = tenon_lower::operators()
            .into_iter()
            .filter(|(domain, _)| domain.is_empty())
            .map(|(_, op)| op)
            .collect();
        let nearest = || quoted(tenon_model::nearest_names(name, known.iter().copied()));
        ensure!(known.contains(&name), Input, "ONNX has no such operator"; "the nearest names are {}", nearest());
        ensure!((1..=1 << 16).contains(&outputs), Input, "it can't have {outputs} outputs");
        let (opset, first) = (opset.unwrap_or(OPSET.max(first_opset(name))), first_opset(name));
        ensure!(opset >= first, Input, "opset {opset} doesn't have it"; "it came with opset {first}");
        f.set_opset(opset);
        let inputs: Vec<_> =
            inputs.iter().map(|input| input.map_or(Local::ABSENT, |symbol| f.input(symbol))).collect();
        Ok(f.nodes(name, &inputs, attributes.iter().map(|(name, value)| (*name, value.into())), outputs))
    })
}

/// The opset that brought an operator, for those that came after [`OPSET`].
fn first_opset(op: &str) -> i64 {
    const LATER: &[(i64, &[&str])] = &[
        (
            18,
            &[
                "BitwiseAnd",
                "BitwiseNot",
                "BitwiseOr",
                "BitwiseXor",
                "CenterCropPad",
                "Col2Im",
                "GroupNormalization",
                "Mish",
            ],
        ),
        (19, &["DeformConv"]),
        (20, &["AffineGrid", "Gelu", "ImageDecoder", "RegexFullMatch", "StringConcat", "StringSplit"]),
        (23, &["Attention", "RMSNormalization", "RotaryEmbedding"]),
        (24, &["Swish", "TensorScatter"]),
        (26, &["BitCast", "CumProd"]),
        (27, &["CausalConvWithState", "LinearAttention"]),
        (28, &["SwiGLU"]),
        (
            29,
            &[
                "DequantizePacked",
                "Expm1",
                "GeGLU",
                "GroupedMatMul",
                "Log1p",
                "LogCumSumExp",
                "Pack",
                "Unpack",
            ],
        ),
    ];
    LATER.iter().find(|(_, operators)| operators.contains(&op)).map_or(1, |&(opset, _)| opset)
}

/// The calls of models that are still in use, by the model's address, so that a second one shares the weights.
static GRAFTS: Mutex<Vec<(Weak<Call>, usize)>> = Mutex::new(Vec::new());

impl Model {
    /// Calls the model as a layer, on a symbol for each of its inputs. It gives one for each output.
    ///
    /// Its nodes, weights and their names become part of the new model. A batch size that it fixes is freed,
    /// and its other sizes are whatever the graph can take.
    pub fn call(&self, inputs: &[&Symbol]) -> Result<Vec<Symbol>> {
        let (address, ports) = (std::ptr::from_ref(self.0.proto()).addr(), self.inputs());
        let earlier =
            lock(&GRAFTS).iter().filter(|(_, own)| *own == address).find_map(|(call, _)| call.upgrade());
        let layer = earlier.as_ref().map_or_else(|| Layer::graft(self), |call| call.layer.clone());
        let called = || {
            let names = quoted(ports.iter().map(|port| port.name.as_str()));
            ensure!(inputs.len() == ports.len(), Input, "it got {} inputs", inputs.len(); "give it {names}");
            for (given, port) in inputs.iter().zip(&ports) {
                let fits = match &port.ty {
                    ValueType::Tensor { dtype, shape } => {
                        given.dtype() == *dtype
                            && shape.as_ref().is_none_or(|dims| dims.len() == given.rank())
                    }
                    _ => false,
                };
                ensure!(fits, Shape, "its input `{}` is {}, but got {given}", port.name, port.ty; "cast or reshape it first");
            }
            let body = earlier.and_then(|call| call.body.clone()).map_or_else(|| self.body(), Ok)?;
            Call::make(&layer, body, inputs.iter().map(|&input| input.clone()).collect())
        };
        let outputs = called().at(|| &layer)?;
        let mut grafts = lock(&GRAFTS);
        grafts.retain(|(call, _)| call.strong_count() > 0);
        grafts.extend(outputs.first().map(|output| (Arc::downgrade(&output.call), address)));
        Ok(outputs)
    }

    /// The graph to graft: with its batch freed where that can be done, and a copy for each merged weight.
    fn body(&self) -> Result<tenon_model::Model> {
        let is_fixed = |port: &crate::Port| matches!(&port.ty, ValueType::Tensor { shape: Some(dims), .. } if matches!(dims.first(), Some(Dim::Fixed(_))));
        let freed = self.inputs().iter().any(is_fixed).then(|| self.with_free_batch().ok()).flatten();
        freed.as_ref().unwrap_or(&self.0).untie()
    }
}
