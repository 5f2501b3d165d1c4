//! The Gather and Scatter families.
//!
//! Each sees its data as a table of rows that are as long as its indices allow, and works out row numbers.

use tenon_program::Value;
use tenon_program::ops::{CheckIndex, Reduction, Scatter};
use tenon_tensor::shape::{for_each_index, strides};
use tenon_tensor::{DType, Result, Tensor, ensure};

use super::arithmetic::{floored_remainder, in_full_precision};
use super::constant::counting;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Gather" => gather,
    "GatherElements" => |node| {
        take_along(node.input(0)?, node.axis_or(0, node.input(0)?.rank())?, node.input(1)?)
    },
    "GatherND" => gather_nd,
    "ReverseSequence" => reverse_sequence,
    "Scatter" => scatter_elements,
    "ScatterElements" => scatter_elements,
    "ScatterND" => scatter_nd,
    "TensorScatter" => tensor_scatter,
}

/// Some rows of a tensor.
struct Rows<'g> {
    /// How many of the tensor's axes number the rows; the others lie within a row.
    axes: usize,
    numbers: Value<'g>,
    /// The shape of what the rows hold.
    shape: Vec<usize>,
}

impl<'g> Rows<'g> {
    /// The elements whose place along `axis` is in `indices`, and along other axes is the index's own.
    fn along(data: &[usize], axis: usize, indices: Value<'g>) -> Result<Self> {
        let shape = indices.shape();
        let fits = shape.len() == data.len() && (0..data.len()).all(|at| at == axis || shape[at] <= data[at]);
        ensure!(fits, Shape, "indices of shape {shape:?} don't fit data of shape {data:?}");
        // Indices that were expanded along the last axes pick whole rows.
        let source = indices.unbroadcast();
        let is_whole = |&at: &usize| source.shape()[at] == 1 && shape[at] == data[at];
        let axes = data.len() - (axis + 1..data.len()).rev().take_while(is_whole).count();
        let indices = checked(source.reshape(&source.shape()[..axes])?, data[axis])?;
        let mut steps = strides(&data[..axes]);
        let step = std::mem::take(&mut steps[axis]);
        let numbers = indices.mul(step as f64)?.add(offsets(indices, &shape[..axes], &steps)?)?;
        Ok(Self { axes, numbers, shape })
    }

    /// The slices that the tuples in the last axis of `indices` name, after `batch` shared axes.
    fn by_tuples(data: &[usize], batch: usize, indices: Value<'g>) -> Result<Self> {
        let (mut outer, given) = (indices.shape(), indices.shape());
        let axes = outer.pop().unwrap_or(usize::MAX).saturating_add(batch);
        let fits = axes <= data.len() && outer.get(..batch) == Some(&data[..batch]);
        ensure!(fits, Shape, "indices of shape {given:?} don't fit data of shape {data:?}");
        let steps = strides(&data[..axes]);
        let batches = [&outer[..batch], &vec![1; outer.len() - batch]].concat();
        let mut numbers = offsets(indices, &batches, &steps[..batch])?.broadcast(&outer)?;
        for axis in batch..axes {
            let part = checked(indices.narrow(outer.len(), axis - batch, 1)?.reshape(&outer)?, data[axis])?;
            numbers = if axis == 0 {
                part.mul(steps[0] as f64)
            } else {
                numbers.add(part.mul(steps[axis] as f64)?)
            }?;
        }
        Ok(Self { axes, numbers, shape: [&outer, &data[axes..]].concat() })
    }

    fn table(&self, data: Value<'g>) -> Result<Value<'g>> {
        let shape = data.shape();
        data.reshape(&[shape[..self.axes].iter().product(), shape[self.axes..].iter().product()])
    }

    fn gather(&self, data: Value<'g>) -> Result<Value<'g>> {
        self.table(data)?.take(0, self.numbers.flatten()?)?.reshape(&self.shape)
    }

    fn scatter(&self, data: Value<'g>, updates: Value<'g>, meeting: Meeting) -> Result<Value<'g>> {
        let (given, needed) = (updates.shape(), &self.shape);
        ensure!(
            given == *needed,
            Shape,
            "its updates have the shape {given:?}, but its indices call for {needed:?}"
        );
        if updates.is_empty() {
            return Ok(data);
        }
        let (table, numbers) = (self.table(data)?, self.numbers.flatten()?);
        let updates = updates.reshape(&[numbers.len(), table.shape()[1]])?;
        match meeting {
            Meeting::Replace => scatter_rows(table, numbers, updates, None),
            Meeting::Combine(reduction) => scatter_rows(table, numbers, updates, Some(reduction)),
            Meeting::Mean => scatter_mean(table, numbers, updates),
        }?
        .reshape(&data.shape())
    }
}

/// `int64` indices that count from the start. One that is out of range is an error.
pub(super) fn checked(indices: Value<'_>, size: usize) -> Result<Value<'_>> {
    indices.builder().apply(CheckIndex { size }, &[indices])
}

/// For each index of `shape`, its product with `steps`.
fn offsets<'g>(beside: Value<'g>, shape: &[usize], steps: &[usize]) -> Result<Value<'g>> {
    let tensor = Tensor::build(DType::I64, shape, |offsets: &mut [i64]| {
        let mut next = 0;
        for_each_index(shape, |index| {
            offsets[next] = index.iter().zip(steps).map(|(at, step)| at * step).sum::<usize>() as i64;
            next += 1;
        });
        Ok(())
    })?;
    Ok(beside.builder().constant(tensor))
}

/// As NumPy's `take_along_axis`.
pub(super) fn take_along<'g>(data: Value<'g>, axis: usize, indices: Value<'g>) -> Result<Value<'g>> {
    Rows::along(&data.shape(), axis, indices)?.gather(data)
}

/// How an update meets what is there.
#[derive(Clone, Copy)]
enum Meeting {
    Replace,
    Combine(Reduction),
    Mean,
}

impl Meeting {
    fn of(node: &Node<'_>) -> Result<Self> {
        let choices = [
            ("none", Self::Replace),
            ("add", Self::Combine(Reduction::Sum)),
            ("mul", Self::Combine(Reduction::Product)),
            ("max", Self::Combine(Reduction::Max)),
            ("min", Self::Combine(Reduction::Min)),
            ("mean", Self::Mean),
        ];
        node.choice("reduction", &choices)
    }
}

fn scatter_rows<'g>(
    table: Value<'g>,
    rows: Value<'g>,
    updates: Value<'g>,
    reduction: Option<Reduction>,
) -> Result<Value<'g>> {
    table.builder().apply(Scatter { axis: 0, reduction }, &[table, rows, updates])
}

/// The mean of each row and its updates. Integers round down.
fn scatter_mean<'g>(table: Value<'g>, rows: Value<'g>, updates: Value<'g>) -> Result<Value<'g>> {
    let sum = |table, updates| scatter_rows(table, rows, updates, Some(Reduction::Sum));
    let ones = |len| table.builder().full(DType::I64, &[len, 1], 1.0);
    let counts = sum(ones(table.shape()[0])?, ones(rows.len())?)?;
    if table.dtype().is_float() {
        return in_full_precision(table, |table| {
            sum(table, updates.cast(table.dtype())?)?.div(counts.cast(table.dtype())?)
        });
    }
    ensure!(table.dtype().is_integer(), Model, "there is no mean of {}", table.dtype());
    // Quotients and remainders are summed apart, as the plain sum could overflow.
    let wide = if table.dtype() == DType::U64 { DType::U64 } else { DType::I64 };
    let divide = |x: Value<'g>, by: Value<'g>| {
        let quotient = x.div(by)?;
        Ok::<_, tenon_tensor::Error>((quotient, x.sub(quotient.mul(by)?)?))
    };
    let counts = counts.cast(wide)?;
    let (own, given) =
        (divide(table.cast(wide)?, counts)?, divide(updates.cast(wide)?, counts.take(0, rows)?)?);
    let rest = sum(own.1, given.1)?;
    sum(own.0, given.0)?.add(rest.sub(floored_remainder(rest, counts)?)?.div(counts)?)?.cast(table.dtype())
}

fn gather<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (data, indices) = (node.input(0)?, node.input(1)?);
    ensure!(indices.dtype().is_integer(), Model, "its indices must be integers");
    data.take(node.axis_or(0, data.rank())?, indices)
}

fn gather_nd<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (data, batch) = (node.input(0)?, sizes("batch_dims", &[node.int_or("batch_dims", 0)])?[0]);
    Rows::by_tuples(&data.shape(), batch, node.input(1)?)?.gather(data)
}

fn scatter_elements<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let data = node.input(0)?;
    let rows = Rows::along(&data.shape(), node.axis_or(0, data.rank())?, node.input(1)?)?;
    rows.scatter(data, node.input(2)?, Meeting::of(node)?)
}

fn scatter_nd<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let data = node.input(0)?;
    Rows::by_tuples(&data.shape(), 0, node.input(1)?)?.scatter(data, node.input(2)?, Meeting::of(node)?)
}

/// A vector with one integer for each place along `axis` of `x`, shaped to broadcast against `x`.
fn along_axis<'g>(vector: Value<'g>, x: Value<'g>, axis: usize) -> Result<Value<'g>> {
    let (size, mut shape) = (x.shape()[axis], vec![1; x.rank()]);
    let fits = vector.len() == size && vector.dtype().is_integer();
    ensure!(fits, Shape, "it needs {size} integers, one for each sample, but got {}", vector.ty());
    shape[axis] = size;
    vector.cast(DType::I64)?.reshape(&shape)
}

/// The place of each element of `x` along `axis`, shaped to broadcast against `x`.
pub(super) fn places(x: Value<'_>, axis: usize) -> Result<Value<'_>> {
    along_axis(counting(x.builder(), DType::I64, x.shape()[axis])?, x, axis)
}

/// Writes each sample's update into its cache, from that sample's own position on.
fn tensor_scatter<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (cache, update) = (node.input(0)?, node.input(1)?);
    let (axis, mut shape) = (node.axis_or(-2, cache.rank())?, cache.shape());
    ensure!(axis > 0, Model, "its `axis` must not be the batch's");
    let size = shape[axis];
    shape[axis] = update.shape().get(axis).map_or(size, |&len| len.min(size));
    ensure!(update.shape() == shape, Shape, "an update {} doesn't fit a cache {}", update.ty(), cache.ty());
    let mut targets = places(update, axis)?;
    if let Some(starts) = node.optional(2)? {
        targets = targets.add(along_axis(starts, update, 0)?)?;
    }
    if node.choice("mode", &[("linear", false), ("circular", true)])? {
        targets = floored_remainder(targets, node.builder().numbers(DType::I64, &[], [size])?)?;
    }
    Rows::along(&cache.shape(), axis, targets.broadcast(&shape)?)?.scatter(cache, update, Meeting::Replace)
}

fn reverse_sequence<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input_of_rank(0, 2)?;
    let axes = (node.int_or("time_axis", 0), node.int_or("batch_axis", 1));
    ensure!(matches!(axes, (0, 1) | (1, 0)), Model, "its time and batch axes must be 0 and 1, in any order");
    let time = axes.0 as usize;
    let (lengths, steps) = (along_axis(node.input(1)?, x, 1 - time)?, places(x, time)?);
    let sources = lengths.sub(1.0)?.sub(steps)?.where_(steps.less(lengths)?, steps)?;
    take_along(x, time, sources.broadcast(&x.shape())?)
}
