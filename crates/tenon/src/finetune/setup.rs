//! Everything that is decided before the first weight changes.

use tenon_cpu::Headroom;
use tenon_data::{Augment, Broken};
use tenon_model::{Model, Parameter};
use tenon_tensor::{Result, Tensor};

use super::features::Features;
use super::matched::Matched;
use super::norms::{self, Norms};
use super::plan::Plan;
use super::rate::Scales;
use super::{FinetuneOptions, augment, schedule};
use crate::data::{Samples, Source};
use crate::device::compute;
use crate::evaluate::{self, Judge};
use crate::event::{Event, Watch};
use crate::intake::{Intake, Reader, cycled};
use crate::task::Goal;
use crate::trainer::select::Selection;
use crate::{Feeds, Memory, Trainer, TrainerOptions};

/// A batch larger than this is planned for on zeros, which take no memory until the plan is known to fit.
const MAX_PLANNING_BYTES: usize = 256 << 20;

/// The bytes that a step may take beyond its first plan.
const PLANNING_MARGIN: usize = 64 << 10;

/// The most that stored features may take.
const MAX_FEATURE_BYTES: usize = 4 << 30;

/// The most that decoded pictures may take, as for any dataset.
const MAX_PICTURE_BYTES: usize = 1 << 30;

pub(super) struct Setup {
    /// Its model has the new head, and the metadata.
    pub(super) intake: Intake,
    pub(super) judge: Judge,
    /// The training samples, in order and unchanged.
    pub(super) train: Reader,
    pub(super) validation: Option<Reader>,
    /// The same before any features took the place of the inputs.
    pub(super) raw_train: Reader,
    pub(super) raw_validation: Option<Reader>,
    /// What `train` and `validation` give, if not the model's inputs.
    pub(super) features: Features,
    pub(super) norms: Norms,
    pub(super) scales: Scales,
    pub(super) trainer: TrainerOptions,
    pub(super) plan: Plan,
    pub(super) skipped: Vec<Broken>,
}

impl Setup {
    pub(super) fn new(
        model: &Model,
        source: &Source,
        options: &FinetuneOptions,
        watch: Watch,
    ) -> Result<Self> {
        let mut matched = Matched::new(model, source, options, watch)?;
        let (classes, mut judge) = (matched.classes(), matched.judge(options)?);
        let (samples, batch_size, steps) = matched.sizes(options, watch)?;
        let mut trainer = TrainerOptions {
            loss: judge.loss.clone().unwrap_or_default(),
            class_axis: Some(judge.scores.class_axis),
            freeze: options.freeze.clone(),
            memory: options.memory,
            freeze_statistics: matched.rows_of_each(batch_size, options) < norms::MIN_BATCH,
            ranks: options.ranks.clone(),
            seed: options.seed,
            threads: options.threads,
            device: options.device,
            ..TrainerOptions::default()
        };
        let selection = Selection::new(&matched.intake.model, &trainer)?;
        if !matched
            .intake
            .model
            .head()
            .is_ok_and(|head| selection.frozen.iter().any(|frozen| frozen.name == head.weight))
        {
            matched.standardise(&mut judge, watch)?;
        }
        let Matched { intake, head, train, validation, skipped, .. } = matched;
        // Rescaling may have given the head a bias.
        let selection =
            if judge.units.is_empty() { selection } else { Selection::new(&intake.model, &trainer)? };
        let untrained = norms::untrained(&intake.model, &judge.goal);
        if let Some(frozen) =
            selection.frozen.iter().find(|frozen| untrained.values().any(|kernel| *kernel == frozen.name))
        {
            watch(Event::Warning(&format!(
                "`{}` has never been trained, but is frozen; name only the pretrained layers in `--freeze`",
                frozen.name
            )))?;
        }
        let norms = match trainer.freeze_statistics {
            true => Norms::default(),
            false => Norms::choose(&intake, &selection, &untrained)?,
        };
        let scales = Scales::of(&intake.model, &selection.trained, untrained.into_values().collect())?;
        let lr = options
            .lr
            .unwrap_or_else(|| scales.rate(options.optimizer, judge.goal.task(), norms.are_live, batch_size));
        trainer.optimizer = options.optimizer.at(lr);
        let count = |parameters: &[Parameter]| {
            parameters.iter().map(|parameter| parameter.shape.iter().product::<usize>()).sum()
        };
        let trained: usize = count(&selection.trained);
        let epochs =
            options.epochs.unwrap_or_else(|| schedule::epochs(steps, &judge.goal, intake.text.is_some()));
        let groups = |samples: &Samples| samples.dataset()?.groups();
        let plan = Plan {
            task: judge.goal.task(),
            classes,
            targets: if let Goal::Values(names) = &judge.goal { names.clone() } else { Vec::new() },
            units: judge.units.clone(),
            groups: groups(&train).map(|count| (count, validation.as_ref().and_then(groups).unwrap_or(0))),
            ignored: train.dataset().and_then(|masks| masks.legend()?.ignored()),
            samples,
            validation_samples: validation
                .as_ref()
                .and_then(Samples::dataset)
                .map_or(0, |dataset| dataset.len()),
            preprocess: intake.preprocess,
            text: intake.text.as_ref().map(ToString::to_string),
            augment: augment::choose(options.augment, &train, &judge.goal, epochs, watch)?,
            loss: trainer.loss.clone(),
            optimizer: options.optimizer,
            lr,
            epochs,
            batch_size,
            steps,
            trained,
            frozen: count(&selection.frozen),
            memory: options.memory,
            working_bytes: 0,
            weight_bytes: 0,
            data_bytes: 0,
            feature_bytes: 0,
            head,
            ranks: options.rank_count(),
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
        let (raw_train, features) = (train.clone(), Features::default());
        let mut setup = Self {
            intake,
            judge,
            train,
            raw_validation: validation.clone(),
            validation,
            raw_train,
            features,
            norms,
            scales,
            trainer,
            plan,
            skipped,
        };
        setup.plan_step()?;
        setup.plan_caches(&selection)?;
        Ok(setup)
    }

    /// Spends the memory that the step leaves on features, if they never change, or else on decoded pictures.
    fn plan_caches(&mut self, selection: &Selection) -> Result<()> {
        let Plan { working_bytes, weight_bytes, data_bytes, samples, validation_samples, .. } = self.plan;
        let step = working_bytes + weight_bytes + data_bytes;
        let allowed =
            if let Memory::Bytes(size) = self.plan.memory { Some(size.saturating_sub(step)) } else { None };
        let free = Headroom::now().map(|left| left.bytes.saturating_sub(step) / 2);
        let room = allowed.into_iter().chain(free).fold(MAX_FEATURE_BYTES, usize::min);
        let can_store = self.train.dataset().is_some() && !self.judge.goal.has_masks();
        if self.plan.epochs > 0 && self.plan.augment == Augment::default() && can_store {
            let features = Features::find(&self.intake, selection)?;
            let bytes = features.bytes().saturating_mul(samples + validation_samples);
            if (1..=room).contains(&bytes) {
                (self.features, self.plan.feature_bytes) = (features, bytes);
                return Ok(());
            }
        }
        if allowed.is_some() {
            for reader in [&mut self.train].into_iter().chain(&mut self.validation) {
                if let Some(dataset) = reader.dataset() {
                    let share = dataset.len() as f64 / (samples + validation_samples) as f64;
                    let cached =
                        dataset.with_cache_bytes((room.min(MAX_PICTURE_BYTES) as f64 * share) as usize);
                    *reader = reader.over(&self.intake, cached);
                }
            }
        }
        Ok(())
    }

    /// Has the readers give features from now on, if the plan says so.
    pub(super) fn store_features(&mut self, watch: Watch) -> Result<()> {
        if self.plan.feature_bytes == 0 {
            return Ok(());
        }
        let mut readers: Vec<_> = [&mut self.train].into_iter().chain(&mut self.validation).collect();
        self.features.compute(&self.intake, &mut readers, compute!(self.trainer), watch)
    }

    /// A trainer of the part of `model` behind the features.
    pub(super) fn trainer_of(&self, model: &Model, options: &TrainerOptions) -> Result<Trainer> {
        let model = model.untie()?;
        let mut trainer =
            Trainer::selecting(self.features.behind(&model)?, &Selection::new(&model, options)?, options)?;
        // The best epoch's weights, and the latest one's.
        trainer.held_elsewhere = 2 * self.plan.trained * size_of::<f32>();
        Ok(trainer)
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
    fn plan_step(&mut self) -> Result<()> {
        let model = self.intake.model.restore_batch_norm(&self.norms.placeholders())?;
        let (mut reader, example) =
            (self.steps(), self.intake.example.iter().flat_map(|(_, data)| data.leaves()));
        let own_rows = self.plan.batch_size.div_ceil(self.plan.ranks);
        let each =
            example.map(|feed| feed.bytes().len() / feed.shape().first().map_or(1, |&rows| rows.max(1)));
        let is_huge =
            each.sum::<usize>().saturating_mul(own_rows) > MAX_PLANNING_BYTES && reader.dataset().is_some();
        reader.options.batch_size = if is_huge { 1 } else { own_rows };
        let step = reader.first()?;
        let rows = if is_huge { own_rows } else { self.intake.fixed_batch.unwrap_or(step.len()) };
        let targets = cycled(&self.judge.encode(&step.targets)?, rows)?;
        let mut sized = |feed: &Tensor| match feed.shape().split_first().filter(|_| is_huge) {
            Some((_, sample)) => Tensor::zeros(feed.dtype(), &[&[rows], sample].concat())
                .map_err(|error| error.help("use a smaller batch size")),
            None => Ok(feed.clone()),
        };
        let feeds = step.feeds.iter().map(|(name, data)| Ok((name.clone(), data.try_map(&mut sized)?)));
        let mut trainer = self.trainer_of(&model, &self.trainer)?;
        // The model that trains has a few more constants, and must fit a size that this one names.
        trainer.held_elsewhere += PLANNING_MARGIN;
        let prepared = trainer.prepare_step(feeds.collect::<Result<Feeds>>()?, &targets.into())?;
        let footprint = trainer.footprint(&prepared.compiled.executable);
        (self.plan.working_bytes, self.plan.weight_bytes, self.plan.data_bytes) =
            (footprint.working, footprint.weights, footprint.data);
        Ok(())
    }
}
