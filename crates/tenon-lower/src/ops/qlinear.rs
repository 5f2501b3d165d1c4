//! ONNX Runtime's operators on codes. Each is a float operator between dequantising and quantising.

use tenon_program::Value;
use tenon_program::ops::{Activation, Binary, Real};
use tenon_tensor::{Result, ensure};

use super::pool::{average_pool, max_pool, spatial_axes};
use super::quantize::{Quantized, quantize};
use super::window::in_stated_layout;
use crate::node::{Node, resolve_axes};
use crate::table::operators_of_family;

operators_of_family! {
    "com.microsoft"."NhwcMaxPool" => |node| in_stated_layout(node, node.input(0)?, |x| max_pool(node, x)),
    "com.microsoft"."QLinearAdd" => |node| binary(node, Binary::Add),
    "com.microsoft"."QLinearAveragePool" => |node| unary(node, |x| average_pool(node, x)),
    "com.microsoft"."QLinearConcat" => concat,
    "com.microsoft"."QLinearGlobalAveragePool" => |node| unary(node, |x| x.mean(&spatial_axes(x))),
    "com.microsoft"."QLinearLeakyRelu" => |node| {
        unary(node, |x| x.activate(Activation::Leaky(Real(node.float_or("alpha", 0.01)))))
    },
    "com.microsoft"."QLinearMul" => |node| binary(node, Binary::Mul),
    "com.microsoft"."QLinearReduceMean" => |node| unary(node, |x| {
        let axes = resolve_axes(node.required("axes", Node::ints)?, x.rank())?;
        x.mean(&axes)?.squeeze(if node.flag_or("keepdims", true) { &[] } else { &axes })
    }),
    "com.microsoft"."QLinearSigmoid" => |node| unary(node, Value::sigmoid),
    "com.microsoft"."QLinearSoftmax" => |node| unary(node, |x| softmax(node, x)),
    "com.microsoft"."QLinearWhere" => |node| {
        result(node, real(node, 1)?.where_(node.input(0)?, real(node, 4)?)?, 7)
    },
}

fn real<'g>(node: &Node<'g>, first: usize) -> Result<Value<'g>> {
    Quantized::read(node, first)?.real()
}

/// `y` as codes, whose scale and zero point are in input `first` and the next.
fn result<'g>(node: &Node<'g>, y: Value<'g>, first: usize) -> Result<Value<'g>> {
    let like_input = || node.builder().full(node.input(0)?.dtype(), &[], 0.0);
    quantize(y, node.input(first)?, node.optional(first + 1)?.map_or_else(like_input, Ok)?)
}

fn unary<'g>(node: &Node<'g>, layer: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    result(node, in_stated_layout(node, real(node, 0)?, layer)?, 3)
}

fn binary<'g>(node: &Node<'g>, op: Binary) -> Result<Value<'g>> {
    result(node, real(node, 0)?.binary(op, real(node, 3)?)?, 6)
}

fn concat<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    ensure!(node.inputs.len() % 3 == 2, Model, "each of its parts needs a scale and a zero point");
    let parts =
        (2..node.inputs.len()).step_by(3).map(|first| real(node, first)).collect::<Result<Vec<_>>>()?;
    result(node, Value::concat(&parts, node.axis_or(0, node.input(2)?.rank())?)?, 0)
}

/// The attribute `opset` says which Softmax it replaced.
fn softmax<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let (shape, axis) = (x.shape(), node.axis_or(-1, x.rank())?);
    if node.int_or("opset", 13) >= 13 {
        return x.softmax(axis, false);
    }
    let rows = x.reshape(&[shape[..axis].iter().product(), shape[axis..].iter().product()])?;
    rows.softmax(1, false)?.reshape(&shape)
}
