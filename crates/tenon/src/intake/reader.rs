//! Passes over samples, as feeds for a model.

use tenon_data::{Broken, Loader, LoaderOptions};
use tenon_tensor::{Result, Tensor, bail, ensure, error};

use super::{Intake, feeds_of};
use crate::data::Samples;
use crate::event::{Event, Progress, Stage, Watch};
use crate::feeds::NamedFeeds;

/// One batch. Where the batch size is fixed, the feeds may have more rows than the targets.
pub(crate) struct Step {
    pub(crate) feeds: NamedFeeds,
    pub(crate) targets: Tensor,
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
}

impl Reader {
    pub(crate) fn new(intake: &Intake, samples: &Samples, batch_size: usize) -> Self {
        let batch_size = intake.fixed_batch.unwrap_or(batch_size);
        let options = LoaderOptions { batch_size, preprocess: intake.preprocess, ..LoaderOptions::default() };
        Self { intake: intake.clone(), samples: samples.clone(), options, limit: usize::MAX, counted: None }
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
        self.pass(stage, watch, |step| visit(step).map(|()| None))
    }

    /// As [`for_each`](Self::for_each), where `visit` gives the loss to show.
    pub(crate) fn pass(
        &self,
        stage: Stage,
        watch: Watch,
        mut visit: impl FnMut(Step) -> Result<Option<f64>>,
    ) -> Result<Vec<Broken>> {
        let (total, mut done, mut skipped) = (self.len(), 0, Vec::new());
        let mut next =
            self.start(if let Stage::Training { epoch, .. } = stage { epoch as u64 } else { 0 })?;
        watch(stage.at(0, total))?;
        while done < self.limit {
            let (step, broken) = next()?;
            broken.iter().try_for_each(|picture| watch(Event::Skipped(picture)))?;
            skipped.extend(broken);
            let Some(step) = step else { break };
            done += step.len();
            let loss = visit(step)?;
            watch(Event::Progress(Progress { stage, done: done.min(total.unwrap_or(done)), total, loss }))?;
        }
        match (done, skipped.first()) {
            (0, Some(first)) => {
                Err(first.error.clone().at(format!("none of the {} pictures can be read", skipped.len())))
            }
            (0, None) => {
                bail!(Input, "the data gave no samples"; "give something that can be iterated again and again, such as a list")
            }
            _ => Ok(skipped),
        }
    }

    fn start(&self, epoch: u64) -> Result<NextStep<'_>> {
        let Intake { model, fixed_batch, .. } = &self.intake;
        Ok(match &self.samples {
            Samples::Dataset(dataset) => {
                let mut batches = Loader::new(dataset.clone(), self.options)?.epoch(epoch)?;
                Box::new(move || {
                    let step = batches
                        .next()
                        .transpose()?
                        .map(|batch| self.step(feeds_of(model, batch.inputs)?, batch.targets));
                    Ok((step.transpose()?, batches.take_skipped()))
                })
            }
            Samples::Batches(start) => {
                let mut batches = start()?;
                Box::new(move || {
                    let Some((feeds, targets)) = batches.next().transpose()? else {
                        return Ok((None, Vec::new()));
                    };
                    let step = self.step(feeds.named(model)?, targets)?;
                    let most = fixed_batch.unwrap_or(usize::MAX);
                    ensure!(step.len() <= most, Shape, "a batch has {} samples, but the model's batch size is fixed at {most}", step.len();
                        "give batches of that size");
                    Ok((Some(step), Vec::new()))
                })
            }
        })
    }

    fn step(&self, feeds: NamedFeeds, targets: Tensor) -> Result<Step> {
        ensure!(!targets.is_empty(), Input, "a batch is empty"; "give at least one sample in each");
        Ok(Step { feeds: self.intake.padded(&feeds)?, targets })
    }
}

/// Gives the next batch, if there is one, and the pictures that were left out before it.
type NextStep<'a> = Box<dyn FnMut() -> Result<(Option<Step>, Vec<Broken>)> + 'a>;
