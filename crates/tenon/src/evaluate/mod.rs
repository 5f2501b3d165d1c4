//! Measuring a model on labelled data.

mod diagnose;
mod judge;
mod labels;
mod metrics;
mod mistakes;
mod numbers;

use tenon_tensor::{Result, ensure};

pub(crate) use self::diagnose::{better_preprocessing, is_near_chance};
pub(crate) use self::judge::{Judge, Verdict};
pub use self::labels::LabelScore;
pub(crate) use self::labels::best_threshold;
pub use self::metrics::{Accuracy, ClassScore, Evaluation};
pub(crate) use self::mistakes::Mistake;
pub(crate) use self::numbers::Moments;
pub use self::numbers::TargetScore;
use crate::data::{Samples, Source};
use crate::device::compute;
use crate::event::{Event, Watch};
use crate::intake::{Intake, Reader};
use crate::task::{Clues, Found, Goal, Meaning, detector, numbered};
use crate::tokens::with_pooled_head;
use crate::{ImageOptions, Loss, Model, Task};

/// Large enough for the kernels, and small enough for any model's memory.
pub(crate) const BATCH_SIZE: usize = 16;

/// How [`evaluate`] measures.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EvaluateOptions {
    /// How pictures are prepared.
    pub image: ImageOptions,
    /// How many samples run at once. It doesn't change the result.
    pub batch_size: Option<usize>,
    /// A loss to report as well.
    pub loss: Option<Loss>,
    /// The axis of the output that the classes run along, as for a trainer.
    pub class_axis: Option<i64>,
    /// How many threads to compute on; by default, one for each core.
    pub threads: Option<usize>,
    /// Where to compute.
    pub device: crate::Device,
}

/// Measures `model` on the test part of `data`, or else on its validation part, or else on all of it.
///
/// Classes are matched to the model's by name. A score near chance comes with [advice](Evaluation::advice).
pub fn evaluate(
    model: &Model,
    data: impl Into<Source>,
    options: &EvaluateOptions,
    mut watch: impl FnMut(Event<'_>) -> Result<()>,
) -> Result<Evaluation> {
    let (source, watch): (Source, Watch) = (data.into(), &mut watch);
    source.warn(watch)?;
    let samples = source.for_evaluation()?;
    let intake = Intake::new(&model.0, &samples, &options.image, watch)?;
    let explain = |error| detector::explain(&model.0, error);
    let (judge, reader) = prepare(&intake, &samples, source.task(), options, watch).map_err(explain)?;
    let mut evaluation = judge.measure(&intake.model, &reader, watch).map_err(explain)?.evaluation;
    if intake.preprocess.is_some() && is_near_chance(&evaluation) {
        evaluation.advice = Some(better_preprocessing(&judge, &intake, &reader, watch)?.unwrap_or_else(|| {
            "the model scores near chance, and no preset does clearly better; check that it was trained on these \
            classes, in this order".into()
        }));
    }
    Ok(evaluation)
}

/// Labels `samples` as the model does, for the `task` that the user has named, if any.
pub(crate) fn prepare(
    intake: &Intake,
    samples: &Samples,
    task: Option<Task>,
    options: &EvaluateOptions,
    watch: Watch,
) -> Result<(Judge, Reader)> {
    // What a model stores can't be meant for several outputs.
    let meaning = if intake.outputs.len() > 1 { None } else { Some(Meaning::of(&intake.model)?) };
    if intake.text.is_some() && meaning.as_ref().is_some_and(|meaning| meaning.task.is_none()) {
        ensure!(with_pooled_head(&intake.model, &intake.example)?.is_none(), Input,
            "the model is an encoder with no head that scores whole texts"; "give it one with `tenon train`");
    }
    let stored = meaning.as_ref().and_then(|meaning| meaning.task);
    let clues = Clues { named: task, stored, loss: options.loss.as_ref(), class_axis: options.class_axis };
    let Found { mut goal, scores, census } = Found::of(intake, samples, clues, watch)?;
    match (&meaning, &mut goal) {
        (Some(meaning), goal) => meaning.rename(goal, &scores, census.is_none(), watch)?,
        (None, Goal::Classes(names, _)) => *names = numbered(scores.classes()),
        (None, _) => {}
    }
    let mut reader = Reader::new(intake, &goal.applied(samples)?, options.batch_size.unwrap_or(BATCH_SIZE));
    reader.counted = census.map(|census| census.samples);
    let mut judge = Judge::new(goal, scores, options.loss.clone(), compute!(options));
    judge.thresholds = meaning.unwrap_or_default().thresholds_for(judge.thresholds.len());
    Ok((judge, reader))
}
