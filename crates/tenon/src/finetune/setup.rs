//! Everything that is decided before the first weight changes.

use tenon_data::{Broken, Dataset};
use tenon_model::{Model, Parameter};
use tenon_tensor::{Result, bail};

use super::norms::{self, Norms};
use super::plan::{HeadPlan, Plan};
use super::rate::Scales;
use super::{FinetuneOptions, schedule, targets};
use crate::data::{Samples, Source};
use crate::evaluate::{self, Judge};
use crate::event::{Event, Watch};
use crate::intake::{Intake, Reader, cycled};
use crate::task::{Census, Scores, Task};
use crate::trainer::select::Selection;
use crate::{Loss, Trainer, TrainerOptions};

const VAL_SPLIT: f64 = 0.1;
const MAX_VALIDATION_SAMPLES: f64 = 5000.0;

/// With fewer samples than this for each class, all are needed for training.
const MIN_SAMPLES_TO_SPLIT: usize = 10;

pub(super) struct Setup {
    /// Its model has the new head, and the metadata.
    pub(super) intake: Intake,
    pub(super) judge: Judge,
    /// The training samples, in order and unchanged.
    pub(super) train: Reader,
    pub(super) validation: Option<Reader>,
    pub(super) norms: Norms,
    pub(super) scales: Scales,
    pub(super) trainer: TrainerOptions,
    pub(super) plan: Plan,
    pub(super) skipped: Vec<Broken>,
}

/// A model and its data, fitted to each other.
struct Matched {
    intake: Intake,
    task: Task,
    head: HeadPlan,
    train: Samples,
    validation: Option<Samples>,
    census: Option<Census>,
    skipped: Vec<Broken>,
}

impl Matched {
    fn new(model: &Model, source: &Source, options: &FinetuneOptions, watch: Watch) -> Result<Self> {
        refuse_quantised(model)?;
        let (mut train, mut validation) = source.for_training()?;
        let mut intake = Intake::new(&model.untie()?, &train, &options.image, watch)?;
        let mut skipped = train.verify(&intake, watch)?;
        if let Some(validation) = &mut validation {
            skipped.extend(validation.verify(&intake, watch)?);
        }
        let scores = Scores::of(&intake, None)?;
        let (mut task, census) = Task::of(&intake, &train, &scores, options.loss.as_ref(), watch)?;
        let head;
        (intake.model, head) = targets::fit_outputs(&intake.model, &scores, &mut task, &train, options.seed)?;
        intake.model = intake.described(&task);
        if let Task::Classes(names, _) = &task {
            train = train.with_classes(names)?;
            validation = validation.map(|samples| samples.with_classes(names)).transpose()?;
        }
        let (train, validation) = split(train, validation, options, watch)?;
        Ok(Self { intake, task, head, train, validation, census, skipped })
    }

    /// The number of training samples, the batch size, and the steps in an epoch.
    fn sizes(&self, options: &FinetuneOptions, watch: Watch) -> Result<(usize, usize, usize)> {
        if let (None, Some(Census { samples, batches, .. })) = (self.train.dataset(), &self.census) {
            return Ok((*samples, samples.div_ceil(*batches), *batches));
        }
        let samples = self.train.dataset().map_or(1, Dataset::len);
        let batch_size = batch_size(&self.intake, samples, options, watch)?;
        Ok((samples, batch_size, (samples / batch_size).max(1)))
    }

    fn judge(&self, classes: &[(String, usize)], options: &FinetuneOptions) -> Result<Judge> {
        let (scores, task) = (Scores::of(&self.intake, None)?, self.task.clone());
        // The task's own cross-entropy knows which target to ignore.
        let given = options
            .loss
            .clone()
            .filter(|loss| *loss != Loss::default() || !matches!(task, Task::Positions { .. }));
        let counts: Vec<_> = classes.iter().map(|&(_, count)| count).collect();
        let loss = targets::balanced(given.unwrap_or_else(|| task.loss(&scores)), &counts);
        Ok(Judge { task, scores, loss: Some(loss), threads: options.threads })
    }
}

impl Setup {
    pub(super) fn new(
        model: &Model,
        source: &Source,
        options: &FinetuneOptions,
        watch: Watch,
    ) -> Result<Self> {
        let matched = Matched::new(model, source, options, watch)?;
        let classes = class_counts(&matched.task, &matched.train);
        let (judge, (samples, batch_size, steps)) =
            (matched.judge(&classes, options)?, matched.sizes(options, watch)?);
        let Matched { intake, head, train, validation, skipped, .. } = matched;
        let mut trainer = TrainerOptions {
            loss: judge.loss.clone().unwrap_or_default(),
            class_axis: Some(judge.scores.class_axis),
            freeze: options.freeze.clone(),
            freeze_statistics: batch_size < norms::MIN_BATCH,
            seed: options.seed,
            threads: options.threads,
            ..TrainerOptions::default()
        };
        let selection = Selection::new(&intake.model, &trainer)?;
        let norms =
            if trainer.freeze_statistics { Norms::default() } else { Norms::choose(&intake, &selection)? };
        let scales = Scales::of(&intake.model, &selection.trained)?;
        let lr = options
            .lr
            .unwrap_or_else(|| scales.rate(options.optimizer, !norms.names().is_empty(), batch_size));
        trainer.optimizer = options.optimizer.at(lr);
        let count = |parameters: &[Parameter]| {
            parameters.iter().map(|parameter| parameter.shape.iter().product::<usize>()).sum()
        };
        let trained: usize = count(&selection.trained);
        let epochs = options.epochs.unwrap_or_else(|| schedule::epochs(steps));
        let augment = intake.preprocess.map(|_| options.augment.unwrap_or(schedule::augment(epochs)));
        let plan = Plan {
            classes,
            samples,
            validation_samples: validation
                .as_ref()
                .and_then(Samples::dataset)
                .map_or(0, |dataset| dataset.len()),
            preprocess: intake.preprocess,
            augment: augment.unwrap_or_default(),
            loss: trainer.loss.clone(),
            optimizer: options.optimizer,
            lr,
            epochs,
            batch_size,
            steps,
            trained,
            frozen: count(&selection.frozen),
            working_bytes: 0,
            weight_bytes: trained * size_of::<f32>() * trainer.optimizer.rule().variables(),
            head,
            frozen_patterns: options.freeze.clone(),
            norms: (norms.restored.len(), norms.rebased.len()),
            has_frozen_norms: trainer.freeze_statistics
                && !(intake.model.folded_convolutions().is_empty()
                    && intake.model.batch_norm_inputs().is_empty()),
        };
        let reader =
            |samples: &Samples| Reader::new(&intake, samples, evaluate::BATCH_SIZE.min(batch_size.max(4)));
        let (mut train, validation) = (reader(&train), validation.as_ref().map(reader));
        train.counted = Some(samples);
        let mut setup = Self { intake, judge, train, validation, norms, scales, trainer, plan, skipped };
        setup.plan.working_bytes = setup.working_bytes()?;
        Ok(setup)
    }

    /// The batches of training.
    pub(super) fn steps(&self) -> Reader {
        let mut reader = self.train.randomly(usize::MAX, self.trainer.seed);
        (reader.options.batch_size, reader.options.augment) = (self.plan.batch_size, self.plan.augment);
        // A few samples would give batch norm wild statistics, and the optimiser a wild step.
        reader.options.drop_last = true;
        reader
    }

    /// Compiles a step, which also finds whatever would stop one before any time is spent.
    fn working_bytes(&self) -> Result<usize> {
        let model = crate::Model(self.intake.model.restore_batch_norm(&self.norms.placeholders())?);
        let step = self.steps().first()?;
        let targets =
            cycled(&self.judge.encode(&step.targets)?, self.intake.fixed_batch.unwrap_or(step.len()))?;
        let prepared = Trainer::new(&model, &self.trainer)?
            .prepare_step(step.feeds.into_iter().collect(), &targets.into())?;
        Ok(prepared.compiled.executable.arena_bytes())
    }
}

fn refuse_quantised(model: &Model) -> Result<()> {
    let is_quantised = |op: &str| {
        op.starts_with("QLinear")
            || op.ends_with("Integer")
            || ["DequantizeLinear", "QGemm", "MatMulNBits"].contains(&op)
    };
    let Some(node) = model.graph().nodes.iter().find(|node| is_quantised(&node.op_type)) else {
        return Ok(());
    };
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
    let classes = dataset.counts().iter().filter(|&&count| count > 0).count();
    let is_tiny = dataset.len() < MIN_SAMPLES_TO_SPLIT * classes.max(2);
    if is_tiny && options.val_split.is_none() {
        watch(Event::Note(
            "there are too few samples to hold some out for validation (`--val-split` does so anyway)",
        ))?;
        return Ok((train, None));
    }
    let usual = VAL_SPLIT.min(MAX_VALIDATION_SAMPLES / dataset.len() as f64);
    let (rest, held_out) = dataset.split(options.val_split.unwrap_or(usual), options.seed)?;
    Ok((Samples::Dataset(rest), (!held_out.is_empty()).then_some(Samples::Dataset(held_out))))
}

fn class_counts(task: &Task, train: &Samples) -> Vec<(String, usize)> {
    let Task::Classes(names, counted) = task else { return Vec::new() };
    let own = train.dataset().map(|dataset| dataset.counts()).filter(|counts| !counts.is_empty());
    names
        .iter()
        .cloned()
        .zip(own.unwrap_or_else(|| counted.clone()).into_iter().chain(std::iter::repeat(0)))
        .collect()
}

fn batch_size(intake: &Intake, samples: usize, options: &FinetuneOptions, watch: Watch) -> Result<usize> {
    let Some(fixed) = intake.fixed_batch else {
        return Ok(options.batch_size.unwrap_or_else(|| schedule::batch_size(samples)).min(samples));
    };
    if options.batch_size != Some(fixed) {
        watch(Event::Warning(&format!("the model's batch size can't be freed, so it stays at {fixed}")))?;
    }
    Ok(fixed)
}
