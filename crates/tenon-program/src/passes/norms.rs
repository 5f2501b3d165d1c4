//! Recognises layer norm, RMS norm and softmax where an exporter spelled them out.

use tenon_tensor::Result;

use super::idioms::{is_near, offset, pair, scaled};
use super::rewrite::{Rewritten, Site};
use crate::ops::{Binary, Elementwise, LayerNorm, Real, Reduction, Unary};
use crate::{Op, Value};

pub(super) fn recognise<'g>(at: &Site<'_, 'g>) -> Rewritten<'g> {
    let Op::Elementwise(Elementwise::Binary(op)) = *at.op else { return None };
    let (a, b) = (at.inputs[0], at.inputs[1]);
    match op {
        _ if !a.dtype().is_float() => None,
        Binary::Div => softmax(a, b).or_else(|| Gain::of_deviation(b)?.applied_to(a)),
        Binary::Mul => either_way([a, b], |x, gain| Gain::of(gain)?.applied_to(x)),
        Binary::Add => either_way([a, b], distributed_norm),
        _ => None,
    }
}

fn either_way<'g, T>([a, b]: [Value<'g>; 2], read: impl Fn(Value<'g>, Value<'g>) -> Option<T>) -> Option<T> {
    read(a, b).or_else(|| read(b, a))
}

fn argument(value: Value<'_>, function: Unary) -> Option<Value<'_>> {
    let (op, inputs) = value.producer()?;
    (op == Op::Elementwise(Elementwise::Unary(function))).then_some(inputs[0])
}

/// The base of `value`, if that is a power with this exponent.
fn base(value: Value<'_>, exponent: f64) -> Option<Value<'_>> {
    pair(value, Binary::Pow).filter(|pair| pair[1].as_number() == Some(exponent)).map(|pair| pair[0])
}

fn root_of_square(value: Value<'_>) -> Option<Value<'_>> {
    base(value, 2.0).or_else(|| pair(value, Binary::Mul).filter(|[a, b]| a == b).map(|pair| pair[0]))
}

/// What `value` reduces along one axis, and that axis.
fn reduced(value: Value<'_>, kind: Reduction) -> Option<(Value<'_>, usize)> {
    let (Op::Reduce(op), inputs) = value.unbroadcast().producer()? else { return None };
    (op.kind == kind && op.axes.len() == 1).then(|| (inputs[0], op.axes[0]))
}

/// What `value` is the mean of, and along which axis.
fn averaged(value: Value<'_>) -> Option<(Value<'_>, usize)> {
    let (sum, factor) = scaled(value.unbroadcast())?;
    reduced(sum, Reduction::Sum).filter(|&(x, axis)| is_near(factor * x.shape()[axis] as f64, 1.0))
}

/// The `x` of `value = x - mean(x)`.
fn centred(value: Value<'_>, axis: usize) -> Option<Value<'_>> {
    pair(value, Binary::Sub).filter(|&[x, mean]| averaged(mean) == Some((x, axis))).map(|pair| pair[0])
}

/// `exp(x - max(x)) / sum(exp(x - max(x)))`
fn softmax<'g>(powers: Value<'g>, sum: Value<'g>) -> Rewritten<'g> {
    let (_, axis) = reduced(sum, Reduction::Sum).filter(|&(summed, _)| summed == powers)?;
    let [x, largest] = pair(argument(powers, Unary::Exp)?, Binary::Sub)?;
    (reduced(largest, Reduction::Max) == Some((x, axis))).then(|| x.softmax(axis, false))
}

/// `scale / sqrt(variance + epsilon)`
struct Gain<'g> {
    norm: LayerNorm,
    /// What it is the variance, or the mean square, of.
    x: Value<'g>,
    axis: usize,
    scale: Option<Value<'g>>,
}

impl<'g> Gain<'g> {
    /// From `variance + epsilon`.
    fn of_variance(value: Value<'g>) -> Option<Self> {
        let (variance, epsilon) = offset(value)?;
        let (squares, axis) = averaged(variance)?;
        let deviations = root_of_square(squares)?;
        let x = centred(deviations, axis);
        let norm = LayerNorm { epsilon: Real(epsilon), centre: x.is_some() };
        Some(Self { norm, x: x.unwrap_or(deviations), axis, scale: None })
    }

    /// From its square root.
    fn of_deviation(value: Value<'g>) -> Option<Self> {
        let value = value.unbroadcast();
        Self::of_variance(argument(value, Unary::Sqrt).or_else(|| base(value, 0.5))?)
    }

    /// From the inverse of that.
    fn of_inverse(value: Value<'g>) -> Option<Self> {
        let value = value.unbroadcast();
        if let Some(variance) = base(value, -0.5) {
            return Self::of_variance(variance);
        }
        let [scale, deviation] = pair(value, Binary::Div)?;
        let scale = Some(scale).filter(|scale| scale.as_number() != Some(1.0));
        Some(Self { scale, ..Self::of_deviation(deviation)? })
    }

    /// From the inverse, perhaps times a scale.
    fn of(value: Value<'g>) -> Option<Self> {
        Self::of_inverse(value).or_else(|| {
            either_way(pair(value.unbroadcast(), Binary::Mul)?, |inverse, scale| {
                let bare = Self::of_inverse(inverse).filter(|gain| gain.scale.is_none())?;
                Some(Self { scale: Some(scale), ..bare })
            })
        })
    }

    fn emit(&self) -> Result<Value<'g>> {
        let unit = self.norm.along(self.x, &[self.axis])?;
        self.scale.map_or(Ok(unit), |scale| unit.mul(scale))
    }

    /// Its product with `value`, if that is what it was measured on.
    fn applied_to(self, value: Value<'g>) -> Rewritten<'g> {
        let x = if self.norm.centre { centred(value, self.axis)? } else { value };
        (x == self.x).then(|| self.emit())
    }
}

/// TensorFlow's `x * gain + (shift - mean * gain)`.
fn distributed_norm<'g>(product: Value<'g>, rest: Value<'g>) -> Rewritten<'g> {
    let [shift, scaled_mean] = pair(rest, Binary::Sub)?;
    either_way(pair(product, Binary::Mul)?, |x, factor| {
        let gain = Gain::of(factor).filter(|gain| gain.norm.centre && gain.x == x)?;
        let is_mean = |mean, other| (other == factor && averaged(mean) == Some((x, gain.axis))).then_some(());
        either_way(pair(scaled_mean, Binary::Mul)?, is_mean)?;
        Some(gain.emit().and_then(|y| y.add(shift)))
    })
}

/// Moves a product with a vector, and then a sum with one, into the layer norm before them.
pub(super) fn absorb_affine<'g>(at: &Site<'_, 'g>) -> Rewritten<'g> {
    let Op::Elementwise(Elementwise::Binary(op @ (Binary::Mul | Binary::Add))) = *at.op else { return None };
    either_way([at.inputs[0], at.inputs[1]], |y, other| {
        let (Op::LayerNorm(norm), mut inputs) = y.producer()? else { return None };
        let (vector, slot) = (other.unbroadcast(), if op == Binary::Mul { 1 } else { 2 });
        let is_free = inputs[2].as_number() == Some(0.0) && (slot == 2 || inputs[1].as_number() == Some(1.0));
        let is_vector = vector.shape().last() == Some(&vector.len());
        (is_free && is_vector && at.is_only_reader(y)).then(|| {
            inputs[slot] = vector.flatten()?.broadcast(&inputs[slot].shape())?;
            at.builder.apply(norm, &inputs)
        })
    })
}
