//! Element-wise arithmetic.

use tenon_program::Value;
use tenon_program::ops::{Binary, Unary};
use tenon_tensor::{DType, Result, ensure};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Abs" => |node| node.input(0)?.abs(),
    "Acos" => |node| node.input(0)?.unary(Unary::Acos),
    "Acosh" => |node| node.input(0)?.unary(Unary::Acosh),
    "Add" => |node| binary(node, Binary::Add),
    "Asin" => |node| node.input(0)?.unary(Unary::Asin),
    "Asinh" => |node| node.input(0)?.unary(Unary::Asinh),
    "Atan" => |node| node.input(0)?.unary(Unary::Atan),
    "Atanh" => |node| node.input(0)?.unary(Unary::Atanh),
    "Ceil" => |node| node.input(0)?.unary(Unary::Ceil),
    "Cos" => |node| node.input(0)?.unary(Unary::Cos),
    "Cosh" => |node| node.input(0)?.unary(Unary::Cosh),
    "Div" => |node| binary(node, Binary::Div),
    "Erf" => |node| node.input(0)?.unary(Unary::Erf),
    "Exp" => |node| node.input(0)?.exp(),
    "Expm1" => |node| in_full_precision(node.input(0)?, exp_minus_one),
    "Floor" => |node| node.input(0)?.unary(Unary::Floor),
    "Log" => |node| node.input(0)?.log(),
    "Log1p" => |node| in_full_precision(node.input(0)?, log_of_one_plus),
    "Max" => |node| variadic(node, Binary::Max),
    "Mean" => |node| variadic(node, Binary::Add)?.div(node.inputs.len() as f64),
    "Min" => |node| variadic(node, Binary::Min),
    "Mod" => modulo,
    "Mul" => |node| binary(node, Binary::Mul),
    "Neg" => |node| node.input(0)?.neg(),
    "Pow" => pow,
    "Reciprocal" => |node| node.input(0)?.recip(),
    "Round" => |node| node.input(0)?.unary(Unary::Round),
    "Sign" => |node| node.input(0)?.unary(Unary::Sign),
    "Sin" => |node| node.input(0)?.unary(Unary::Sin),
    "Sinh" => |node| node.input(0)?.unary(Unary::Sinh),
    "Sqrt" => |node| node.input(0)?.sqrt(),
    "Sub" => |node| binary(node, Binary::Sub),
    "Sum" => |node| variadic(node, Binary::Add),
    "Tan" => |node| node.input(0)?.unary(Unary::Tan),
}

/// Both operands. Before opset 7, `axis` says where the second one's axes stand among the first one's.
pub(super) fn operands<'g>(node: &Node<'g>) -> Result<(Value<'g>, Value<'g>)> {
    let (a, b) = (node.input(0)?, node.input(1)?);
    if node.version() >= 7 || node.int("axis").is_none() || b.len() == 1 {
        return Ok((a, b));
    }
    let end = node.axis_or(0, a.rank())? + b.rank();
    ensure!(end <= a.rank(), Shape, "its second input doesn't fit into the first at this `axis`");
    Ok((a, b.reshape(&[b.shape(), vec![1; a.rank() - end]].concat())?))
}

pub(super) fn binary<'g>(node: &Node<'g>, op: Binary) -> Result<Value<'g>> {
    let (a, b) = operands(node)?;
    a.binary(op, b)
}

fn variadic<'g>(node: &Node<'g>, op: Binary) -> Result<Value<'g>> {
    node.inputs()?[1..].iter().try_fold(node.input(0)?, |so_far, &next| so_far.binary(op, next))
}

/// The exponent may have another type than the base.
fn pow<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (base, exponent) = operands(node)?;
    let is_mixed = !base.dtype().is_float() && exponent.dtype().is_float();
    let working = if is_mixed { DType::F64 } else { base.dtype() };
    base.cast(working)?.pow(exponent.cast(working)?)?.cast(base.dtype())
}

/// Applies `compute` in `float32` if `x` is a narrower float, so that its steps and constants aren't rounded.
pub(super) fn in_full_precision<'g>(
    x: Value<'g>,
    compute: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let is_narrow = x.dtype().is_float() && x.dtype().bits() < 32;
    compute(if is_narrow { x.cast(DType::F32)? } else { x })?.cast(x.dtype())
}

/// Near zero it is `2 * exp(x / 2) * sinh(x / 2)`, where nothing cancels.
fn exp_minus_one(x: Value<'_>) -> Result<Value<'_>> {
    let half = x.clamp(-1.0, 1.0)?.mul(0.5)?;
    half.exp()?.mul(half.unary(Unary::Sinh)?)?.mul(2.0)?.where_(x.abs()?.less(1.0)?, x.exp()?.sub(1.0)?)
}

/// The logarithm of the rounded sum, corrected by what the rounding lost.
fn log_of_one_plus(x: Value<'_>) -> Result<Value<'_>> {
    let small = x.where_(x.abs()?.less(1.0)?, 0.0)?;
    let sum = small.add(1.0)?;
    x.add(1.0)?.log()?.add(small.sub(sum.sub(1.0)?)?.div(sum)?)
}

fn modulo<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (a, b) = operands(node)?;
    if node.flag_or("fmod", false) { a.binary(Binary::Rem, b) } else { floored_remainder(a, b) }
}

/// The remainder with the sign of the divisor, as Python's `%`.
pub(super) fn floored_remainder<'g>(a: Value<'g>, b: Value<'g>) -> Result<Value<'g>> {
    let (mut rest, is_negative) = (a.binary(Binary::Rem, b)?, b.less(0.0)?);
    if a.dtype().is_float() {
        // Both sides are `rest`, but a zero comes out with the divisor's sign.
        rest = rest.sub_from(0.0)?.neg()?.where_(is_negative, rest.neg()?.sub_from(0.0)?)?;
    }
    rest.add(b)?.where_(rest.greater(0.0)?.where_(is_negative, rest.less(0.0)?)?, rest)
}
