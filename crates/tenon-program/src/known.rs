//! Learning values while a program is still being built.
//!
//! A shape, a branch or a trip count may depend on data. The part of the program that leads to it is then
//! cut out and run, and building goes on with the answer.

use std::collections::{BTreeSet, HashMap, HashSet};

use tenon_tensor::{Result, Tensor, bail};

use crate::builder::SMALL;
use crate::{Builder, Program, Source, Value, ValueId, ValueInfo, reference};

/// A value that comes from outside a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Leaf {
    /// The feed at this position.
    Input(usize),
    /// The variable in this slot.
    Variable(usize),
}

impl Leaf {
    pub(crate) fn of(source: &Source) -> Option<Self> {
        match *source {
            Source::Input(position) => Some(Self::Input(position)),
            Source::Variable(slot) => Some(Self::Variable(slot)),
            _ => None,
        }
    }
}

/// Has the data that a program is being built for, and a way to run parts of it.
pub trait Oracle {
    /// The contents of a feed or a variable.
    fn leaf(&self, leaf: Leaf) -> Result<Tensor>;
    /// Runs a program that has no variables.
    fn run(&self, program: Program, inputs: &[Tensor]) -> Result<Vec<Tensor>>;
}

#[derive(Default)]
pub(crate) struct Knowledge {
    values: HashMap<ValueId, Tensor>,
    consulted: BTreeSet<Leaf>,
}

impl Builder<'_> {
    /// The leaves whose contents were looked at. The program holds only for those contents.
    pub fn consulted(&self) -> Vec<Leaf> {
        self.knowledge.borrow().consulted.iter().copied().collect()
    }

    /// The contents of `wanted`.
    ///
    /// Any of `live` that are computed on the way are kept too, so that no later call repeats their work.
    pub fn evaluate(&self, wanted: &[Value<'_>], live: impl FnOnce() -> Vec<ValueId>) -> Result<Vec<Tensor>> {
        let missing = wanted.iter().map(|value| value.id()).filter(|&id| self.recall(id).is_none());
        let mut outputs: Vec<_> = missing.collect();
        if !outputs.is_empty() {
            let (program, leaves) = self.cut_out(&mut outputs, live());
            let inputs = leaves.into_iter().map(|id| self.fetch(id)).collect::<Result<Vec<_>>>()?;
            let tiny = program.values.iter().all(|info| info.ty.len() <= SMALL / 16);
            let results = match self.oracle {
                Some(oracle) if !tiny && !program.instructions.is_empty() => oracle.run(program, &inputs)?,
                _ => reference::run(&program, &inputs, &mut [])?,
            };
            self.knowledge.borrow_mut().values.extend(outputs.into_iter().zip(results));
        }
        wanted.iter().map(|value| self.fetch(value.id())).collect()
    }

    fn recall(&self, id: ValueId) -> Option<Tensor> {
        self.value(id).as_constant().or_else(|| self.knowledge.borrow().values.get(&id).cloned())
    }

    fn fetch(&self, id: ValueId) -> Result<Tensor> {
        let leaf = Leaf::of(&self.state.borrow().program.values[id].source);
        match (self.recall(id), leaf, self.oracle) {
            (Some(tensor), ..) => Ok(tensor),
            (None, Some(leaf), Some(oracle)) => {
                self.knowledge.borrow_mut().consulted.insert(leaf);
                oracle.leaf(leaf)
            }
            _ => bail!(Unsupported, "a shape or a branch depends on the data, which is not at hand"),
        }
    }

    /// The program from what is known to `outputs`, and the values that are its inputs.
    fn cut_out(&self, outputs: &mut Vec<ValueId>, live: Vec<ValueId>) -> (Program, Vec<ValueId>) {
        let (program, known) = (&self.state.borrow().program, &self.knowledge.borrow().values);
        // What is fixed stays a recipe, which a back end recognises and has already packed.
        let positions = program.ancestors(outputs, |id| program.values[id].fixed || !known.contains_key(&id));
        let mut listed: HashSet<_> = outputs.iter().copied().collect();
        outputs.extend(live.into_iter().filter(|&id| {
            let info = &program.values[id];
            matches!(info.source, Source::Result(at) if !info.fixed && positions.contains(&at))
                && listed.insert(id)
        }));
        let instructions = positions.iter().map(|&position| program.instructions[position].clone()).collect();
        let mut leaves = Vec::new();
        let part = program.assemble(instructions, outputs, |id| match &program.values[id] {
            constant @ ValueInfo { source: Source::Constant(_), .. } => constant.clone(),
            info => {
                leaves.push(id);
                ValueInfo { ty: info.ty.clone(), source: Source::Input(leaves.len() - 1), fixed: false }
            }
        });
        (part, leaves)
    }
}
