//! Datasets, their preprocessing and their batches.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use tenon_data::{
    Augment, Batch, Batches, Broken, DataOptions, Dataset, Ignore, Layout, Loader, LoaderOptions, Mask,
    Normalization, Preprocess, Preset, Resize, Splits, read_npy, read_npz, write_npy, write_npz,
};
#[doc(hidden)]
pub use tenon_data::{list_pictures, parse_size, write_grey_png};
use tenon_tensor::Result;

use crate::event::{Event, Stage, Watch};
use crate::intake::Intake;
pub use crate::quantize::CalibrationData;
use crate::task::Meaning;
pub use crate::tokens::Tokenizer;
use crate::{Feeds, Model, Targets, Task};

type MakeBatches = dyn Fn() -> Result<Box<dyn Iterator<Item = Result<(Feeds, Targets)>>>> + Send + Sync;

/// What a model is trained or evaluated on: a [`Dataset`], its [`Splits`], or the caller's own batches.
#[derive(Clone)]
pub struct Source(Origin, Option<Task>);

#[derive(Clone)]
enum Origin {
    Splits(Arc<Splits>),
    Batches(Arc<MakeBatches>),
}

/// One part of a [`Source`].
#[derive(Clone)]
pub(crate) enum Samples {
    Dataset(Dataset),
    Batches(Arc<MakeBatches>),
}

impl Source {
    /// Whatever [`Dataset::open`] finds at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Dataset::open(path.as_ref()).map(Self::from)
    }

    /// The same, with the targets read as `options` say. `watch` hears how far the reading of masks has come.
    pub fn open_with(
        path: impl AsRef<Path>,
        options: &DataOptions,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Self> {
        let progress = |done, total| watch(Stage::Reading.at(done, Some(total)));
        Ok(Self::from(Dataset::open_with(path.as_ref(), options, progress)?).with_task(options.task))
    }

    /// The same, for measuring a trained `model`: what `options` leave open is read as its own data was.
    pub fn open_for(
        model: &Model,
        path: impl AsRef<Path>,
        options: &DataOptions,
        watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Self> {
        let completed = Meaning::of(&model.0)?.reading(options);
        Ok(Self::open_with(path, &completed, watch)?.with_task(options.task))
    }

    /// The same data, with its targets taken for `task`. With `None`, that is inferred.
    #[must_use]
    pub fn with_task(self, task: impl Into<Option<Task>>) -> Self {
        Self(self.0, task.into())
    }

    /// The task that the user has named.
    pub(crate) fn task(&self) -> Option<Task> {
        self.1
    }

    /// Batches of feeds and targets, which `start` gives from the beginning each time that it is called.
    pub fn from_batches<I, T>(start: impl Fn() -> Result<I> + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Result<(Feeds, T)>> + 'static,
        T: Into<Targets> + 'static,
    {
        let convert = |batch: Result<(Feeds, T)>| batch.map(|(feeds, targets)| (feeds, targets.into()));
        Self(Origin::Batches(Arc::new(move || Ok(Box::new(start()?.map(convert))))), None)
    }

    /// Passes on what opening it found amiss.
    pub(crate) fn warn(&self, watch: Watch) -> Result<()> {
        let Origin::Splits(splits) = &self.0 else { return Ok(()) };
        splits.warnings.iter().try_for_each(|warning| watch(Event::Warning(warning)))
    }

    /// The part to train on, and the one to validate on. A test part is never either.
    pub(crate) fn for_training(&self) -> Result<(Samples, Option<Samples>)> {
        Ok(match &self.0 {
            Origin::Splits(splits) => {
                (Samples::Dataset(splits.for_training()?), splits.validation.clone().map(Samples::Dataset))
            }
            Origin::Batches(start) => (Samples::Batches(start.clone()), None),
        })
    }

    /// Its validation part, or else the part that it is evaluated on.
    pub(crate) fn for_validation(&self) -> Result<Samples> {
        let own = if let Origin::Splits(splits) = &self.0 { splits.validation.clone() } else { None };
        own.map_or_else(|| self.for_evaluation(), |part| Ok(Samples::Dataset(part)))
    }

    pub(crate) fn for_evaluation(&self) -> Result<Samples> {
        Ok(match &self.0 {
            Origin::Splits(splits) => Samples::Dataset(splits.for_evaluation()?),
            Origin::Batches(start) => Samples::Batches(start.clone()),
        })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Origin::Splits(splits) => write!(f, "Source({splits:?})"),
            Origin::Batches(_) => f.write_str("Source(batches)"),
        }
    }
}

impl From<Splits> for Source {
    fn from(splits: Splits) -> Self {
        Self(Origin::Splits(splits.into()), None)
    }
}

impl From<Dataset> for Source {
    fn from(dataset: Dataset) -> Self {
        Splits { train: Some(dataset), ..Splits::default() }.into()
    }
}

impl Samples {
    pub(crate) fn dataset(&self) -> Option<&Dataset> {
        if let Self::Dataset(dataset) = self { Some(dataset) } else { None }
    }

    /// Drops the pictures that can't be read, and names them. Texts are tokenised.
    pub(crate) fn verify(&mut self, intake: &Intake, watch: Watch) -> Result<Vec<Broken>> {
        if let (Self::Dataset(dataset), Some(format)) = (&*self, &intake.text) {
            let total = dataset.len();
            let cut = format.prepare(&dataset.texts(), |done| watch(Stage::Reading.at(done, Some(total))))?;
            if cut > 0 {
                let limit = format.limit();
                watch(Event::Note(&format!(
                    "{cut} of {total} texts are cut to {limit} tokens (`--max-tokens` changes it)"
                )))?;
            }
        }
        let (Self::Dataset(dataset), Some(preprocess)) = (self, &intake.preprocess) else {
            return Ok(Vec::new());
        };
        let broken = dataset.verify(preprocess, |done, total| watch(Stage::Reading.at(done, Some(total))))?;
        broken.iter().try_for_each(|picture| watch(Event::Skipped(picture)))?;
        Ok(broken)
    }

    /// `augment` if they are pictures. Arrays may be signals or features, which have no left and right.
    pub(crate) fn allowed(&self, augment: Augment, watch: Watch) -> Result<Augment> {
        if augment == Augment::default() || self.dataset().is_some_and(Dataset::has_pictures) {
            return Ok(augment);
        }
        watch(Event::Warning(&format!(
            "the augmentation `{augment}` is ignored, because the data holds no pictures"
        )))?;
        Ok(Augment::default())
    }

    /// The same samples with `change` made, if they are a dataset's.
    pub(crate) fn changed(&self, change: impl FnOnce(&Dataset) -> Result<Dataset>) -> Result<Self> {
        self.dataset().map_or_else(|| Ok(self.clone()), |dataset| change(dataset).map(Self::Dataset))
    }
}
