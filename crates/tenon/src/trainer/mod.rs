//! Training a graph exactly as it is given.

mod fit;
mod job;
pub(crate) mod select;
mod variables;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tenon_cpu::{Arena, Executable};
use tenon_lower::Lowerer;
use tenon_program::Phase;
use tenon_tensor::{Data, ErrorKind, Result, Tensor, ensure, error};

pub use self::fit::{Epoch, FitOptions};
use self::job::{Compiled, Job};
use self::select::Selection;
use self::variables::Variables;
use crate::cache::Cache;
use crate::feeds::{self, Feeds, NamedFeeds, Signature};
use crate::loss::{self, Loss};
use crate::optim::Optimizer;
use crate::runtime::{Runtime, program_inputs};
use crate::{Model, session, survey};

/// How a [`Trainer`] trains.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrainerOptions {
    /// What is minimised.
    pub loss: Loss,
    /// The axis of the output that the classes run along: by default the last, or axis 1 after a convolution.
    pub class_axis: Option<i64>,
    /// How the weights change.
    pub optimizer: Optimizer,
    /// What stays as it is: `backbone` for all but the head, or patterns for the names of weights or of
    /// their nodes, such as `layer1` or `*.bias`. A frozen batch norm uses its stored statistics.
    pub freeze: Vec<String>,
    /// Patterns for constants that are to be trained although they don't look like weights.
    pub also_train: Vec<String>,
    /// Makes every batch norm use its stored statistics, and leave them alone.
    pub freeze_statistics: bool,
    /// What Dropout's random numbers follow from.
    pub seed: u64,
    /// How many threads to compute on; by default, one for each core.
    pub threads: Option<usize>,
}

/// Where a backward pass starts, and what it returns. With both targets and gradients, their effects add up.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Backward {
    /// The targets of the trainer's loss.
    pub targets: Option<Tensor>,
    /// The caller's own gradients, by the name of their output.
    pub output_gradients: Vec<(String, Tensor)>,
    /// The inputs and parameters whose gradients are returned.
    pub wrt: Vec<String>,
}

/// Owns a model's weights and trains them.
///
/// Batch norm uses each batch's statistics and Dropout is active. A batch size that the file fixes is freed
/// when another one is fed.
pub struct Trainer {
    pub(crate) runtime: Runtime,
    variables: Variables,
    loss: Loss,
    class_axis: i64,
    optimizer: Optimizer,
    seed: u64,
    passes: u64,
    updates: u64,
    arena: Arena,
    programs: Cache<(Signature, Job), Compiled>,
    latest: Option<ForwardPass>,
    /// What followed the forward pass last time. Planning for it again saves running that pass twice.
    habit: Option<(Signature, Job)>,
    /// The parameters that hold a gradient, by index.
    accumulated: BTreeSet<usize>,
    update: Option<(BTreeSet<usize>, Executable)>,
}

struct ForwardPass {
    feeds: NamedFeeds,
    inputs: Vec<Tensor>,
    /// The run that the arena holds, stopped after its forward phase.
    paused: Option<(Job, Arc<Compiled>)>,
}

impl Trainer {
    /// Fails if the model has nothing to train, or operators that Tenon lacks.
    pub fn new(model: &Model, options: &TrainerOptions) -> Result<Self> {
        options.optimizer.check()?;
        let runtime = Runtime::new(model.0.untie()?, options.threads)?;
        runtime.lowerer.check_supported()?;
        Ok(Self {
            variables: Variables::new(&runtime, &Selection::new(runtime.model(), options)?)?,
            loss: options.loss.clone(),
            class_axis: options.class_axis.unwrap_or_else(|| loss::default_class_axis(runtime.model())),
            optimizer: options.optimizer.clone(),
            seed: options.seed,
            passes: 0,
            updates: 0,
            arena: Arena::default(),
            programs: Cache::default(),
            latest: None,
            habit: None,
            accumulated: BTreeSet::new(),
            update: None,
            runtime,
        })
    }

    /// The same graph, with a snapshot of the weights.
    pub fn model(&self) -> Result<Model> {
        self.runtime.model().with_weights(&self.variables.snapshot(&self.runtime)?).map(Model)
    }

    /// The learning rate.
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

    /// One whole step on one batch, from zero gradients. It gives the loss before the update.
    ///
    /// A loss that is not finite is an error, and leaves the weights as they were.
    pub fn step(&mut self, feeds: impl Into<Feeds>, targets: &Tensor) -> Result<f64> {
        self.timed_step(feeds.into(), targets, None)
    }

    /// A [`step`](Self::step) that also notes the time of each instruction, by position.
    pub(crate) fn timed_step(
        &mut self,
        feeds: Feeds,
        targets: &Tensor,
        times: Option<&mut Vec<Duration>>,
    ) -> Result<f64> {
        let (compiled, inputs) = self.prepare_step(feeds, targets)?;
        self.zero_grad();
        self.latest = None;
        let mut run = compiled.executable.bind(&mut self.arena, &inputs, &mut self.variables.buffers)?;
        if let Some(times) = times {
            times.resize(compiled.executable.program().instructions.len(), Duration::ZERO);
            run.time_into(times);
        }
        run.phase(Phase::Forward)?;
        run.phase(Phase::Loss)?;
        let loss = finite(&run.output(0)?, self.updates)?;
        run.phase(Phase::Backward)?;
        self.passes += 1;
        self.updates += 1;
        Ok(loss)
    }

    /// The program for a [`step`](Self::step), and its inputs.
    pub(crate) fn prepare_step(
        &mut self,
        feeds: Feeds,
        targets: &Tensor,
    ) -> Result<(Arc<Compiled>, Vec<Tensor>)> {
        let feeds = feeds.named(self.runtime.model())?;
        let mut inputs = program_inputs(&feeds, self.seed, self.passes)?;
        let job = Job { targets: Some(targets.ty().clone()), is_step: true, ..Job::default() };
        let compiled = self.program(&job, &feeds, &inputs)?;
        compiled.classes.map_or(Ok(()), |classes| self.loss.check_targets(targets, classes))?;
        inputs.extend([targets.clone(), self.optimizer.settings(self.updates + 1)?]);
        Ok((compiled, inputs))
    }

    /// The model's outputs in training mode. The running statistics follow the batch.
    pub fn forward(&mut self, feeds: impl Into<Feeds>) -> Result<Vec<Data>> {
        let feeds = feeds.into().named(self.runtime.model())?;
        let (inputs, signature) =
            (program_inputs(&feeds, self.seed, self.passes)?, feeds::signature(&feeds)?);
        let job = self
            .habit
            .clone()
            .filter(|(usual, _)| *usual == signature)
            .map(|(_, job)| job)
            .unwrap_or_default();
        // Where the data decides an output's shape, last time's targets may no longer fit.
        let (job, compiled) = match self.program(&job, &feeds, &inputs) {
            Err(_) if job != Job::default() => {
                (Job::default(), self.program(&Job::default(), &feeds, &inputs)?)
            }
            compiled => (job, compiled?),
        };
        self.latest = None;
        let mut run = compiled.executable.bind(&mut self.arena, &inputs, &mut self.variables.buffers)?;
        run.phase(Phase::Forward)?;
        let outputs =
            compiled.output_types.iter().enumerate().map(|(index, &dtype)| run.output(index)?.cast(dtype));
        let outputs = session::fill(&compiled.containers, outputs.collect::<Result<_>>()?)?;
        self.passes += 1;
        self.latest = Some(ForwardPass { feeds, inputs, paused: Some((job, compiled)) });
        Ok(outputs)
    }

    /// The backward pass of the latest [`forward`](Self::forward). It adds to the parameters' gradients, and
    /// gives those of `wrt` from this pass alone.
    pub fn backward(&mut self, from: &Backward) -> Result<Vec<Tensor>> {
        let has_start = from.targets.is_some() || !from.output_gradients.is_empty();
        ensure!(has_start, Input, "a backward pass needs somewhere to start"; "give targets, or gradients of outputs");
        let latest = self.latest.as_mut();
        let latest = latest.ok_or_else(
            || error!(Input, "there is no forward pass to go back over"; "call `forward` first"),
        )?;
        let (feeds, mut inputs) = (latest.feeds.clone(), latest.inputs.clone());
        let job = Job {
            targets: from.targets.as_ref().map(|targets| targets.ty().clone()),
            output_gradients: from
                .output_gradients
                .iter()
                .map(|(name, given)| (name.clone(), given.ty().clone()))
                .collect(),
            wrt: from.wrt.clone(),
            is_step: false,
        };
        let compiled = match latest.paused.take() {
            Some((planned, compiled)) if planned == job => compiled,
            _ => self.repeat_forward(&job, &feeds, &inputs)?,
        };
        from.targets
            .iter()
            .zip(compiled.classes)
            .try_for_each(|(targets, classes)| self.loss.check_targets(targets, classes))?;
        inputs
            .extend(from.targets.iter().chain(from.output_gradients.iter().map(|(_, given)| given)).cloned());

        let mut run = compiled.executable.bind(&mut self.arena, &inputs, &mut self.variables.buffers)?;
        run.phase(Phase::Loss)?;
        let mut next = compiled.output_types.len();
        if from.targets.is_some() {
            finite(&run.output(next)?, self.updates)?;
            next += 1;
        }
        self.accumulated.extend(&compiled.reached);
        run.phase(Phase::Backward)?;
        self.habit = Some((feeds::signature(&feeds)?, job));
        (next..next + from.wrt.len()).map(|index| run.output(index)).collect()
    }

    /// Runs the latest forward pass again under the plan for `job`, without counting its batch twice.
    fn repeat_forward(&mut self, job: &Job, feeds: &NamedFeeds, inputs: &[Tensor]) -> Result<Arc<Compiled>> {
        let compiled = self.program(job, feeds, inputs)?;
        let statistics = self
            .variables
            .statistics
            .iter()
            .map(|running| Ok((running.slot, self.variables.read(running.slot)?)));
        let statistics = statistics.collect::<Result<Vec<_>>>()?;
        let finished = compiled
            .executable
            .bind(&mut self.arena, inputs, &mut self.variables.buffers)?
            .phase(Phase::Forward);
        for (slot, before) in statistics {
            self.variables.buffers[slot].as_mut_slice().copy_from_slice(before.bytes());
        }
        finished.map(|()| compiled)
    }

    /// Changes the weights by the gradients so far, which stay until [`zero_grad`](Self::zero_grad).
    pub fn update(&mut self) -> Result<()> {
        if self.accumulated.is_empty() {
            return Ok(());
        }
        let executable = match self.update.take() {
            Some((parameters, executable)) if parameters == self.accumulated => executable,
            _ => self.compile_update(self.accumulated.iter().copied())?,
        };
        self.latest = None;
        self.updates += 1;
        let settings = [self.optimizer.settings(self.updates)?];
        executable.bind(&mut self.arena, &settings, &mut self.variables.buffers)?.phase(Phase::Backward)?;
        self.update = Some((self.accumulated.clone(), executable));
        Ok(())
    }

    /// Forgets the gradients so far.
    pub fn zero_grad(&mut self) {
        for index in std::mem::take(&mut self.accumulated) {
            self.variables.buffers[self.variables.parameters[index].gradient_slot()].as_mut_slice().fill(0u8);
        }
    }

    fn program(&mut self, job: &Job, feeds: &NamedFeeds, inputs: &[Tensor]) -> Result<Arc<Compiled>> {
        let key = (feeds::signature(feeds)?, job.clone());
        if let Some(compiled) = self.programs.find(&key, inputs) {
            return Ok(compiled);
        }
        let (compiled, conditions) = match self.compile(job, feeds, inputs) {
            Err(error) if error.kind() == ErrorKind::Shape => {
                let Ok(freed) = survey::free_batch(self.runtime.model(), feeds) else { return Err(error) };
                let before = std::mem::replace(&mut self.runtime.lowerer, Lowerer::new(freed));
                self.compile(job, feeds, inputs).inspect_err(|_| self.runtime.lowerer = before)?
            }
            compiled => compiled?,
        };
        let compiled = Arc::new(compiled);
        if let Some(conditions) = conditions {
            self.programs.insert(key, conditions, compiled.clone());
        }
        Ok(compiled)
    }
}

fn finite(loss: &Tensor, updates: u64) -> Result<f64> {
    let loss = loss.to_vec::<f64>()?[0];
    let advice = match updates {
        0 => "check the data for NaNs, and that it is scaled as the model expects",
        _ => "lower the learning rate, say to a tenth, and check the data for NaNs",
    };
    ensure!(loss.is_finite(), Diverged, "the loss is {loss} at step {}", updates + 1; "{advice}");
    Ok(loss)
}
