//! Reductions.

use tenon_program::Value;
use tenon_program::ops::Reduction;
use tenon_tensor::Result;

use crate::node::{Node, resolve_axes};
use crate::table::operators_of_family;

operators_of_family! {
    "ReduceMax" => |node| reduce(node, |x, axes| x.reduce(Reduction::Max, axes)),
    "ReduceMean" => |node| reduce(node, Value::mean),
    "ReduceMin" => |node| reduce(node, |x, axes| x.reduce(Reduction::Min, axes)),
    "ReduceProd" => |node| reduce(node, |x, axes| x.reduce(Reduction::Product, axes)),
    "ReduceSum" => |node| reduce(node, Value::sum),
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
