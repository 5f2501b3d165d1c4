//! Running a model on picture files or on texts.

use std::path::{Path, PathBuf};

use tenon_data::metadata::IMAGE_PREFIX;
use tenon_data::{Broken, Legend, Mask, Picture, Resize, list_pictures};
use tenon_tensor::{Data, Result, Tensor, bail, ensure};

use crate::event::{Event, Stage};
use crate::intake::{Intake, feeds_of};
use crate::task::{Meaning, Scores, numbered};
use crate::tokens::with_pooled_head;
use crate::{Feeds, ImageOptions, Model, Session, SessionOptions, Task};

/// Runs a model on pictures or texts, prepared as its metadata and the options say, and reads its output for its task.
pub struct Predictor {
    intake: Intake,
    session: Session,
    scores: Scores,
    task: Option<Task>,
    classes: Vec<String>,
    thresholds: Vec<f64>,
    legend: Option<Legend>,
}

/// What a model made of one picture or text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Prediction {
    /// The picture; empty for a text.
    pub path: PathBuf,
    /// The text, if it was one.
    pub text: Option<String>,
    /// The probability of each class or label; none for other tasks.
    pub probabilities: Vec<f32>,
    /// The labels that reach their thresholds, the likeliest first.
    pub labels: Vec<usize>,
    /// The numbers, if it gives those.
    pub values: Vec<f32>,
    /// Each pixel's class, if it segments.
    pub mask: Option<Mask>,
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

impl Predictor {
    /// For the task that the model stores or, failing that, for classes. `watch` hears what is assumed.
    pub fn new(
        model: &Model,
        image: &ImageOptions,
        options: &SessionOptions,
        watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Self> {
        Self::for_task(model, None, image, options, watch)
    }

    /// The same for another `task`.
    pub fn for_task(
        model: &Model,
        task: impl Into<Option<Task>>,
        image: &ImageOptions,
        options: &SessionOptions,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Self> {
        let (named, meaning, mut image) = (task.into(), Meaning::of(&model.0)?, image.clone());
        let task = named.or(meaning.task).unwrap_or(Task::Classify);
        if task == Task::Segment && !model.0.metadata_entries().any(|(key, _)| key.starts_with(IMAGE_PREFIX))
        {
            // A mask should cover all of its picture.
            image.resize.get_or_insert(Resize::Stretch);
        }
        let intake = match model.takes_text() {
            true => Intake::for_texts(&model.0, &mut watch)?,
            false => Intake::for_pictures(&model.0, &image, false, &mut watch)?,
        };
        let is_encoder = intake.text.is_some()
            && named.or(meaning.task).is_none()
            && with_pooled_head(&intake.model, &intake.example).map_or(true, |pooled| pooled.is_some());
        let own = Scores::of(&intake, None)?;
        let (task, scores) = match view(&own, task, &intake.model) {
            Ok(_) if is_encoder => (None, own),
            Ok(scores) => (Some(task), scores),
            Err(error) if named.is_some() => return Err(error),
            Err(_) => (None, own),
        };
        let count = match task {
            None => 0,
            Some(Task::Multilabel | Task::Regress) => scores.width,
            Some(_) => scores.classes(),
        };
        let stored = meaning.names.clone().filter(|names| names.len() == count);
        if stored.is_none() && count > 1 {
            watch(Event::Note("the model stores no class names, so its classes are numbered from 0"))?;
        }
        let legend = meaning.legend.clone().filter(|legend| legend.classes() == count);
        Ok(Self {
            session: Session::with_options(&Model(intake.model.clone()), options)?,
            classes: stored.unwrap_or_else(|| numbered(count)),
            thresholds: meaning.thresholds_for(if task == Some(Task::Multilabel) { count } else { 0 }),
            legend: (task == Some(Task::Segment)).then(|| legend.unwrap_or_else(|| Legend::numbered(count))),
            intake,
            scores,
            task,
        })
    }

    /// What it reads the output as; `None` if that suits no task.
    pub fn task(&self) -> Option<Task> {
        self.task
    }

    /// The names of its classes, labels or numbers, or else their positions; none if it has no task.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The probability from which each label holds; none for other tasks.
    pub fn thresholds(&self) -> &[f64] {
        &self.thresholds
    }

    /// Runs it on each of `paths`, and on every picture in those that are folders.
    ///
    /// A picture that can't be read is skipped, unless it was named itself or all are.
    pub fn run(
        &self,
        paths: &[impl AsRef<Path>],
        watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Vec<Prediction>> {
        let mut predictions = Vec::new();
        self.for_each(paths, watch, |prediction| {
            predictions.push(prediction);
            Ok(())
        })?;
        Ok(predictions)
    }

    /// The same with one prediction in memory at a time, as many masks need.
    pub fn for_each(
        &self,
        paths: &[impl AsRef<Path>],
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
        mut visit: impl FnMut(Prediction) -> Result<()>,
    ) -> Result<()> {
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let found = if path.is_dir() { list_pictures(path)? } else { vec![path.to_owned()] };
            ensure!(!found.is_empty(), Input, "{}: it holds no pictures", path.display(); "check the path");
            files.extend(found.into_iter().map(|file| (file, path.is_dir())));
        }
        let (total, mut skipped) = (files.len(), 0);
        for (done, (path, may_skip)) in files.into_iter().enumerate() {
            watch(Stage::Evaluating.at(done, Some(total)))?;
            match Picture::open(&path) {
                Ok(picture) => visit(Prediction { path, ..self.predict(&picture)? })?,
                Err(error) if may_skip => {
                    skipped += 1;
                    watch(Event::Skipped(&Broken { path, error }))?;
                }
                Err(error) => return Err(error),
            }
        }
        watch(Stage::Evaluating.at(total, Some(total)))?;
        ensure!(total == 0 || skipped < total, Input, "none of the {total} pictures can be read");
        Ok(())
    }

    /// What it makes of one text.
    pub fn run_text(&self, text: &str) -> Result<Prediction> {
        let Some(format) = &self.intake.text else {
            bail!(Input, "the model takes no texts"; "give it pictures")
        };
        ensure!(!text.trim().is_empty(), Input, "a text is empty"; "leave it out");
        let outputs = self.outputs(format.batch(&[text])?)?;
        let prediction = self.read(&outputs)?;
        Ok(Prediction { text: Some(text.into()), outputs, ..prediction })
    }

    fn predict(&self, picture: &Picture) -> Result<Prediction> {
        let Some(preprocess) = &self.intake.preprocess else {
            bail!(Input, "the model takes no pictures"; "give it texts")
        };
        let outputs = self.outputs(vec![(None, preprocess.apply(picture)?)])?;
        let mut prediction = self.read(&outputs)?;
        if let (Some(legend), Some(cells)) = (&self.legend, self.scores.cells()) {
            let (scores, size) = (self.scores.by_cell(&self.row(&outputs)?), (picture.height, picture.width));
            prediction.mask = Some(Mask::from_scores(&scores, cells, legend, preprocess, size)?);
        }
        Ok(Prediction { outputs, ..prediction })
    }

    /// The model's outputs for a batch of one.
    fn outputs(&self, inputs: Vec<(Option<String>, Tensor)>) -> Result<Vec<Data>> {
        let Intake { model, fixed_batch, .. } = &self.intake;
        let feeds: Feeds = self.intake.padded(&feeds_of(model, inputs)?)?.into_iter().collect();
        let mut unpadded = |output: &Tensor| match output.shape().first() == fixed_batch.as_ref() {
            true => crate::intake::cycled(output, 1),
            false => Ok(output.clone()),
        };
        self.session.run(feeds)?.iter().map(|output| output.try_map(&mut unpadded)).collect()
    }

    /// The numbers of the output that is read.
    fn row(&self, outputs: &[Data]) -> Result<Vec<f32>> {
        let found =
            self.intake.model.outputs().iter().zip(outputs).find(|(port, _)| port.name == self.scores.name);
        found.map_or(Ok(Vec::new()), |(_, scores)| scores.tensor()?.to_vec())
    }

    /// What `outputs` say of classes, labels or numbers.
    fn read(&self, outputs: &[Data]) -> Result<Prediction> {
        let mut prediction = Prediction::default();
        match self.task {
            Some(Task::Classify) => prediction.probabilities = self.scores.probabilities(&self.row(outputs)?),
            Some(Task::Regress) => prediction.values = self.row(outputs)?,
            Some(Task::Multilabel) => {
                prediction.probabilities =
                    self.row(outputs)?.into_iter().map(|score| self.scores.chance(score)).collect();
                let ranked = prediction.top(usize::MAX).into_iter();
                let held = ranked.filter(|&(label, chance)| f64::from(chance) >= self.thresholds[label]);
                prediction.labels = held.map(|(label, _)| label).collect();
            }
            _ => {}
        }
        Ok(prediction)
    }
}

/// `scores` as `task` needs them.
fn view(scores: &Scores, task: Task, model: &tenon_model::Model) -> Result<Scores> {
    if task == Task::Segment {
        return scores.as_map(model);
    }
    ensure!(scores.positions() == 1, Input, "the task is `{task}`, but the output `{}` is not one row for a sample", scores.name;
        "use `--task segment` for masks, or leave the task out and write the outputs with `--out FILE.npz`");
    Ok(scores.clone())
}
