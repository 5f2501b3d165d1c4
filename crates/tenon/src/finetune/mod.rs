//! The recipe that fine-tunes any model with no tuning.

mod augment;
mod choice;
mod features;
mod head;
mod lbfgs;
mod matched;
mod norms;
mod options;
mod plan;
mod rate;
mod rows;
mod schedule;
mod setup;
mod targets;

use std::time::Instant;

use serde_json::{Value, json};
use tenon_data::Broken;
use tenon_tensor::{Result, ensure};

use self::choice::{Choice, Standing};
pub use self::options::{FinetuneOptions, OptimizerKind};
use self::plan::HeadPlan;
pub use self::plan::Plan;
use self::setup::Setup;
use crate::data::Source;
use crate::device::compute;
use crate::evaluate::{self, Evaluation, Judge, Verdict};
use crate::event::{Event, Stage, Watch};
use crate::intake::Reader;
use crate::statistics::Statistics;
use crate::task::{Goal, Meaning, detector};
use crate::{Epoch, Model, TrainerOptions};

/// How many training samples batch norm's statistics come from.
const STATISTICS_SAMPLES: usize = 256;

/// How many training samples the loss before and after is measured on.
const LOSS_SAMPLES: usize = 100;

/// A head that was not made for these classes by name is refitted if that leaves less than this share of the loss.
const REFIT_GAIN: f64 = 0.8;

/// A head that explains less than this share of a number's variance was not made for it.
const MIN_R2: f64 = 0.3;

/// A fine-tuned model, and how it came about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finetuned {
    /// It holds its preprocessing, its task and the names of its outputs.
    pub model: Model,
    /// What was done.
    pub plan: Plan,
    /// The loss on a hundred of the training samples, unchanged, before any training.
    pub loss_before: f64,
    /// The loss of `model` on the same samples.
    pub loss_after: f64,
    /// How `model` does on the validation set.
    pub validation: Option<Evaluation>,
    /// Each epoch, from number 0.
    pub epochs: Vec<Epoch>,
    /// The number of the epoch that `model` is from.
    pub kept_epoch: usize,
    /// The pictures that could not be read.
    pub skipped: Vec<Broken>,
}

impl Finetuned {
    /// What `tenon train --json` prints.
    pub fn to_json(&self) -> Value {
        json!({
            "plan": self.plan.to_json(),
            "loss_before": self.loss_before,
            "loss_after": self.loss_after,
            "epochs": self.epochs.iter().map(Epoch::to_json).collect::<Value>(),
            "kept_epoch": self.kept_epoch,
            "validation": self.validation.as_ref().map(Evaluation::to_json),
            "skipped": self.skipped.len(),
        })
    }
}

/// Fine-tunes `model` on the training part of `data`.
///
/// It infers the [task](crate::Task), replaces the head if the targets differ and fits it on frozen features, restores batch norm, trains with
/// a warm-up and cosine decay, and keeps the epoch that does best on the validation set.
pub fn finetune(
    model: &Model,
    data: impl Into<Source>,
    options: &FinetuneOptions,
    mut watch: impl FnMut(Event<'_>) -> Result<()>,
) -> Result<Finetuned> {
    let (source, watch): (Source, Watch) = (data.into(), &mut watch);
    options.check()?;
    source.warn(watch)?;
    let mut setup =
        Setup::new(&model.0, &source, options, watch).map_err(|error| detector::explain(&model.0, error))?;
    watch(Event::Plan(&setup.plan))?;

    let started = Instant::now();
    setup.store_features(watch)?;
    let before = setup.measure(&setup.intake.model, 0, watch)?;
    let loss_before = choice::loss(&before.training);
    let fitted = setup.fit_head(&before, watch)?;
    let is_known = matches!(setup.plan.head, HeadPlan::Kept { is_known: true, .. });
    let knows_classes =
        (is_known || !before.training.outcomes.is_empty()) && !is_unfit(&before.training.evaluation);
    if fitted.is_none() && knows_classes && options.lr.is_none() && setup.plan.epochs > 0 {
        setup.plan.lr = rate::for_known_classes(setup.plan.lr);
        let lr = setup.plan.lr;
        watch(Event::Note(&format!(
            "the model knows these classes already, so the rate is lowered to {lr:e}"
        )))?;
    }
    let (model, standing) = fitted.unwrap_or_else(|| (setup.intake.model.clone(), before));
    if options.augment.is_none()
        && let Some(reason) = setup.case_against_flips(&model, &standing, watch)?
    {
        watch(Event::Note(&format!("{reason}, so flips are left out (`--augment` overrules this)")))?;
        setup.plan.augment.flip = false;
    }
    let validation = standing.validation.clone().map(|verdict| verdict.evaluation);
    let (loss, seconds) = (choice::loss(&standing.training), started.elapsed().as_secs_f64());
    let start = Epoch { number: 0, loss, validation: validation.clone(), seconds, ..Epoch::default() };
    watch(Event::Epoch(&start))?;

    let (plan, skipped) = (setup.plan.clone(), setup.skipped.clone());
    let mut result = Finetuned {
        model: Model(model),
        plan,
        loss_before,
        loss_after: loss,
        validation,
        epochs: vec![start],
        kept_epoch: 0,
        skipped,
    };
    let mut kept = standing.clone();
    if setup.plan.epochs > 0 {
        kept = setup.train(&mut result, Choice::new(standing, loss_before), watch)?.unwrap_or(kept);
    }
    setup.finish(&mut result, &kept)?;
    Ok(result)
}

fn is_unfit(evaluation: &Evaluation) -> bool {
    evaluate::is_near_chance(evaluation)
        || evaluation.targets.iter().any(|target| target.r2.is_some_and(|r2| r2 < MIN_R2))
}

impl Setup {
    fn loss_samples(&self) -> Reader {
        self.train.evenly(LOSS_SAMPLES, self.trainer.seed)
    }

    /// How `model` does after so many `epochs`.
    fn measure(&self, model: &tenon_model::Model, epochs: usize, watch: Watch) -> Result<Standing> {
        let fed = self.features.behind(model)?;
        let mut measure = self.judge.trial(&fed)?;
        let mut on = |reader: &Reader| {
            let verdict = measure(reader, Stage::Evaluating, watch)?;
            let loss = choice::loss(&verdict);
            ensure!(loss.is_finite() || epochs > 0, Diverged, "the loss is {loss} before any training";
                "check the data for NaNs, and that it is scaled as the model expects");
            ensure!(loss.is_finite(), Diverged, "the loss is {loss} after epoch {epochs}"; "lower the learning rate, say to a tenth");
            Ok(verdict)
        };
        Ok(Standing {
            training: on(&self.loss_samples())?,
            validation: self.validation.as_ref().map(on).transpose()?,
        })
    }

    /// The model with its head fitted, unless that is no better.
    fn fit_head(&self, before: &Standing, watch: Watch) -> Result<Option<(tenon_model::Model, Standing)>> {
        let model = &self.intake.model;
        let (head, is_new) = match &self.plan.head {
            HeadPlan::Replaced { head, .. } | HeadPlan::Added { head, .. } => (head, true),
            HeadPlan::Kept { head, is_known: false } => (head, false),
            _ => return Ok(None),
        };
        if !is_new && !self.judge.goal.has_masks() && evaluate::is_near_chance(&before.training.evaluation) {
            let advice = evaluate::better_preprocessing(&self.judge, &self.intake, &self.raw_train, watch)?;
            advice.iter().try_for_each(|advice| watch(Event::Warning(advice)))?;
        }
        let is_frozen = crate::trainer::select::Selection::new(model, &self.trainer)?
            .frozen
            .iter()
            .any(|frozen| frozen.name == head.weight);
        let Judge { goal, scores, .. } = &self.judge;
        let has_rows = match goal.has_masks() {
            true => head.is_convolution,
            false => scores.positions() == 1 && !matches!(goal, Goal::Positions { .. }),
        };
        if is_frozen || !has_rows {
            return Ok(None);
        }
        if !norms::untrained(model, goal).is_empty() {
            let seeded = head::seed(model, &self.judge, &self.train, self.trainer.seed, watch)?;
            return self.measure(&seeded, 0, watch).map(|standing| Some((seeded, standing)));
        }
        let fitted = head::fit(
            model,
            &self.features.behind(model)?,
            &self.judge,
            &self.train,
            self.trainer.seed,
            watch,
        )?;
        let after = self.measure(&fitted, 0, watch)?;
        // What follows a head, such as a Tanh, can undo a fit that took it for the last layer.
        let has_learnt = choice::loss(&after.training) < choice::loss(&before.training);
        let was_unfit = is_unfit(&before.training.evaluation)
            || after.validation.is_some()
                && choice::loss(after.main()) < REFIT_GAIN * choice::loss(before.main());
        if !has_learnt || !is_new && !was_unfit {
            return Ok(None);
        }
        if !is_new {
            watch(Event::Note("the model's own head does poorly on this data, so it was fitted anew"))?;
        }
        Ok(Some((fitted, after)))
    }

    /// Makes `result` speak in the data's terms: with its numbers in their units, and a threshold for each label.
    fn finish(&self, result: &mut Finetuned, kept: &Standing) -> Result<()> {
        let Judge { goal, scores, units, .. } = &self.judge;
        if !units.is_empty() {
            result.model = Model(result.model.0.with_head_rescaled(units)?);
        }
        let Goal::Flags(names) = goal else { return Ok(()) };
        let mut meaning = Meaning::of(&result.model.0)?;
        meaning.thresholds.clone_from(&self.judge.thresholds);
        // A model is too sure of its training samples for those to show where a threshold belongs.
        if let (Some(Verdict { ranked, .. }), Some(validation)) = (&kept.validation, &mut result.validation) {
            let chances = ranked
                .iter()
                .map(|label| label.iter().map(|&(score, holds)| (scores.chance(score), holds)).collect());
            meaning.thresholds = chances.map(evaluate::best_threshold).collect();
            validation.score_labels(names, ranked, &meaning.thresholds, scores);
        }
        result.model = Model(meaning.stored_in(&result.model.0));
        Ok(())
    }

    fn with_batch_norm(&self, model: &tenon_model::Model, watch: Watch) -> Result<tenon_model::Model> {
        let names = self.norms.names();
        if names.is_empty() {
            return Ok(model.clone());
        }
        let mut statistics = Statistics::new(&self.features.behind(model)?, names, compute!(self.trainer))?;
        let samples = self.train.randomly(STATISTICS_SAMPLES, self.trainer.seed);
        samples.for_each(Stage::Statistics, watch, |step| statistics.add(&step.feeds))?;
        norms::with_momentum(
            &model.restore_batch_norm(&statistics.finish())?,
            self.plan.steps * self.plan.epochs,
        )
    }

    /// Gives the standing of the epoch that is kept, if one is.
    fn train(&self, result: &mut Finetuned, mut choice: Choice, watch: Watch) -> Result<Option<Standing>> {
        let Plan { epochs, steps, .. } = self.plan;
        let options = TrainerOptions {
            schedule: Some(schedule::rate(steps.saturating_mul(epochs))),
            ..self.trainer.clone()
        };
        let start = self.with_batch_norm(&result.model.0, watch)?;
        let mut trainer = self.trainer_of(&start, &options)?;
        let shares = self.scales.shares(&result.model.0, self.plan.optimizer)?;
        trainer.share_rate(|name| shares.get(name).copied().unwrap_or(1.0));
        let (reader, mut kept) = (self.steps(), None);
        for number in 1..=epochs {
            let mut epoch = trainer.epoch(&reader, &self.judge, (number, epochs), watch)?;
            trainer.rest();
            let model = trainer.weights_in(&start)?.fold_batch_norm(true)?;
            let standing = self.measure(&model, number, watch)?;
            epoch.validation = standing.validation.clone().map(|verdict| verdict.evaluation);
            watch(Event::Epoch(&epoch))?;
            if choice.admits(&standing) {
                (result.model, result.kept_epoch) = (Model(model), number);
                (result.loss_after, result.validation) =
                    (choice::loss(&standing.training), epoch.validation.clone());
                kept = Some(standing);
            }
            result.epochs.push(epoch);
        }
        if result.kept_epoch == 0 {
            watch(Event::Warning(
                "every epoch left the model worse, so none is kept; try a lower `--lr`, or `--augment none`",
            ))?;
        }
        Ok(kept)
    }
}
