//! Layer norm and its gradient. A row stays in the first-level cache for all passes over it.

use tenon_program::ops::LayerNorm;
use tenon_tensor::Result;

use super::reduce::sum_parts;
use super::{Choice, Kernel, Site, TASK_LEN, chosen};
use crate::call::Call;
use crate::simd::{Vector, dispatch, stretches};
use crate::workers::{Shared, Workers};

pub(super) fn forward(op: LayerNorm) -> Choice {
    chosen(Forward(op))
}

pub(super) fn gradient(site: &mut Site<'_>, op: LayerNorm) -> Choice {
    let (len, width) = (site.outputs()[0].len(), site.outputs()[1].len());
    // Short sums keep their precision in `f32`; long ones keep the partial results few.
    let each = (len / width).div_ceil(8 * site.threads()).clamp(16, 4096).max(TASK_LEN / 4 / width) * width;
    site.scratch = 2 * len.div_ceil(each) * width;
    chosen(Gradient { op, each })
}

/// A row's mean, or zero where it is not taken away, and the inverse of its deviation.
#[inline(always)]
fn statistics<V: Vector>(op: LayerNorm, row: &[f32]) -> (V, V) {
    let (count, whole) = (row.len() as f32, row.chunks_exact(V::LANES));
    let mut sum = V::zero();
    if op.centre {
        sum = V::load(whole.remainder());
        for x in whole.clone() {
            sum = sum + V::load(x);
        }
    }
    let mean = sum.sum() / count;
    let mut squares = V::zero();
    for x in whole.clone() {
        let centred = V::load(x) - V::splat(mean);
        squares = centred.mul_add(centred, squares);
    }
    let rest: f32 = whole.remainder().iter().map(|x| (x - mean) * (x - mean)).sum();
    (V::splat(mean), V::splat(((squares.sum() + rest) / count + op.epsilon.0 as f32).sqrt().recip()))
}

struct Forward(LayerNorm);

impl Kernel for Forward {
    fn name(&self) -> &'static str {
        "layer norm"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let ([x, scale, shift], isa) = ([0, 1, 2].map(|input| call.input::<f32>(input)), workers.isa);
        let each = (TASK_LEN / 2).next_multiple_of(scale.len());
        workers.chunks(call.output(0), each, |task, y, _| {
            dispatch!(isa, normalise(self.0, [&x[task * each..], scale, shift], y));
        });
        Ok(())
    }
}

#[inline(always)]
fn normalise<V: Vector>(op: LayerNorm, [x, scale, shift]: [&[f32]; 3], y: &mut [f32]) {
    let width = scale.len();
    for (x, y) in x.chunks_exact(width).zip(y.chunks_exact_mut(width)) {
        let (mean, gain) = statistics::<V>(op, x);
        for at in stretches::<V>(width) {
            let unit = (V::load(&x[at.clone()]) - mean) * gain;
            unit.mul_add(V::load(&scale[at.clone()]), V::load(&shift[at.clone()])).store(&mut y[at]);
        }
    }
}

struct Gradient {
    op: LayerNorm,
    /// The floats in each task's rows.
    each: usize,
}

impl Kernel for Gradient {
    fn name(&self) -> &'static str {
        "layer norm gradient"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let ([dy, x, scale], isa) = ([0, 1, 2].map(|input| call.input::<f32>(input)), workers.isa);
        let (&Self { op, each }, width) = (self, scale.len());
        let len = x.len().div_ceil(each) * width;
        let (dscales, dshifts) = call.scratch()[..2 * len].split_at_mut(len);
        let sums = [Shared::new(dscales), Shared::new(dshifts)];
        workers.chunks(call.output(0), each, |task, dx, _| {
            // SAFETY: each task has a row of its own in both.
            let [dscale, dshift] = sums.map(|sums| unsafe { sums.slice(task * width..(task + 1) * width) });
            dispatch!(
                isa,
                pass_back(op, [&dy[task * each..], &x[task * each..], scale], [dx, dscale, dshift])
            );
        });
        sum_parts(dscales, call.output(1), workers);
        sum_parts(dshifts, call.output(2), workers);
        Ok(())
    }
}

#[inline(always)]
fn pass_back<V: Vector>(op: LayerNorm, [dy, x, scale]: [&[f32]; 3], [dx, dscale, dshift]: [&mut [f32]; 3]) {
    let width = scale.len();
    dscale.fill(0.0);
    dshift.fill(0.0);
    for ((dy, x), dx) in dy.chunks_exact(width).zip(x.chunks_exact(width)).zip(dx.chunks_exact_mut(width)) {
        let (mean, gain) = statistics::<V>(op, x);
        let (mut total, mut along_unit) = (V::zero(), V::zero());
        for at in stretches::<V>(width) {
            let (dy, unit) = (V::load(&dy[at.clone()]), (V::load(&x[at.clone()]) - mean) * gain);
            let scaled = dy * V::load(&scale[at.clone()]);
            (total, along_unit) = (total + scaled, scaled.mul_add(unit, along_unit));
            dy.mul_add(unit, V::load(&dscale[at.clone()])).store(&mut dscale[at.clone()]);
            (dy + V::load(&dshift[at.clone()])).store(&mut dshift[at]);
        }
        let through_mean = V::splat(if op.centre { total.sum() / width as f32 } else { 0.0 });
        let through_variance = V::splat(along_unit.sum() / width as f32) * gain;
        for at in stretches::<V>(width) {
            let shared = (V::load(&x[at.clone()]) - mean).mul_add(through_variance, through_mean);
            ((V::load(&dy[at.clone()]) * V::load(&scale[at.clone()]) - shared) * gain).store(&mut dx[at]);
        }
    }
}
