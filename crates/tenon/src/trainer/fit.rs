//! Whole epochs, and evaluation between them.

use std::time::Instant;

use serde_json::{Value, json};
use tenon_data::Augment;

use tenon_lower::Lowerer;
use tenon_tensor::{Result, Tensor};

use super::Trainer;
use crate::data::Source;
use crate::evaluate::{self, EvaluateOptions, Evaluation};
use crate::event::{Event, Stage, Watch};
use crate::intake::{Intake, Reader, cycled};
use crate::{Feeds, ImageOptions};

/// How [`Trainer::fit`] goes through its data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FitOptions {
    /// How many times; by default once.
    pub epochs: usize,
    /// The samples in a step, by default 32. The caller's own batches stay as they come.
    pub batch_size: usize,
    /// How pictures are prepared.
    pub image: ImageOptions,
    /// Random changes to pictures; by default none.
    pub augment: Augment,
}

impl Default for FitOptions {
    fn default() -> Self {
        Self { epochs: 1, batch_size: 32, image: ImageOptions::default(), augment: Augment::default() }
    }
}

/// What one epoch came to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Epoch {
    /// Its number, from 1. In fine-tuning, 0 stands for the model as the first epoch gets it.
    pub number: usize,
    /// The mean loss of its steps.
    pub loss: f64,
    /// How the model did on the validation set afterwards.
    pub validation: Option<Evaluation>,
    /// How long its steps took.
    pub seconds: f64,
}

impl Epoch {
    /// Its figures that are single numbers.
    pub fn to_json(&self) -> Value {
        let validation = self.validation.as_ref().map(Evaluation::headline);
        json!({"epoch": self.number, "loss": self.loss, "validation": validation, "seconds": self.seconds})
    }
}

impl Trainer {
    /// Takes a [`step`](Self::step) for each batch of `data`, shuffled, at the learning rate as it is.
    ///
    /// A validation part is evaluated after each epoch. The preprocessing and class names join the model's metadata.
    pub fn fit(
        &mut self,
        data: impl Into<Source>,
        options: &FitOptions,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Vec<Epoch>> {
        let (source, watch): (Source, Watch) = (data.into(), &mut watch);
        source.warnings().iter().try_for_each(|warning| watch(Event::Warning(warning)))?;
        let (mut train, validation) = source.for_training()?;
        let (judge, mut reader, validation) = if train.dataset().is_some() {
            let intake = Intake::new(self.runtime.model(), &train, &options.image, watch)?;
            train.verify(&intake, watch)?;
            let settings = self.evaluate_options(options.batch_size);
            let (judge, reader) = evaluate::prepare(&intake, &train, &settings, watch)?;
            self.runtime.lowerer = Lowerer::new(intake.described(&judge.task));
            let validation = validation.map(|samples| evaluate::prepare(&intake, &samples, &settings, watch));
            (Some(judge), reader, validation.transpose()?)
        } else {
            (None, Reader::new(&Intake::bare(self.runtime.model()), &train, options.batch_size), None)
        };
        // A later call goes on with other orders.
        (reader.options.shuffle, reader.options.seed) = (true, self.seed.wrapping_add(self.passes << 32));
        reader.options.augment = options.augment;

        let mut epochs = Vec::new();
        for number in 1..=options.epochs {
            let stage = Stage::Training { epoch: number, epochs: options.epochs };
            let mut epoch = self.epoch(&reader, stage, watch, |_, targets| {
                judge.as_ref().map_or_else(|| Ok(targets.clone()), |judge| judge.encode(targets))
            })?;
            if let Some((judge, reader)) = &validation {
                epoch.validation = Some(judge.measure(&self.model()?.0, reader, watch)?.evaluation);
            }
            watch(Event::Epoch(&epoch))?;
            epochs.push(epoch);
        }
        Ok(epochs)
    }

    /// [`evaluate`](crate::evaluate) for the weights as they are now, with the trainer's loss and threads.
    pub fn evaluate(
        &self,
        data: impl Into<Source>,
        options: &EvaluateOptions,
        watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Evaluation> {
        let own = self.evaluate_options(options.batch_size.unwrap_or(evaluate::BATCH_SIZE));
        crate::evaluate(&self.model()?, data, &EvaluateOptions { image: options.image.clone(), ..own }, watch)
    }

    fn evaluate_options(&self, batch_size: usize) -> EvaluateOptions {
        EvaluateOptions {
            batch_size: Some(batch_size),
            loss: Some(self.loss.clone()),
            class_axis: Some(self.class_axis),
            threads: Some(self.runtime.cpu.threads()),
            image: ImageOptions::default(),
        }
    }

    /// One pass. `before_step` may set the learning rate, and gives the targets as the loss takes them.
    pub(crate) fn epoch(
        &mut self,
        reader: &Reader,
        stage: Stage,
        watch: Watch,
        mut before_step: impl FnMut(&mut Self, &Tensor) -> Result<Tensor>,
    ) -> Result<Epoch> {
        let (started, mut sum, mut samples) = (Instant::now(), 0.0, 0.0);
        reader.pass(stage, watch, |step| {
            let (count, targets) = (step.len(), before_step(self, &step.targets)?);
            let targets = cycled(&targets, reader.fixed_batch().unwrap_or(count))?;
            sum += self.step(step.feeds.into_iter().collect::<Feeds>(), &targets)? * count as f64;
            samples += count as f64;
            Ok(Some(sum / samples))
        })?;
        let number = if let Stage::Training { epoch, .. } = stage { epoch } else { 0 };
        Ok(Epoch { number, loss: sum / samples, validation: None, seconds: started.elapsed().as_secs_f64() })
    }
}
