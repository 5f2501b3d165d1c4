//! One pass of a model over some samples.

use tenon_program::Value;
use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{DType, Result, Tensor, ensure};

use super::labels::{self, Ranked};
use super::metrics::{self, Evaluation, Tally};
use super::mistakes;
use super::numbers::Errors;
use crate::Loss;
use crate::device::Compute;
use crate::event::{Stage, Watch};
use crate::feeds::NamedFeeds;
use crate::intake::Reader;
use crate::tap::Tap;
use crate::task::{Goal, Scores, USUAL_THRESHOLD, numbered};

/// All that decides how a model is measured, except for the model and the samples.
#[derive(Clone)]
pub(crate) struct Judge {
    pub(crate) goal: Goal,
    pub(crate) scores: Scores,
    pub(crate) loss: Option<Loss>,
    pub(crate) compute: Compute,
    /// One for each label.
    pub(crate) thresholds: Vec<f64>,
    /// For each number, the factor and the offset that bring the model's output to its unit; or none.
    pub(crate) units: Vec<(f64, f64)>,
}

/// An evaluation, with what it takes to compare it to another on the same samples.
#[derive(Clone)]
pub(crate) struct Verdict {
    pub(crate) evaluation: Evaluation,
    /// Each sample's class and whether it was found; none unless a sample has one class.
    pub(crate) outcomes: Vec<(usize, bool)>,
    /// For each label, or for the second of two classes.
    pub(crate) ranked: Vec<Ranked>,
}

/// The sums of a pass so far.
struct Sums {
    samples: usize,
    loss: f64,
    tally: Tally,
    outcomes: Vec<(usize, bool)>,
    ranked: Vec<Ranked>,
    errors: Errors,
    /// For each of a row of numbers.
    errors_of_each: Vec<Errors>,
}

impl Judge {
    pub(crate) fn new(goal: Goal, scores: Scores, loss: Option<Loss>, compute: Compute) -> Self {
        let thresholds = vec![USUAL_THRESHOLD; if let Goal::Flags(names) = &goal { names.len() } else { 0 }];
        Self { goal, scores, loss, compute, thresholds, units: Vec::new() }
    }

    /// A batch's targets as its loss takes them.
    pub(crate) fn encode(&self, targets: &Tensor) -> Result<Tensor> {
        if self.units.is_empty() {
            return self.goal.encode(targets, self.loss.as_ref(), &self.scores);
        }
        let values = targets.to_vec::<f64>()?.into_iter().zip(self.units.iter().cycle());
        let standardised: Vec<_> =
            values.map(|(value, (factor, offset))| (value - offset) / factor).collect();
        Tensor::from_numbers(DType::F32, targets.shape(), standardised)
    }

    pub(crate) fn measure(
        &self,
        model: &tenon_model::Model,
        reader: &Reader,
        watch: Watch,
    ) -> Result<Verdict> {
        self.trial(model)?(reader, Stage::Evaluating, watch)
    }

    /// A function that measures `model`. It keeps the compiled programs from one reader to the next.
    pub(crate) fn trial(
        &self,
        model: &tenon_model::Model,
    ) -> Result<impl FnMut(&Reader, Stage, Watch) -> Result<Verdict>> {
        let mut tap = Tap::new(model, vec![self.scores.name.clone()], self.compute, |values, targets| {
            self.summarise(values[0], targets)
        })?;
        Ok(move |reader: &Reader, stage, watch: Watch| {
            self.pass(reader, stage, watch, |feeds, targets| tap.run(feeds, targets))
        })
    }

    fn pass(
        &self,
        reader: &Reader,
        stage: Stage,
        watch: Watch,
        mut run: impl FnMut(&NamedFeeds, &Tensor) -> Result<Vec<Tensor>>,
    ) -> Result<Verdict> {
        let (mut sums, mut worst) = (self.no_sums(), Vec::new());
        let skipped = reader.for_each(stage, watch, |step| {
            let truth = self.goal.encode(&step.targets, None, &self.scores)?;
            self.check(&truth)?;
            let results = run(&step.feeds, &self.encode(&step.targets)?)?;
            sums.samples += step.len();
            if let Some(loss) = results.get(1) {
                sums.loss += loss.to_vec::<f64>()?[0] * step.len() as f64;
            }
            let scores = results[0].as_slice::<f32>()?;
            self.count(&mut sums, scores, &truth)?;
            let truth = truth.to_vec::<f32>()?;
            let rows =
                scores.chunks((scores.len() / step.len()).max(1)).zip(truth.chunks(truth.len() / step.len()));
            worst.extend(
                step.indices
                    .iter()
                    .zip(rows)
                    .filter_map(|(&index, (scores, truth))| self.mistake(index, scores, truth)),
            );
            mistakes::keep_worst(&mut worst);
            Ok(())
        })?;
        let (names, errors) = (self.goal.names(), sums.errors.finish(String::new()));
        let each = sums.errors_of_each.iter().zip(names);
        let mut evaluation = Evaluation {
            task: Some(self.goal.task()),
            samples: sums.samples,
            skipped,
            loss: self.loss.as_ref().map(|_| sums.loss / sums.samples as f64),
            accuracy: sums.tally.finish(self.scores.positions() > 1),
            mae: errors.as_ref().map(|errors| errors.mae),
            rmse: errors.map(|errors| errors.rmse),
            targets: each.filter_map(|(errors, name)| errors.finish(name.clone())).collect(),
            mistakes: worst,
            dataset: reader.dataset().cloned(),
            ..Evaluation::default()
        };
        match self.goal {
            Goal::Flags(_) => evaluation.score_labels(names, &sums.ranked, &self.thresholds, &self.scores),
            _ => evaluation.auroc = sums.ranked.pop().and_then(labels::auroc),
        }
        Ok(Verdict { evaluation, outcomes: sums.outcomes, ranked: sums.ranked })
    }

    fn no_sums(&self) -> Sums {
        let (names, count) = (self.goal.names(), self.scores.classes());
        let (classes, labels, numbers) = match self.goal {
            Goal::Flags(_) => (Vec::new(), names.len(), 0),
            Goal::Values(_) => (Vec::new(), 0, names.len()),
            Goal::Layers => (numbered(2), 0, 0),
            _ => (if names.len() == count { names.to_vec() } else { numbered(count) }, 1, 0),
        };
        Sums {
            samples: 0,
            loss: 0.0,
            tally: Tally::new(classes),
            outcomes: Vec::new(),
            ranked: vec![Vec::new(); labels],
            errors: Errors::default(),
            errors_of_each: vec![Errors::default(); numbers],
        }
    }

    /// The scores of the samples that are no padding, with class numbers' classes last; then the loss.
    fn summarise<'g>(&self, output: Value<'g>, targets: Value<'g>) -> Result<Vec<Value<'g>>> {
        let samples = targets.shape().first().copied().unwrap_or(1);
        let rows = self.scores.fixed_batch.unwrap_or(samples);
        let output = if output.rank() < 2 { output.reshape(&[rows, output.len() / rows])? } else { output };
        ensure!(output.shape()[0] == rows, Shape, "the output is {} for {rows} samples", output.ty(); "it needs a row for each");
        let output = self.scores.with_class_axis(output.narrow(0, 0, samples)?)?;
        let axis = resolve_axis(self.scores.class_axis, output.rank())?;
        let by_class = matches!(self.goal, Goal::Positions { .. });
        let mut results = vec![if by_class { output.move_axis(axis, output.rank() - 1)? } else { output }];
        if let Some(loss) = &self.loss {
            results.push(loss.lower(output, targets, self.scores.class_axis)?.value);
        }
        Ok(results)
    }

    fn check(&self, truth: &Tensor) -> Result<()> {
        let ignore_index = match self.goal {
            Goal::Classes(..) => None,
            Goal::Positions { ignored, .. } => ignored,
            _ => return Ok(()),
        };
        Loss::CrossEntropy(crate::CrossEntropy { ignore_index, ..Default::default() })
            .check_targets(truth, self.scores.classes())
    }

    fn count(&self, sums: &mut Sums, scores: &[f32], truth: &Tensor) -> Result<()> {
        let (width, is_single) = (self.scores.width, self.scores.positions() == 1);
        let has_numbers = matches!(self.goal, Goal::Classes(..) | Goal::Positions { .. });
        ensure!(
            scores.len() == truth.len() * if has_numbers { width } else { 1 },
            Shape, "the targets are {}, which doesn't fit the model's {} outputs for them", truth.ty(), scores.len();
            "give a class number for each row of scores, or numbers of the output's shape"
        );
        match self.goal {
            _ if has_numbers => self.count_classes(sums, scores, truth.to_vec()?),
            Goal::Shares(_) if is_single => {
                let rows = truth.as_slice()?.chunks(width);
                self.count_classes(
                    sums,
                    scores,
                    rows.map(|row| metrics::first_largest(row) as i64).collect(),
                );
            }
            Goal::Flags(_) => {
                let labels = (0..sums.ranked.len()).cycle();
                for ((&score, &flag), label) in scores.iter().zip(truth.as_slice::<f32>()?).zip(labels) {
                    sums.ranked[label].push((score, flag > 0.5));
                }
            }
            Goal::Layers => {
                for (&score, &flag) in scores.iter().zip(truth.as_slice::<f32>()?) {
                    sums.tally.add(&self.scores.no_and_yes(score), usize::from(flag > 0.5));
                }
            }
            _ => self.count_numbers(sums, scores, truth.as_slice()?),
        }
        Ok(())
    }

    fn count_classes(&self, sums: &mut Sums, scores: &[f32], labels: Vec<i64>) {
        let (width, is_single) = (self.scores.width, self.scores.positions() == 1);
        let ignored = if let Goal::Positions { ignored, .. } = self.goal { ignored } else { None };
        for (row, label) in
            scores.chunks(width).zip(labels).filter(|&(_, label)| label >= 0 && Some(label) != ignored)
        {
            let is_right = match *row {
                [score] => sums.tally.add(&self.scores.no_and_yes(score), label as usize),
                _ => sums.tally.add(row, label as usize),
            };
            if is_single {
                sums.outcomes.push((label as usize, is_right));
            }
            if is_single && width <= 2 {
                sums.ranked[0].push((if let [no, yes] = row { yes - no } else { row[0] }, label == 1));
            }
        }
    }

    fn count_numbers(&self, sums: &mut Sums, scores: &[f32], truth: &[f32]) {
        let columns = (0..sums.errors_of_each.len().max(1)).cycle();
        for ((&score, &truth), column) in scores.iter().zip(truth).zip(columns) {
            let (factor, offset) = self.units.get(column).copied().unwrap_or((1.0, 0.0));
            for errors in [&mut sums.errors].into_iter().chain(sums.errors_of_each.get_mut(column)) {
                errors.add(f64::from(score) * factor + offset, truth.into());
            }
        }
    }
}
