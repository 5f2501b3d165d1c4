//! Values that depend on constants alone: computed once, and shared by all programs that need them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_program::{Op, Program, Source, ValueId};
use tenon_tensor::{Result, Tensor};

use crate::{Arena, Cpu};

/// A constant this large is a weight, and is known by its address. Smaller ones are known by content.
const WEIGHT_LEN: usize = 1024;

/// An entry goes when this many programs were compiled without it.
const MAX_AGE: u64 = 256;

/// Names how a value is computed, in whichever program.
type Fingerprint = [u64; 2];

fn fingerprint(recipe: impl Hash) -> Fingerprint {
    [0u8, 1].map(|salt| {
        let mut hasher = DefaultHasher::new();
        (salt, &recipe).hash(&mut hasher);
        hasher.finish()
    })
}

/// What has been made from weights so far.
#[derive(Default)]
pub(crate) struct WeightCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    compilations: u64,
    by_recipe: HashMap<Fingerprint, Entry>,
}

struct Entry {
    tensor: Tensor,
    last_used: u64,
    /// Keeps alive whatever the fingerprint holds the address of.
    _anchor: Arc<Program>,
}

impl WeightCache {
    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, key: Fingerprint) -> Option<Tensor> {
        let Entries { compilations, by_recipe } = &mut *self.lock();
        let entry = by_recipe.get_mut(&key)?;
        entry.last_used = *compilations;
        Some(entry.tensor.clone())
    }
}

/// The fixed values of one program.
pub struct FixedValues<'a> {
    cpu: &'a Cpu,
    program: &'a Arc<Program>,
    /// For each fixed value, its fingerprint and whether it comes from a weight.
    recipes: Vec<(Fingerprint, bool)>,
    /// One for all of them, since fresh pages cost more than the work does.
    arena: RefCell<Arena>,
    /// Later values start from these, or a long chain would be computed again for each of its links.
    held: RefCell<HashMap<ValueId, Tensor>>,
}

impl<'a> FixedValues<'a> {
    /// Nothing is computed until it is asked for.
    pub fn new(cpu: &'a Cpu, program: &'a Arc<Program>) -> Self {
        let constant = |info: &tenon_program::ValueInfo| match &info.source {
            Source::Constant(tensor) if tensor.len() > WEIGHT_LEN => {
                (fingerprint((tensor.bytes().as_ptr().addr(), tensor.ty())), true)
            }
            Source::Constant(tensor) => (fingerprint(tensor), false),
            _ => Default::default(),
        };
        let mut recipes: Vec<_> = program.values.iter().map(constant).collect();
        for instruction in program.instructions.iter().filter(|instruction| program.is_fixed(instruction)) {
            let inputs: Vec<_> = instruction.inputs.iter().map(|&id| recipes[id]).collect();
            for (index, &id) in instruction.outputs.iter().enumerate() {
                recipes[id] =
                    (fingerprint((&instruction.op, &inputs, index)), inputs.iter().any(|input| input.1));
            }
        }
        let Entries { compilations, by_recipe } = &mut *cpu.weights.lock();
        // The small programs that compute fixed values have none, and don't age the others.
        if program.values.iter().any(|info| info.fixed) {
            *compilations += 1;
            by_recipe.retain(|_, entry| *compilations - entry.last_used <= MAX_AGE);
        }
        Self { cpu, program, recipes, arena: RefCell::default(), held: RefCell::default() }
    }

    /// The contents of a fixed value. What comes from a weight is the same allocation for every program.
    pub fn plain(&self, id: ValueId) -> Result<Tensor> {
        match &self.program.values[id].source {
            Source::Constant(tensor) => Ok(tensor.clone()),
            _ => self.converted(id, (), Ok),
        }
    }

    /// The same, for a value that the caller keeps anyway.
    pub(crate) fn hold(&self, id: ValueId) -> Result<Tensor> {
        let tensor = self.plain(id)?;
        // What it is a reshape of has the same bytes.
        let reshaped = |&id: &ValueId| {
            let made = self.program.producer(id)?;
            let is_same = self.program.values[*made.inputs.first()?].ty.len() == tensor.len();
            (is_same && matches!(made.op, Op::Reshape(_) | Op::Broadcast(_))).then(|| made.inputs[0])
        };
        for id in std::iter::successors(Some(id), reshaped) {
            self.held.borrow_mut().insert(id, tensor.reshape(&self.program.values[id].ty.shape)?);
        }
        Ok(tensor)
    }

    /// A fixed value in another form. `form` must tell that form from any other of the same value.
    pub(crate) fn converted(
        &self,
        id: ValueId,
        form: impl Hash,
        convert: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.cached(id, form, || convert(self.compute(id)?))
    }

    /// The same for floats, which are read where they were computed.
    pub(crate) fn packed(
        &self,
        id: ValueId,
        form: impl Hash,
        pack: impl FnOnce(&[f32]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.cached(id, form, || {
            let (part, constants) = self.program.recipe_from(id, &self.held.borrow());
            if only_reshapes(&part) {
                return pack(constants[0].as_slice()?);
            }
            let (executable, mut arena) = (self.cpu.compile(part)?, self.arena.borrow_mut());
            let mut run = executable.bind(&mut arena, &constants, &mut [])?;
            run.all_phases()?;
            match run.output_in_arena(0) {
                Some(bytes) => pack(bytemuck::cast_slice(bytes)),
                None => pack(run.output(0)?.as_slice()?),
            }
        })
    }

    fn cached(&self, id: ValueId, form: impl Hash, make: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let (recipe, is_weight) = self.recipes[id];
        let key = fingerprint((recipe, form));
        if let Some(tensor) = self.cpu.weights.find(key) {
            return Ok(tensor);
        }
        let tensor = make()?;
        if is_weight {
            let mut entries = self.cpu.weights.lock();
            let entry = Entry {
                tensor: tensor.clone(),
                last_used: entries.compilations,
                _anchor: self.program.clone(),
            };
            entries.by_recipe.insert(key, entry);
        }
        Ok(tensor)
    }

    /// Runs the instructions that lead to `id`, as a program whose inputs are the constants.
    fn compute(&self, id: ValueId) -> Result<Tensor> {
        let (part, constants) = self.program.recipe_from(id, &self.held.borrow());
        if only_reshapes(&part) {
            return constants[0].reshape(&self.program.values[id].ty.shape);
        }
        Ok(self.cpu.compile(part)?.run(&mut self.arena.borrow_mut(), &constants)?.swap_remove(0))
    }
}

fn only_reshapes(program: &Program) -> bool {
    program.instructions.iter().all(|instruction| matches!(instruction.op, Op::Reshape(_)))
}
