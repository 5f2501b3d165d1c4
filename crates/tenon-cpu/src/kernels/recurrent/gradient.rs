//! The backward pass of a recurrent layer.
//!
//! A turn first takes the gates' gradients of the turn before through the weights, and then through its own
//! step's gates. So there is one turn more than there are steps.

use tenon_program::ops::{Cell, Recurrent};
use tenon_tensor::Result;

use super::{Block, Grid, Plan};
use crate::call::Call;
use crate::kernels::finish::{Addend, Finish};
use crate::kernels::{Choice, Kernel, Site, chosen};
use crate::simd::{Vector, dispatch, math, stretches};
use crate::workers::Workers;

pub(in crate::kernels) fn gradient(site: &mut Site<'_>, op: Recurrent) -> Choice {
    let Some(plan) = Plan::new(site, op, 2, false)? else { return Ok(None) };
    let packed = site.scratch;
    site.scratch += 2 * plan.batch * plan.hidden;
    chosen(Gradient { plan, packed })
}

struct Gradient {
    plan: Plan,
    /// The scratch that the weights take.
    packed: usize,
}

impl Kernel for Gradient {
    fn name(&self) -> &'static str {
        "recurrent gradient"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (plan, (packed, staged)) = (&self.plan, call.scratch().split_at_mut(self.packed));
        let [dstate, dmemory] = [1, 2].map(|output| call.output::<f32>(output));
        dstate.fill(0.0);
        dmemory.fill(0.0);
        let run = Run {
            plan,
            dstates: call.input(0),
            dmemories: call.input(1),
            weights: plan.weights(call.input(2), packed, workers)?,
            lengths: call.input(3),
            first_memory: call.input(4),
            earlier: call.input(5),
            sides: call.input(6),
            gates: call.input(7),
            dx: plan.grid(call.output(0), plan.op.cell.gates()),
            dstate: plan.grid(dstate, 1),
            dmemory: plan.grid(dmemory, 1),
            staged: plan.grid(staged, 1),
        };
        // SAFETY: each block comes once, and after those that it reads from.
        plan.for_each_block(plan.steps + 1, workers, |block, sums| unsafe { run.retreat(block, sums) });
        Ok(())
    }
}

struct Run<'a> {
    plan: &'a Plan,
    dstates: &'a [f32],
    dmemories: &'a [f32],
    weights: &'a [f32],
    lengths: &'a [i64],
    first_memory: &'a [f32],
    earlier: &'a [f32],
    sides: &'a [f32],
    gates: &'a [f32],
    dx: Grid<'a>,
    /// What reaches the state without passing the weights.
    dstate: Grid<'a>,
    dmemory: Grid<'a>,
    /// The gradient of the product of a GRU's candidate weights, for even turns and for odd ones.
    staged: Grid<'a>,
}

/// A block's units of one sample.
struct Units<'a> {
    /// What came back through the weights.
    sums: &'a [f32],
    dy: &'a [f32],
    dside: &'a [f32],
    /// The memory that the step began with or, where the cell has none, the state.
    old: &'a [f32],
    side: &'a [f32],
    gates: [&'a [f32]; 4],
    dx: [&'a mut [f32]; 4],
    dstate: &'a mut [f32],
    dmemory: &'a mut [f32],
    staged: &'a mut [f32],
}

impl Run<'_> {
    /// The step that comes `turn` turns from the end.
    fn step(&self, turn: usize) -> Option<usize> {
        self.plan.steps.checked_sub(turn + 1).map(|forward| self.plan.op.step_at(forward, self.plan.steps))
    }

    /// Takes the gradients of the stage before through the weights.
    ///
    /// # Safety
    /// That stage must have ended for the block's samples.
    unsafe fn gather(&self, block: &Block, sums: &mut [f32]) {
        let (plan, cell) = (self.plan, self.plan.op.cell);
        // SAFETY: the caller's promise. This stage writes another step, and the other half of `staged` or none.
        let staged = |turn: usize| unsafe { self.staged.rows(turn % 2, block) };
        if block.stage == 1 {
            return plan.multiply(staged(block.turn), (self.weights, 2), block, sums, Finish::default());
        }
        let Some(later) = block.turn.checked_sub(1).and_then(|turn| self.step(turn)) else {
            return sums.fill(0.0);
        };
        for gate in 0..cell.gates() - usize::from(cell == Cell::Gru) {
            let left = match (cell, gate) {
                (Cell::GruResetAfter, 2) => staged(block.turn - 1),
                // SAFETY: as above.
                _ => unsafe { self.dx.rows(later, block) }.from(0, gate * plan.hidden),
            };
            let addend = if gate == 0 { Addend::None } else { Addend::Output };
            plan.multiply(left, (self.weights, gate), block, sums, Finish { addend, ..Finish::default() });
        }
    }

    /// # Safety
    /// As [`Plan::for_each_block`] provides: the block has its units alone, and earlier stages have ended.
    unsafe fn retreat(&self, block: &Block, sums: &mut [f32]) {
        let (&Plan { op: Recurrent { cell, .. }, isa, batch, .. }, step) = (self.plan, self.step(block.turn));
        if step.is_none() && block.stage == 1 {
            return;
        }
        // SAFETY: the caller's promise.
        unsafe { self.gather(block, sums) };
        for (sample, sums) in block.samples.clone().zip(sums.chunks(isa.panel())) {
            // SAFETY: they are the block's own.
            let ([dstate], [dmemory]) =
                unsafe { (self.dstate.units(0, sample, block), self.dmemory.units(0, sample, block)) };
            let Some(step) = step else {
                add_to(dstate, sums);
                continue;
            };
            // SAFETY: so are these.
            let (dx, [staged]) = unsafe {
                // Other blocks of a second stage are reading what the first staged.
                let staged = if block.stage == 0 {
                    self.staged.units(block.turn % 2, sample, block)
                } else {
                    [&mut [][..]]
                };
                (self.dx.units(step, sample, block), staged)
            };
            let of = |data, step: usize| self.plan.units::<1>(data, step * batch + sample, 1, block)[0];
            let old = match self.step(block.turn + 1) {
                _ if cell != Cell::Lstm => of(self.earlier, step),
                Some(before) => of(self.sides, before),
                None => of(self.first_memory, 0),
            };
            let (dy, dside, side) = (of(self.dstates, step), of(self.dmemories, step), of(self.sides, step));
            let gates = self.plan.units(self.gates, step * batch + sample, cell.gates(), block);
            let units = Units { sums, dy, dside, old, side, gates, dx, dstate, dmemory, staged };
            match ((step as i64) < self.lengths[sample], block.stage) {
                (true, 0) => dispatch!(isa, through_gates(cell, units)),
                (true, _) => dispatch!(isa, through_reset(units)),
                (false, 0) => units.hold(cell),
                (false, _) => {}
            }
        }
    }
}

fn add_to(sums: &mut [f32], parts: &[f32]) {
    sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
}

impl Units<'_> {
    fn hold(self, cell: Cell) {
        add_to(self.dstate, self.sums);
        add_to(self.dstate, self.dy);
        if cell == Cell::Lstm {
            add_to(self.dmemory, self.dside);
        }
        self.dx.into_iter().chain([self.staged]).for_each(|part| part.fill(0.0));
    }

    #[inline(always)]
    fn gate<V: Vector>(&self, gate: usize, at: usize) -> V {
        V::load(&self.gates[gate][at..])
    }

    /// Stores the gradient before a gate's sigmoid, from the one after it.
    #[inline(always)]
    fn through_sigmoid<V: Vector>(&mut self, gate: usize, at: usize, after: V) {
        let value: V = self.gate(gate, at);
        (after * value * (V::splat(1.0) - value)).store(&mut self.dx[gate][at..]);
    }

    /// The same for `tanh`. It passes that gradient on.
    #[inline(always)]
    fn through_tanh<V: Vector>(&mut self, gate: usize, at: usize, after: V) -> V {
        let value: V = self.gate(gate, at);
        let before = after * (V::splat(1.0) - value * value);
        before.store(&mut self.dx[gate][at..]);
        before
    }
}

#[inline(always)]
fn through_gates<V: Vector>(cell: Cell, mut units: Units<'_>) {
    for lanes in stretches::<V>(units.dy.len()) {
        let (at, one, mut passing) = (lanes.start, V::splat(1.0), V::zero());
        let dy = V::load(&units.sums[lanes]) + V::load(&units.dstate[at..]) + V::load(&units.dy[at..]);
        let (first, old, side) = (units.gate(0, at), V::load(&units.old[at..]), V::load(&units.side[at..]));
        match cell {
            Cell::Tanh => _ = units.through_tanh(0, at, dy),
            Cell::Relu => V::select(V::zero().less(first), dy, V::zero()).store(&mut units.dx[0][at..]),
            Cell::Gru | Cell::GruResetAfter => {
                units.through_sigmoid(0, at, dy * (old - units.gate(2, at)));
                let mut dproduct = units.through_tanh(2, at, dy * (one - first));
                if cell == Cell::GruResetAfter {
                    units.through_sigmoid(1, at, dproduct * side);
                    dproduct = dproduct * units.gate(1, at);
                }
                dproduct.store(&mut units.staged[at..]);
                passing = dy * first;
            }
            Cell::Lstm => {
                let (squashed, carried) =
                    (math::tanh(side), V::load(&units.dmemory[at..]) + V::load(&units.dside[at..]));
                let dmemory = (dy * units.gate(1, at)).mul_add(one - squashed * squashed, carried);
                units.through_sigmoid(0, at, dmemory * units.gate(3, at));
                units.through_sigmoid(1, at, dy * squashed);
                units.through_sigmoid(2, at, dmemory * old);
                units.through_tanh(3, at, dmemory * first);
                (dmemory * units.gate(2, at)).store(&mut units.dmemory[at..]);
            }
        }
        passing.store(&mut units.dstate[at..]);
    }
}

/// From the gradient of a GRU's reset state to those of its two factors.
#[inline(always)]
fn through_reset<V: Vector>(mut units: Units<'_>) {
    for lanes in stretches::<V>(units.dy.len()) {
        let (at, dreset) = (lanes.start, V::load(&units.sums[lanes]));
        units.through_sigmoid(1, at, dreset * V::load(&units.old[at..]));
        dreset.mul_add(units.gate(1, at), V::load(&units.dstate[at..])).store(&mut units.dstate[at..]);
    }
}
