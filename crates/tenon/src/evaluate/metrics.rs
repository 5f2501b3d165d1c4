//! The figures that say how well a model does.

use serde_json::{Value, json};
use tenon_data::Broken;

/// With more classes than this, a confusion matrix is too large to be of use.
const MAX_CONFUSION: usize = 2048;

/// How a model did on some data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evaluation {
    /// How many samples it saw.
    pub samples: usize,
    /// The pictures that could not be read.
    pub skipped: Vec<Broken>,
    /// The mean loss, where one was asked for.
    pub loss: Option<f64>,
    /// For targets that are classes.
    pub accuracy: Option<Accuracy>,
    /// The mean absolute error, for targets that are numbers.
    pub mae: Option<f64>,
    /// The area under the ROC curve, for two classes; for yes-or-no outputs, its mean over them.
    pub auroc: Option<f64>,
    /// For a score near chance: what would be better.
    pub advice: Option<String>,
    /// For a trainer with losses by name: each output's own figures, with its loss before its weight.
    pub outputs: Vec<(String, Evaluation)>,
}

/// How often a model chose the right class, for each sample or for each pixel or token. Scores are fractions.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Accuracy {
    /// The share whose class came first.
    pub top1: f64,
    /// The share whose class was among the first five.
    pub top5: f64,
    /// The mean recall of the classes that have samples.
    pub balanced: f64,
    /// The classes' mean intersection over union, for pixels and tokens.
    pub miou: Option<f64>,
    /// In the order of the model's output.
    pub per_class: Vec<ClassScore>,
    /// A row for each true class, with a count for each chosen one. It is empty above 2,048 classes.
    pub confusion: Vec<Vec<usize>>,
}

/// The counts of one class.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassScore {
    /// Its name.
    pub name: String,
    /// How many are of this class.
    pub samples: usize,
    /// How many the model took for it.
    pub chosen: usize,
    /// How many are both.
    pub correct: usize,
}

fn share(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub(super) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0usize), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / count as f64)
}

impl ClassScore {
    /// The share of its samples that were found.
    pub fn recall(&self) -> Option<f64> {
        share(self.correct, self.samples)
    }

    /// The share of the choices of it that were right.
    pub fn precision(&self) -> Option<f64> {
        share(self.correct, self.chosen)
    }
}

impl Evaluation {
    /// What `tenon eval --json` prints.
    pub fn to_json(&self) -> Value {
        let mut json = self.headline();
        if let Some(Accuracy { per_class, confusion, .. }) = &self.accuracy {
            let class = |class: &ClassScore| json!({"class": class.name, "samples": class.samples, "recall": class.recall(), "precision": class.precision()});
            json["classes"] = per_class.iter().map(|class| &*class.name).collect();
            json["confusion"] = json!(confusion);
            json["per_class"] = per_class.iter().map(class).collect();
        }
        json["skipped"] = self.skipped.len().into();
        json["skipped_files"] = self.skipped.iter().map(|broken| broken.path.to_string_lossy()).collect();
        if let Some(advice) = &self.advice {
            json["advice"] = json!(advice);
        }
        self.with_outputs(json, Self::to_json)
    }

    /// The figures that are single numbers.
    pub(crate) fn headline(&self) -> Value {
        let accuracy = self.accuracy.as_ref();
        let figures = [
            ("loss", self.loss),
            ("top1", accuracy.map(|accuracy| accuracy.top1)),
            ("top5", accuracy.map(|accuracy| accuracy.top5)),
            ("balanced", accuracy.map(|accuracy| accuracy.balanced)),
            ("miou", accuracy.and_then(|accuracy| accuracy.miou)),
            ("auroc", self.auroc),
            ("mae", self.mae),
        ];
        let known = figures.into_iter().filter_map(|(key, figure)| Some((key, figure?.into())));
        let json = [("samples", Value::from(self.samples))].into_iter().chain(known).collect();
        self.with_outputs(json, Self::headline)
    }

    fn with_outputs(&self, mut json: Value, figures: fn(&Self) -> Value) -> Value {
        if !self.outputs.is_empty() {
            json["outputs"] = self.outputs.iter().map(|(name, output)| (name, figures(output))).collect();
        }
        json
    }
}

/// Counts choices of classes.
pub(super) struct Tally {
    accuracy: Accuracy,
    among_five: usize,
}

impl Tally {
    pub(super) fn new(names: Vec<String>) -> Self {
        let side = if names.len() <= MAX_CONFUSION { names.len() } else { 0 };
        let per_class = names.into_iter().map(|name| ClassScore { name, ..ClassScore::default() }).collect();
        Self {
            accuracy: Accuracy { per_class, confusion: vec![vec![0; side]; side], ..Accuracy::default() },
            among_five: 0,
        }
    }

    /// Counts one row of scores, and says whether `label` came first. Of equal scores, the first wins.
    pub(super) fn add(&mut self, scores: &[f32], label: usize) -> bool {
        let (chosen, own) = (first_largest(scores), scores[label]);
        let ahead =
            scores.iter().enumerate().filter(|&(class, &score)| score > own || score == own && class < label);
        self.among_five += usize::from(!own.is_nan() && ahead.count() < 5);
        let Accuracy { per_class, confusion, .. } = &mut self.accuracy;
        per_class[label].samples += 1;
        per_class[chosen].chosen += 1;
        per_class[label].correct += usize::from(chosen == label);
        if let Some(row) = confusion.get_mut(label) {
            row[chosen] += 1;
        }
        chosen == label
    }

    /// `None` if nothing was counted.
    pub(super) fn finish(self, with_miou: bool) -> Option<Accuracy> {
        let classes = || self.accuracy.per_class.iter();
        let total = classes().map(|class| class.samples).sum();
        let overlaps =
            classes().filter_map(|class| share(class.correct, class.samples + class.chosen - class.correct));
        Some(Accuracy {
            top1: share(classes().map(|class| class.correct).sum(), total)?,
            top5: share(self.among_five, total)?,
            balanced: mean(classes().filter_map(ClassScore::recall))?,
            miou: mean(overlaps).filter(|_| with_miou),
            ..self.accuracy
        })
    }
}

pub(super) fn first_largest(scores: &[f32]) -> usize {
    (0..scores.len()).fold(0, |best, class| if scores[class] > scores[best] { class } else { best })
}

/// The chance that a positive sample scores above a negative one; a tie counts as half.
pub(super) fn auroc(mut ranked: Vec<(f32, bool)>) -> Option<f64> {
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut wins, mut positives, mut negatives) = (0.0, 0.0, 0.0);
    for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
        let yes = tied.iter().filter(|(_, is_positive)| *is_positive).count() as f64;
        let no = tied.len() as f64 - yes;
        wins += yes * (negatives + no / 2.0);
        (positives, negatives) = (positives + yes, negatives + no);
    }
    (positives * negatives > 0.0).then(|| wins / (positives * negatives))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_agree_with_sums_by_hand() {
        let mut tally = Tally::new(["a", "b", "c"].map(String::from).into());
        let rows = [
            ([3.0, 1.0, 0.0], 0),
            ([3.0, 1.0, 0.0], 0),
            ([1.0, 1.0, 0.0], 1),
            ([0.0, 2.0, 1.0], 1),
            ([5.0, 0.0, 0.0], 0),
        ];
        assert_eq!(rows.map(|(scores, label)| tally.add(&scores, label)), [true, true, false, true, true]);
        let accuracy = tally.finish(true).unwrap();
        assert_eq!((accuracy.top1, accuracy.top5, accuracy.balanced), (0.8, 1.0, 0.75));
        assert_eq!(accuracy.miou, Some((0.75 + 0.5) / 2.0));
        assert_eq!(accuracy.confusion, [[3, 0, 0], [1, 1, 0], [0, 0, 0]]);
        assert_eq!(auroc(vec![(0.1, false), (0.4, true), (0.4, false), (0.8, true)]), Some(0.875));
        assert_eq!(auroc(vec![(0.1, true)]), None);
    }
}
