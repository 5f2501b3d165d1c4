//! Activation functions, and softmax.

use tenon_program::Value;
use tenon_program::ops::{Activation, Real, Unary};
use tenon_tensor::Result;

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Clip" => clip,
    "Elu" => |node| exponential_below_zero(node.input(0)?, node.float_or("alpha", 1.0)),
    "HardSigmoid" => hard_sigmoid,
    "HardSwish" => |node| node.input(0)?.activate(Activation::HardSwish),
    "LeakyRelu" => |node| node.input(0)?.activate(Activation::Leaky(Real(node.float_or("alpha", 0.01)))),
    "LogSoftmax" => |node| along_softmax_axis(node, |x, axis| x.softmax(axis, true)),
    "PRelu" => prelu,
    "Relu" => |node| node.input(0)?.activate(Activation::RELU),
    "Sigmoid" => |node| node.input(0)?.sigmoid(),
    "Softmax" => |node| along_softmax_axis(node, |x, axis| x.softmax(axis, false)),
    "Softplus" => |node| node.input(0)?.unary(Unary::Softplus),
    "Tanh" => |node| node.input(0)?.tanh(),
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
