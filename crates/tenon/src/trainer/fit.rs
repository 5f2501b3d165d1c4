//! Whole epochs, with validation between them and early stopping.

use tenon_data::{Augment, Dataset};
use tenon_lower::Lowerer;
use tenon_tensor::{Result, bail, ensure};

use super::Trainer;
use super::epoch::{Epoch, Lap, Stretch};
use super::exam::Exam;
use super::objective::Term;
use super::variables::Saved;
use crate::data::{Samples, Source};
use crate::evaluate::Judge;
use crate::event::{Event, Watch};
use crate::intake::{Intake, Reader};
use crate::ranks::agreed;
use crate::{ImageOptions, Loss, Task};

/// How [`Trainer::fit`] goes through its data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FitOptions {
    /// How many times; by default once.
    pub epochs: usize,
    /// The samples in a step, by default 32, over all ranks. The caller's own batches stay as they come.
    pub batch_size: usize,
    /// How pictures are prepared.
    pub image: ImageOptions,
    /// Random changes to pictures; by default none.
    pub augment: Augment,
    /// What to evaluate on after each epoch, in place of the data's own validation part.
    pub validation: Option<Source>,
    /// Stops after so many epochs in a row with no new lowest validation loss. The best epoch's weights are kept.
    pub patience: Option<usize>,
}

impl Default for FitOptions {
    fn default() -> Self {
        let (image, augment) = Default::default();
        Self { epochs: 1, batch_size: 32, image, augment, validation: None, patience: None }
    }
}

/// What a [`Fit`] has just finished.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Milestone<'a> {
    /// A step.
    #[non_exhaustive]
    Step {
        /// The number of its epoch, from 1.
        epoch: usize,
        /// Its number in the whole run, from 1.
        step: usize,
        /// Its loss, before the update.
        loss: f64,
        /// Its learning rate, with the schedule's share.
        lr: f64,
    },
    /// An epoch, with its validation.
    Epoch(&'a Epoch),
}

/// [`Trainer::fit`] a step at a time, with the trainer free for any use in between.
///
/// ```no_run
/// # use tenon::{Fit, FitOptions, Milestone, Trainer, data::Source};
/// # fn run(mut trainer: Trainer, data: Source) -> tenon::Result<()> {
/// let mut fit = Fit::new(&mut trainer, data, &FitOptions::default(), |_| Ok(()))?;
/// while let Some(milestone) = fit.advance(&mut trainer, |_| Ok(()))? {
///     match milestone {
///         Milestone::Epoch(epoch) if epoch.loss < 0.01 => fit.stop(),
///         Milestone::Epoch(_) => trainer.model()?.save("latest.onnx")?,
///         _ => {}
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Fit {
    reader: Reader,
    /// None for the caller's own batches, whose targets stay as they come.
    judges: Vec<Judge>,
    validation: Option<Exam>,
    planned: usize,
    patience: Option<usize>,
    steps: usize,
    lap: Option<Lap>,
    epochs: Vec<Epoch>,
    best: Option<Best>,
    is_stopping: bool,
}

/// The epoch with the lowest validation loss so far.
struct Best {
    number: usize,
    loss: f64,
    weights: Saved,
}

impl Fit {
    /// Gets the data ready for `trainer`. The preprocessing and class names join the model's metadata.
    pub fn new(
        trainer: &mut Trainer,
        data: impl Into<Source>,
        options: &FitOptions,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Self> {
        let prepared = Self::prepare(trainer, data.into(), options, &mut watch);
        agreed(trainer.ranks.as_ref(), prepared)
    }

    fn prepare(trainer: &mut Trainer, source: Source, options: &FitOptions, watch: Watch) -> Result<Self> {
        trainer.check_has_loss()?;
        [&source].into_iter().chain(&options.validation).try_for_each(|source| source.warn(watch))?;
        let (train, own) = source.for_training()?;
        let validation = options.validation.as_ref().map(Source::for_validation).transpose()?.or(own);
        ensure!(options.patience.is_none() || validation.is_some(), Input,
            "`patience` follows the validation loss, but there is nothing to validate on"; "give `validation`");
        let augment = train.allowed(options.augment, watch)?;
        let (judges, mut reader) = trainer.take_in(train, options, watch)?;
        // A later call goes on with other orders.
        (reader.options.shuffle, reader.options.seed) =
            (true, trainer.seed.wrapping_add(trainer.passes << 32));
        reader.options.augment = augment;
        let exam = |samples| trainer.exam(&samples, &options.image, options.batch_size, watch);
        Ok(Self {
            reader,
            judges,
            validation: validation.map(exam).transpose().map_err(|error| error.at("the validation data"))?,
            planned: options.epochs,
            patience: options.patience,
            steps: 0,
            lap: None,
            epochs: Vec::new(),
            best: None,
            is_stopping: false,
        })
    }

    /// Takes the next step or ends the epoch, for the trainer that it was made with. `None` ends the run.
    pub fn advance(
        &mut self,
        trainer: &mut Trainer,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Option<Milestone<'_>>> {
        if let Some(ranks) = &trainer.ranks {
            self.is_stopping = ranks.total(Ok(vec![self.is_stopping.into()]), 1)?[0] > 0.0;
        }
        let mut lap = match self.lap.take() {
            Some(lap) => lap,
            None if self.is_stopping || self.epochs.len() == self.planned => {
                self.best.take().map_or(Ok(()), |best| trainer.restore(&best.weights))?;
                return Ok(None);
            }
            None => Lap::start(
                trainer,
                &self.reader,
                (self.epochs.len() + 1, self.planned),
                Stretch::default(),
                &mut watch,
            )?,
        };
        let (epoch, lr) = (lap.number, trainer.scheduled_lr());
        let loss = if self.is_stopping { None } else { lap.step(trainer, &self.judges, &mut watch)? };
        if let Some(loss) = loss {
            (self.lap, self.steps) = (Some(lap), self.steps + 1);
            return Ok(Some(Milestone::Step { epoch, step: self.steps, loss, lr }));
        }
        let mut epoch = lap.finish(trainer);
        if self.validation.is_some() {
            trainer.rest();
        }
        let validation = self.validation.as_ref().map(|exam| exam.measure(trainer, &mut watch)).transpose();
        epoch.validation = agreed(trainer.ranks.as_ref(), validation)?;
        self.follow(&epoch, trainer)?;
        watch(Event::Epoch(&epoch))?;
        self.epochs.push(epoch);
        Ok(self.epochs.last().map(Milestone::Epoch))
    }

    /// Makes the latest step the last. Its epoch is still validated and reported.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// The epochs that have ended.
    pub fn epochs(&self) -> &[Epoch] {
        &self.epochs
    }

    /// Keeps the weights of the best epoch, and stops when patience has run out.
    fn follow(&mut self, epoch: &Epoch, trainer: &Trainer) -> Result<()> {
        let Some(patience) = self.patience else { return Ok(()) };
        let (number, lowest) = self.best.as_ref().map_or((0, f64::INFINITY), |best| (best.number, best.loss));
        match epoch.validation.as_ref().and_then(|validation| validation.loss) {
            Some(loss) if loss < lowest => {
                self.best = Some(Best { number: epoch.number, loss, weights: trainer.set_aside()? });
            }
            _ => self.is_stopping |= epoch.number - number >= patience,
        }
        Ok(())
    }
}

impl Trainer {
    /// Takes a [`step`](Self::step) for each batch of `data`, shuffled. [`Fit`] does the same a step at a time.
    ///
    /// A validation part is evaluated after each epoch. The preprocessing and class names join the model's metadata.
    pub fn fit(
        &mut self,
        data: impl Into<Source>,
        options: &FitOptions,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Vec<Epoch>> {
        let mut fit = Fit::new(self, data, options, &mut watch)?;
        while fit.advance(self, &mut watch)?.is_some() {}
        Ok(fit.epochs)
    }

    /// Fits the model and the samples to train on to each other.
    fn take_in(
        &mut self,
        mut train: Samples,
        options: &FitOptions,
        watch: Watch,
    ) -> Result<(Vec<Judge>, Reader)> {
        let (model, outputs) = (self.runtime.model(), self.named_outputs());
        if train.dataset().is_none() {
            let intake = Intake { outputs, ..Intake::bare(model) };
            return Ok((Vec::new(), Reader::new(&intake, &train, options.batch_size)));
        }
        let task = train.dataset().and_then(Dataset::task);
        if let (Some(task @ (Task::Multilabel | Task::Regress)), [Term { loss: Loss::CrossEntropy(_), .. }]) =
            (task, &self.objective.terms[..])
        {
            let suited = if task == Task::Regress { Loss::Mse } else { Loss::BinaryCrossEntropy };
            bail!(Input, "the data is for `{task}`, but the trainer's loss is for one class out of several"; "give it the loss `{}`", suited.name());
        }
        let intake = Intake::for_outputs(model, outputs, &train, &options.image, watch)?;
        train.verify(&intake, watch)?;
        let Exam { intake, judges, mut readers } =
            Exam::new(self, intake, &train, options.batch_size, watch)?;
        // The metadata has room for one output's classes.
        let model =
            if let [judge] = &judges[..] { intake.described(Some(&judge.goal)) } else { intake.model };
        self.runtime.lowerer = Lowerer::new(model);
        Ok((judges, readers.swap_remove(0)))
    }
}
