//! The recipe that fine-tunes any model with no tuning.

mod augment;
mod checkpoint;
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
mod run;
mod schedule;
mod setup;
mod targets;

use std::time::Instant;

use serde_json::{Value, json};
use tenon_data::Broken;
use tenon_tensor::file::check_writable;
use tenon_tensor::{Result, ensure};

use self::checkpoint::{Checkpoint, Identity, Record, Settled};
use self::choice::{Marks, Standing};
pub use self::options::{FinetuneOptions, OptimizerKind};
use self::plan::HeadPlan;
pub use self::plan::Plan;
use self::run::Run;
use self::setup::Setup;
use crate::data::Source;
use crate::device::{Compute, compute};
use crate::evaluate::{self, Evaluation, Judge, Verdict};
use crate::event::{Event, Stage, Watch};
use crate::intake::Reader;
use crate::ranks::agreed;
use crate::statistics::Statistics;
use crate::task::{Goal, Meaning, detector};
use crate::text::units::counted;
use crate::{Epoch, Model};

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
    /// What a report shows: the validation set or, without one, some training samples.
    pub(crate) shown: Evaluation,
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
/// It infers the [task](crate::Task), replaces the head if the targets differ and fits it on frozen features, restores
/// batch norm, trains with a warm-up and cosine decay, and keeps the epoch that does best on the validation set.
pub fn finetune(
    model: &Model,
    data: impl Into<Source>,
    options: &FinetuneOptions,
    mut watch: impl FnMut(Event<'_>) -> Result<()>,
) -> Result<Finetuned> {
    let (source, watch): (Source, Watch) = (data.into(), &mut watch);
    let (mut options, ranks) = (options.clone(), options.ranks.as_ref());
    let identity = agreed(ranks, identify(model, &source, &options, watch))?;
    if let Some(ranks) = ranks {
        ranks.check_alike(
            "another model, other data or other settings",
            &format!("{identity:?} {}", options.resume),
        )?;
        Compute { device: options.device, threads: options.threads } = ranks.share_of(compute!(options));
    }
    let path = options.checkpoint.as_ref().filter(|_| options.resume);
    let earlier = path.map(|path| Checkpoint::open(path, &identity, ranks)).transpose()?.flatten();
    if let Some(Settled { epochs, batch_size, .. }) = earlier.as_ref().map(|earlier| earlier.record.settled) {
        (options.epochs, options.batch_size) = (Some(epochs), Some(batch_size));
    }
    let begun = begin(model, &source, &options, earlier.as_ref().map(|earlier| &earlier.record), watch);
    let (mut setup, mut result, mut kept) = agreed(ranks, begun)?;
    if let Some(ranks) = ranks {
        // Machines of different kinds may round their way to different choices.
        let mut chosen = [setup.plan.lr, setup.plan.augment.flip.into()];
        ranks.broadcast(bytemuck::cast_slice_mut(&mut chosen))?;
        (setup.plan.lr, setup.plan.augment.flip) = (chosen[0], chosen[1] > 0.0);
    }
    let Plan { epochs, batch_size, lr, augment, .. } = setup.plan;
    if epochs > 0 {
        let (settled, best) = (Settled { epochs, batch_size, lr, augment }, Marks::of(&kept));
        let fresh = Record {
            identity,
            settled,
            epochs: Vec::new(),
            stretch: Default::default(),
            best,
            kept_epoch: 0,
        };
        let run = agreed(ranks, Run::new(&setup, &options, &result.model.0, fresh, earlier, watch))?;
        kept = run.finish(&mut result, watch)?.unwrap_or(kept);
    }
    setup.finish(&mut result, &kept)?;
    Ok(result)
}

/// Checks what the run is given, and describes it if a checkpoint or another rank needs that.
fn identify(model: &Model, source: &Source, options: &FinetuneOptions, watch: Watch) -> Result<Identity> {
    options.check()?;
    source.warn(watch)?;
    if let Some(path) = options.checkpoint.as_ref().filter(|_| options.is_first_rank()) {
        check_writable(path)?;
        match (options.resume, path.exists()) {
            (true, false) => {
                watch(Event::Note(&format!("there is no `{}`, so training starts afresh", path.display())))?
            }
            (false, true) => watch(Event::Warning(&format!(
                "`{}` holds an earlier run, which this one will replace; `--resume` would go on with it",
                path.display()
            )))?,
            _ => {}
        }
    }
    let is_needed = options.checkpoint.is_some() || options.ranks.is_some();
    if is_needed { Identity::of(&model.0, source, options, watch) } else { Ok(Identity::default()) }
}

/// All that comes before the first epoch. It gives the result as it then stands.
fn begin(
    model: &Model,
    source: &Source,
    options: &FinetuneOptions,
    earlier: Option<&Record>,
    watch: Watch,
) -> Result<(Setup, Finetuned, Standing)> {
    let mut setup =
        Setup::new(&model.0, source, options, watch).map_err(|error| detector::explain(&model.0, error))?;
    if let Some(Record { settled, .. }) = earlier {
        (setup.plan.lr, setup.plan.augment) = (settled.lr, settled.augment);
    }
    watch(Event::Plan(&setup.plan))?;

    let started = Instant::now();
    setup.store_features(watch)?;
    let before = setup.measure(&setup.intake.model, 0, watch)?;
    let loss_before = choice::loss(&before.training);
    let fitted = setup.fit_head(&before, watch)?;
    let is_known = matches!(setup.plan.head, HeadPlan::Kept { is_known: true, .. });
    let knows_classes =
        (is_known || !before.training.outcomes.is_empty()) && !is_unfit(&before.training.evaluation);
    if fitted.is_none() && knows_classes && options.lr.is_none() && earlier.is_none() && setup.plan.epochs > 0
    {
        setup.plan.lr = rate::for_known_classes(setup.plan.lr);
        let lr = setup.plan.lr;
        watch(Event::Note(&format!(
            "the model knows these classes already, so the rate is lowered to {lr:e}"
        )))?;
    }
    let (model, standing) = fitted.unwrap_or_else(|| (setup.intake.model.clone(), before));
    if options.augment.is_none()
        && earlier.is_none()
        && let Some(reason) = setup.case_against_flips(&model, &standing, watch)?
    {
        watch(Event::Note(&format!("{reason}, so flips are left out (`--augment` overrules this)")))?;
        setup.plan.augment.flip = false;
    }
    let validation = standing.validation.clone().map(|verdict| verdict.evaluation);
    let (loss, seconds) = (choice::loss(&standing.training), started.elapsed().as_secs_f64());
    let start = Epoch { number: 0, loss, validation: validation.clone(), seconds, ..Epoch::default() };
    watch(Event::Epoch(&start))?;
    if let Some(Record { epochs, stretch, .. }) = earlier {
        let [epochs, steps] = [counted(epochs.len(), "epoch"), counted(stretch.steps, "step")];
        watch(Event::Note(&format!("resuming after {epochs} and {steps}")))?;
    }

    let (plan, skipped) = (setup.plan.clone(), setup.skipped.clone());
    let result = Finetuned {
        model: Model(model),
        plan,
        loss_before,
        loss_after: loss,
        validation,
        epochs: vec![start],
        kept_epoch: 0,
        skipped,
        shown: Evaluation::default(),
    };
    Ok((setup, result, standing))
}

fn is_unfit(evaluation: &Evaluation) -> bool {
    evaluate::is_near_chance(evaluation) || misses_a_number(evaluation)
}

fn misses_a_number(evaluation: &Evaluation) -> bool {
    evaluation.targets.iter().any(|target| target.r2.is_some_and(|r2| r2 < MIN_R2))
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
        let raw = self
            .raw_validation
            .clone()
            .unwrap_or_else(|| self.raw_train.evenly(LOSS_SAMPLES, self.trainer.seed));
        result.shown = Evaluation { dataset: raw.dataset().cloned(), ..kept.main().evaluation.clone() };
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
            result.shown.score_labels(names, ranked, &meaning.thresholds, scores);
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
}
