//! The forward pass of a recurrent layer.

use tenon_program::ops::{Cell, Recurrent};
use tenon_tensor::Result;

use super::{Block, Grid, MAX_ROWS, Plan};
use crate::call::Call;
use crate::kernels::finish::Finish;
use crate::kernels::gemm::Matrix;
use crate::kernels::{Choice, Kernel, Site, chosen};
use crate::simd::{Vector, dispatch, math, stretches};
use crate::workers::Workers;

pub(in crate::kernels) fn forward(site: &mut Site<'_>, op: Recurrent) -> Choice {
    Plan::new(site, op, 1, true)?.map_or(Ok(None), |plan| chosen(Forward(plan)))
}

struct Forward(Plan);

impl Kernel for Forward {
    fn name(&self) -> &'static str {
        "recurrent"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let plan = &self.0;
        let run = Run {
            plan,
            x: call.input(0),
            weights: plan.weights(call.input(1), call.scratch(), workers)?,
            first: call.input(2),
            first_side: call.input(3),
            lengths: call.input(4),
            states: plan.grid(call.output(0), 1),
            sides: plan.grid(call.output(1), 1),
            gates: plan.grid(call.output(2), plan.op.cell.gates()),
        };
        // SAFETY: each block comes once, and after those that it reads from.
        plan.for_each_block(plan.steps, workers, |block, sums| unsafe { run.advance(block, sums) });
        Ok(())
    }
}

struct Run<'a> {
    plan: &'a Plan,
    x: &'a [f32],
    weights: &'a [f32],
    first: &'a [f32],
    first_side: &'a [f32],
    lengths: &'a [i64],
    states: Grid<'a>,
    sides: Grid<'a>,
    gates: Grid<'a>,
}

/// A block's units of one sample.
struct Units<'a> {
    x: [&'a [f32]; 4],
    /// The products of the weights, for each gate.
    sums: [&'a [f32]; 4],
    old_state: &'a [f32],
    old_side: &'a [f32],
    state: &'a mut [f32],
    side: &'a mut [f32],
    gates: [&'a mut [f32]; 4],
}

impl<'a> Run<'a> {
    /// # Safety
    /// As [`Plan::for_each_block`] provides: the block has its units alone, and earlier stages have ended.
    unsafe fn advance(&self, block: &Block, sums: &mut [f32]) {
        let (&Plan { op, isa, steps, batch, hidden, .. }, plan) = (self.plan, self.plan);
        let (step, before) =
            (op.step_at(block.turn, steps), block.turn.checked_sub(1).map(|turn| op.step_at(turn, steps)));
        let earlier = |first, all: Grid<'a>, before: Option<usize>| match before {
            // SAFETY: that step has ended for these samples.
            Some(before) => unsafe { all.rows(before, block) },
            None => Matrix::rows(first, hidden).from(block.samples.start, 0),
        };
        let states = earlier(self.first, self.states, before);
        let sides = earlier(self.first_side, self.sides, before.filter(|_| op.cell == Cell::Lstm));
        let (left, gates) = match (op.cell, block.stage) {
            (Cell::Gru, 0) => (states, 0..2),
            // SAFETY: the first stage has ended, and the second writes no side value.
            (Cell::Gru, _) => (unsafe { self.sides.rows(step, block) }, 2..3),
            (cell, _) => (states, 0..cell.gates()),
        };
        let each = MAX_ROWS * isa.panel();
        for gate in gates {
            plan.multiply(left, (self.weights, gate), block, &mut sums[gate * each..], Finish::default());
        }
        for (row, sample) in block.samples.clone().enumerate() {
            // SAFETY: they are the block's own.
            let ([state], [side], gates) = unsafe {
                let side =
                    if block.stage == 0 { self.sides.units(step, sample, block) } else { [&mut [][..]] };
                (self.states.units(step, sample, block), side, self.gates.units(step, sample, block))
            };
            let units = Units {
                x: plan.units(self.x, step * batch + sample, op.cell.gates(), block),
                sums: std::array::from_fn(|gate| {
                    sums.get(gate * each + row * isa.panel()..).unwrap_or_default()
                }),
                old_state: &states.from(row, 0).data[block.units.clone()],
                old_side: &sides.from(row, 0).data[block.units.clone()],
                state,
                side,
                gates,
            };
            if (step as i64) < self.lengths[sample] {
                dispatch!(isa, apply_gates(op.cell, block.stage, units));
            } else {
                units.hold(op.cell);
            }
        }
    }
}

impl Units<'_> {
    fn hold(self, cell: Cell) {
        self.state.copy_from_slice(self.old_state);
        if cell == Cell::Lstm {
            self.side.copy_from_slice(self.old_side)
        } else {
            self.side.fill(0.0)
        }
        self.gates.into_iter().for_each(|gate| gate.fill(0.0));
    }

    /// What a gate is given, from the input and from the state.
    #[inline(always)]
    fn given<V: Vector>(&self, gate: usize, at: usize) -> V {
        V::load(&self.x[gate][at..]) + V::load(&self.sums[gate][at..self.state.len()])
    }

    /// Stores a gate's value, and passes it on.
    #[inline(always)]
    fn keep<V: Vector>(&mut self, gate: usize, at: usize, value: V) -> V {
        value.store(&mut self.gates[gate][at..]);
        value
    }

    #[inline(always)]
    fn sigmoid<V: Vector>(&mut self, gate: usize, at: usize) -> V {
        self.keep(gate, at, math::sigmoid(self.given(gate, at)))
    }

    #[inline(always)]
    fn tanh<V: Vector>(&mut self, gate: usize, at: usize) -> V {
        self.keep(gate, at, math::tanh(self.given(gate, at)))
    }
}

#[inline(always)]
fn apply_gates<V: Vector>(cell: Cell, stage: usize, mut units: Units<'_>) {
    for lanes in stretches::<V>(units.state.len()) {
        let (at, old) = (lanes.start, V::load(&units.old_state[lanes.start..]));
        let (state, side): (V, V) = match cell {
            Cell::Tanh => (units.tanh(0, at), V::zero()),
            Cell::Relu => (units.keep(0, at, V::zero().max(units.given(0, at))), V::zero()),
            Cell::Gru if stage == 0 => {
                units.sigmoid::<V>(0, at);
                (old, old * units.sigmoid(1, at))
            }
            Cell::Gru => {
                let candidate = units.tanh(2, at);
                (old - candidate)
                    .mul_add(V::load(&units.gates[0][at..]), candidate)
                    .store(&mut units.state[at..]);
                continue;
            }
            Cell::GruResetAfter => {
                let (update, reset) = (units.sigmoid(0, at), units.sigmoid(1, at));
                let own = V::load(&units.sums[2][lanes]) + V::load(&units.old_side[at..]);
                let candidate = units.keep(2, at, math::tanh(own.mul_add(reset, V::load(&units.x[2][at..]))));
                ((old - candidate).mul_add(update, candidate), own)
            }
            Cell::Lstm => {
                let taken = units.sigmoid::<V>(0, at) * units.tanh(3, at);
                let memory = V::load(&units.old_side[at..]).mul_add(units.sigmoid(2, at), taken);
                (math::tanh(memory) * units.sigmoid(1, at), memory)
            }
        };
        state.store(&mut units.state[at..]);
        side.store(&mut units.side[at..]);
    }
}
