//! One epoch, a step at a time.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenon_tensor::{Error, Result};

use super::Trainer;
use crate::evaluate::{Evaluation, Judge};
use crate::event::{Stage, Watch};
use crate::intake::{Pass, Reader, Step, cycled};
use crate::ranks::agreed;
use crate::{Feeds, Targets};

/// What one epoch came to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Epoch {
    /// Its number, from 1. In fine-tuning, 0 stands for the model as the first epoch gets it.
    pub number: usize,
    /// The mean loss of its steps.
    pub loss: f64,
    /// Where the trainer has losses by name, the mean of each before its weight.
    pub losses: Vec<(String, f64)>,
    /// How the model did on the validation set afterwards.
    pub validation: Option<Evaluation>,
    /// How long its steps took.
    pub seconds: f64,
}

impl Epoch {
    /// Its figures that are single numbers.
    pub fn to_json(&self) -> Value {
        let validation = self.validation.as_ref().map(Evaluation::headline);
        let mut json = json!({"epoch": self.number, "loss": self.loss, "validation": validation, "seconds": self.seconds});
        if !self.losses.is_empty() {
            json["losses"] = self.losses.iter().map(|(output, loss)| (output, *loss)).collect();
        }
        json
    }
}

/// How far an epoch has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stretch {
    pub(crate) steps: usize,
    /// Over all ranks.
    pub(crate) samples: usize,
    /// Each output's loss, summed over the samples.
    pub(crate) sums: Vec<f64>,
    pub(crate) elapsed: Duration,
}

/// An epoch in progress.
pub(crate) struct Lap {
    pub(super) number: usize,
    pub(crate) stretch: Stretch,
    pass: Pass,
    fixed_batch: Option<usize>,
    /// Why this rank stops. The others hear of it at their next step.
    stop: Option<Error>,
}

impl Lap {
    /// Epoch `number` out of `epochs`, after the `stretch` that is done.
    pub(crate) fn start(
        trainer: &Trainer,
        reader: &Reader,
        (number, epochs): (usize, usize),
        stretch: Stretch,
        watch: Watch,
    ) -> Result<Self> {
        let (stage, ranks) = (Stage::Training { epoch: number, epochs }, trainer.ranks.as_ref());
        let pass = reader
            .dealt(ranks)
            .and_then(|own| own.pass_after(stage, (stretch.steps, stretch.samples), watch));
        Ok(Self {
            number,
            stretch,
            pass: agreed(ranks, pass)?,
            fixed_batch: reader.fixed_batch(),
            stop: None,
        })
    }

    /// Trains on the next batch, if there is one, and gives its loss. `judges`, if any, encode the targets.
    pub(crate) fn step(
        &mut self,
        trainer: &mut Trainer,
        judges: &[Judge],
        watch: Watch,
    ) -> Result<Option<f64>> {
        let (started, mut rows) = (Instant::now(), 0);
        let step = self.stop.take().map_or_else(|| self.pass.next_step(watch), Err);
        let batch = step.and_then(|step| {
            rows = step.as_ref().map_or(0, Step::len);
            step.map(|step| self.encoded(step, trainer, judges)).transpose()
        });
        match trainer.ranks.clone() {
            Some(ranks) => rows = trainer.shared_step(&ranks, batch)?,
            None => batch?
                .into_iter()
                .try_for_each(|(feeds, targets)| trainer.timed_step(feeds, &targets, None).map(drop))?,
        }
        if rows == 0 {
            return Ok(None);
        }
        let Stretch { steps, samples, sums, elapsed } = &mut self.stretch;
        (*steps, *samples, *elapsed) = (*steps + 1, *samples + rows, *elapsed + started.elapsed());
        sums.resize(trainer.losses.len(), 0.0);
        sums.iter_mut().zip(&trainer.losses).for_each(|(sum, (_, loss))| *sum += loss * rows as f64);
        self.pass.done = *samples;
        match self.pass.report(Some(trainer.objective.total(self.means())), watch) {
            Err(error) if trainer.ranks.is_some() => self.stop = Some(error),
            reported => reported?,
        }
        Ok(Some(trainer.latest_loss()))
    }

    fn encoded(&self, step: Step, trainer: &Trainer, judges: &[Judge]) -> Result<(Feeds, Targets)> {
        let targets = step.all_targets.iter().enumerate().map(|(index, targets)| {
            let encoded =
                judges.get(index).map_or_else(|| Ok(targets.clone()), |judge| judge.encode(targets))?;
            self.fixed_batch.map_or_else(|| Ok(encoded.clone()), |rows| cycled(&encoded, rows))
        });
        let targets = trainer.objective.outputs().into_iter().zip(targets.collect::<Result<Vec<_>>>()?);
        Ok((step.feeds.into_iter().collect(), targets.collect()))
    }

    fn means(&self) -> impl Iterator<Item = f64> {
        self.stretch.sums.iter().map(|sum| sum / self.stretch.samples as f64)
    }

    pub(crate) fn finish(self, trainer: &Trainer) -> Epoch {
        let objective = &trainer.objective;
        Epoch {
            number: self.number,
            loss: objective.total(self.means()),
            losses: objective
                .outputs()
                .into_iter()
                .zip(self.means())
                .filter(|_| objective.is_named)
                .collect(),
            validation: None,
            seconds: self.stretch.elapsed.as_secs_f64(),
        }
    }
}

impl Trainer {
    /// The whole of epoch `number` out of `epochs`, with the targets as `judge` encodes them.
    pub(crate) fn epoch(
        &mut self,
        reader: &Reader,
        judge: &Judge,
        (number, epochs): (usize, usize),
        watch: Watch,
    ) -> Result<Epoch> {
        let mut lap = Lap::start(self, reader, (number, epochs), Stretch::default(), watch)?;
        while lap.step(self, std::slice::from_ref(judge), watch)?.is_some() {}
        Ok(lap.finish(self))
    }
}
