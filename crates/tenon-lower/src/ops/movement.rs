//! Operators that reorder, join and split.

use tenon_program::Value;
use tenon_program::ops::Span;
use tenon_tensor::{Result, ensure};

use crate::attributes::missing;
use crate::node::{Node, resolve_axes, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Concat" => concat,
    "Slice" => slice,
    "Split" => split,
    "Transpose" => transpose,
}

/// The most parts that are cut from one tensor.
const MAX_CUTS: usize = 16;

fn concat<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let mut parts = node.inputs()?;
    // Exporters join to a placeholder of shape [0], which ONNX Runtime passes over.
    if parts.iter().any(|part| !part.is_empty()) {
        parts.retain(|part| !part.is_empty());
    }
    Value::concat(&parts, node.axis_or(1, parts[0].rank())?)
}

pub(super) fn slice<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, shape) = (node.input(0)?, node.input(0)?.shape());
    let starts = node.moved_ints("starts", 1)?.ok_or_else(|| missing("starts"))?;
    let ends = node.moved_ints("ends", 2)?.ok_or_else(|| missing("ends"))?;
    let axes = node.moved_ints("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.known_numbers::<i64>(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let lengths = [ends.len(), axes.len(), steps.len()];
    ensure!(lengths == [starts.len(); 3], Model, "its starts, ends, axes and steps differ in length");
    ensure!(!steps.contains(&0), Model, "a step is zero");
    let mut spans = Span::whole(&shape);
    for (index, axis) in resolve_axes(&axes, shape.len())?.into_iter().enumerate() {
        spans[axis] = clamped_span(starts[index], ends[index], steps[index], shape[axis] as i64);
    }
    x.slice(&spans)
}

/// Python's `start:end:step` on an axis of `size`.
fn clamped_span(start: i64, end: i64, step: i64, size: i64) -> Span {
    let resolve = |at: i64| if at < 0 { at + size } else { at };
    let (start, distance) = if step > 0 {
        let start = resolve(start).clamp(0, size);
        (start, resolve(end).clamp(0, size) - start)
    } else {
        let start = resolve(start).max(0).min(size - 1);
        (start, start - resolve(end).clamp(-1, size - 1))
    };
    let len = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
    Span { start: start.max(0) as usize, step: if len > 1 { step as isize } else { 1 }, len }
}

/// Without sizes, the parts are equal, but the last may be smaller.
fn split<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let x = node.input(0)?;
    let (axis, count) = (node.axis_or(0, x.rank())?, node.proto.outputs.len().max(1));
    let (size, declared) = (x.shape()[axis], node.int_or("num_outputs", count as i64));
    ensure!(declared == count as i64, Model, "its `num_outputs` is {declared}, but it has {count} outputs");
    let lengths = match node.moved_ints("split", 1)?.filter(|lengths| !lengths.is_empty()) {
        Some(lengths) => sizes("split", &lengths)?,
        None => (0..count)
            .map(|part| size.div_ceil(count).min(size.saturating_sub(part * size.div_ceil(count))))
            .collect(),
    };
    split_into(x, axis, &lengths)
}

/// Cuts `x` into parts of the given lengths, which must cover the axis.
pub(super) fn split_into<'g>(x: Value<'g>, axis: usize, lengths: &[usize]) -> Result<Vec<Value<'g>>> {
    let (size, total) = (x.shape()[axis], lengths.iter().fold(0usize, |sum, &len| sum.saturating_add(len)));
    ensure!(total == size, Shape, "the parts {lengths:?} don't add up to {size}");
    // A part's gradient is as large as what it was cut from, so many parts are cut in stages.
    let (mut parts, mut start) = (Vec::new(), 0);
    for group in lengths.chunks(lengths.len().div_ceil(MAX_CUTS).max(1)) {
        let piece = x.narrow(axis, start, group.iter().sum())?;
        start += piece.shape()[axis];
        parts.extend(if group.len() == 1 { vec![piece] } else { split_into(piece, axis, group)? });
    }
    Ok(parts)
}

/// Each slice of `x` along `axis`, without that axis.
pub(super) fn unstack(x: Value<'_>, axis: usize) -> Result<Vec<Value<'_>>> {
    split_into(x, axis, &vec![1; x.shape()[axis]])?.into_iter().map(|part| part.squeeze(&[axis])).collect()
}

/// Joins values of one shape along a new axis.
pub(super) fn stack<'g>(parts: &[Value<'g>], axis: usize) -> Result<Value<'g>> {
    Value::concat(&parts.iter().map(|part| part.unsqueeze(axis)).collect::<Result<Vec<_>>>()?, axis)
}

/// `x` backwards along `axis`.
pub(super) fn reversed(x: Value<'_>, axis: usize) -> Result<Value<'_>> {
    let mut spans = Span::whole(&x.shape());
    spans[axis] = Span { start: spans[axis].len.saturating_sub(1), step: -1, ..spans[axis] };
    x.slice(&spans)
}

fn transpose<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input(0)?;
    match node.ints("perm") {
        Some(order) => x.transpose(&resolve_axes(order, x.rank())?),
        None => x.transpose(&(0..x.rank()).rev().collect::<Vec<_>>()),
    }
}
