//! The softmax of a block of scores, and its gradient.
//!
//! Each pass goes over all rows before the next begins, so that no row waits for its own maximum or sum.

use super::{Plan, SWALLOWING};
use crate::Isa;
use crate::kernels::gemm::Matrix;
use crate::simd::{MAX_LANES, Vector, dispatch, math};

/// The products of `rows` queries with the first `seen` keys.
#[derive(Clone, Copy)]
pub(super) struct Scores<'a> {
    pub(super) plan: &'a Plan,
    pub(super) rows: usize,
    pub(super) seen: usize,
    pub(super) mask: Option<Matrix<'a>>,
}

impl Scores<'_> {
    /// Turns the products into weights, but for each row's gain, which is cheaper to apply to the results.
    pub(super) fn weigh(self, isa: Isa, products: &mut [f32], gains: &mut [f32]) {
        dispatch!(isa, scale_and_mask(self, products, gains));
        dispatch!(isa, exponentiate(self, products, gains));
    }

    /// Turns the products into weights, and the weights' gradient into the products'.
    ///
    /// `notes` has room for three numbers for each row.
    pub(super) fn pass_back(self, isa: Isa, [products, gradients]: [&mut [f32]; 2], notes: &mut [f32]) {
        let (gains, rest) = notes.split_at_mut(self.rows);
        let (scales, means) = rest.split_at_mut(self.rows);
        dispatch!(isa, scale_and_mask(self, products, gains));
        for (scale, &largest) in scales.iter_mut().zip(&*gains) {
            *scale = if largest <= SWALLOWING { 0.0 } else { self.plan.op.scale.0 as f32 };
        }
        dispatch!(isa, exponentiate(self, products, gains));
        dispatch!(isa, through_softmax(self, [products, gradients, means], [gains, scales]));
    }

    /// One row, padded to whole vectors.
    #[inline(always)]
    fn row<V: Vector>(self, block: &mut [f32], row: usize) -> &mut [f32] {
        &mut block[row * self.plan.stride..][..self.seen.next_multiple_of(V::LANES)]
    }
}

/// Turns products into scores, pads them with -∞, and notes each row's largest.
#[inline(always)]
fn scale_and_mask<V: Vector>(scores: Scores<'_>, block: &mut [f32], notes: &mut [f32]) {
    let (len, whole) = (scores.seen, scores.seen - scores.seen % V::LANES);
    let (scale, lowest) = (V::splat(scores.plan.op.scale.0 as f32), V::splat(f32::NEG_INFINITY));
    let is_real = V::zero().less(V::load(&[1.0; MAX_LANES][..len - whole]));
    for (index, note) in notes[..scores.rows].iter_mut().enumerate() {
        let (row, mut largest) = (scores.row::<V>(block, index), lowest);
        let mask = scores.mask.map_or(&[][..], |mask| &mask.from(index, 0).data[..len]);
        let mut biases = mask.chunks_exact(V::LANES);
        for products in row[..whole].chunks_exact_mut(V::LANES) {
            let bias = if let Some(bias) = biases.next() { V::load(bias) } else { V::zero() };
            let score = V::load(products).mul_add(scale, bias);
            score.store(products);
            largest = score.max(largest);
        }
        if whole < len {
            let score = V::select(
                is_real,
                V::load(&row[whole..]).mul_add(scale, V::load(biases.remainder())),
                lowest,
            );
            score.store(&mut row[whole..]);
            largest = score.max(largest);
        }
        for _ in 0..V::LANES.ilog2() {
            let (low, high) = largest.interleave(largest);
            largest = low.max(high);
        }
        *note = largest.to_array(0.0)[0];
    }
}

/// Turns scores into their powers, and each row's note from its largest into the inverse of their sum.
#[inline(always)]
fn exponentiate<V: Vector>(scores: Scores<'_>, block: &mut [f32], notes: &mut [f32]) {
    let floor = if scores.plan.op.zero_if_blind { f32::MIN } else { f32::NEG_INFINITY };
    for (index, note) in notes[..scores.rows].iter_mut().enumerate() {
        let (largest, mut sum) = (V::splat(note.max(floor)), V::zero());
        for lanes in scores.row::<V>(block, index).chunks_exact_mut(V::LANES) {
            let powers = math::exp(V::load(lanes) - largest);
            powers.store(lanes);
            sum = sum + powers;
        }
        *note = sum.sum();
    }
    notes[..scores.rows].iter_mut().for_each(|sum| *sum = if *sum == 0.0 { 0.0 } else { sum.recip() });
}

#[inline(always)]
fn through_softmax<V: Vector>(
    scores: Scores<'_>,
    [powers, gradients, means]: [&mut [f32]; 3],
    [gains, scales]: [&[f32]; 2],
) {
    for (row, mean) in means[..scores.rows].iter_mut().enumerate() {
        let (powers, gradients) = (scores.row::<V>(powers, row), scores.row::<V>(gradients, row));
        gradients[scores.seen..].fill(0.0);
        let mut sum = V::zero();
        for (powers, gradients) in powers.chunks_exact(V::LANES).zip(gradients.chunks_exact(V::LANES)) {
            sum = V::load(powers).mul_add(V::load(gradients), sum);
        }
        *mean = sum.sum() * gains[row];
    }
    for row in 0..scores.rows {
        let (gain, mean, scale) = (V::splat(gains[row]), V::splat(means[row]), V::splat(scales[row]));
        let (powers, gradients) = (scores.row::<V>(powers, row), scores.row::<V>(gradients, row));
        for (powers, gradients) in powers.chunks_exact_mut(V::LANES).zip(gradients.chunks_exact_mut(V::LANES))
        {
            let weights = V::load(powers) * gain;
            weights.store(powers);
            ((V::load(gradients) - mean) * scale * weights).store(gradients);
        }
    }
}
