//! Normalisation.

use tenon_program::ops::{BatchNorm, Elementwise, Epilogue, Pool, Pooling, Real, Reduction, Sweep, Window};
use tenon_program::{Op, Source, Value};
use tenon_tensor::{Result, ensure};

use super::pool::spatial_axes;
use super::window::{along_channels, channels_first, channels_last};
use crate::BatchStatistics;
use crate::node::{Node, resolve_axes, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "BatchNormalization" => batch_normalization,
    "GroupNormalization" => group_normalization,
    "InstanceNormalization" => instance_normalization,
    "LRN" => local_response_normalization,
    "LpNormalization" => lp_normalization,
    "MeanVarianceNormalization" => mean_variance_normalization,
}

/// The slot of the variable that `value` is, in whatever type.
fn variable_slot(value: Value<'_>) -> Option<usize> {
    if let Some((Op::Elementwise(Elementwise::Cast(_)), inputs)) = value.producer() {
        return variable_slot(inputs[0]);
    }
    value.builder().with_program(|program| match program.values[value.id()].source {
        Source::Variable(slot) => Some(slot),
        _ => None,
    })
}

fn batch_normalization<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (input, shape) = (node.input_of_rank(0, 1)?, node.input(0)?.shape());
    // Without `spatial`, which older opsets have, every position has statistics of its own.
    let per_position = !node.flag_or("spatial", true) && shape.get(1) != Some(&node.input(1)?.len());
    let x = if per_position || shape.len() == 1 {
        input.reshape(&[shape[0], shape[1..].iter().product()])?
    } else {
        input
    };
    let channels = x.shape()[1];
    let vector = |index| {
        let vector = node.input(index)?;
        ensure!(vector.len() == channels, Shape, "its input has {channels} channels, not {}", vector.len());
        vector.flatten()?.cast(x.dtype())
    };
    let (scale, shift, mean, variance) = (vector(1)?, vector(2)?, vector(3)?, vector(4)?);
    let (epsilon, momentum) = (node.float_or("epsilon", 1e-5), node.float_or("momentum", 0.9));

    let count = x.len() / channels.max(1);
    // One number has no variance to learn from.
    let slots = variable_slot(node.input(3)?)
        .zip(variable_slot(node.input(4)?))
        .filter(|_| node.engine.training && count > 1);
    let file_asks = node.flag_or("training_mode", false) || (node.version() < 14 && node.output_count() > 1);
    if slots.is_none() && !file_asks {
        let gain = scale.div(variance.add(epsilon)?.sqrt()?)?;
        let y = x.mul(along_channels(gain, x)?)?.add(along_channels(shift.sub(mean.mul(gain)?)?, x)?)?;
        return Ok(vec![y.reshape(&shape)?]);
    }
    let op = BatchNorm { epsilon: Real(epsilon), epilogue: Epilogue::default() };
    let results = node.builder().emit(op, &[channels_last(x)?, scale, shift])?;
    let values = [results[1], results[2]];
    let statistics = slots.map(|slots| BatchStatistics { slots: slots.into(), values, count, momentum });
    node.engine.statistics.borrow_mut().extend(statistics);
    let running = |index, old: Value<'g>, new: Value<'g>| {
        old.mul(momentum)?.add(new.mul(1.0 - momentum)?)?.cast(node.input(index)?.dtype())
    };
    let y = channels_first(results[0])?.reshape(&shape)?;
    Ok(vec![y, running(3, mean, values[0])?, running(4, variance, values[1])?, values[0], values[1]])
}

/// Divides by a power of the sum of squares over neighbouring channels.
fn local_response_normalization<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    // The squares overflow a half type.
    super::arithmetic::in_full_precision(node.input_of_rank(0, 2)?, |x| divide_by_neighbours(node, x))
}

fn divide_by_neighbours<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let x = channels_last(x)?;
    let (size, channels) = (sizes("size", &[node.required("size", Node::int)?])?[0], x.shape()[x.rank() - 1]);
    let pad = (size.saturating_sub(1) / 2) as isize;
    let window = Window(vec![Sweep { input: channels, output: channels, kernel: size, pad, ..Sweep::UNIT }]);
    let squares = x.square()?.reshape(&[x.len() / channels.max(1), channels, 1])?;
    let sums = node.builder().apply(Pool { kind: Pooling::Sum, window }, &[squares])?.reshape(&x.shape())?;
    let base = sums.mul(node.float_or("alpha", 1e-4) / size as f64)?.add(node.float_or("bias", 1.0))?;
    channels_first(x.div(base.pow(node.float_or("beta", 0.75))?)?)
}

/// `x` less its mean along `axes`, and its variance along them.
fn centred<'g>(x: Value<'g>, axes: &[usize]) -> Result<(Value<'g>, Value<'g>)> {
    let deviations = x.sub(x.mean(axes)?)?;
    Ok((deviations, deviations.square()?.mean(axes)?))
}

/// `x` with mean 0 and variance 1 along every axis after the second.
fn standardised<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let (deviations, variance) = centred(x, &spatial_axes(x))?;
    deviations.mul(variance.add(node.float_or("epsilon", 1e-5))?.sqrt()?.recip()?)
}

/// Applies the scale and the shift in inputs 1 and 2 along the second axis.
fn scaled_and_shifted<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let vector = |index| {
        let (vector, channels) = (node.input(index)?, x.shape()[1]);
        ensure!(vector.len() == channels, Shape, "input {index} must have {channels} elements");
        along_channels(vector, x)
    };
    x.mul(vector(1)?)?.add(vector(2)?)
}

fn instance_normalization<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    scaled_and_shifted(node, standardised(node, node.input_of_rank(0, 2)?)?)
}

/// Opset 18 has a scale and a shift for each group, and 21 for each channel. Their length tells which.
fn group_normalization<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, groups) =
        (node.input_of_rank(0, 2)?, sizes("groups", &[node.required("num_groups", Node::int)?])?[0]);
    let (shape, channels) = (x.shape(), x.shape()[1]);
    let divides = groups > 0 && channels.is_multiple_of(groups);
    ensure!(divides, Shape, "its {channels} channels don't divide into {groups} groups");
    let grouped =
        standardised(node, x.reshape(&[&[shape[0], groups, channels / groups], &shape[2..]].concat())?)?;
    if node.version() < 21 && node.input(1)?.len() == groups {
        scaled_and_shifted(node, grouped)?.reshape(&shape)
    } else {
        scaled_and_shifted(node, grouped.reshape(&shape)?)
    }
}

fn mean_variance_normalization<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input(0)?;
    let axes = match node.ints("axes") {
        Some([]) => (0..x.rank()).collect(),
        Some(axes) => resolve_axes(axes, x.rank())?,
        // The experimental operator that came before opset 9 said this in another way.
        None if node.flag_or("across_channels", false) => (0..x.rank()).collect(),
        None => resolve_axes(&[0, 2, 3], x.rank())?,
    };
    let (deviations, variance) = centred(x, &axes)?;
    if !node.flag_or("normalize_variance", true) {
        return Ok(deviations);
    }
    deviations.div(root(variance, 2.0)?.add(node.float_or("epsilon", 1e-9))?)
}

/// `x`, with ones in place of its zeros.
pub(super) fn nonzero(x: Value<'_>) -> Result<Value<'_>> {
    x.where_(x.equal(0.0)?.not()?, 1.0)
}

/// The `p`th root, whose slope at zero is zero and not infinite.
fn root(x: Value<'_>, p: f64) -> Result<Value<'_>> {
    let root = if p == 2.0 { nonzero(x)?.sqrt()? } else { nonzero(x)?.pow(p.recip())? };
    root.where_(x.equal(0.0)?.not()?, 0.0)
}

/// The norm that the attribute `p` names, over what `sum` adds up.
pub(super) fn lp_norm<'g>(
    node: &Node<'g>,
    x: Value<'g>,
    sum: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let p = node.float_or("p", 2.0);
    ensure!(p > 0.0, Model, "its `p` is {p}, but must be positive");
    root(sum(x.abs()?.pow(p)?)?, p)
}

/// A vector of zeros stays as it is.
fn lp_normalization<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input(0)?;
    let axis = node.axis_or(-1, x.rank())?;
    // Scaled by the largest, the powers can neither overflow nor vanish.
    let largest = x.abs()?.reduce(Reduction::Max, &[axis])?;
    let scaled = x.div(nonzero(largest.where_(largest.less(f64::INFINITY)?, 1.0)?)?)?;
    scaled.div(nonzero(lp_norm(node, scaled, |powers| powers.sum(&[axis]))?)?)
}
