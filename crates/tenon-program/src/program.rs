//! The data of a program.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use tenon_tensor::{Result, Tensor, TensorType, ensure};

use crate::Op;

/// A value's place in [`Program::values`].
pub type ValueId = usize;

/// Where a value comes from.
#[derive(Clone, Debug)]
pub enum Source {
    /// Fed to each run, at this position.
    Input(usize),
    /// Kept between runs in this slot. Every read sees what it held when the run began.
    Variable(usize),
    /// Part of the program.
    Constant(Tensor),
    /// Made by the instruction at this position.
    Result(usize),
}

/// What is known of a value before the program runs.
#[derive(Clone, Debug)]
pub struct ValueInfo {
    /// Its element type and shape.
    pub ty: TensorType,
    /// Where it comes from.
    pub source: Source,
    /// Whether it depends on constants alone, so that a back end may compute it once.
    pub fixed: bool,
}

/// The parts of a training step. A run may pause between two of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// From the feeds to the outputs.
    #[default]
    Forward,
    /// From the outputs and the targets to the loss.
    Loss,
    /// From the loss to the gradients and the updates.
    Backward,
}

/// Why an instruction exists.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The model's node that it came from, as errors and profiles name it.
    pub node: Arc<str>,
    /// When it runs.
    pub phase: Phase,
}

/// One use of a primitive.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The primitive.
    pub op: Op,
    /// What it reads.
    pub inputs: Vec<ValueId>,
    /// What it makes.
    pub outputs: Vec<ValueId>,
    /// Why it exists.
    pub origin: Origin,
}

/// Instructions in an order that they can run in.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// Every value, by its id.
    pub values: Vec<ValueInfo>,
    /// Every instruction.
    pub instructions: Vec<Instruction>,
    /// What a run returns.
    pub outputs: Vec<ValueId>,
}

impl Program {
    /// The types of some values.
    pub fn types(&self, ids: &[ValueId]) -> Vec<&TensorType> {
        ids.iter().map(|&id| &self.values[id].ty).collect()
    }

    /// The instruction that makes a value, unless it is a leaf.
    pub fn producer(&self, id: ValueId) -> Option<&Instruction> {
        match self.values[id].source {
            Source::Result(position) => Some(&self.instructions[position]),
            _ => None,
        }
    }

    /// Checks that a run's inputs and variables are what it was built for. The last inputs may be missing.
    pub fn check_bound(
        &self,
        inputs: &[Tensor],
        variable_bytes: impl Fn(usize) -> Option<usize>,
    ) -> Result<()> {
        for info in &self.values {
            let fits = match info.source {
                Source::Input(position) => inputs.get(position).is_none_or(|input| *input.ty() == info.ty),
                Source::Variable(slot) => variable_bytes(slot) == Some(info.ty.byte_len()),
                _ => true,
            };
            ensure!(fits, Internal, "{:?} is not {}", info.source, info.ty);
        }
        Ok(())
    }

    /// Whether all that an instruction makes is [`fixed`](ValueInfo::fixed).
    pub fn is_fixed(&self, instruction: &Instruction) -> bool {
        instruction.outputs.iter().all(|&id| self.values[id].fixed)
    }

    /// How often each value is read, counting the program's outputs.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let reads = self.instructions.iter().flat_map(|instruction| &instruction.inputs);
        reads.chain(&self.outputs).for_each(|&id| counts[id] += 1);
        counts
    }

    /// The multiplications and additions of an instruction, done directly.
    pub fn flops(&self, instruction: &Instruction) -> f64 {
        instruction.op.primitive().flops(&self.types(&instruction.inputs), &self.types(&instruction.outputs))
    }

    /// The program that computes a fixed value, and its inputs, which are the constants that it comes from.
    pub fn recipe_of(&self, id: ValueId) -> (Self, Vec<Tensor>) {
        self.recipe_from(id, &HashMap::new())
    }

    /// As [`recipe_of`](Self::recipe_of), where the `known` values count as constants too.
    pub fn recipe_from(&self, id: ValueId, known: &HashMap<ValueId, Tensor>) -> (Self, Vec<Tensor>) {
        let mut constants = Vec::new();
        let instructions = self
            .ancestors(&[id], |id| !known.contains_key(&id))
            .into_iter()
            .map(|at| self.instructions[at].clone());
        let recipe = self.assemble(instructions.collect(), &[id], |leaf| {
            let (ValueInfo { ty, source, .. }, position) = (self.values[leaf].clone(), constants.len());
            if let Source::Constant(tensor) = source {
                constants.push(tensor);
            } else {
                constants.extend(known.get(&leaf).cloned());
            }
            ValueInfo { ty, source: Source::Input(position), fixed: false }
        });
        (recipe, constants)
    }

    /// The positions of the instructions that lead to `ids`, looking only behind values that `follow` allows.
    pub(crate) fn ancestors(&self, ids: &[ValueId], follow: impl Fn(ValueId) -> bool) -> BTreeSet<usize> {
        let (mut positions, mut pending) = (BTreeSet::new(), ids.to_vec());
        while let Some(id) = pending.pop() {
            if let Source::Result(position) = self.values[id].source
                && follow(id)
                && positions.insert(position)
            {
                pending.extend(&self.instructions[position].inputs);
            }
        }
        positions
    }

    /// Drops what neither an output nor an update needs.
    pub(crate) fn pruned(&self) -> Self {
        let mut needed = vec![false; self.values.len()];
        self.outputs.iter().for_each(|&id| needed[id] = true);
        let mut kept = Vec::new();
        for instruction in self.instructions.iter().rev() {
            if instruction.op.updated_variables() > 0 || instruction.outputs.iter().any(|&id| needed[id]) {
                instruction.inputs.iter().for_each(|&id| needed[id] = true);
                kept.push(instruction.clone());
            }
        }
        kept.reverse();
        self.assemble(kept, &self.outputs, |id| self.values[id].clone())
    }

    /// A program of `instructions`, which use this program's ids. `leaf` describes what none of them makes.
    pub(crate) fn assemble(
        &self,
        mut instructions: Vec<Instruction>,
        outputs: &[ValueId],
        mut leaf: impl FnMut(ValueId) -> ValueInfo,
    ) -> Self {
        let mut values: Vec<ValueInfo> = Vec::new();
        let mut renamed = HashMap::new();
        let mut rename = |id: ValueId, made: Option<(usize, bool)>, values: &mut Vec<ValueInfo>| {
            *renamed.entry(id).or_insert_with(|| {
                values.push(made.map_or_else(
                    || leaf(id),
                    |(at, fixed)| ValueInfo {
                        ty: self.values[id].ty.clone(),
                        source: Source::Result(at),
                        fixed,
                    },
                ));
                values.len() - 1
            })
        };
        for (position, instruction) in instructions.iter_mut().enumerate() {
            instruction.inputs.iter_mut().for_each(|id| *id = rename(*id, None, &mut values));
            let fixed = instruction.inputs.iter().all(|&id| values[id].fixed);
            instruction
                .outputs
                .iter_mut()
                .for_each(|id| *id = rename(*id, Some((position, fixed)), &mut values));
        }
        let outputs = outputs.iter().map(|&id| rename(id, None, &mut values)).collect();
        Self { values, instructions, outputs }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |&id: &ValueId| match self.values[id].source {
            Source::Input(position) => format!("input{position}"),
            Source::Variable(slot) => format!("variable{slot}"),
            _ if self.values[id].fixed => format!("fixed{id}"),
            _ => format!("v{id}"),
        };
        let list = |ids: &[ValueId]| ids.iter().map(name).collect::<Vec<_>>().join(", ");
        for Instruction { op, inputs, outputs, origin } in &self.instructions {
            let ty = &self.values[outputs[0]].ty;
            writeln!(f, "{}: {ty} = {}({})  # {}", list(outputs), op.name(), list(inputs), origin.node)?;
        }
        write!(f, "return {}", list(&self.outputs))
    }
}
