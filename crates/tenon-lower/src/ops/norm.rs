//! Normalisation.

use tenon_program::ops::{BatchNorm, Elementwise, Epilogue, Pool, Pooling, Real, Sweep, Window};
use tenon_program::{Op, Source, Value};
use tenon_tensor::{Result, ensure};

use super::window::{along_channels, channels_first, channels_last};
use crate::BatchStatistics;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "BatchNormalization" => batch_normalization,
    "LRN" => local_response_normalization,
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
    let x = channels_last(node.input_of_rank(0, 2)?)?;
    let (size, channels) = (sizes("size", &[node.required("size", Node::int)?])?[0], x.shape()[x.rank() - 1]);
    let pad = (size.saturating_sub(1) / 2) as isize;
    let window = Window(vec![Sweep { input: channels, output: channels, kernel: size, pad, ..Sweep::UNIT }]);
    let squares = x.square()?.reshape(&[x.len() / channels.max(1), channels, 1])?;
    let sums = node.builder().apply(Pool { kind: Pooling::Sum, window }, &[squares])?.reshape(&x.shape())?;
    let base = sums.mul(node.float_or("alpha", 1e-4) / size as f64)?.add(node.float_or("bias", 1.0))?;
    channels_first(x.div(base.pow(node.float_or("beta", 0.75))?)?)
}
