//! Comparisons, boolean logic and operators on bits.

use tenon_program::Value;
use tenon_program::ops::{Binary, Compare};
use tenon_tensor::{DType, Result, ensure};

use super::arithmetic::{binary, operands};
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "And" => |node| binary(node, Binary::And),
    "BitShift" => bit_shift,
    "BitwiseAnd" => |node| binary(node, Binary::And),
    "BitwiseNot" => bitwise_not,
    "BitwiseOr" => |node| binary(node, Binary::Or),
    "BitwiseXor" => |node| binary(node, Binary::Xor),
    "Equal" => |node| operands(node).and_then(|(a, b)| a.equal(b)),
    "Greater" => |node| operands(node).and_then(|(a, b)| b.less(a)),
    "GreaterOrEqual" => |node| operands(node).and_then(|(a, b)| b.compare(Compare::LessOrEqual, a)),
    "IsInf" => is_inf,
    "IsNaN" => |node| node.input(0)?.equal(node.input(0)?)?.not(),
    "Less" => |node| operands(node).and_then(|(a, b)| a.less(b)),
    "LessOrEqual" => |node| operands(node).and_then(|(a, b)| a.compare(Compare::LessOrEqual, b)),
    "Not" => not,
    "Or" => |node| binary(node, Binary::Or),
    "Where" => |node| node.input(1)?.where_(node.input(0)?, node.input(2)?),
    "Xor" => |node| binary(node, Binary::Xor),
}

fn bit_shift<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    node.required("direction", Node::text)?;
    binary(node, node.choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?)
}

fn bitwise_not<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input(0)?;
    x.binary(Binary::Xor, node.builder().numbers(x.dtype(), &[], [-1i64])?)
}

fn not<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    ensure!(node.input(0)?.dtype() == DType::Bool, Model, "its input must be booleans");
    node.input(0)?.not()
}

fn is_inf<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    // The narrow types can't hold an infinity to compare with.
    let x = node.input(0)?;
    let x = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32)? };
    let detect = |name, infinity| x.equal(if node.flag_or(name, true) { infinity } else { f64::NAN });
    detect("detect_positive", f64::INFINITY)?.or(detect("detect_negative", f64::NEG_INFINITY)?)
}
