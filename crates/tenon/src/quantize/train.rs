//! Quantisation-aware training: fine-tuning the rounded weights, with straight-through gradients.

use tenon_model::quantize::{Quantizer, Selection};
use tenon_tensor::Result;

use super::setup::Setup;
use crate::evaluate::{Evaluation, Judge};
use crate::event::{Event, Watch};
use crate::intake::Reader;
use crate::optim::{Adam, Optimizer, Schedule};
use crate::{Epoch, Model, Trainer, TrainerOptions};

/// The most that an update moves a weight, in steps of its scale.
const RATE: f64 = 0.03;

const BATCH_SIZE: usize = 32;

/// Without a validation part, the best epoch is chosen on so many of the training samples.
const STAND_IN_SAMPLES: usize = 2000;

/// What training came to.
pub(super) struct Trained {
    pub(super) quantizer: Quantizer,
    pub(super) epochs: Vec<Epoch>,
    /// 0 if no epoch did better than calibration alone.
    pub(super) kept_epoch: usize,
}

pub(super) fn train(
    setup: &Setup,
    quantizer: Quantizer,
    selection: &Selection,
    watch: Watch,
) -> Result<Trained> {
    let (options, start) = (&setup.options, quantizer.trainable(selection)?);
    let mut best = Trained { quantizer: quantizer.clone(), epochs: Vec::new(), kept_epoch: 0 };
    if start.shares.is_empty() {
        return watch(Event::Warning("no layer computes in integers, so there is nothing to fine-tune"))
            .map(|()| best);
    }
    let (train, validation) = setup.source.for_training()?;
    // What was assumed about the classes has been said already.
    let mut quiet = |event: Event<'_>| if let Event::Note(_) = event { Ok(()) } else { watch(event) };
    let (judge, all) = setup.examine(&train, usize::MAX, &mut quiet)?;
    let judge = Judge { loss: Some(judge.goal.loss(&judge.scores)), ..judge };
    let exam = match &validation {
        Some(validation) => setup.examine(validation, usize::MAX, &mut quiet)?.1,
        None => all.evenly(STAND_IN_SAMPLES, options.seed),
    };
    let reader = batches(&all, options.seed);
    let steps =
        (reader.len().unwrap_or(0).div_ceil(reader.options.batch_size) * options.epochs).max(2) as u64;
    let trainer_options = TrainerOptions {
        loss: judge.loss.clone().unwrap_or_default(),
        class_axis: Some(judge.scores.class_axis),
        optimizer: Optimizer::Adam(Adam::new(RATE, 0.0)),
        schedule: Some(Schedule::Cosine { steps, warmup: steps.div_ceil(10), floor: 0.0 }),
        freeze_statistics: true,
        seed: options.seed,
        threads: options.threads,
        device: options.device,
        ..TrainerOptions::default()
    };
    let mut trainer = Trainer::new(&Model(start.model.clone()), &trainer_options)?;
    trainer.share_rate(|name| start.shares.get(name).copied().unwrap_or(0.0));

    let mut to_beat = merit(&judge.measure(&quantizer.write(selection)?, &exam, watch)?.evaluation);
    for number in 1..=options.epochs {
        let mut epoch = trainer.epoch(&reader, &judge, (number, options.epochs), watch)?;
        let trained = quantizer.with_trained(&start, &trainer.model()?.0)?;
        let evaluation = judge.measure(&trained.write(selection)?, &exam, watch)?.evaluation;
        if merit(&evaluation) > to_beat {
            (best.quantizer, best.kept_epoch, to_beat) = (trained, number, merit(&evaluation));
        }
        epoch.validation = validation.is_some().then_some(evaluation);
        watch(Event::Epoch(&epoch))?;
        best.epochs.push(epoch);
    }
    if best.kept_epoch == 0 {
        watch(Event::Note("no epoch did better than calibration alone, so none is kept"))?;
    }
    Ok(best)
}

fn batches(all: &Reader, seed: u64) -> Reader {
    let mut reader = all.randomly(usize::MAX, seed);
    reader.options.batch_size = all.fixed_batch().unwrap_or(BATCH_SIZE);
    reader.options.drop_last = true;
    reader
}

/// Higher is better: the task's score, and among equals the lower loss.
fn merit(evaluation: &Evaluation) -> (f64, f64) {
    (evaluation.score().map_or(0.0, |(_, score)| score), -evaluation.loss.unwrap_or(0.0))
}
