//! The figures that say how well a model does.

use serde_json::{Value, json};
use tenon_data::{Broken, Dataset, Task};

use super::{LabelScore, Mistake, TargetScore};

/// With more classes than this, a confusion matrix is too large to be of use.
const MAX_CONFUSION: usize = 2048;

/// How a model did on some data.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Evaluation {
    /// What was measured, unless that was several outputs.
    pub task: Option<Task>,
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
    /// The root of their mean squared error.
    pub rmse: Option<f64>,
    /// The same for each of a row of numbers.
    pub targets: Vec<TargetScore>,
    /// The area under the ROC curve, for two classes; for labels, its mean over them.
    pub auroc: Option<f64>,
    /// The labels' mean F1, each at its threshold.
    pub f1: Option<f64>,
    /// The same for each label.
    pub labels: Vec<LabelScore>,
    /// For a score near chance: what would be better.
    pub advice: Option<String>,
    /// For a trainer with losses by name: each output's own figures, with its loss before its weight.
    pub outputs: Vec<(String, Evaluation)>,
    /// The worst first.
    pub(crate) mistakes: Vec<Mistake>,
    /// What those are positions in.
    pub(crate) dataset: Option<Dataset>,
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
    /// Likewise, their mean Dice coefficient.
    pub dice: Option<f64>,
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

    /// The harmonic mean of those two. For pixels it is called the Dice coefficient.
    pub fn f1(&self) -> Option<f64> {
        share(2 * self.correct, self.samples + self.chosen)
    }

    /// The intersection over union of its samples and the choices of it.
    pub fn iou(&self) -> Option<f64> {
        share(self.correct, self.samples + self.chosen - self.correct)
    }

    pub(super) fn to_json(&self) -> Value {
        json!({"class": self.name, "samples": self.samples, "recall": self.recall(), "precision": self.precision()})
    }
}

impl Evaluation {
    /// What `tenon eval --json` prints.
    pub fn to_json(&self) -> Value {
        let mut json = self.headline();
        if let Some(task) = self.task {
            json["task"] = task.to_string().into();
        }
        if let Some(Accuracy { per_class, confusion, miou, .. }) = &self.accuracy {
            let class = |class: &ClassScore| {
                let mut json = class.to_json();
                if miou.is_some() {
                    (json["iou"], json["dice"]) = (json!(class.iou()), json!(class.f1()));
                }
                json
            };
            json["classes"] = per_class.iter().map(|class| &*class.name).collect();
            json["confusion"] = json!(confusion);
            json["per_class"] = per_class.iter().map(class).collect();
        }
        if !self.labels.is_empty() {
            json["classes"] = self.labels.iter().map(|label| &*label.counts.name).collect();
            json["per_class"] = self.labels.iter().map(LabelScore::to_json).collect();
        }
        if !self.targets.is_empty() {
            json["per_target"] = self.targets.iter().map(TargetScore::to_json).collect();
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
            ("dice", accuracy.and_then(|accuracy| accuracy.dice)),
            ("auroc", self.auroc),
            ("f1", self.f1),
            ("mae", self.mae),
            ("rmse", self.rmse),
        ];
        let known = figures.into_iter().filter_map(|(key, figure)| Some((key, figure?.into())));
        let json = [("samples", Value::from(self.samples))].into_iter().chain(known).collect();
        self.with_outputs(json, Self::headline)
    }

    /// As much as a [`headline`](Self::headline) tells.
    pub(crate) fn from_headline(json: &Value) -> Self {
        let figure = |key: &str| json[key].as_f64();
        let accuracy =
            figure("top1").zip(figure("top5")).zip(figure("balanced")).map(|((top1, top5), balanced)| {
                Accuracy {
                    top1,
                    top5,
                    balanced,
                    miou: figure("miou"),
                    dice: figure("dice"),
                    ..Accuracy::default()
                }
            });
        let [loss, auroc, f1, mae, rmse] = ["loss", "auroc", "f1", "mae", "rmse"].map(figure);
        let samples = json["samples"].as_u64().unwrap_or(0) as usize;
        Self { samples, loss, accuracy, auroc, f1, mae, rmse, ..Self::default() }
    }

    /// The fraction that sums up its task, and what that is called. Numbers have none.
    pub(crate) fn score(&self) -> Option<(&'static str, f64)> {
        match &self.accuracy {
            Some(Accuracy { miou: Some(miou), .. }) => Some(("mean IoU", *miou)),
            Some(accuracy) => Some(("top-1", accuracy.top1)),
            None => Some(("mean AUROC", self.auroc?)),
        }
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
        Some(Accuracy {
            top1: share(classes().map(|class| class.correct).sum(), total)?,
            top5: share(self.among_five, total)?,
            balanced: mean(classes().filter_map(ClassScore::recall))?,
            miou: mean(classes().filter_map(ClassScore::iou)).filter(|_| with_miou),
            dice: mean(classes().filter_map(ClassScore::f1)).filter(|_| with_miou),
            ..self.accuracy
        })
    }
}

pub(super) fn first_largest(scores: &[f32]) -> usize {
    (0..scores.len()).fold(0, |best, class| if scores[class] > scores[best] { class } else { best })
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
    }
}
