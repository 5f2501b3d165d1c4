//! Operators that find the greatest or the least elements.

use tenon_program::Value;
use tenon_program::ops::TopK;
use tenon_tensor::{Result, ensure};

use super::index::take_along;
use super::movement::reversed;
use crate::attributes::missing;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "ArgMax" => |node| arg_best(node, true),
    "ArgMin" => |node| arg_best(node, false),
    "TopK" => top_k,
}

fn ranking(x: Value<'_>, axis: usize, op: TopK) -> Result<Value<'_>> {
    let last = x.rank() - 1;
    x.builder().apply(op, &[x.move_axis(axis, last)?])?.move_axis(last, axis)
}

/// Where the first of the greatest or the least elements is along `axis`, which stays.
pub(super) fn index_of_best(x: Value<'_>, axis: usize, largest: bool) -> Result<Value<'_>> {
    ranking(x, axis, TopK { k: 1, largest })
}

fn arg_best<'g>(node: &Node<'g>, largest: bool) -> Result<Value<'g>> {
    let x = node.input(0)?;
    let axis = node.axis_or(0, x.rank())?;
    let size = x.shape()[axis];
    ensure!(size > 0, Shape, "axis {axis} is empty, so it has no element to choose");
    let index = if node.flag_or("select_last_index", false) {
        index_of_best(reversed(x, axis)?, axis, largest)?.sub_from((size - 1) as f64)?
    } else {
        index_of_best(x, axis, largest)?
    };
    if node.flag_or("keepdims", true) { Ok(index) } else { index.squeeze(&[axis]) }
}

/// The results are always sorted, which `sorted = 0` allows.
fn top_k<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (x, k) = (node.input(0)?, node.known_number(1)?.or(node.int("k")).ok_or_else(|| missing("k"))?);
    let axis = node.axis_or(-1, x.rank())?;
    let indices = ranking(x, axis, TopK { k: sizes("k", &[k])?[0], largest: node.flag_or("largest", true) })?;
    Ok(vec![take_along(x, axis, indices)?, indices])
}
