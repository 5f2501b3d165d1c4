//! Compiling a program for the CPU, and running it.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_program::plan::{self, ALIGNMENT, Needs, Place, Plan, Recompute, Recomputed};
use tenon_program::{Op, Phase, Program, Source, ValueId, passes};
use tenon_tensor::{Buffer, Context, Result, Tensor, ensure, error};

use crate::call::{Call, Location};
use crate::denormals::FloatMode;
use crate::fixed::{FixedValues, WeightCache};
use crate::kernels::{self, Kernel, Site};
use crate::pool::Pool;
use crate::workers::Workers;
use crate::{Arena, Isa};

/// More threads than this are a mistake, not a machine.
const MAX_THREADS: usize = 1024;

/// A set of threads, and the packed weights that the programs compiled for it share.
pub struct Cpu {
    pub(crate) isa: Isa,
    pub(crate) pool: Arc<Pool>,
    pub(crate) weights: WeightCache,
}

impl Cpu {
    /// Starts the threads; by default, one for each core that this process may use.
    pub fn new(threads: Option<usize>, isa: Isa) -> Result<Self> {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        ensure!((1..=MAX_THREADS).contains(&threads), Input, "can't use {threads} threads"; "use 1 to {MAX_THREADS}");
        Ok(Self { isa, pool: Arc::new(Pool::new(threads)?), weights: WeightCache::default() })
    }

    /// How many threads it computes on.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// The instruction set that it uses.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Prepares a program that has been through [`optimise`](tenon_program::passes::optimise).
    pub fn compile(&self, program: Program) -> Result<Executable> {
        guarded(|| self.compile_unguarded(Arc::new(passes::read_parts(passes::keep_summaries(program)))))
    }

    fn compile_unguarded(&self, program: Arc<Program>) -> Result<Executable> {
        let values = FixedValues::new(self, &program);
        let mut fixed = vec![None; program.values.len()];
        let mut hold = |id: ValueId| -> Result<()> {
            if program.values[id].fixed && fixed[id].is_none() {
                fixed[id] = Some(values.hold(id)?);
            }
            Ok(())
        };
        let (mut steps, mut needs, mut thread_scratch, mut packed_bytes) = (Vec::new(), Vec::new(), 0, 0);
        for (position, instruction) in program.instructions.iter().enumerate() {
            let mut site = Site::new(self, &program, instruction, &values);
            if !program.is_fixed(instruction) && !matches!(instruction.op, Op::Reshape(_)) {
                steps.push((position, kernels::choose(&mut site).at(|| &instruction.origin.node)?.into()));
                site.inputs_read().try_for_each(&mut hold)?;
            }
            thread_scratch = site.thread_scratch.max(thread_scratch);
            packed_bytes += site.packed_bytes;
            needs.push(Needs { scratch: site.scratch * size_of::<f32>(), may_overwrite: site.may_overwrite });
        }
        program.outputs.iter().try_for_each(|&id| hold(id))?;
        let plan = plan::plan(&program, &needs)?;
        let thread_scratch = (thread_scratch * size_of::<f32>()).next_multiple_of(ALIGNMENT) * self.threads();
        Ok(Executable {
            isa: self.isa,
            pool: self.pool.clone(),
            program,
            plan,
            steps,
            fixed,
            needs,
            thread_scratch,
            packed_bytes,
        })
    }
}

/// A fault in a kernel is an error to the caller, not the end of their process.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(error!(Internal, "a kernel failed")))
}

/// A program with its kernels and its memory plan.
pub struct Executable {
    isa: Isa,
    pool: Arc<Pool>,
    program: Arc<Program>,
    plan: Plan,
    /// The instructions that do something at run time, by position.
    steps: Vec<(usize, Arc<dyn Kernel>)>,
    /// The fixed values that are read as they are.
    fixed: Vec<Option<Tensor>>,
    needs: Vec<Needs>,
    /// The bytes, for all threads, that follow the plan's in the arena.
    thread_scratch: usize,
    packed_bytes: usize,
}

impl Executable {
    /// The program.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The bytes of working memory that a run takes.
    pub fn arena_bytes(&self) -> usize {
        self.plan.arena.saturating_add(self.thread_scratch)
    }

    /// The bytes of the constants that it holds in forms of its own.
    pub fn derived_bytes(&self) -> usize {
        let held = self.fixed.iter().zip(&self.program.values);
        let derived = held.filter(|(held, info)| held.is_some() && matches!(info.source, Source::Result(_)));
        self.packed_bytes + derived.map(|(_, info)| info.ty.byte_len()).sum::<usize>()
    }

    /// The same kernels, under a plan that computes some values twice. A size is one of [`arena_bytes`](Self::arena_bytes).
    pub fn recomputing(&self, level: Recompute) -> Result<Self> {
        let level = match level {
            Recompute::ToFit(bytes) => Recompute::ToFit(bytes.saturating_sub(self.thread_scratch)),
            level => level,
        };
        let recomputed = plan::plan_recomputing(&self.program, &self.needs, level)?;
        let (steps, needs) = (recomputed.steps(&self.steps), recomputed.needs(&self.needs));
        let Recomputed { program, plan, .. } = recomputed;
        let mut fixed = self.fixed.clone();
        fixed.resize(program.values.len(), None);
        Ok(Self { steps, needs, pool: self.pool.clone(), program, plan, fixed, ..*self })
    }

    /// The position of each instruction that runs, and the name of its kernel.
    pub fn kernels(&self) -> impl Iterator<Item = (usize, &'static str)> {
        self.steps.iter().map(|(position, kernel)| (*position, kernel.name()))
    }

    /// Runs a program that has no variables, and gives its outputs.
    pub fn run(&self, arena: &mut Arena, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut run = self.bind(arena, inputs, &mut [])?;
        run.all_phases()?;
        (0..self.program.outputs.len()).map(|index| run.output(index)).collect()
    }

    /// Begins a run, or goes on with the one that `arena` holds.
    ///
    /// Inputs that only later phases read may be missing from the end of `inputs`.
    pub fn bind<'a>(
        &'a self,
        arena: &'a mut Arena,
        inputs: &'a [Tensor],
        variables: &'a mut [Buffer],
    ) -> Result<Run<'a>> {
        self.program.check_bound(inputs, |slot| variables.get(slot).map(Buffer::len))?;
        let (arena, thread_scratch) =
            arena.reserve(self.arena_bytes())?[..self.arena_bytes()].split_at_mut(self.plan.arena);
        let workers = Workers::new(
            self.isa,
            &self.pool,
            bytemuck::try_cast_slice_mut(thread_scratch).unwrap_or_default(),
        );
        Ok(Run { executable: self, arena, inputs, variables, workers, times: None })
    }
}

/// One run of an [`Executable`], taken a phase at a time.
pub struct Run<'a> {
    executable: &'a Executable,
    arena: &'a mut [u8],
    inputs: &'a [Tensor],
    variables: &'a mut [Buffer],
    workers: Workers<'a>,
    times: Option<&'a mut [Duration]>,
}

impl<'a> Run<'a> {
    /// Adds the time that each instruction takes to `times`, by position.
    pub fn time_into(&mut self, times: &'a mut [Duration]) {
        self.times = Some(times);
    }

    pub(crate) fn all_phases(&mut self) -> Result<()> {
        [Phase::Forward, Phase::Loss, Phase::Backward].into_iter().try_for_each(|phase| self.phase(phase))
    }

    /// Runs the instructions of one phase. Those of earlier phases must have run.
    pub fn phase(&mut self, phase: Phase) -> Result<()> {
        self.watched_phase(phase, &mut |_, _| {})
    }

    /// The same, where `updated` sees each variable by its slot as soon as it has been written.
    pub fn watched_phase(&mut self, phase: Phase, updated: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let Executable { program, steps, plan, .. } = self.executable;
        // Gradients and moments die away through the denormals, each of which can cost a hundred cycles.
        let _mode = (!self.variables.is_empty()).then(|| FloatMode::current().flushing().enter());
        for (position, kernel) in
            steps.iter().filter(|(at, _)| program.instructions[*at].origin.phase == phase)
        {
            // The backward phase changes the weights, so it runs to its end.
            if phase == Phase::Forward {
                tenon_program::interrupt::check()?;
            }
            let started = self.times.is_some().then(Instant::now);
            self.step(*position, kernel.as_ref()).at(|| &program.instructions[*position].origin.node)?;
            if let Some((times, started)) = self.times.as_mut().zip(started) {
                times[*position] += started.elapsed();
            }
            let instruction = &program.instructions[*position];
            for &id in
                &instruction.outputs[..instruction.op.updated_variables().min(instruction.outputs.len())]
            {
                if let Place::Variable(slot) = plan.places[id] {
                    updated(slot, self.variables[slot].as_slice());
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, position: usize, kernel: &dyn Kernel) -> Result<()> {
        let Executable { program, plan, needs, .. } = self.executable;
        let instruction = &program.instructions[position];
        let arena = self.arena.as_mut_ptr();
        // Only the variables that an update overwrites are borrowed for writing.
        let mut written = [(usize::MAX, std::ptr::null_mut()); 4];
        for (entry, &id) in written.iter_mut().zip(&instruction.outputs) {
            if let Place::Variable(slot) = plan.places[id] {
                *entry = (slot, self.variables[slot].as_mut_slice::<u8>().as_mut_ptr());
            }
        }
        let (executable, inputs, variables) = (self.executable, self.inputs, &*self.variables);
        let locate = |id: ValueId| {
            let len = program.values[id].ty.byte_len();
            let outside = |bytes: Option<&[u8]>| {
                bytes.map_or((std::ptr::null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut(), len))
            };
            let (start, len) = match plan.places[id] {
                Place::Arena(offset) => (arena.wrapping_add(offset), len),
                Place::Input(position) => outside(inputs.get(position).map(|input| &input.bytes()[..])),
                Place::Fixed(id) => outside(executable.fixed[id].as_ref().map(|tensor| &tensor.bytes()[..])),
                Place::Variable(slot) => match written.iter().find(|entry| entry.0 == slot) {
                    Some(&(_, start)) => (start, len),
                    None => outside(Some(variables[slot].as_slice())),
                },
            };
            Location { start, len }
        };
        let scratch =
            Location { start: arena.wrapping_add(plan.scratch[position]), len: needs[position].scratch };
        // SAFETY: `bind` checked the sizes of the arena, the inputs and the variables, which this run has
        // borrowed; what is absent has length zero. The plan's checker proved that outputs and scratch lie
        // in the arena or in updated variables, and overlap nothing but inputs that they are in place of.
        let call = unsafe { Call::new(&locate, &instruction.inputs, &instruction.outputs, scratch) };
        guarded(|| kernel.run(&call, &mut self.workers))
    }

    /// An output where it lies, if that is in the arena.
    pub(crate) fn output_in_arena(&self, index: usize) -> Option<&[u8]> {
        let (Executable { program, plan, .. }, id) =
            (self.executable, self.executable.program.outputs[index]);
        let Place::Arena(offset) = plan.places[id] else { return None };
        Some(&self.arena[offset..][..program.values[id].ty.byte_len()])
    }

    /// A copy of an output, whose phase has run.
    pub fn output(&self, index: usize) -> Result<Tensor> {
        let Executable { program, plan, fixed, .. } = self.executable;
        let (id, ty) = (program.outputs[index], &program.values[program.outputs[index]].ty);
        let copy =
            |bytes: &[u8]| Tensor::from_bytes(ty.dtype, &ty.shape, Buffer::copy_of(bytes)?.into_bytes());
        match plan.places[id] {
            Place::Arena(offset) => copy(&self.arena[offset..][..ty.byte_len()]),
            Place::Variable(slot) => copy(self.variables[slot].as_slice()),
            Place::Input(position) => self.inputs[position].reshape(&ty.shape),
            Place::Fixed(id) => {
                fixed[id].clone().ok_or_else(|| error!(Internal, "a fixed output is missing"))
            }
        }
    }
}
