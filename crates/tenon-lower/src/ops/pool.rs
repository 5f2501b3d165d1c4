//! Pools.

use tenon_program::Value;
use tenon_program::ops::{Pool, Pooling, Reduction, Scatter, Sweep, Window};
use tenon_tensor::shape::checked_len;
use tenon_tensor::{DType, Result, ensure};

use super::norm::lp_norm;
use super::window::{Axis, along_channels, channels_first, channels_last, window};
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "AveragePool" => |node| average_pool(node, node.input(0)?),
    "GlobalAveragePool" => |node| node.input(0)?.mean(&spatial_axes(node.input(0)?)),
    "GlobalLpPool" => |node| lp_norm(node, node.input(0)?, |powers| powers.sum(&spatial_axes(powers))),
    "GlobalMaxPool" => |node| node.input(0)?.reduce(Reduction::Max, &spatial_axes(node.input(0)?)),
    "LpPool" => |node| {
        let window = pool_window(node, node.input(0)?)?;
        lp_norm(node, node.input(0)?, |powers| pool(powers, Pooling::Sum, window))
    },
    "MaxPool" => max_pool_with_indices,
    "MaxUnpool" => max_unpool,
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
        // An axis may be far too long to walk. Windows between two whole ones are whole.
        let are_whole = [0, sweep.output.saturating_sub(1)].map(count) == [sweep.kernel; 2];
        if are_whole || (0..sweep.output).rev().all(|output| count(output) == count(0)) {
            common *= count(0);
        } else {
            let shape = [vec![sweep.output], vec![1; x.rank() - 3 - index]].concat();
            average =
                average.div(node.builder().numbers(x.dtype(), &shape, (0..sweep.output).map(count))?)?;
        }
    }
    average.div(common as f64)
}

pub(super) fn max_pool<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    pool(x, Pooling::Max, pool_window(node, x)?)
}

/// The indices count through the whole input; `storage_order` reverses its spatial axes.
fn max_pool_with_indices<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let x = node.input(0)?;
    let y = max_pool(node, x)?;
    if node.output_count() < 2 {
        return Ok(vec![y]);
    }
    let (shape, mut spatial, mut order) = (x.shape(), x.shape().split_off(2), spatial_axes(x));
    if node.flag_or("storage_order", false) {
        spatial.reverse();
        order.reverse();
    }
    let (batch, channels, pixels) = (shape[0], shape[1], spatial.iter().product::<usize>());
    let in_first_channel = (0..batch * pixels).map(|at| at / pixels * channels * pixels + at % pixels);
    let table = node.builder().numbers(DType::I64, &[vec![batch, 1], spatial].concat(), in_first_channel)?;
    let table = table.transpose(&[vec![0, 1], order].concat())?.flatten()?;
    let starts = node.builder().numbers(DType::I64, &[channels], (0..channels).map(|at| at * pixels))?;
    let winners = pool(x, Pooling::ArgMax, pool_window(node, x)?)?;
    Ok(vec![y, table.take(0, winners)?.add(along_channels(starts, x)?)?])
}

/// Zeros, with each element of the input where its index says.
fn max_unpool<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    let kernel = sizes("kernel", node.required("kernel_shape", Node::ints)?)?;
    ensure!(x.rank() == kernel.len() + 2, Shape, "its kernel {kernel:?} doesn't fit the input");
    ensure!(indices.shape() == x.shape(), Shape, "its indices must have the shape of its input");
    let mut unpooled: Vec<_> = x.shape().into_iter().map(|size| size as i64).collect();
    for (size, axis) in unpooled[2..].iter_mut().zip(Axis::read_all(node, &kernel)?) {
        *size =
            (*size - 1).saturating_mul(axis.stride).saturating_add(axis.kernel - axis.before - axis.after);
    }
    let shape = sizes("output shape", &node.known_numbers(2)?.unwrap_or(unpooled))?;
    ensure!(shape.len() == x.rank(), Shape, "its output shape {shape:?} must have {} axes", x.rank());
    let zeros = node.builder().full(x.dtype(), &[checked_len(&shape)?], 0.0)?;
    let inputs = [zeros, indices.cast(DType::I64)?.flatten()?, x.flatten()?];
    node.builder().apply(Scatter { axis: 0, reduction: None }, &inputs)?.reshape(&shape)
}
