//! Reductions.

use tenon_program::Value;
use tenon_program::ops::Reduction;
use tenon_tensor::{DType, Result};

use super::arithmetic::in_full_precision;
use crate::node::{Node, resolve_axes};
use crate::table::operators_of_family;

operators_of_family! {
    "ReduceL1" => |node| reduce(node, |x, axes| x.abs()?.sum(axes)),
    "ReduceL2" => |node| reduce(node, |x, axes| in_floats(x, |x| euclidean_norm(x, axes))),
    "ReduceLogSum" => |node| reduce(node, |x, axes| in_floats(x, |x| x.sum(axes)?.log())),
    "ReduceLogSumExp" => |node| reduce(node, |x, axes| in_floats(x, |x| log_sum_exp(x, axes))),
    "ReduceMax" => |node| reduce(node, |x, axes| x.reduce(Reduction::Max, axes)),
    "ReduceMean" => |node| reduce(node, |x, axes| in_full_precision(x, |x| x.mean(axes))),
    "ReduceMin" => |node| reduce(node, |x, axes| x.reduce(Reduction::Min, axes)),
    "ReduceProd" => |node| reduce(node, |x, axes| x.reduce(Reduction::Product, axes)),
    "ReduceSum" => |node| reduce(node, Value::sum),
    "ReduceSumSquare" => |node| reduce(node, |x, axes| x.square()?.sum(axes)),
}

/// No axes mean all of them, unless `noop_with_empty_axes` says none.
fn reduce<'g>(
    node: &Node<'g>,
    apply: impl Fn(Value<'g>, &[usize]) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let x = node.input(0)?;
    let mut axes = resolve_axes(&node.moved_ints("axes", 1)?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() && !node.flag_or("noop_with_empty_axes", false) {
        axes.extend(0..x.rank());
    }
    let reduced = apply(x, &axes)?;
    if node.flag_or("keepdims", true) { Ok(reduced) } else { reduced.squeeze(&axes) }
}

/// Applies `compute` to integers as `float64`s, and to floats at full precision.
fn in_floats<'g>(x: Value<'g>, compute: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    in_full_precision(if x.dtype().is_float() { x } else { x.cast(DType::F64)? }, compute)?.cast(x.dtype())
}

/// Its gradient at zero is zero, where the root's would be infinite.
fn euclidean_norm<'g>(x: Value<'g>, axes: &[usize]) -> Result<Value<'g>> {
    let squares = x.square()?.sum(axes)?;
    let is_regular = squares.equal(0.0)?.not()?;
    squares.where_(is_regular, 1.0)?.sqrt()?.where_(is_regular, 0.0)
}

fn log_sum_exp<'g>(x: Value<'g>, axes: &[usize]) -> Result<Value<'g>> {
    let largest = x.reduce(Reduction::Max, axes)?;
    let shift = largest.where_(largest.abs()?.less(f64::INFINITY)?, 0.0)?;
    x.sub(shift)?.exp()?.sum(axes)?.log()?.add(shift)
}
