//! Reductions over neighbouring axes.

use tenon_program::ops::{Reduce, Reduction};
use tenon_tensor::{DType, Result};

use super::{Choice, Kernel, Site, TASK_LEN, chosen};
use crate::call::Call;
use crate::simd::{MAX_LANES, Vector, dispatch, math, stretches};
use crate::workers::{Workers, steps};

/// The most terms that are added in a row. Longer sums go in parts, for precision and for the threads.
const MAX_TERMS: usize = 1024;

pub(super) fn choose(site: &mut Site<'_>, op: &Reduce) -> Choice {
    let (x, out) = (site.inputs()[0], site.outputs()[0]);
    let (Some(&first), Some(&last)) = (op.axes.first(), op.axes.last()) else { return Ok(None) };
    if out.shape[first..=last].iter().any(|&size| size > 1) {
        return Ok(None);
    }
    let (size, inner) = (x.len() / out.len(), out.shape[last..].iter().product::<usize>());
    let terms = if inner == 1 { MAX_TERMS * MAX_LANES } else { MAX_TERMS };
    let parts = size.div_ceil(terms);
    site.scratch = if parts > 1 { parts * out.len() } else { 0 };
    chosen(ReduceKernel { kind: op.kind, size, inner, terms, parts })
}

/// Reduces `[outer, size, inner]` to `[outer, inner]`.
struct ReduceKernel {
    kind: Reduction,
    size: usize,
    inner: usize,
    terms: usize,
    parts: usize,
}

impl Kernel for ReduceKernel {
    fn name(&self) -> &'static str {
        "reduce"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (&Self { kind, size, inner, terms, parts }, x, out) =
            (self, call.input::<f32>(0), call.output(0));
        if parts == 1 {
            reduce_slabs(kind, |index| &x[index * size * inner..][..size * inner], inner, out, workers);
            return Ok(());
        }
        let partial = call.scratch();
        let part = |index: usize| {
            let rest = &x[index / parts * size * inner..][..size * inner][index % parts * terms * inner..];
            &rest[..rest.len().min(terms * inner)]
        };
        reduce_slabs(kind, part, inner, partial, workers);
        reduce_slabs(kind, |index| &partial[index * parts * inner..][..parts * inner], inner, out, workers);
        Ok(())
    }
}

/// Adds up `partial`, which is several of `out` in a row.
pub(super) fn sum_parts(partial: &[f32], out: &mut [f32], workers: &mut Workers<'_>) {
    reduce_slabs(Reduction::Sum, |_| partial, out.len(), out, workers);
}

/// Row `index` of `out: [_, inner]` combines the rows of `slab(index)`.
fn reduce_slabs<'x>(
    kind: Reduction,
    slab: impl Fn(usize) -> &'x [f32] + Sync,
    inner: usize,
    out: &mut [f32],
    workers: &mut Workers<'_>,
) {
    let (isa, rows) = (workers.isa, slab(0).len() / inner);
    // A task takes whole rows of the output, unless those are long and too few to go round.
    let len = match TASK_LEN.div_ceil(rows) {
        len if out.len() < 8 * inner => len.max(256).next_multiple_of(MAX_LANES),
        len => len.next_multiple_of(inner),
    };
    workers.chunks(out, len, |task, mut out, _| {
        let mut first = task * len;
        while !out.is_empty() {
            let (from, (own, rest)) =
                (slab(first / inner), out.split_at_mut(out.len().min(inner - first % inner)));
            if inner == 1 {
                own[0] = dispatch!(isa, reduce_row(kind, from));
            } else {
                dispatch!(isa, reduce_columns(kind, &from[first % inner..], inner, own));
            }
            (first, out) = (first + own.len(), rest);
        }
    });
}

#[inline(always)]
fn combine<V: Vector>(kind: Reduction, a: V, b: V) -> V {
    match kind {
        Reduction::Sum => a + b,
        Reduction::Product => a * b,
        Reduction::Min => math::minimum(a, b),
        Reduction::Max => math::maximum(a, b),
    }
}

#[inline(always)]
pub(super) fn reduce_row<V: Vector>(kind: Reduction, row: &[f32]) -> f32 {
    const NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    let (neutral, mut vectors) = (V::splat(kind.neutral(DType::F32)), row.chunks_exact(V::LANES));
    let is_filled = V::load(&NUMBERS).less(V::splat(vectors.remainder().len() as f32));
    let (mut result, mut other) = (V::select(is_filled, V::load(vectors.remainder()), neutral), neutral);
    for vector in &mut vectors {
        // Two results in turn hide each other's latency.
        (result, other) = (other, combine(kind, result, V::load(vector)));
    }
    result = combine(kind, result, other);
    for _ in 0..V::LANES.ilog2() {
        let (low, high) = result.interleave(result);
        result = combine(kind, low, high);
    }
    result.to_array(0.0)[0]
}

#[inline(always)]
fn reduce_columns<V: Vector>(kind: Reduction, x: &[f32], stride: usize, out: &mut [f32]) {
    let neutral = kind.neutral(DType::F32);
    out.fill(neutral);
    for rows in steps(0..x.len().div_ceil(stride), 8) {
        for lanes in stretches::<V>(out.len()) {
            let mut result = V::splat(neutral);
            for row in rows.clone() {
                result = combine(kind, result, V::load(&x[row * stride..][lanes.clone()]));
            }
            combine(kind, V::load(&out[lanes.clone()]), result).store(&mut out[lanes]);
        }
    }
}
