//! Running a model on picture files.

use std::path::{Path, PathBuf};

use tenon_data::{Broken, list_pictures};
use tenon_tensor::{Data, Result, ensure};

use crate::event::{Event, Stage};
use crate::intake::{Intake, feeds_of};
use crate::task::{Scores, numbered, stored_classes};
use crate::{Feeds, ImageOptions, Model, Session, SessionOptions};

/// Runs a model on pictures, prepared as its metadata and the options say.
pub struct Classifier {
    intake: Intake,
    session: Session,
    scores: Scores,
    classes: Vec<String>,
}

/// What a model made of one picture.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prediction {
    /// The picture.
    pub path: PathBuf,
    /// The probability of each class; none if the model doesn't give one row of scores.
    pub probabilities: Vec<f32>,
    /// The model's outputs, for a batch of one.
    pub outputs: Vec<Data>,
}

impl Prediction {
    /// The `count` likeliest classes, each with its probability.
    pub fn top(&self, count: usize) -> Vec<(usize, f32)> {
        let mut ranked: Vec<_> = self.probabilities.iter().copied().enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.truncate(count);
        ranked
    }
}

impl Classifier {
    /// `watch` hears what is assumed.
    pub fn new(
        model: &Model,
        image: &ImageOptions,
        options: &SessionOptions,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Self> {
        let intake = Intake::for_pictures(&model.0, image, false, &mut watch)?;
        let scores = Scores::of(&intake, None)?;
        let count = if scores.positions() == 1 { scores.classes() } else { 0 };
        let stored = stored_classes(&model.0)?.filter(|names| names.len() == count);
        if stored.is_none() && count > 0 {
            watch(Event::Note("the model stores no class names, so its classes are numbered from 0"))?;
        }
        let session = Session::with_options(&Model(intake.model.clone()), options)?;
        Ok(Self { intake, session, scores, classes: stored.unwrap_or_else(|| numbered(count)) })
    }

    /// The names of its classes, or else their numbers; none if the model is no classifier.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Runs it on each of `paths`, and on every picture in those that are folders.
    ///
    /// A picture that can't be read is skipped, unless it was named itself or all are.
    pub fn run(
        &self,
        paths: &[impl AsRef<Path>],
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Vec<Prediction>> {
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let found = if path.is_dir() { list_pictures(path)? } else { vec![path.to_owned()] };
            ensure!(!found.is_empty(), Input, "{}: it holds no pictures", path.display(); "check the path");
            files.extend(found.into_iter().map(|file| (file, path.is_dir())));
        }
        let (total, mut predictions) = (files.len(), Vec::new());
        for (done, (path, may_skip)) in files.into_iter().enumerate() {
            watch(Stage::Evaluating.at(done, Some(total)))?;
            match self.intake.preprocess.map(|preprocess| preprocess.load(&path)).transpose() {
                Ok(pixels) => predictions
                    .push(self.predict(path, pixels.into_iter().map(|pixels| (None, pixels)).collect())?),
                Err(error) if may_skip => watch(Event::Skipped(&Broken { path, error }))?,
                Err(error) => return Err(error),
            }
        }
        watch(Stage::Evaluating.at(total, Some(total)))?;
        ensure!(total == 0 || !predictions.is_empty(), Input, "none of the {total} pictures can be read");
        Ok(predictions)
    }

    fn predict(&self, path: PathBuf, pixels: Vec<(Option<String>, crate::Tensor)>) -> Result<Prediction> {
        let Intake { model, fixed_batch, .. } = &self.intake;
        let feeds: Feeds = self.intake.padded(&feeds_of(model, pixels)?)?.into_iter().collect();
        let mut unpadded = |output: &crate::Tensor| match output.shape().first() == fixed_batch.as_ref() {
            true => crate::intake::cycled(output, 1),
            false => Ok(output.clone()),
        };
        let outputs = self
            .session
            .run(feeds)?
            .iter()
            .map(|output| output.try_map(&mut unpadded))
            .collect::<Result<Vec<_>>>()?;
        let scores = model.outputs().iter().zip(&outputs).find(|(output, _)| output.name == self.scores.name);
        let probabilities = match scores.filter(|_| !self.classes.is_empty()) {
            Some((_, scores)) => self.scores.probabilities(&scores.tensor()?.to_vec()?),
            None => Vec::new(),
        };
        Ok(Prediction { path, probabilities, outputs })
    }
}
