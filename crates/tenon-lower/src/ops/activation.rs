//! Activation functions, and softmax.

use tenon_program::Value;
use tenon_program::ops::{Activation, Real, Unary};
use tenon_tensor::{DType, Result, ensure};

use super::arithmetic::in_full_precision;
use super::index::places;
use super::search::index_of_best;
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Celu" => celu,
    "Clip" => clip,
    "Elu" => |node| exponential_below_zero(node.input(0)?, node.float_or("alpha", 1.0)),
    "GeGLU" => |node| gated(node, gelu),
    "Gelu" => |node| gelu(node, node.input(0)?),
    "HardSigmoid" => hard_sigmoid,
    "HardSwish" => |node| node.input(0)?.activate(Activation::HardSwish),
    "Hardmax" => |node| along_softmax_axis(node, hardmax),
    "LeakyRelu" => |node| node.input(0)?.activate(Activation::Leaky(Real(node.float_or("alpha", 0.01)))),
    "LogSoftmax" => |node| along_softmax_axis(node, |x, axis| x.softmax(axis, true)),
    "Mish" => |node| node.input(0)?.mul(node.input(0)?.unary(Unary::Softplus)?.tanh()?),
    "PRelu" => prelu,
    "Relu" => |node| node.input(0)?.activate(Activation::RELU),
    "Selu" => selu,
    "Shrink" => shrink,
    "Sigmoid" => |node| node.input(0)?.sigmoid(),
    "Softmax" => |node| along_softmax_axis(node, |x, axis| x.softmax(axis, false)),
    "Softplus" => |node| node.input(0)?.unary(Unary::Softplus),
    "Softsign" => |node| node.input(0)?.div(node.input(0)?.abs()?.add(1.0)?),
    "SwiGLU" => |node| gated(node, swish),
    "Swish" => |node| swish(node, node.input(0)?),
    "Tanh" => |node| node.input(0)?.tanh(),
    "ThresholdedRelu" => |node| node.input(0)?.where_(node.input(0)?.greater(node.float_or("alpha", 1.0))?, 0.0),
}

/// The bounds are attributes before opset 11, and inputs from then on.
fn clip<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, low, high) = (node.input(0)?, node.optional(1)?, node.optional(2)?);
    let number = |input: Option<Value<'g>>, name, open| {
        input.map_or(Some(node.float(name).unwrap_or(open)), Value::as_number)
    };
    match (number(low, "min", f64::NEG_INFINITY), number(high, "max", f64::INFINITY)) {
        (Some(low), Some(high)) if x.dtype().is_float() => x.clamp(low, high),
        _ => {
            let raised = low.map_or(Ok(x), |low| x.max(low.reshape(&[])?))?;
            high.map_or(Ok(raised), |high| raised.min(high.reshape(&[])?))
        }
    }
}

/// `x` above zero, `alpha * (exp(x) - 1)` below.
pub(super) fn exponential_below_zero(x: Value<'_>, alpha: f64) -> Result<Value<'_>> {
    // The clamp keeps the unused side finite, or its gradient would be 0 × ∞.
    x.clamp(f64::NEG_INFINITY, 0.0)?.exp()?.sub(1.0)?.mul(alpha)?.where_(x.less(0.0)?, x)
}

fn celu<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let alpha = node.float_or("alpha", 1.0);
    in_full_precision(node.input(0)?, |x| {
        x.clamp(f64::NEG_INFINITY, 0.0)?.div(alpha)?.exp()?.sub(1.0)?.mul(alpha)?.where_(x.less(0.0)?, x)
    })
}

/// The defaults had fewer digits before opset 6.
fn selu<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (alpha, gamma) = if node.version() < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    in_full_precision(node.input(0)?, |x| {
        exponential_below_zero(x, node.float_or("alpha", alpha))?.mul(node.float_or("gamma", gamma))
    })
}

fn gelu<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    x.activate(node.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)])?)
}

fn swish<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    match node.float_or("alpha", 1.0) {
        1.0 => x.activate(Activation::Silu),
        alpha => x.mul(x.mul(alpha)?.sigmoid()?),
    }
}

/// The activation of the first input, times the second.
fn gated<'g>(
    node: &Node<'g>,
    activation: fn(&Node<'g>, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let (gate, value) = (node.input(0)?, node.input(1)?);
    ensure!(gate.shape() == value.shape(), Shape, "its gate and its value must have one shape");
    activation(node, gate)?.mul(value)
}

/// Moves what lies beyond `±lambd` toward zero by `bias`, and zeroes the rest.
fn shrink<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (input, bias, bound) = (node.input(0)?, node.float_or("bias", 0.0), node.float_or("lambd", 0.5));
    let x = if input.dtype().is_float() { input } else { input.cast(DType::F64)? };
    x.add(bias)?.where_(x.less(-bound)?, x.sub(bias)?.where_(x.greater(bound)?, 0.0)?)?.cast(input.dtype())
}

/// 1 for the first of the greatest elements, and 0 for the others.
fn hardmax(x: Value<'_>, axis: usize) -> Result<Value<'_>> {
    if x.is_empty() { Ok(x) } else { index_of_best(x, axis, true)?.equal(places(x, axis)?)?.cast(x.dtype()) }
}

fn hard_sigmoid<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    node.input(0)?.mul(node.float_or("alpha", 0.2))?.add(node.float_or("beta", 0.5))?.clamp(0.0, 1.0)
}

/// Before opset 7, a vector of slopes runs along the channels.
fn prelu<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, mut slope) = (node.input(0)?, node.input(1)?);
    if node.version() < 7 && slope.rank() == 1 && x.rank() > 2 {
        slope = super::window::along_channels(slope, x)?;
    }
    x.where_(x.greater(0.0)?, x.mul(slope)?)
}

/// Before opset 13, everything from `axis` on counts as one axis.
fn along_softmax_axis<'g>(
    node: &Node<'g>,
    apply: impl Fn(Value<'g>, usize) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let x = node.input(0)?;
    if node.version() >= 13 {
        return apply(x, node.axis_or(-1, x.rank())?);
    }
    let (shape, axis) = (x.shape(), node.axis_or(i64::from(x.rank() > 1), x.rank())?);
    apply(x.reshape(&[&shape[..axis], &[shape[axis..].iter().product()]].concat())?, axis)?.reshape(&shape)
}
