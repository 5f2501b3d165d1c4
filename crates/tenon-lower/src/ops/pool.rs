//! Pools.

use tenon_program::Value;
use tenon_program::ops::{Pool, Pooling, Reduction, Sweep, Window};
use tenon_tensor::Result;

use super::window::{Axis, channels_first, channels_last, window};
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "AveragePool" => |node| average_pool(node, node.input(0)?),
    "GlobalAveragePool" => |node| node.input(0)?.mean(&spatial_axes(node.input(0)?)),
    "GlobalMaxPool" => |node| node.input(0)?.reduce(Reduction::Max, &spatial_axes(node.input(0)?)),
    "MaxPool" => |node| pool(node.input(0)?, Pooling::Max, pool_window(node, node.input(0)?)?),
}

pub(super) fn spatial_axes(x: Value<'_>) -> Vec<usize> {
    (2..x.rank()).collect()
}

fn pool_window(node: &Node<'_>, x: Value<'_>) -> Result<Window> {
    window(node, x, &sizes("kernel", node.required("kernel_shape", Node::ints)?)?)
}

fn pool(x: Value<'_>, kind: Pooling, window: Window) -> Result<Value<'_>> {
    channels_first(x.builder().apply(Pool { kind, window }, &[channels_last(x)?])?)
}

/// Padding counts if `count_include_pad` says so; what hangs over it, with `ceil_mode`, never does.
pub(super) fn average_pool<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let window = pool_window(node, x)?;
    let mut average = pool(x, Pooling::Sum, window.clone())?;
    let (axes, mut common) = (Axis::read_all(node, &window.kernel())?, 1);
    for (index, (axis, sweep)) in axes.into_iter().zip(window.0).enumerate() {
        let Axis { before, after, .. } = axis.padded(sweep.input);
        let padded = Sweep { input: (sweep.input as i64 + before + after).max(0) as usize, pad: 0, ..sweep };
        let counted = if node.flag_or("count_include_pad", false) { padded } else { sweep };
        let count = |output| counted.taps_inside(output).len().max(1);
        if (0..sweep.output).all(|output| count(output) == count(0)) {
            common *= count(0);
        } else {
            let shape = [vec![sweep.output], vec![1; x.rank() - 3 - index]].concat();
            average =
                average.div(node.builder().numbers(x.dtype(), &shape, (0..sweep.output).map(count))?)?;
        }
    }
    average.div(common as f64)
}
