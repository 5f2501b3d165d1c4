//! A model and its data, fitted to each other: the task, the head and the split.

use tenon_data::{Broken, Dataset};
use tenon_model::Model;
use tenon_tensor::{Result, bail};

use super::plan::HeadPlan;
use super::{FinetuneOptions, schedule, targets};
use crate::data::{Samples, Source};
use crate::device::compute;
use crate::evaluate::{self, Judge};
use crate::event::{Event, Watch};
use crate::intake::{Intake, Reader};
use crate::summed_head::with_one_head;
use crate::survey::Survey;
use crate::task::{Census, Clues, Found, Goal, Meaning, Scores};
use crate::tokens::with_pooled_head;
use crate::{Loss, Memory};

const VAL_SPLIT: f64 = 0.1;
const MAX_VALIDATION_SAMPLES: f64 = 5000.0;

/// With fewer samples than this for each class, all are needed for training.
const MIN_SAMPLES_TO_SPLIT: usize = 10;

pub(super) struct Matched {
    pub(super) intake: Intake,
    pub(super) goal: Goal,
    pub(super) head: HeadPlan,
    pub(super) train: Samples,
    pub(super) validation: Option<Samples>,
    census: Option<Census>,
    pub(super) skipped: Vec<Broken>,
}

impl Matched {
    pub(super) fn new(
        model: &Model,
        source: &Source,
        options: &FinetuneOptions,
        watch: Watch,
    ) -> Result<Self> {
        refuse_quantised(model)?;
        let (mut train, mut validation) = source.for_training()?;
        let mut intake = Intake::new(&model.untie()?, &train, &options.image, watch)?;
        if let Memory::Bytes(_) = options.memory {
            // The plan decides how much room there is for decoded pictures.
            for samples in [&mut train].into_iter().chain(&mut validation) {
                *samples = samples.changed(|own| Ok(own.with_cache_bytes(0)))?;
            }
        }
        let mut skipped = train.verify(&intake, watch)?;
        if let Some(validation) = &mut validation {
            skipped.extend(validation.verify(&intake, watch)?);
        }
        let is_sound =
            |model: &Model| Survey::of(model, &intake.example).is_ok_and(|survey| survey.errors.is_empty());
        if let Some(merged) = with_one_head(&intake.model)?.filter(is_sound) {
            intake.model = merged;
        }
        let is_encoder = intake.text.is_some() && Meaning::of(&intake.model)?.task.is_none();
        let pooled = if is_encoder { with_pooled_head(&intake.model, &intake.example)? } else { None };
        let is_blank = pooled.is_some();
        intake.model = pooled.unwrap_or(intake.model);
        let clues = Clues { named: source.task(), loss: options.loss.as_ref(), ..Clues::default() };
        let Found { mut goal, scores, census } = Found::of(&intake, &train, clues, watch)?;
        let was_ignored = Meaning::of(&intake.model)?.legend.and_then(|legend| legend.ignored());
        if let (Some(value), Goal::Positions { legend: Some(legend), .. }) = (was_ignored, &goal)
            && legend.names().contains(&value)
        {
            watch(Event::Warning(&format!(
                "the model has learnt to ignore {value}, which here is a class; `--ignore {value}` leaves it out again"
            )))?;
        }
        let head;
        (intake.model, head) =
            targets::fit_outputs(&intake.model, is_blank, &scores, &mut goal, &train, options.seed)?;
        intake.model = intake.described(Some(&goal));
        let validation = validation.map(|samples| goal.applied(&samples)).transpose()?;
        let (train, validation) = split(goal.applied(&train)?, validation, options, watch)?;
        Ok(Self { intake, goal, head, train, validation, census, skipped })
    }

    /// The number of training samples, the batch size, and the steps in an epoch.
    pub(super) fn sizes(&self, options: &FinetuneOptions, watch: Watch) -> Result<(usize, usize, usize)> {
        if let (None, Some(Census { samples, batches, .. })) = (self.train.dataset(), &self.census) {
            return Ok((*samples, samples.div_ceil(*batches), *batches));
        }
        let samples = self.train.dataset().map_or(1, Dataset::len);
        let batch_size = self.batch_size(samples, options, watch)?;
        Ok((samples, batch_size, (samples / batch_size).max(1)))
    }

    fn batch_size(&self, samples: usize, options: &FinetuneOptions, watch: Watch) -> Result<usize> {
        let Some(fixed) = self.intake.fixed_batch else {
            return Ok(options
                .batch_size
                .unwrap_or_else(|| schedule::batch_size(samples, &self.goal, options.rank_count()))
                .min(samples));
        };
        let total = fixed * options.rank_count();
        if options.batch_size != Some(total) {
            watch(Event::Warning(&format!("the model's batch size can't be freed, so it stays at {fixed}")))?;
        }
        Ok(total)
    }

    /// The fewest rows that a rank gets of a batch. The caller's own batches are each one rank's.
    pub(super) fn rows_of_each(&self, batch_size: usize, options: &FinetuneOptions) -> usize {
        if self.train.dataset().is_some() { batch_size / options.rank_count() } else { batch_size }
    }

    /// Each class or label, with the number of training samples that have it.
    pub(super) fn classes(&self) -> Vec<(String, usize)> {
        let own = self.train.dataset().map(Dataset::counts).filter(|counts| !counts.is_empty());
        let counts = match (&self.goal, own) {
            (Goal::Values(_), _) => Vec::new(),
            (_, Some(counts)) => counts,
            (Goal::Classes(names, counted), None) => {
                counted.iter().copied().chain(std::iter::repeat(0)).take(names.len()).collect()
            }
            _ => Vec::new(),
        };
        self.goal.names().iter().cloned().zip(counts).collect()
    }

    pub(super) fn judge(&self, options: &FinetuneOptions) -> Result<Judge> {
        let goal = self.goal.clone();
        let scores = goal.viewed(Scores::of(&self.intake, None)?, &self.intake.model)?;
        // The goal's own cross-entropy knows which target to ignore.
        let ignores = matches!(goal, Goal::Positions { legend: None, .. });
        let given = options.loss.clone().filter(|loss| *loss != Loss::default() || !ignores);
        let mut loss = given.unwrap_or_else(|| goal.loss(&scores));
        if let Goal::Classes(..) = goal {
            loss =
                targets::balanced(loss, &Vec::from_iter(self.classes().into_iter().map(|(_, count)| count)));
        }
        Ok(Judge::new(goal, scores, Some(loss), compute!(options)))
    }

    /// Has the model learn numbers as deviations from their means, so that their units don't matter.
    ///
    /// It takes a head that the units can be folded into afterwards.
    pub(super) fn standardise(&mut self, judge: &mut Judge, watch: Watch) -> Result<()> {
        let (count, model) = (judge.goal.names().len(), &self.intake.model);
        let can_fold =
            model.head().is_ok_and(|head| head.is_plain && head.window == 1 && head.classes == count);
        if !(can_fold && matches!((&judge.goal, &judge.loss), (Goal::Values(_), Some(Loss::Mse | Loss::L1))))
        {
            return Ok(());
        }
        judge.units =
            targets::units(&Reader::new(&self.intake, &self.train, evaluate::BATCH_SIZE), count, watch)?;
        if let HeadPlan::Kept { .. } = self.head {
            let inverse = judge.units.iter().map(|(factor, offset)| (factor.recip(), -offset / factor));
            self.intake.model = model.with_head_rescaled(&inverse.collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

fn refuse_quantised(model: &Model) -> Result<()> {
    let Some(node) = model.quantized_node() else { return Ok(()) };
    bail!(Unsupported, "the model is quantised, as {} shows, and integer weights can't be fine-tuned", node.label();
        "fine-tune the float model that it came from, and quantise the result");
}

fn split(
    train: Samples,
    validation: Option<Samples>,
    options: &FinetuneOptions,
    watch: Watch,
) -> Result<(Samples, Option<Samples>)> {
    let Some(dataset) = train.dataset().filter(|_| validation.is_none()) else {
        if options.val_split.is_some_and(|share| share > 0.0) {
            let reason =
                if validation.is_some() { "has its own validation part" } else { "comes as batches" };
            watch(Event::Warning(&format!("the validation split is ignored, because the data {reason}")))?;
        }
        return Ok((train, validation));
    };
    let classes = dataset.counts().iter().take(dataset.classes().len()).filter(|&&count| count > 0).count();
    let is_tiny = dataset.len() < MIN_SAMPLES_TO_SPLIT * classes.max(2);
    if is_tiny && options.val_split.is_none() {
        watch(Event::Note(
            "there are too few samples to hold some out for validation (`--val-split` does so anyway)",
        ))?;
        return Ok((train, None));
    }
    let usual = VAL_SPLIT.min(MAX_VALIDATION_SAMPLES / dataset.len() as f64);
    let (rest, held_out) = dataset.split(options.val_split.unwrap_or(usual), options.seed)?;
    if let (Some(groups), true) = (dataset.groups(), held_out.is_empty() && options.val_split != Some(0.0)) {
        watch(Event::Warning(&format!(
            "nothing is held out for validation: of the groups ({groups}), none can be spared without losing a class"
        )))?;
    }
    Ok((Samples::Dataset(rest), (!held_out.is_empty()).then_some(Samples::Dataset(held_out))))
}
