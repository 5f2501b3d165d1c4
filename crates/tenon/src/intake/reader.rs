//! Passes over samples, as feeds for a model.

use tenon_data::{Batch, Broken, Dataset, Loader, LoaderOptions};
use tenon_tensor::{Result, Tensor, bail, ensure, error};

use super::{Intake, feeds_of};
use crate::data::Samples;
use crate::event::{Event, Progress, Stage, Watch};
use crate::feeds::NamedFeeds;
use crate::{Ranks, Targets};

/// One batch. Where the batch size is fixed, the feeds may have more rows than the targets.
pub(crate) struct Step {
    pub(crate) feeds: NamedFeeds,
    /// Those of the output that is measured.
    pub(crate) targets: Tensor,
    /// Those of every output that has a loss.
    pub(crate) all_targets: Vec<Tensor>,
    /// Each sample's position in the dataset; none for the caller's own batches.
    pub(crate) indices: Vec<usize>,
}

impl Step {
    pub(crate) fn len(&self) -> usize {
        self.targets.shape().first().copied().unwrap_or(1)
    }
}

/// Some samples, and how they are batched. The caller's own batches stay as they come.
#[derive(Clone)]
pub(crate) struct Reader {
    intake: Intake,
    samples: Samples,
    pub(crate) options: LoaderOptions,
    /// A pass ends once it has had this many samples.
    limit: usize,
    /// How many samples the caller's own batches hold, once they have been counted.
    pub(crate) counted: Option<usize>,
    /// The rank that it reads for, and the number of ranks.
    share: (usize, usize),
}

impl Reader {
    pub(crate) fn new(intake: &Intake, samples: &Samples, batch_size: usize) -> Self {
        let batch_size = intake.fixed_batch.unwrap_or(batch_size);
        let options = LoaderOptions { batch_size, preprocess: intake.preprocess, ..LoaderOptions::default() };
        Self {
            intake: intake.clone(),
            samples: samples.clone(),
            options,
            limit: usize::MAX,
            counted: None,
            share: (0, 1),
        }
    }

    /// About `count` of the samples, drawn evenly across the classes.
    pub(crate) fn evenly(&self, count: usize, seed: u64) -> Self {
        let drawn = self.samples.dataset().map(|dataset| Samples::Dataset(dataset.sample(count, seed)));
        Self { samples: drawn.unwrap_or_else(|| self.samples.clone()), limit: count, ..self.clone() }
    }

    /// About `count` of the samples, drawn as training draws them.
    pub(crate) fn randomly(&self, count: usize, seed: u64) -> Self {
        Self { options: LoaderOptions { shuffle: true, seed, ..self.options }, limit: count, ..self.clone() }
    }

    /// This rank's share of each batch of a dataset. The caller's own batches are its share already.
    pub(crate) fn dealt(&self, ranks: Option<&Ranks>) -> Result<Self> {
        let Some(ranks) = ranks.filter(|_| self.dataset().is_some()) else { return Ok(self.clone()) };
        let batch_size = self.fixed_batch().map_or(self.options.batch_size, |fixed| fixed * ranks.size());
        let rows = batch_size.min(self.len().unwrap_or(batch_size));
        ensure!(rows >= ranks.size(), Input, "a batch of {rows} leaves some of the {} ranks nothing to do", ranks.size();
            "use a larger batch size, which is the total over all ranks, or fewer ranks");
        let options = LoaderOptions { batch_size, ..self.options };
        Ok(Self { options, share: (ranks.rank(), ranks.size()), ..self.clone() })
    }

    pub(crate) fn dataset(&self) -> Option<&Dataset> {
        self.samples.dataset()
    }

    /// The same batches of other data, for `intake`.
    pub(crate) fn over(&self, intake: &Intake, dataset: Dataset) -> Self {
        let options = LoaderOptions { preprocess: intake.preprocess, ..self.options };
        Self { intake: intake.clone(), samples: Samples::Dataset(dataset), options, ..*self }
    }

    /// The number of samples in a pass, if that is known.
    pub(crate) fn len(&self) -> Option<usize> {
        let size = self.options.batch_size.max(1);
        let used = |all: usize| if self.options.drop_last && all > size { all / size * size } else { all };
        Some(self.samples.dataset().map(|dataset| used(dataset.len())).or(self.counted)?.min(self.limit))
    }

    pub(crate) fn fixed_batch(&self) -> Option<usize> {
        self.intake.fixed_batch
    }

    pub(crate) fn first(&self) -> Result<Step> {
        let mut first = None;
        let once = Self { limit: 1, ..self.clone() };
        once.for_each(Stage::Reading, &mut |_| Ok(()), |step| {
            first = Some(step);
            Ok(())
        })?;
        first.ok_or_else(|| error!(Internal, "a pass had no batch"))
    }

    /// Visits each batch, and gives the pictures that could not be read.
    pub(crate) fn for_each(
        &self,
        stage: Stage,
        watch: Watch,
        mut visit: impl FnMut(Step) -> Result<()>,
    ) -> Result<Vec<Broken>> {
        let mut pass = self.pass_after(stage, (0, 0), watch)?;
        while let Some(step) = pass.next_step(watch)? {
            visit(step)?;
            pass.report(None, watch)?;
        }
        Ok(pass.skipped)
    }

    /// Starts a pass, for the caller to draw batches from, after so many `batches` with `done` samples.
    pub(crate) fn pass_after(
        &self,
        stage: Stage,
        (batches, done): (usize, usize),
        watch: Watch,
    ) -> Result<Pass> {
        let epoch = if let Stage::Training { epoch, .. } = stage { epoch as u64 } else { 0 };
        let next = self.clone().start(epoch, batches)?;
        let pass = Pass { next, stage, limit: self.limit, total: self.len(), done, skipped: Vec::new() };
        pass.report(None, watch).map(|()| pass)
    }

    fn start(self, epoch: u64, first: usize) -> Result<NextStep> {
        Ok(match self.samples.clone() {
            Samples::Dataset(dataset) => {
                let loader = match &self.intake.text {
                    Some(format) => Loader::for_texts(dataset, self.options, format.clone(), true)?,
                    None => Loader::new(dataset, self.options)?,
                };
                let mut batches = loader.dealt(self.share).epoch_from(epoch, first)?;
                Box::new(move || {
                    let step = batches.next().transpose()?.map(|batch| self.step_of(batch));
                    Ok((step.transpose()?, batches.take_skipped()))
                })
            }
            Samples::Batches(start) => {
                let mut batches = start()?;
                batches.by_ref().take(first).try_for_each(|batch| batch.map(drop))?;
                Box::new(move || {
                    let Some((feeds, targets)) = batches.next().transpose()? else {
                        return Ok((None, Vec::new()));
                    };
                    let step = self.step(feeds.named(&self.intake.model)?, &targets)?;
                    let most = self.intake.fixed_batch.unwrap_or(usize::MAX);
                    ensure!(step.len() <= most, Shape, "a batch has {} samples, but the model's batch size is fixed at {most}", step.len();
                        "give batches of that size");
                    Ok((Some(step), Vec::new()))
                })
            }
        })
    }

    /// A dataset's arrays that are named as outputs with a loss are their targets.
    fn step_of(&self, batch: Batch) -> Result<Step> {
        let is_target = |(name, _): &(Option<String>, Tensor)| {
            name.as_ref().is_some_and(|name| self.intake.outputs.contains(name))
        };
        let (named, inputs): (Vec<_>, _) = batch.inputs.into_iter().partition(is_target);
        let targets = match named.is_empty() {
            true => batch.targets.into(),
            false => named.into_iter().filter_map(|(name, array)| Some((name?, array))).collect(),
        };
        Ok(Step { indices: batch.indices, ..self.step(feeds_of(&self.intake.model, inputs)?, &targets)? })
    }

    fn step(&self, feeds: NamedFeeds, targets: &Targets) -> Result<Step> {
        let Intake { model, outputs, scored, .. } = &self.intake;
        let first = model.outputs().first().map(|output| output.name.clone());
        let all_targets =
            targets.complete(model, if outputs.is_empty() { first.as_slice() } else { outputs })?;
        ensure!(!all_targets.iter().any(Tensor::is_empty), Input, "a batch is empty"; "give at least one sample in each");
        let (feeds, targets) = (self.intake.padded(&feeds)?, all_targets[*scored].clone());
        Ok(Step { feeds, targets, all_targets, indices: Vec::new() })
    }
}

/// Gives the next batch, if there is one, and the pictures that were left out before it.
type NextStep = Box<dyn FnMut() -> Result<(Option<Step>, Vec<Broken>)>>;

/// A pass in progress.
pub(crate) struct Pass {
    next: NextStep,
    stage: Stage,
    limit: usize,
    total: Option<usize>,
    pub(crate) done: usize,
    skipped: Vec<Broken>,
}

impl Pass {
    /// A pass that ends without a sample is an error.
    pub(crate) fn next_step(&mut self, watch: Watch) -> Result<Option<Step>> {
        let (step, broken) = if self.done < self.limit { (self.next)()? } else { (None, Vec::new()) };
        broken.iter().try_for_each(|picture| watch(Event::Skipped(picture)))?;
        self.skipped.extend(broken);
        self.done += step.as_ref().map_or(0, Step::len);
        match (self.done, self.skipped.first()) {
            (0, Some(first)) => Err(first
                .error
                .clone()
                .at(format!("none of the {} pictures can be read", self.skipped.len()))),
            (0, None) => {
                bail!(Input, "the data gave no samples"; "give something that can be iterated again and again, such as a list")
            }
            _ => Ok(step),
        }
    }

    /// Tells how far it has come, with the loss to show.
    pub(crate) fn report(&self, loss: Option<f64>, watch: Watch) -> Result<()> {
        let Self { stage, done, total, .. } = *self;
        watch(Event::Progress(Progress { stage, done: done.min(total.unwrap_or(done)), total, loss }))
    }
}
