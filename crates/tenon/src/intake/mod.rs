//! Fitting a model and its data to each other.

mod guess;
mod pictures;
mod reader;
mod size;

use std::sync::Arc;

use tenon_data::{Dataset, Preprocess, Task, TextFormat, take_rows};
use tenon_lower::Lowerer;
use tenon_model::{Dim, Model, ValueType};
use tenon_tensor::{Data, Result, Tensor, TensorType, bail, error};

pub use self::pictures::ImageOptions;
pub(crate) use self::reader::{Pass, Reader, Step};
use crate::data::Samples;
use crate::event::Watch;
use crate::feeds::{self, NamedFeeds, quoted};
use crate::loss::is_alike;
use crate::survey::{self, Survey};
use crate::task::{Goal, Meaning, detector};
use crate::tokens::TextModel;

/// A batch size to try a model at. One or two can pass by luck.
const TRIAL_BATCH: usize = 3;

/// A model that takes the data's picture size and, if it can be made to, any batch size.
#[derive(Clone)]
pub(crate) struct Intake {
    pub(crate) model: Model,
    pub(crate) preprocess: Option<Preprocess>,
    pub(crate) text: Option<Arc<TextFormat>>,
    /// The only batch size that it takes, if it could not be freed.
    pub(crate) fixed_batch: Option<usize>,
    /// Feeds that it takes.
    pub(crate) example: NamedFeeds,
    /// The outputs that the data has targets for, if they were named.
    pub(crate) outputs: Vec<String>,
    /// Which of them is measured.
    pub(crate) scored: usize,
}

impl Intake {
    pub(crate) fn new(model: &Model, samples: &Samples, image: &ImageOptions, watch: Watch) -> Result<Self> {
        Self::for_outputs(model, Vec::new(), samples, image, watch)
    }

    /// For any model, classifier or not, that is to get batches of exactly one size.
    pub(crate) fn for_batches_of(
        size: usize,
        model: &Model,
        samples: &Samples,
        image: &ImageOptions,
        watch: Watch,
    ) -> Result<Self> {
        let intake = match samples.dataset() {
            Some(dataset) if dataset.has_pictures() => Self::for_pictures(model, image, false, watch)?,
            _ => Self::new(model, samples, image, watch)?,
        };
        Ok(Self { fixed_batch: Some(size), ..intake })
    }

    /// For samples with targets for each of `outputs`.
    pub(crate) fn for_outputs(
        model: &Model,
        outputs: Vec<String>,
        samples: &Samples,
        image: &ImageOptions,
        watch: Watch,
    ) -> Result<Self> {
        if let Some(dataset) = samples.dataset().filter(|dataset| dataset.has_pictures()) {
            let has_masks = dataset.task() == Some(Task::Segment);
            let image = if has_masks { &image.for_masks(model, dataset, watch)? } else { image };
            let intake = Self::for_pictures(model, image, !has_masks, watch);
            // A detector's first output may be a count, which passes for a row of scores.
            if outputs.is_empty() && (has_masks || intake.is_err() || model.outputs().len() > 1) {
                detector::refuse(model)?;
            }
            return Ok(Self { outputs, ..intake? });
        }
        Lowerer::new(model.clone()).check_supported()?;
        if *image != ImageOptions::default() {
            watch(crate::Event::Warning(
                "the image options are ignored, because the data holds no pictures",
            ))?;
        }
        if samples.dataset().is_some_and(Dataset::has_texts) {
            return Ok(Self { outputs, ..Self::for_texts(model, watch)? });
        }
        let bare = Self { outputs, ..Self::bare(model) };
        let first = Reader::new(&bare, samples, TRIAL_BATCH).first()?;
        let (rows, intake) = (first.len(), Self { example: first.feeds, ..bare });
        if samples.dataset().is_some() || rows == declared_batch(model) && rows > 1 {
            return intake.freed();
        }
        // The caller's own batches may lie along any axis, so they are never padded on a guess.
        let model = free_batch(model, &intake.example).unwrap_or(intake.model);
        feeds::check(&model, &intake.example)?;
        Ok(Self { model, ..intake })
    }

    /// The model as it is, for feeds that already fit it.
    pub(crate) fn bare(model: &Model) -> Self {
        let (example, outputs) = Default::default();
        Self {
            model: model.clone(),
            preprocess: None,
            text: None,
            fixed_batch: None,
            example,
            outputs,
            scored: 0,
        }
    }

    /// With `is_classifier`, a size is refused unless it gives one row of scores for each picture.
    pub(crate) fn for_pictures(
        model: &Model,
        image: &ImageOptions,
        is_classifier: bool,
        watch: Watch,
    ) -> Result<Self> {
        Lowerer::new(model.clone()).check_supported()?;
        let (model, preprocess) = pictures::resolve(model, image, is_classifier, watch)?;
        let example = blank_pictures(&model, &preprocess, 1)?;
        Self { preprocess: Some(preprocess), example, ..Self::bare(&model) }.freed()
    }

    /// The model then stores its tokenizer.
    pub(crate) fn for_texts(model: &Model, watch: Watch) -> Result<Self> {
        let TextModel { model, format, example } = TextModel::of(model, watch)?;
        Self { text: Some(format.into()), example, ..Self::bare(&model) }.freed()
    }

    fn freed(mut self) -> Result<Self> {
        match free_batch(&self.model, &self.example) {
            Some(freed) => self.model = freed,
            None => {
                self.fixed_batch = Some(declared_batch(&self.model));
                self.example = self.padded(&self.example)?;
            }
        }
        feeds::check(&self.model, &self.example)?;
        Ok(self)
    }

    /// The name of the output that is measured, by default the first that holds floats, and its type for the example.
    pub(crate) fn scores(&self) -> Result<(String, TensorType)> {
        let survey = Survey::of(&self.model, &self.example)?;
        let first = scores(&self.model, &survey)?;
        let Some(name) = self.outputs.get(self.scored) else { return Ok(first) };
        let ty = survey.types.get(name).ok_or_else(|| error!(Input, "it is no tensor"; "give it no loss"))?;
        Ok((name.clone(), ty.clone()))
    }

    /// The model, with the preprocessing in its metadata, and with what its output means if that is known.
    pub(crate) fn described(&self, goal: Option<&Goal>) -> Model {
        let model = self.model.with_metadata(self.preprocess.iter().flat_map(Preprocess::to_metadata));
        goal.map_or_else(|| model.clone(), |goal| Meaning::for_goal(goal, &model).stored_in(&model))
    }

    /// A smaller batch, filled up to the fixed size with repeats of its samples.
    pub(crate) fn padded(&self, feeds: &NamedFeeds) -> Result<NamedFeeds> {
        // Feeds that fit already may hold a state, whose first axis is not the batch.
        let rows = feeds.iter().cloned().collect::<crate::Feeds>().rows();
        let batch =
            self.fixed_batch.filter(|&batch| rows != batch || feeds::check(&self.model, feeds).is_err());
        batch.map_or_else(|| Ok(feeds.clone()), |batch| with_rows(feeds, batch))
    }
}

fn scores(model: &Model, survey: &Survey) -> Result<(String, TensorType)> {
    let typed = model.outputs().iter().filter_map(|output| survey.types.get_key_value(&output.name));
    let found = typed.min_by_key(|(_, ty)| !ty.dtype.is_float());
    match (found, survey.errors.first()) {
        (_, Some(error)) => Err(error.clone()),
        (Some((name, ty)), _) => Ok((name.clone(), ty.clone())),
        (None, _) => bail!(Input, "none of the model's outputs is a tensor"; "cut it at its scores"),
    }
}

/// The first input's batch size, or 1 if that is free.
pub(crate) fn declared_batch(model: &Model) -> usize {
    match model.inputs().first().map(|input| input.ty()) {
        Some(ValueType::Tensor { shape: Some(dims), .. }) => {
            if let Some(&Dim::Fixed(size)) = dims.first() {
                size.max(1)
            } else {
                1
            }
        }
        _ => 1,
    }
}

/// The model for any batch size, if it can be made so and then gives a row for each sample.
pub(crate) fn free_batch(model: &Model, like: &NamedFeeds) -> Option<Model> {
    let trial = with_rows(like, TRIAL_BATCH).ok()?;
    let works = |model: &Model| {
        let scores = feeds::check(model, &trial).and_then(|()| scores(model, &Survey::of(model, &trial)?));
        scores.is_ok_and(|(_, ty)| ty.shape.first() == Some(&TRIAL_BATCH))
    };
    if declared_batch(model) == 1 && works(model) {
        return Some(model.clone());
    }
    survey::free_batch(model, like).ok().filter(works)
}

/// `tensor` cut or repeated to `rows` along its first axis.
pub(crate) fn cycled(tensor: &Tensor, rows: usize) -> Result<Tensor> {
    match tensor.shape().first() {
        Some(&own) if own != rows && own > 0 => {
            take_rows(tensor, &(0..own).cycle().take(rows).collect::<Vec<_>>())
        }
        _ => Ok(tensor.clone()),
    }
}

pub(crate) fn with_rows(feeds: &NamedFeeds, rows: usize) -> Result<NamedFeeds> {
    feeds
        .iter()
        .map(|(name, data)| Ok((name.clone(), data.try_map(&mut |tensor| cycled(tensor, rows))?)))
        .collect()
}

fn blank_pictures(model: &Model, preprocess: &Preprocess, batch: usize) -> Result<NamedFeeds> {
    feeds_of(model, vec![(None, Tensor::zeros(tenon_tensor::DType::F32, &preprocess.shape(batch))?)])
}

/// A dataset's arrays as the model's inputs, in their types. One array for one input may have any name.
pub(crate) fn feeds_of(model: &Model, arrays: Vec<(Option<String>, Tensor)>) -> Result<NamedFeeds> {
    let inputs = model.inputs();
    let feed = |input: &&tenon_model::ValueInfo| {
        let is_only = inputs.len() == 1 && arrays.len() == 1;
        let found = arrays.iter().find(|(name, _)| is_only || name.as_ref() == Some(&input.name));
        let (_, array) = found.ok_or_else(|| {
            let (own, wanted) = (
                arrays.iter().flat_map(|(name, _)| name.as_deref()),
                inputs.iter().map(|input| &*input.name),
            );
            error!(Input, "the data has no array `{}`, only {}", input.name, quoted(own);
                "name the arrays as the model's inputs: {}", quoted(wanted))
        })?;
        Ok((input.name.clone(), Data::from(conformed(array, &input.ty())?)))
    };
    inputs.iter().map(feed).collect()
}

/// `array` in the declared type and, where that can't mix up its axes, in the declared rank.
fn conformed(array: &Tensor, ty: &ValueType) -> Result<Tensor> {
    let ValueType::Tensor { dtype, shape } = ty else { return Ok(array.clone()) };
    let array = array.cast(*dtype)?;
    let fixed = |dim: &Dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None };
    let declared: Option<Vec<usize>> =
        shape.as_ref().and_then(|dims| dims.get(1..)?.iter().map(fixed).collect());
    let (Some(declared), Some((&rows, sample))) = (declared, array.shape().split_first()) else {
        return Ok(array);
    };
    let is_unambiguous = declared.len() == 1 || sample.len() == 1 || is_alike(&declared, sample);
    Ok(array.reshape(&[&[rows], &declared[..]].concat()).ok().filter(|_| is_unambiguous).unwrap_or(array))
}
