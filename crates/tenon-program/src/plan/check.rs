//! Proves a memory plan right by acting it out. It shares no reasoning with the planner.
//!
//! Kernels get unchecked views of the arena on the strength of this proof.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use tenon_tensor::{Context, Result, ensure};

use super::{ALIGNMENT, Needs, Place, Plan};
use crate::{Instruction, Op, Program, Source, ValueId};

/// Checks that every read finds its value whole, and that no write lands on what its kernel is using.
pub fn check(program: &Program, needs: &[Needs], plan: &Plan) -> Result<()> {
    let counts = [needs.len(), plan.scratch.len()];
    let complete = plan.places.len() == program.values.len() && counts == [program.instructions.len(); 2];
    ensure!(complete, Internal, "the memory plan is for another program");
    let contents = (0..program.values.len()).collect();
    let mut memory = Memory { program, plan, contents, arena: BTreeMap::new(), overwritten: HashSet::new() };
    for ((instruction, needs), &scratch) in program.instructions.iter().zip(needs).zip(&plan.scratch) {
        if !program.is_fixed(instruction) {
            memory.act_out(instruction, needs, scratch).at(|| &instruction.origin.node)?;
        }
    }
    program.outputs.iter().try_for_each(|&id| memory.read(id))
}

struct Memory<'a> {
    program: &'a Program,
    plan: &'a Plan,
    /// The value whose bytes each value has: its own, unless it is a reshape.
    contents: Vec<ValueId>,
    /// The start of each intact value, with its end and its contents.
    arena: BTreeMap<usize, (usize, ValueId)>,
    /// The variables that no longer hold what they started with.
    overwritten: HashSet<usize>,
}

impl Memory<'_> {
    fn act_out(&mut self, instruction: &Instruction, needs: &Needs, scratch: usize) -> Result<()> {
        let Instruction { op, inputs, outputs, .. } = instruction;
        inputs.iter().try_for_each(|&id| self.read(id))?;
        let places = &self.plan.places;
        if let Op::Reshape(_) = op {
            ensure!(places[outputs[0]] == places[inputs[0]], Internal, "a reshape moved");
            self.contents[outputs[0]] = self.contents[inputs[0]];
            return Ok(());
        }
        let mut written = Vec::with_capacity(1 + outputs.len());
        written.push(scratch..scratch.saturating_add(needs.scratch));
        for (index, &output) in outputs.iter().enumerate() {
            match places[output] {
                Place::Arena(_) => written.push(self.range(output)),
                Place::Variable(slot) if index < op.updated_variables() => {
                    let readers = inputs.iter().enumerate().filter(|&(_, &id)| places[id] == places[output]);
                    ensure!(
                        readers.map(|(input, _)| input).eq([index]),
                        Internal,
                        "an update reads what it writes"
                    );
                    self.overwritten.insert(slot);
                }
                _ => tenon_tensor::bail!(Internal, "a result lies outside the arena"),
            }
        }
        for (index, range) in written.iter().enumerate().filter(|(_, range)| !range.is_empty()) {
            let inside = range.end <= self.plan.arena && range.start.is_multiple_of(ALIGNMENT);
            let alone = !written[..index].iter().any(|other| overlap(range, other));
            let spares_inputs = inputs.iter().enumerate().all(|(input, &id)| {
                let in_place = index == 1 && needs.may_overwrite.contains(&input) && self.range(id) == *range;
                in_place || !overlap(range, &self.range(id))
            });
            ensure!(inside && alone && spares_inputs, Internal, "the memory plan writes over {range:?}");
            self.clobber(range);
        }
        for &output in outputs {
            let range = self.range(output);
            if !range.is_empty() {
                self.arena.insert(range.start, (range.end, output));
            }
        }
        Ok(())
    }

    /// The part of the arena that a value takes; empty if it lies elsewhere.
    fn range(&self, id: ValueId) -> Range<usize> {
        match self.plan.places[id] {
            Place::Arena(start) => start..start.saturating_add(self.program.values[id].ty.byte_len()),
            _ => 0..0,
        }
    }

    fn read(&self, id: ValueId) -> Result<()> {
        let (range, contents) = (self.range(id), self.contents[id]);
        let intact = match (self.plan.places[id], &self.program.values[contents].source) {
            (Place::Arena(_), _) => {
                range.is_empty() || self.arena.get(&range.start) == Some(&(range.end, contents))
            }
            (Place::Input(position), Source::Input(own)) => position == *own,
            (Place::Variable(slot), Source::Variable(own)) => {
                slot == *own && !self.overwritten.contains(&slot)
            }
            (Place::Fixed(holder), _) => holder == id && self.program.values[id].fixed,
            _ => false,
        };
        ensure!(
            intact,
            Internal,
            "the memory plan loses a {} value before it is read",
            self.program.values[id].ty
        );
        Ok(())
    }

    fn clobber(&mut self, range: &Range<usize>) {
        while let Some((&start, &(end, _))) = self.arena.range(..range.end).next_back()
            && end > range.start
        {
            self.arena.remove(&start);
        }
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
