//! What a model is calibrated on. Unlike what it is trained on, it needs no labels.

use std::path::Path;
use std::sync::Arc;

use tenon_data::{
    DataOptions, Dataset, Splits, holds_masks, list_pictures, read_bare_texts, read_npy, read_npz, take_rows,
};
use tenon_model::ValueType;
use tenon_tensor::{DType, ErrorKind, Result, Tensor, ensure};

use crate::data::Source;
use crate::feeds::{self, NamedFeeds};
use crate::{Event, Feeds, Model};

/// Arrays that fit a model as they are count as one batch, up to so many rows.
const MAX_BATCH: usize = 64;

/// Samples to [quantise](crate::quantize) a model on, or to test its [export](crate::export_c) on:
/// a [`Source`] with its labels, or inputs alone.
#[derive(Clone, Debug)]
pub struct CalibrationData(Contents);

#[derive(Clone, Debug)]
enum Contents {
    Labelled(Source),
    /// Its targets are zeros, which only count the samples.
    Unlabelled(Source),
    /// Which of their axes count samples depends on the model.
    Arrays(Vec<(String, Tensor)>),
}

impl CalibrationData {
    /// Whatever [`Source::open`] finds at `path`; or a folder of pictures, a file of texts, an `.npy`, or an `.npz` without `y`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::or_unlabelled(path.as_ref(), Source::open(&path))
    }

    /// The same, with any targets read as [`Source::open_for`] reads them.
    pub fn open_for(
        model: &Model,
        path: impl AsRef<Path>,
        options: &DataOptions,
        watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Self> {
        Self::or_unlabelled(path.as_ref(), Source::open_for(model, &path, options, watch))
    }

    /// What was `opened` at `path` or, if that has no targets, the inputs there.
    fn or_unlabelled(path: &Path, opened: Result<Source>) -> Result<Self> {
        let has_extension =
            |wanted| path.is_file() && path.extension().is_some_and(|own| own.eq_ignore_ascii_case(wanted));
        if has_extension("npy") {
            return Ok(Self::from_arrays([("x".into(), read_npy(path)?)]));
        }
        let error = match opened {
            Ok(source) => return Ok(source.into()),
            // Masks that are at fault must not pass for pictures.
            Err(error) if error.kind() == ErrorKind::Interrupted || holds_masks(path) => return Err(error),
            Err(error) => error,
        };
        if has_extension("npz") {
            let arrays = read_npz(path)?;
            return if arrays.iter().any(|(name, _)| name == "y") {
                Err(error)
            } else {
                Ok(Self::from_arrays(arrays))
            };
        }
        let is_table = ["csv", "tsv", "txt"].into_iter().any(has_extension);
        if is_table && let Ok(texts) = read_bare_texts(path) {
            return Ok(Self(Contents::Unlabelled(Dataset::unlabelled_texts(texts)?.into())));
        }
        let pictures = if path.is_dir() { list_pictures(path)? } else { Vec::new() };
        if pictures.is_empty() {
            Err(error)
        } else {
            Ok(Self(Contents::Unlabelled(Dataset::unlabelled(pictures)?.into())))
        }
    }

    /// Arrays named as the model's inputs, with a row for each sample. A lone array needs no particular name.
    ///
    /// Arrays that have one axis more than the inputs hold a whole set of feeds in each row.
    pub fn from_arrays(arrays: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        Self(Contents::Arrays(arrays.into_iter().collect()))
    }

    /// Batches of feeds, which `start` gives from the beginning each time that it is called.
    pub fn from_feeds<I>(start: impl Fn() -> Result<I> + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Result<Feeds>> + 'static,
    {
        Self(Contents::Unlabelled(counted(start)))
    }

    /// The samples for `model`, and whether their targets mean anything.
    pub(crate) fn source(self, model: &Model) -> Result<(Source, bool)> {
        match self.0 {
            Contents::Labelled(source) => Ok((source, true)),
            Contents::Unlabelled(source) => Ok((source, false)),
            Contents::Arrays(arrays) => {
                Ok((split(Feeds::from_arrays(model, &arrays).named(&model.0)?, &model.0)?, false))
            }
        }
    }
}

impl From<Source> for CalibrationData {
    fn from(source: Source) -> Self {
        Self(Contents::Labelled(source))
    }
}

impl From<Splits> for CalibrationData {
    fn from(splits: Splits) -> Self {
        Source::from(splits).into()
    }
}

impl From<Dataset> for CalibrationData {
    fn from(dataset: Dataset) -> Self {
        Source::from(dataset).into()
    }
}

fn counted<I: Iterator<Item = Result<Feeds>> + 'static>(
    start: impl Fn() -> Result<I> + Send + Sync + 'static,
) -> Source {
    let with_zeros = |feeds: Result<Feeds>| {
        let feeds = feeds?;
        let zeros = Tensor::zeros(DType::F32, &[feeds.rows()])?;
        Ok((feeds, zeros))
    };
    Source::from_batches(move || Ok(start()?.map(with_zeros)))
}

/// `feeds` as one batch, as a stack of batches, or as a dataset.
fn split(feeds: NamedFeeds, model: &tenon_model::Model) -> Result<Source> {
    let arrays = feeds.iter().filter_map(|(name, data)| Some((name.clone(), data.tensor().ok()?.clone())));
    let arrays: Vec<(String, Tensor)> = arrays.collect();
    let mut lengths = arrays.iter().filter_map(|(_, array)| array.shape().first().copied());
    let rows = lengths.next().unwrap_or(1);
    ensure!(rows > 0, Input, "there are no samples to calibrate on"; "give a few hundred");
    let are_rows = lengths.all(|len| len == rows);
    let rank = |name: &str| match model.graph().inputs.iter().find(|input| input.name == name)?.ty() {
        ValueType::Tensor { shape, .. } => Some(shape?.len()),
        _ => None,
    };
    let is_stacked = |(name, array): &(String, Tensor)| {
        array.shape().is_empty() || rank(name).is_some_and(|rank| rank + 1 == array.shape().len())
    };
    if !are_rows || rows <= MAX_BATCH && feeds::check(model, &feeds).is_ok() {
        let feeds: Feeds = feeds.into_iter().collect();
        return Ok(counted(move || Ok(std::iter::once(Ok(feeds.clone())))));
    }
    if !arrays.iter().all(is_stacked) {
        return Ok(Dataset::from_arrays(arrays, Tensor::zeros(DType::F32, &[rows])?)?.into());
    }
    let arrays = Arc::new(arrays);
    Ok(counted(move || {
        let arrays = arrays.clone();
        Ok((0..rows).map(move |row| {
            let pick = |array: &Tensor| {
                take_rows(array, &[row])?.reshape(array.shape().get(1..).unwrap_or_default())
            };
            arrays.iter().map(|(name, array)| Ok((name.clone(), pick(array)?))).collect()
        }))
    }))
}
