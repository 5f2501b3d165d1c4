//! Element-wise arithmetic.

use tenon_program::Value;
use tenon_program::ops::{Binary, Unary};
use tenon_tensor::{Result, ensure};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Abs" => |node| node.input(0)?.abs(),
    "Add" => |node| binary(node, Binary::Add),
    "Div" => |node| binary(node, Binary::Div),
    "Erf" => |node| node.input(0)?.unary(Unary::Erf),
    "Exp" => |node| node.input(0)?.exp(),
    "Floor" => |node| node.input(0)?.unary(Unary::Floor),
    "Log" => |node| node.input(0)?.log(),
    "Max" => |node| variadic(node, Binary::Max),
    "Mean" => |node| variadic(node, Binary::Add)?.div(node.inputs.len() as f64),
    "Min" => |node| variadic(node, Binary::Min),
    "Mul" => |node| binary(node, Binary::Mul),
    "Neg" => |node| node.input(0)?.neg(),
    "Pow" => pow,
    "Reciprocal" => |node| node.input(0)?.recip(),
    "Sqrt" => |node| node.input(0)?.sqrt(),
    "Sub" => |node| binary(node, Binary::Sub),
    "Sum" => |node| variadic(node, Binary::Add),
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

fn binary<'g>(node: &Node<'g>, op: Binary) -> Result<Value<'g>> {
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
    let working = if is_mixed { tenon_tensor::DType::F64 } else { base.dtype() };
    base.cast(working)?.pow(exponent.cast(working)?)?.cast(base.dtype())
}
