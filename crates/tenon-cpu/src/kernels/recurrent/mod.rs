//! Recurrent layers. The weights are packed once, and a block's gates are applied while its sums are at hand.

mod forward;
mod gradient;

use std::ops::Range;

pub(super) use forward::forward;
pub(super) use gradient::gradient;
use tenon_program::ops::{Cell, Recurrent};
use tenon_tensor::{DType, Result, Tensor};

use super::Site;
use super::finish::Finish;
use super::gemm::{Matrix, Product, TILE_ROWS, pack, packed_len};
use crate::Isa;
use crate::isa::l2_floats;
use crate::workers::{Shared, Workers, share, steps};

/// No block has more samples, so that its sums stay in the cache.
const MAX_ROWS: usize = 8 * TILE_ROWS;

/// A step of fewer multiplications than this is quicker done than shared.
const LEAST_SHARED_STEP: usize = 1 << 18;

/// A panel of units of some samples, at one stage of one turn.
#[derive(Clone)]
struct Block {
    turn: usize,
    /// Only a GRU that resets its state before the weights has a second, for its candidate.
    stage: usize,
    samples: Range<usize>,
    units: Range<usize>,
}

/// What both passes work out from the shapes.
struct Plan {
    op: Recurrent,
    isa: Isa,
    steps: usize,
    batch: usize,
    hidden: usize,
    /// Whether the threads share the units and meet after each stage, or each take samples to the end.
    in_step: bool,
    sample_parts: usize,
    /// Whether the weights multiply states, and not gradients.
    is_forward: bool,
    /// The packed weights, where they never change.
    fixed: Option<Tensor>,
}

impl Plan {
    /// `None` unless the layer is in `float32`.
    fn new(site: &mut Site<'_>, op: Recurrent, weights: usize, is_forward: bool) -> Result<Option<Self>> {
        let (states, isa, threads) = (site.inputs()[0], site.isa(), site.threads());
        if states.dtype != DType::F32 || states.is_empty() {
            return Ok(None);
        }
        let (steps, batch, hidden) = (states.shape[0], states.shape[1], site.inputs()[weights].shape[1]);
        let (len, panels) = (site.inputs()[weights].len(), hidden.div_ceil(isa.panel()));
        // Each thread reads all the weights if it takes samples, which pays only from its own cache.
        let by_samples = len <= l2_floats() / 2 && batch >= threads;
        let in_step = threads > 1 && !by_samples && batch * len >= LEAST_SHARED_STEP;
        let wanted = if in_step { threads.div_ceil(panels) } else { threads };
        let sample_parts = batch.div_ceil(MAX_ROWS).next_multiple_of(wanted).min(batch);
        let mut plan = Self { op, isa, steps, batch, hidden, in_step, sample_parts, is_forward, fixed: None };
        if site.is_fixed(weights) {
            let fill = |from: &[f32], to: &mut [f32], workers: &mut Workers<'_>| plan.pack(from, to, workers);
            plan.fixed = Some(site.pack(weights, ("gates", is_forward), plan.packed_len(), fill)?);
        } else {
            site.scratch = plan.packed_len();
        }
        site.thread_scratch = op.cell.gates() * MAX_ROWS * isa.panel();
        Ok(Some(plan))
    }

    fn packed_len(&self) -> usize {
        self.op.cell.gates() * packed_len(self.isa, self.hidden, self.hidden)
    }

    /// Packs a panel of units of each gate in turn, which is the order that blocks read and prefetch them in.
    fn pack(&self, weights: &[f32], to: &mut [f32], workers: &mut Workers<'_>) {
        let (isa, n, panel) = (self.isa, self.hidden, self.isa.panel());
        workers.chunks(to, self.op.cell.gates() * n * panel, |index, to, _| {
            let units = panel.min(n - index * panel);
            for (square, to) in weights.chunks(n * n).zip(to.chunks_mut(packed_len(isa, n, units))) {
                let square = if self.is_forward {
                    Matrix::rows(square, n).transposed()
                } else {
                    Matrix::rows(square, n)
                };
                pack(isa, square.from(0, index * panel), 0..n, n, units, to);
            }
        });
    }

    /// The packed weights. They are put at the start of `scratch` unless they are fixed.
    fn weights<'a>(
        &'a self,
        weights: &[f32],
        scratch: &'a mut [f32],
        workers: &mut Workers<'_>,
    ) -> Result<&'a [f32]> {
        if let Some(fixed) = &self.fixed {
            return fixed.as_slice();
        }
        self.pack(weights, &mut scratch[..self.packed_len()], workers);
        Ok(scratch)
    }

    /// A row of `left` for each sample of a block, times one gate's weights, into rows a panel apart.
    fn multiply(
        &self,
        left: Matrix<'_>,
        (weights, gate): (&[f32], usize),
        block: &Block,
        out: &mut [f32],
        finish: Finish<'_>,
    ) {
        let start = self.op.cell.gates() * self.hidden * block.units.start;
        let b = &weights[start + gate * packed_len(self.isa, self.hidden, block.units.len())..];
        let product =
            Product { a: left, b, rows: block.samples.len(), depth: self.hidden, columns: block.units.len() };
        product.write(self.isa, out, self.isa.panel(), finish);
    }

    /// Calls `work` once for each block. One starts only after all of earlier stages for its samples have ended.
    fn for_each_block(
        &self,
        turns: usize,
        workers: &mut Workers<'_>,
        work: impl Fn(&Block, &mut [f32]) + Sync,
    ) {
        let (panel, parts) = (self.isa.panel(), self.sample_parts);
        let stages = || {
            (0..turns)
                .flat_map(|turn| (0..=usize::from(self.op.cell == Cell::Gru)).map(move |stage| (turn, stage)))
        };
        let block = |(turn, stage), part, units| Block {
            turn,
            stage,
            samples: share(self.batch, 1, parts, part),
            units,
        };
        if self.in_step {
            let panels = self.hidden.div_ceil(panel);
            stages().for_each(|at| {
                workers.run(panels * parts, |task, scratch| {
                    work(&block(at, task % parts, share(self.hidden, panel, panels, task / parts)), scratch);
                });
            });
        } else {
            workers.run(parts, |part, scratch| {
                for at in stages() {
                    steps(0..self.hidden, panel).for_each(|units| work(&block(at, part, units), scratch));
                }
            });
        }
    }

    /// `data` as `[steps, batch, gates * hidden]`.
    fn grid<'a>(&self, data: &'a mut [f32], gates: usize) -> Grid<'a> {
        Grid { data: Shared::new(data), batch: self.batch, hidden: self.hidden, gates }
    }

    /// A block's units in each gate of one row of `[.., gates * hidden]`; nothing for gates that it lacks.
    #[inline(always)]
    fn units<'a, const N: usize>(
        &self,
        data: &'a [f32],
        row: usize,
        gates: usize,
        block: &Block,
    ) -> [&'a [f32]; N] {
        let start = |gate| (row * gates + gate) * self.hidden;
        std::array::from_fn(|gate| if gate < gates { &data[start(gate)..][block.units.clone()] } else { &[] })
    }
}

/// A tensor that blocks write their own units of, and later blocks read whole rows of.
#[derive(Clone, Copy)]
struct Grid<'a> {
    data: Shared<'a, f32>,
    batch: usize,
    hidden: usize,
    gates: usize,
}

impl<'a> Grid<'a> {
    /// A block's units in each gate of one sample; nothing for gates that it lacks.
    ///
    /// # Safety
    /// Nothing else may use them while the result lives.
    #[inline(always)]
    unsafe fn units<const N: usize>(self, step: usize, sample: usize, block: &Block) -> [&'a mut [f32]; N] {
        std::array::from_fn(|gate| {
            let start = ((step * self.batch + sample) * self.gates + gate) * self.hidden + block.units.start;
            if gate < self.gates {
                // SAFETY: the caller's promise.
                unsafe { self.data.slice(start..start + block.units.len()) }
            } else {
                &mut []
            }
        })
    }

    /// The whole rows of a block's samples at `step`.
    ///
    /// # Safety
    /// Nothing may write them while the result lives.
    unsafe fn rows(self, step: usize, block: &Block) -> Matrix<'a> {
        let width = self.gates * self.hidden;
        let (start, len) = ((step * self.batch + block.samples.start) * width, block.samples.len() * width);
        // SAFETY: the range is checked to be in bounds, and the caller's promise.
        Matrix::rows(unsafe { std::slice::from_raw_parts(self.data.pointer(start..start + len), len) }, width)
    }
}
