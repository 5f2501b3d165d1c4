//! Softmax, its logarithm, and their gradients.

use tenon_program::ops::{Reduction, Softmax};
use tenon_tensor::Result;

use super::reduce::reduce_row;
use super::{Choice, Kernel, Site, TASK_LEN, chosen};
use crate::call::Call;
use crate::simd::{Vector, dispatch, math, stretches};
use crate::workers::Workers;

pub(super) fn choose(site: &mut Site<'_>, op: Softmax, is_gradient: bool) -> Choice {
    let len = site.outputs()[0].shape.last().copied().unwrap_or(1);
    chosen(SoftmaxKernel { log: op.log, is_gradient, len })
}

struct SoftmaxKernel {
    log: bool,
    is_gradient: bool,
    len: usize,
}

impl Kernel for SoftmaxKernel {
    fn name(&self) -> &'static str {
        if self.is_gradient { "softmax gradient" } else { "softmax" }
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (&Self { log, len, .. }, isa) = (self, workers.isa);
        let (x, y) = (call.input::<f32>(0), self.is_gradient.then(|| call.input::<f32>(1)));
        let each = (TASK_LEN / 4).next_multiple_of(len);
        workers.chunks(call.output(0), each, |task, out, _| {
            for (out, first) in out.chunks_mut(len).zip((task * each..).step_by(len)) {
                match y {
                    None => dispatch!(isa, softmax_row(log, &x[first..][..len], out)),
                    Some(y) => dispatch!(isa, gradient_row(log, &x[first..][..len], &y[first..][..len], out)),
                }
            }
        });
        Ok(())
    }
}

#[inline(always)]
fn softmax_row<V: Vector>(log: bool, x: &[f32], out: &mut [f32]) {
    let top = reduce_row::<V>(Reduction::Max, x);
    let largest = V::splat(top);
    for lanes in stretches::<V>(x.len()) {
        math::exp(V::load(&x[lanes.clone()]) - largest).store(&mut out[lanes]);
    }
    // The largest term is 1, and would round the small ones away, so `ln_1p` adds it. A NaN stays.
    if log && let Some(at) = x.iter().position(|&x| x == top) {
        out[at] *= 0.0;
    }
    let sum = reduce_row::<V>(Reduction::Sum, out);
    let norm = V::splat(if log { sum.ln_1p() } else { sum.recip() });
    for lanes in stretches::<V>(x.len()) {
        let out = &mut out[lanes.clone()];
        if log { V::load(&x[lanes]) - largest - norm } else { V::load(out) * norm }.store(out);
    }
}

#[inline(always)]
fn gradient_row<V: Vector>(log: bool, dy: &[f32], y: &[f32], dx: &mut [f32]) {
    let mut sum = V::zero();
    for lanes in stretches::<V>(y.len()) {
        let weight = if log { V::splat(1.0) } else { V::load(&y[lanes.clone()]) };
        sum = V::load(&dy[lanes]).mul_add(weight, sum);
    }
    let shared = V::splat(sum.sum());
    for lanes in stretches::<V>(y.len()) {
        let (dy, y) = (V::load(&dy[lanes.clone()]), V::load(&y[lanes.clone()]));
        if log { dy - math::exp(y) * shared } else { y * (dy - shared) }.store(&mut dx[lanes]);
    }
}
