//! Measuring a trainer's weights, on each output that has a loss.

use std::path::Path;

use tenon_data::Dataset;
use tenon_tensor::{Result, ensure};

use super::Trainer;
use crate::ImageOptions;
use crate::data::{Samples, Source};
use crate::evaluate::{self, EvaluateOptions, Evaluation, Judge};
use crate::event::{Event, Watch};
use crate::intake::{Intake, Reader};

/// Some samples, made ready for each of a trainer's losses.
pub(super) struct Exam {
    pub(super) intake: Intake,
    pub(super) judges: Vec<Judge>,
    pub(super) readers: Vec<Reader>,
}

impl Exam {
    pub(super) fn new(
        trainer: &Trainer,
        intake: Intake,
        samples: &Samples,
        batch_size: usize,
        watch: Watch,
    ) -> Result<Self> {
        let prepared = trainer.objective.terms.iter().enumerate().map(|(scored, term)| {
            let options = trainer.evaluate_options(scored, batch_size);
            let intake = Intake { scored, ..intake.clone() };
            trainer.objective.blame(term, evaluate::prepare(&intake, samples, None, &options, watch))
        });
        let (judges, readers) = prepared.collect::<Result<_>>()?;
        Ok(Self { intake, judges, readers })
    }

    /// How the weights do as they are now.
    pub(super) fn measure(&self, trainer: &Trainer, watch: Watch) -> Result<Evaluation> {
        let objective = &trainer.objective;
        let model = trainer.weights_in(&self.intake.model)?;
        let mut outputs = Vec::new();
        for ((judge, reader), term) in self.judges.iter().zip(&self.readers).zip(&objective.terms) {
            let verdict = objective.blame(term, judge.measure(&model, reader, watch))?;
            outputs.push((term.output.clone(), verdict.evaluation));
        }
        let loss = Some(objective.total(outputs.iter().filter_map(|(_, evaluation)| evaluation.loss)));
        let first = outputs[0].1.clone();
        Ok(match objective.is_named {
            true => Evaluation {
                loss,
                outputs,
                samples: first.samples,
                skipped: first.skipped,
                ..Evaluation::default()
            },
            false => Evaluation { loss, ..first },
        })
    }
}

impl Trainer {
    /// As [`Source::open`]. With losses by name, an `.npz` holds an array of targets named as each output.
    pub fn open_data(&self, path: impl AsRef<Path>) -> Result<Source> {
        let (path, outputs) = (path.as_ref(), self.objective.outputs());
        let is_npz = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"));
        if !(is_npz && self.objective.is_named) {
            return Source::open(path);
        }
        match Dataset::open_arrays(path, &outputs) {
            // The targets of a single loss may be `y`, as usual.
            Err(error) if outputs.len() == 1 => Source::open(path).or(Err(error)),
            opened => opened.map(Source::from),
        }
    }

    /// [`evaluate`](crate::evaluate) for the weights as they are now, with the trainer's loss and threads.
    ///
    /// With losses by name, it gives their weighted sum, and the figures of [each output](Evaluation::outputs).
    pub fn evaluate(
        &self,
        data: impl Into<Source>,
        options: &EvaluateOptions,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Evaluation> {
        self.check_has_loss()?;
        let batch_size = options.batch_size.unwrap_or(evaluate::BATCH_SIZE);
        if !self.objective.is_named {
            let own =
                EvaluateOptions { image: options.image.clone(), ..self.evaluate_options(0, batch_size) };
            let mut evaluation = crate::evaluate(&self.model()?, data, &own, watch)?;
            evaluation.loss = Some(self.objective.total(evaluation.loss));
            return Ok(evaluation);
        }
        let source: Source = data.into();
        source.warn(&mut watch)?;
        self.exam(&source.for_evaluation()?, &options.image, batch_size, &mut watch)?
            .measure(self, &mut watch)
    }

    pub(super) fn exam(
        &self,
        samples: &Samples,
        image: &ImageOptions,
        batch_size: usize,
        watch: Watch,
    ) -> Result<Exam> {
        let intake = Intake::for_outputs(self.runtime.model(), self.named_outputs(), samples, image, watch)?;
        Exam::new(self, intake, samples, batch_size, watch)
    }

    /// The outputs that the caller gave losses for by name.
    pub(super) fn named_outputs(&self) -> Vec<String> {
        if self.objective.is_named { self.objective.outputs() } else { Vec::new() }
    }

    pub(super) fn check_has_loss(&self) -> Result<()> {
        ensure!(!self.objective.terms.is_empty(), Input, "the trainer has no loss";
            "give it one, or train with `forward`, `backward` and `update`");
        Ok(())
    }

    fn evaluate_options(&self, term: usize, batch_size: usize) -> EvaluateOptions {
        let term = &self.objective.terms[term];
        EvaluateOptions {
            batch_size: Some(batch_size),
            loss: Some(term.loss.clone()),
            class_axis: Some(term.class_axis),
            threads: Some(self.runtime.backend.threads()),
            device: self.runtime.backend.compute.device,
            image: ImageOptions::default(),
        }
    }
}
