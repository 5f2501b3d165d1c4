//! Moves each Quantize back into the operator that feeds it.

use tenon_tensor::DType;

use super::affine::Affine;
use super::table::tabulate;
use super::{Scaling, as_pool, largest_sum, numbers};
use crate::ops::{
    Activation, Addition, Binary, Codes, Convolution, Elementwise, Finish, Granularity, IntAdd, IntConv,
    IntMul, IntPad, IntPool, IntSoftmax, Pool, Pooling, Quantize, Reduce, Reduction, Rescale, Softmax,
    Window,
};
use crate::passes::rewrite::Site;
use crate::{Op, Value};

/// How many movements and clamps a Quantize is moved past.
const MAX_DEPTH: usize = 8;

/// Sums that meet a residual unquantised are rounded to this many parts of the result's step first.
const FINE_STEPS: f64 = 256.0;

pub(super) fn advance<'g>(at: &Site<'_, 'g>) -> Option<Value<'g>> {
    let Op::Quantize(op @ Quantize { precision: DType::F32, .. }) = at.op else { return None };
    let real = Some(at.inputs[0]).filter(|real| !real.is_fixed() && real.dtype() == DType::F32)?;
    let to = Scaling::read(op.granularity, &at.inputs)?;
    Target { at, to, bounds: (f64::NEG_INFINITY, f64::INFINITY), depth: 0 }.codes(real)
}

/// The codes that are wanted of a value.
#[derive(Clone, Copy)]
struct Target<'a, 'g> {
    at: &'a Site<'a, 'g>,
    /// Its range of codes has `bounds` in it.
    to: Scaling,
    /// What the value is clamped to first.
    bounds: (f64, f64),
    depth: usize,
}

impl<'g> Target<'_, 'g> {
    /// The codes of `real`, by integers alone.
    fn codes(mut self, real: Value<'g>) -> Option<Value<'g>> {
        self.depth += 1;
        if self.depth > MAX_DEPTH || real.is_fixed() {
            return None;
        }
        tabulate(self.clamp(real)?, self.to)
            .or_else(|| self.operator(real))
            .or_else(|| self.layer(real, None))
            .or_else(|| self.average(real))
            .or_else(|| self.planes(real))
    }

    fn clamp(self, real: Value<'g>) -> Option<Value<'g>> {
        let (low, high) = self.bounds;
        if low == f64::NEG_INFINITY && high == f64::INFINITY {
            Some(real)
        } else {
            real.clamp(low, high).ok()
        }
    }

    /// The same codes, of a value that is clamped first.
    fn narrowed(mut self, low: f64, high: f64) -> Option<Self> {
        (low <= high).then_some(())?;
        let (Scaling { scale, codes }, (least, greatest)) = (self.to, self.bounds);
        let code =
            |x: f64| codes.code(f64::from((x / scale) as f32).round_ties_even().clamp(-1e3, 1e3) as i64);
        self.to.codes = Codes { low: code(low), high: code(high), ..codes };
        self.bounds = (low.clamp(least, greatest), high.clamp(least, greatest));
        Some(self)
    }

    /// Applies `op` under the name of the node that made `real`.
    fn replace(self, real: Value<'g>, op: impl Into<Op>, inputs: &[Value<'g>]) -> Option<Value<'g>> {
        self.at.builder.supersede(real, op.into(), inputs).ok()
    }

    fn operator(self, real: Value<'g>) -> Option<Value<'g>> {
        let (op, inputs) = real.producer()?;
        match op {
            Op::Elementwise(Elementwise::Activate(Activation::Clamp(low, high))) => {
                self.narrowed(low.0, high.0)?.codes(inputs[0])
            }
            Op::Elementwise(Elementwise::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul))) => {
                let with_residual = |side: usize| self.layer(inputs[side], Some(inputs[1 - side]));
                let unquantised = || (0..2).filter(|_| op == Binary::Add).find_map(with_residual);
                self.pair(real, op, [inputs[0], inputs[1]]).or_else(unquantised)
            }
            Op::Softmax(Softmax { log: false }) => {
                let (codes, from) = Scaling::behind(inputs[0])?;
                self.replace(real, IntSoftmax::new(from.scale, self.to.scale, self.to.codes), &[codes])
            }
            Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Gather(_) | Op::Broadcast(_) => {
                self.replace(real, op, &[&[self.codes(inputs[0])?], &inputs[1..]].concat())
            }
            Op::Pool(Pool { kind: Pooling::Max, .. }) => self.replace(real, op, &[self.codes(inputs[0])?]),
            Op::Unslice(place) => {
                self.replace(real, IntPad { place, fill: self.to.codes.code(0) }, &[self.codes(inputs[0])?])
            }
            Op::Concat(_) => {
                let parts: Vec<_> = inputs.iter().map(|&part| self.codes(part)).collect();
                parts.iter().any(Option::is_some).then_some(())?;
                let parts =
                    parts.into_iter().zip(inputs).map(|(codes, part)| codes.or_else(|| self.plain(part)));
                self.replace(real, op, &parts.collect::<Option<Vec<_>>>()?)
            }
            _ => None,
        }
    }

    /// The codes of `real`, by a Quantize.
    fn plain(self, real: Value<'g>) -> Option<Value<'g>> {
        let inputs = [self.clamp(real)?, self.at.inputs[1], self.at.inputs[2]];
        self.at.builder.apply(Quantize::new(Granularity::Tensor), &inputs).ok()
    }

    /// The sum, difference or product of two tensors of codes.
    fn pair(self, real: Value<'g>, op: Binary, operands: [Value<'g>; 2]) -> Option<Value<'g>> {
        let [a, b] = operands.map(|operand| Scaling::behind(operand.unbroadcast()));
        let mut terms = [(a?, 1.0), (b?, if op == Binary::Sub { -1.0 } else { 1.0 })];
        terms.sort_by_key(|((codes, _), _)| codes.len() < real.len());
        let inputs = [terms[0].0.0.broadcast(&real.shape()).ok()?, terms[1].0.0];
        let zeros = terms.map(|((_, from), _)| from.codes.zero);
        let [a, b] = terms.map(|((_, from), sign)| sign * from.scale);
        let Scaling { scale, codes: to } = self.to;
        if op == Binary::Mul {
            return self.replace(real, IntMul { zeros, rescale: Rescale::new(a * b / scale), to }, &inputs);
        }
        self.replace(real, IntAdd(Addition::new(zeros, [a / scale, b / scale], [255; 2], to)?), &inputs)
    }

    /// A pool's or a reduction's sums, times constants.
    fn average(self, real: Value<'g>) -> Option<Value<'g>> {
        let mut affine = Affine::behind(real, &vec![1; real.rank()])?;
        if real.rank() > 2 && matches!(affine.base.producer()?.0, Op::Elementwise(_)) {
            // Windows that hang over the edge have counts of their own.
            affine = Affine::behind(real, &[&[1], &real.shape()[1..real.rank() - 1], &[1]].concat())?;
        }
        let (op, inputs) = affine.base.producer()?;
        let (codes, from) = Scaling::behind(*inputs.first()?)?;
        let (codes, window) = match op {
            Op::Pool(Pool { kind: Pooling::Sum, window }) => (codes, window),
            Op::Reduce(Reduce { kind: Reduction::Sum, axes }) if affine.factors.len() == 1 => {
                as_pool(codes, &axes)?
            }
            _ => return None,
        };
        (window.taps() <= IntPool::MAX_TAPS && affine.offsets.iter().all(|&offset| offset == 0.0))
            .then_some(())?;
        let rescales = affine.factors.iter().map(|factor| Rescale::new(factor * from.scale / self.to.scale));
        let op = IntPool { window, zero: from.codes.zero, rescales: rescales.collect(), to: self.to.codes };
        self.replace(affine.base, op, &[codes])?.reshape(&real.shape()).ok()
    }

    /// A product's sums, scaled and shifted along the channels, plus the dequantised `residual`.
    fn layer(self, real: Value<'g>, residual: Option<Value<'g>>) -> Option<Value<'g>> {
        let affine = Affine::along(real, real.rank().checked_sub(1)?)?;
        self.finish(Sums::behind(affine.base)?, &affine, residual)?.reshape(&real.shape()).ok()
    }

    /// Codes that are scaled and shifted along their second axis, as a picture is before its first convolution.
    fn planes(self, real: Value<'g>) -> Option<Value<'g>> {
        let (affine, last) = (Affine::along(real, 1)?, real.rank().checked_sub(1).filter(|&last| last > 1)?);
        let (codes, from) = Scaling::behind(affine.base)?;
        let pixels = codes.move_axis(1, last).ok()?;
        let finished = self.finish(Sums::of_codes(pixels, from)?, &affine, None)?;
        finished.reshape(&pixels.shape()).and_then(|pixels| pixels.move_axis(last, 1)).ok()
    }

    fn finish(self, sums: Sums<'g>, affine: &Affine<'g>, residual: Option<Value<'g>>) -> Option<Value<'g>> {
        let Sums { mut op, mut inputs, unit, named } = sums;
        let largest = largest_sum(&inputs, matches!(op, Op::IntConv(_)));
        let (mut biases, mut factors) = (numbers(inputs[4])?, Vec::new());
        for ((bias, factor), offset) in biases.iter_mut().zip(&affine.factors).zip(&affine.offsets) {
            let factor = factor * unit / self.to.scale;
            let fitted = fit_channel(factor, *bias * factor + offset / self.to.scale, largest)?;
            factors.push(fitted.0);
            *bias = fitted.1;
        }
        inputs[4] = self.at.builder.numbers(DType::I32, &[biases.len()], biases).ok()?;
        let rescales = |parts: f64| factors.iter().map(|factor| Rescale::new(factor * parts)).collect();
        *op.finish_mut()? = Some(match residual {
            None => Finish { rescales: rescales(1.0), to: self.to.codes, residual: None },
            Some(residual) => {
                let (codes, from) = Scaling::behind(residual)?;
                let weight = from.scale / self.to.scale;
                // Beyond this, no residual brings the result back into range.
                let reach = Some(FINE_STEPS * 256.0 * (1.0 + weight))
                    .filter(|&reach| reach < Rescale::REACH.into())?;
                let (reach, weights) = (reach as i32, [FINE_STEPS.recip(), weight]);
                let addition = Addition::new([0, from.codes.zero], weights, [reach, 255], self.to.codes)?;
                inputs.push(codes.reshape(&named.shape()).ok()?);
                let to = Codes { dtype: DType::I32, zero: 0, low: -reach, high: reach };
                Finish { rescales: rescales(FINE_STEPS), to, residual: Some(addition) }
            }
        });
        self.replace(named, op, &inputs)
    }
}

/// An unfinished product, whose sums times `unit` are a float value.
struct Sums<'g> {
    op: Op,
    inputs: Vec<Value<'g>>,
    unit: f64,
    /// Has the product's shape, and the name that it should get.
    named: Value<'g>,
}

impl<'g> Sums<'g> {
    fn behind(real: Value<'g>) -> Option<Self> {
        let (Op::Elementwise(Elementwise::Cast(_)), inputs) = real.producer()? else {
            return Scaling::behind(real).and_then(|(codes, from)| Self::of_codes(codes, from));
        };
        let (mut op, own) = inputs[0].producer()?;
        op.finish_mut()?.is_none().then_some(Self { op, inputs: own, unit: 1.0, named: inputs[0] })
    }

    /// Plain codes, as a convolution that takes each channel alone. A batch norm becomes this.
    fn of_codes(codes: Value<'g>, from: Scaling) -> Option<Self> {
        // A large weight leaves room for a precise bias.
        const WEIGHT: f64 = 64.0;
        let (builder, channels) = (codes.builder(), *codes.shape().last().filter(|&&size| size > 0)?);
        let rows = codes.reshape(&[codes.len() / channels, channels]).ok()?;
        let constants = [
            builder.full(DType::I8, &[1, channels], WEIGHT),
            builder.full(codes.dtype(), &[], from.codes.zero.into()),
            builder.full(DType::I8, &[channels], 0.0),
            builder.full(DType::I32, &[channels], 0.0),
        ];
        let inputs = [Some(rows)].into_iter().chain(constants.map(Result::ok)).collect::<Option<Vec<_>>>()?;
        let op = IntConv { conv: Convolution { window: Window(Vec::new()), groups: channels }, finish: None };
        let named = builder.apply(op.clone(), &inputs).ok()?;
        Some(Self { op: op.into(), inputs, unit: from.scale / WEIGHT, named })
    }
}

/// The factor and the whole bias that make `(sum + bias) * factor` of `sum * factor + offset`, for sums up to
/// `largest`. There are none if they would be off by half a step.
fn fit_channel(factor: f64, offset: f64, largest: f64) -> Option<(f64, f64)> {
    let (bias, room) =
        (if offset == 0.0 { 0.0 } else { (offset / factor).round() }, f64::from(i32::MAX) - largest);
    // A dead channel's weights have so small a scale that its bias overflows. They hardly matter beside it.
    let (fitted, bias) =
        if bias.abs() > room { (offset / room.copysign(bias), room.copysign(bias)) } else { (factor, bias) };
    let error = (fitted - factor).abs() * largest + (bias * fitted - offset).abs();
    (room > 0.0 && error < 0.5).then_some((fitted, bias))
}
