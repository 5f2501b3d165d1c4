//! Training a graph exactly as it is given.

mod buckets;
mod epoch;
mod exam;
mod fit;
mod job;
mod memory;
mod objective;
mod options;
pub(crate) mod select;
mod shared;
mod state;
mod steer;
mod update;
mod variables;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tenon_lower::Lowerer;
use tenon_program::Phase;
use tenon_program::ops::Update;
use tenon_tensor::{Data, ErrorKind, Result, Tensor, bail, ensure};

use self::buckets::Buckets;
pub use self::epoch::Epoch;
pub(crate) use self::epoch::{Lap, Stretch};
pub use self::fit::{Fit, FitOptions, Milestone};
use self::job::{Compiled, Job};
pub use self::memory::Memory;
use self::objective::Objective;
pub use self::options::{Backward, TrainerOptions};
use self::select::Selection;
use self::update::Clipping;
pub(crate) use self::variables::Saved;
use self::variables::Variables;
use crate::backend::{Arena, Executable};
use crate::cache::Cache;
use crate::device::{Compute, compute};
use crate::feeds::{self, Feeds, NamedFeeds, Signature};
use crate::intake::declared_batch;
use crate::optim::{Optimizer, Schedule};
use crate::ranks::agreed;
use crate::runtime::{Runtime, program_inputs};
use crate::{Model, Ranks, Targets, session, survey};

/// Owns a model's weights and trains them.
///
/// Batch norm uses each batch's statistics and Dropout is active. A batch size that the file fixes is freed:
/// a size of 1 when another is fed, and a larger one at once.
pub struct Trainer {
    pub(crate) runtime: Runtime,
    variables: Variables,
    objective: Objective,
    losses: Vec<(String, f64)>,
    optimizer: Optimizer,
    schedule: Option<Schedule>,
    clipping: Option<Clipping>,
    biased_variance: bool,
    memory: Memory,
    /// The bytes of weights that the caller holds meanwhile. They count towards a size in `memory`.
    pub(crate) held_elsewhere: usize,
    seed: u64,
    passes: u64,
    /// The passes that a checkpoint brought.
    first_pass: u64,
    updates: u64,
    arena: Arena,
    programs: Cache<(Signature, Job, BTreeSet<usize>), Compiled>,
    latest: Option<ForwardPass>,
    /// What followed the forward pass last time. Planning for it again saves running that pass twice.
    habit: Option<(Signature, Job)>,
    /// The parameters that hold a gradient, by index.
    accumulated: BTreeSet<usize>,
    /// The parameters that get no gradients for now, by index.
    held: BTreeSet<usize>,
    update: Option<Updater>,
    /// The same for each group of `update_groups`, with the rule that it was made for.
    group_updates: Vec<Option<(Update, Updater)>>,
    pub(crate) ranks: Option<Ranks>,
    buckets: Buckets,
    /// The rows of the latest backward pass.
    latest_rows: usize,
}

/// The program that applies the gradients of these parameters.
type Updater = (BTreeSet<usize>, Executable);

struct ForwardPass {
    feeds: NamedFeeds,
    inputs: Vec<Tensor>,
    /// The values that it gave beside the outputs.
    also: Vec<String>,
    /// The run that the arena holds, stopped after its forward phase.
    paused: Option<(Job, Arc<Compiled>)>,
}

/// A step that is ready to run.
pub(crate) struct Prepared {
    pub(crate) compiled: Arc<Compiled>,
    inputs: Vec<Tensor>,
    targets: Vec<Option<Tensor>>,
}

impl Trainer {
    /// Fails if the model has nothing to train, or operators that Tenon lacks.
    pub fn new(model: &Model, options: &TrainerOptions) -> Result<Self> {
        let mut options = options.clone();
        if let Some(ranks) = &options.ranks {
            Compute { device: options.device, threads: options.threads } = ranks.share_of(compute!(options));
            ranks.broadcast(bytemuck::bytes_of_mut(&mut options.seed))?;
        }
        let model = agreed(options.ranks.as_ref(), model.0.untie());
        let model = model.and_then(|own| {
            options.ranks.iter().try_fold(own, |own, ranks| shared::of_first_rank(&own, ranks))
        });
        let made = model.and_then(|model| {
            Lowerer::new(model.clone()).check_supported()?;
            Self::selecting(model.clone(), &Selection::new(&model, &options)?, &options)
        });
        let trainer = agreed(options.ranks.as_ref(), made)?;
        trainer.check_ranks().map(|()| trainer)
    }

    /// For a selection that may have been made on a larger model, of which this is the end.
    pub(crate) fn selecting(
        model: tenon_model::Model,
        selection: &Selection,
        options: &TrainerOptions,
    ) -> Result<Self> {
        options.optimizer.check()?;
        options.schedule.iter().try_for_each(Schedule::check)?;
        let runtime = Runtime::new(model, compute!(options))?;
        let variables = Variables::new(&runtime, selection, options.optimizer.states())?;
        let shared = variables.parameters.iter().filter(|_| options.ranks.is_some());
        Ok(Self {
            buckets: Buckets::new(shared.map(|parameter| parameter.ty.len())),
            variables,
            objective: Objective::new(runtime.model(), options)?,
            losses: Vec::new(),
            optimizer: options.optimizer.clone(),
            schedule: options.schedule.clone(),
            clipping: Clipping::new(options)?,
            biased_variance: options.biased_variance,
            memory: options.memory,
            held_elsewhere: 0,
            seed: options.seed,
            passes: 0,
            first_pass: 0,
            updates: 0,
            arena: Arena::default(),
            programs: Cache::default(),
            latest: None,
            habit: None,
            accumulated: BTreeSet::new(),
            held: BTreeSet::new(),
            update: None,
            group_updates: Vec::new(),
            ranks: options.ranks.clone(),
            latest_rows: 0,
            runtime,
        })
    }

    /// The same graph, with a snapshot of the weights.
    pub fn model(&self) -> Result<Model> {
        self.weights_in(self.runtime.model()).map(Model)
    }

    /// `model`, with the present value of each weight that is trained.
    pub(crate) fn weights_in(&self, model: &tenon_model::Model) -> Result<tenon_model::Model> {
        model.with_weights(&self.variables.snapshot(&self.runtime)?)
    }

    /// The learning rate, before a schedule scales it.
    pub fn lr(&self) -> f64 {
        self.optimizer.lr()
    }

    /// Sets the learning rate of the updates to come.
    pub fn set_lr(&mut self, lr: f64) -> Result<()> {
        self.optimizer = self.optimizer.with_lr(lr)?;
        Ok(())
    }

    /// Gives each parameter its own `share` of the learning rate. It must come before the first step.
    pub(crate) fn share_rate(&mut self, share: impl Fn(&str) -> f64) {
        self.variables.parameters.iter_mut().for_each(|parameter| parameter.rate = share(&parameter.name));
    }

    /// Each output's loss, before its weight, in the latest step or backward pass.
    pub fn losses(&self) -> &[(String, f64)] {
        &self.losses
    }

    /// The number of the latest forward pass, from 1. Steps count, and repeats don't.
    pub fn passes(&self) -> u64 {
        self.passes
    }

    /// One whole step on one batch, from zero gradients. It gives the loss before the update.
    ///
    /// A loss that is not finite is an error, and leaves the weights as they were.
    pub fn step(&mut self, feeds: impl Into<Feeds>, targets: impl Into<Targets>) -> Result<f64> {
        self.timed_step(feeds.into(), &targets.into(), None)
    }

    /// A [`step`](Self::step) that also notes the time of each instruction, by position.
    pub(crate) fn timed_step(
        &mut self,
        feeds: Feeds,
        targets: &Targets,
        times: Option<&mut Vec<Duration>>,
    ) -> Result<f64> {
        if let Some(ranks) = self.ranks.clone() {
            let rows = self.shared_step(&ranks, Ok(Some((feeds, targets.clone()))))?;
            ensure!(rows > 0, Input, "the batch is empty on every rank"; "give at least one sample");
            return Ok(self.latest_loss());
        }
        let Prepared { compiled, inputs, targets } = self.prepare_step(feeds, targets)?;
        self.zero_grad();
        self.latest = None;
        let statistics = self.clipping.as_ref().map(|_| self.variables.save_statistics()).transpose()?;
        let mut run = compiled.executable.bind(&mut self.arena, &inputs, &mut self.variables.buffers)?;
        if let Some(times) = times {
            times.resize(compiled.executable.program().instructions.len(), Duration::ZERO);
            run.time_into(times);
        }
        run.phase(Phase::Forward)?;
        run.phase(Phase::Loss)?;
        self.losses = self.objective.read(&targets, self.updates, |index| run.output(index))?;
        // Clipping needs every gradient before any weight changes, so that program only stores them.
        self.accumulated.extend(compiled.reached.iter().filter(|_| statistics.is_some()));
        run.phase(Phase::Backward)?;
        match statistics {
            None => self.updates += 1,
            Some(statistics) => {
                let updated = self.apply_gradients();
                self.zero_grad();
                updated.or_else(|error| self.variables.restore(&statistics).and(Err(error)))?;
            }
        }
        self.passes += 1;
        Ok(self.latest_loss())
    }

    fn latest_loss(&self) -> f64 {
        self.objective.total(self.losses.iter().map(|&(_, loss)| loss))
    }

    /// What Dropout's random numbers follow from. Each rank has its own.
    fn random_seed(&self) -> u64 {
        self.seed ^ self.ranks.as_ref().map_or(0, |ranks| (ranks.rank() as u64) << 40)
    }

    pub(crate) fn prepare_step(&mut self, feeds: Feeds, targets: &Targets) -> Result<Prepared> {
        let feeds = feeds.named(self.runtime.model())?;
        let targets = targets.matched(self.runtime.model(), &self.objective.outputs(), |_| false)?;
        let mut inputs = program_inputs(&feeds, self.random_seed(), self.passes)?;
        let compiled = self.program(&Job { is_step: true, ..Job::for_targets(&targets) }, &feeds, &inputs)?;
        self.objective.check(&targets, &compiled.classes)?;
        inputs.extend(targets.iter().flatten().cloned().chain([self.settings()?]));
        Ok(Prepared { compiled, inputs, targets })
    }

    /// The model's outputs in training mode. The running statistics follow the batch.
    pub fn forward(&mut self, feeds: impl Into<Feeds>) -> Result<Vec<Data>> {
        self.forward_with(feeds, &[], None)
    }

    /// An earlier [`forward`](Self::forward) again, so that `backward` can go over it. `pass` is what
    /// [`passes`](Self::passes) gave after it. Dropout has the same masks, and the running statistics stay.
    pub fn repeat(&mut self, feeds: impl Into<Feeds>, pass: u64) -> Result<Vec<Data>> {
        self.forward_with(feeds, &[], Some(pass))
    }

    /// A [`forward`](Self::forward) pass, or the [`repeat`](Self::repeat) of one, that gives the values named in
    /// `also` after the outputs. They may be any in the main graph, and `backward` can start from them.
    pub fn forward_with(
        &mut self,
        feeds: impl Into<Feeds>,
        also: &[String],
        repeat: Option<u64>,
    ) -> Result<Vec<Data>> {
        let Some(pass) = repeat else {
            let outputs = self.run_forward(feeds.into(), also, self.passes)?;
            self.passes += 1;
            return Ok(outputs);
        };
        ensure!((1..=self.passes).contains(&pass), Input, "there is no pass {pass} to repeat, only {} so far", self.passes;
            "give what `passes` was after that `forward`");
        self.keeping_statistics(|trainer| trainer.run_forward(feeds.into(), also, pass - 1))
    }

    /// A forward pass, with the random numbers of the one that has so many `earlier` ones.
    fn run_forward(&mut self, feeds: Feeds, also: &[String], earlier: u64) -> Result<Vec<Data>> {
        let feeds = feeds.named(self.runtime.model())?;
        let (inputs, signature) =
            (program_inputs(&feeds, self.random_seed(), earlier)?, feeds::signature(&feeds)?);
        let plain = Job { also: also.into(), ..Job::default() };
        let habit = self.habit.clone().filter(|(usual, job)| *usual == signature && job.also == also);
        let job = habit.map_or_else(|| plain.clone(), |(_, job)| job);
        // Where the data decides an output's shape, last time's targets may no longer fit.
        let (job, compiled) = match self.program(&job, &feeds, &inputs) {
            Err(_) if job != plain => (plain.clone(), self.program(&plain, &feeds, &inputs)?),
            compiled => (job, compiled?),
        };
        self.latest = None;
        let mut run = compiled.executable.bind(&mut self.arena, &inputs, &mut self.variables.buffers)?;
        run.phase(Phase::Forward)?;
        let outputs =
            compiled.output_types.iter().enumerate().map(|(index, &dtype)| run.output(index)?.cast(dtype));
        let outputs = session::fill(&compiled.containers, outputs.collect::<Result<_>>()?)?;
        self.latest = Some(ForwardPass { feeds, inputs, also: plain.also, paused: Some((job, compiled)) });
        Ok(outputs)
    }

    /// The backward pass of the latest [`forward`](Self::forward). It adds to the parameters' gradients, unless
    /// told not to, and gives those of `wrt` from this pass alone.
    pub fn backward(&mut self, from: &Backward) -> Result<Vec<Tensor>> {
        let is_given = |output: &str| from.output_gradients.iter().any(|(name, _)| name == output);
        let matched =
            |targets: &Targets| targets.matched(self.runtime.model(), &self.objective.outputs(), is_given);
        let targets = from.targets.as_ref().map_or(Ok(Vec::new()), matched)?;
        let has_start = !targets.is_empty() || !from.output_gradients.is_empty();
        ensure!(has_start, Input, "a backward pass needs somewhere to start"; "give targets, or gradients of outputs");
        let Some(latest) = &mut self.latest else {
            bail!(Input, "there is no forward pass to go back over"; "call `forward` first")
        };
        let (feeds, mut inputs) = (latest.feeds.clone(), latest.inputs.clone());
        let given = from.output_gradients.iter().map(|(name, given)| (name.clone(), given.ty().clone()));
        let job = Job {
            output_gradients: given.collect(),
            wrt: from.wrt.clone(),
            also: latest.also.clone(),
            spares_parameters: !from.accumulate,
            ..Job::for_targets(&targets)
        };
        let compiled = match latest.paused.take() {
            Some((planned, compiled)) if planned == job => compiled,
            _ => self.keeping_statistics(|trainer| trainer.replan(&job, &feeds, &inputs))?,
        };
        self.objective.check(&targets, &compiled.classes)?;
        inputs.extend(
            targets.iter().flatten().chain(from.output_gradients.iter().map(|(_, given)| given)).cloned(),
        );

        let mut run = compiled.executable.bind(&mut self.arena, &inputs, &mut self.variables.buffers)?;
        run.phase(Phase::Loss)?;
        let first = compiled.output_types.len();
        self.losses = self.objective.read(&targets, self.updates, |index| run.output(first + index))?;
        self.accumulated.extend(&compiled.reached);
        run.phase(Phase::Backward)?;
        self.habit = Some((feeds::signature(&feeds)?, job));
        self.latest_rows = feeds.into_iter().collect::<Feeds>().rows();
        (0..from.wrt.len()).map(|index| run.output(first + self.losses.len() + index)).collect()
    }

    /// Runs the latest forward pass again under the plan for `job`.
    fn replan(&mut self, job: &Job, feeds: &NamedFeeds, inputs: &[Tensor]) -> Result<Arc<Compiled>> {
        let compiled = self.program(job, feeds, inputs)?;
        compiled
            .executable
            .bind(&mut self.arena, inputs, &mut self.variables.buffers)?
            .phase(Phase::Forward)?;
        Ok(compiled)
    }

    /// Does `work` on a batch that the running statistics have already counted.
    fn keeping_statistics<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (statistics, result) = (self.variables.save_statistics()?, work(self));
        self.variables.restore(&statistics).and(result)
    }

    fn program(&mut self, job: &Job, feeds: &NamedFeeds, inputs: &[Tensor]) -> Result<Arc<Compiled>> {
        let key = (feeds::signature(feeds)?, job.clone(), self.held.clone());
        if let Some(compiled) = self.programs.find(&key, inputs) {
            return Ok(compiled);
        }
        // An exporter may have copied a weight for each sample of its batch. Freeing makes those one again.
        if self.passes == self.first_pass
            && declared_batch(self.runtime.model()) > 1
            && let Ok(freed) = survey::free_batch(self.runtime.model(), feeds)
        {
            self.runtime.lowerer = Lowerer::new(freed);
        }
        let (mut compiled, conditions) = match self.compile(job, feeds, inputs) {
            Err(error) if error.kind() == ErrorKind::Shape => {
                let freed = match survey::free_batch(self.runtime.model(), feeds) {
                    Ok(freed) => freed,
                    Err(refusal) if differs_in_batch(self.runtime.model(), feeds) => {
                        return Err(refusal.at(error.message()));
                    }
                    Err(_) => return Err(error),
                };
                let before = std::mem::replace(&mut self.runtime.lowerer, Lowerer::new(freed));
                self.compile(job, feeds, inputs).inspect_err(|_| self.runtime.lowerer = before)?
            }
            compiled => compiled?,
        };
        compiled.executable = self.within_memory(compiled.executable, job, feeds)?;
        let compiled = Arc::new(compiled);
        if let Some(conditions) = conditions {
            self.programs.insert(key, conditions, compiled.clone());
        }
        Ok(compiled)
    }
}

/// Whether the first feed has another batch size than the one that the model fixes.
fn differs_in_batch(model: &tenon_model::Model, feeds: &NamedFeeds) -> bool {
    let given = feeds.first().and_then(|(_, data)| data.tensor().ok()?.shape().first().copied());
    feeds::check(model, feeds).is_err() && given.is_some_and(|size| size != declared_batch(model))
}
