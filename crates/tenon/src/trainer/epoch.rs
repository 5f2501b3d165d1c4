//! One epoch, a step at a time.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenon_tensor::Result;

use super::Trainer;
use crate::evaluate::{Evaluation, Judge};
use crate::event::{Stage, Watch};
use crate::intake::{Pass, Reader, cycled};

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

/// An epoch in progress.
pub(super) struct Lap {
    pub(super) number: usize,
    pass: Pass,
    fixed_batch: Option<usize>,
    samples: f64,
    /// Each output's loss, summed over the samples.
    sums: Vec<f64>,
    elapsed: Duration,
}

impl Lap {
    pub(super) fn start(reader: &Reader, number: usize, epochs: usize, watch: Watch) -> Result<Self> {
        let pass = reader.pass(Stage::Training { epoch: number, epochs }, watch)?;
        let fixed_batch = reader.fixed_batch();
        Ok(Self { number, pass, fixed_batch, samples: 0.0, sums: Vec::new(), elapsed: Duration::ZERO })
    }

    /// Trains on the next batch, if there is one, and gives its loss. `judges`, if any, encode the targets.
    pub(super) fn step(
        &mut self,
        trainer: &mut Trainer,
        judges: &[Judge],
        watch: Watch,
    ) -> Result<Option<f64>> {
        let started = Instant::now();
        let Some(step) = self.pass.next_step(watch)? else { return Ok(None) };
        let count = step.len();
        let targets = step.all_targets.iter().enumerate().map(|(index, targets)| {
            let encoded =
                judges.get(index).map_or_else(|| Ok(targets.clone()), |judge| judge.encode(targets))?;
            self.fixed_batch.map_or_else(|| Ok(encoded.clone()), |rows| cycled(&encoded, rows))
        });
        let targets = trainer.objective.outputs().into_iter().zip(targets.collect::<Result<Vec<_>>>()?);
        let loss = trainer.timed_step(step.feeds.into_iter().collect(), &targets.collect(), None)?;

        self.samples += count as f64;
        self.sums.resize(trainer.losses.len(), 0.0);
        self.sums.iter_mut().zip(&trainer.losses).for_each(|(sum, (_, loss))| *sum += loss * count as f64);
        self.elapsed += started.elapsed();
        self.pass.report(Some(trainer.objective.total(self.means())), watch)?;
        Ok(Some(loss))
    }

    fn means(&self) -> impl Iterator<Item = f64> {
        self.sums.iter().map(|sum| sum / self.samples)
    }

    pub(super) fn finish(self, trainer: &Trainer) -> Epoch {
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
            seconds: self.elapsed.as_secs_f64(),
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
        let mut lap = Lap::start(reader, number, epochs, watch)?;
        while lap.step(self, std::slice::from_ref(judge), watch)?.is_some() {}
        Ok(lap.finish(self))
    }
}
