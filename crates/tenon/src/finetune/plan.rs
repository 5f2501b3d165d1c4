//! What fine-tuning is about to do.

use std::fmt;

use serde_json::{Value, json};
use tenon_data::{Augment, Preprocess};
use tenon_model::Head;

use super::{OptimizerKind, norms};
use crate::{CrossEntropy, Loss, Memory, Task};

/// With more classes than this, only the largest and the smallest are shown.
const SHOWN_CLASSES: usize = 24;

/// What fine-tuning is about to do. It displays as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// What the model learns to say.
    pub task: Task,
    /// Each class or label, with the number of training samples that have it.
    pub classes: Vec<(String, usize)>,
    /// The names of the numbers that it learns.
    pub targets: Vec<String>,
    /// The number of training samples.
    pub samples: usize,
    /// The number of validation samples.
    pub validation_samples: usize,
    /// How pictures are prepared.
    pub preprocess: Option<Preprocess>,
    /// The random changes that they get.
    pub augment: Augment,
    /// What is minimised.
    pub loss: Loss,
    /// How gradients change the weights.
    pub optimizer: OptimizerKind,
    /// The learning rate at the end of the warm-up.
    pub lr: f64,
    /// The number of epochs.
    pub epochs: usize,
    /// The samples in a step.
    pub batch_size: usize,
    /// The steps in an epoch.
    pub steps: usize,
    /// How many numbers are trained.
    pub trained: usize,
    /// How many are frozen.
    pub frozen: usize,
    /// How much a step keeps for its backward pass.
    pub memory: Memory,
    /// The bytes that a step needs for its activations and gradients.
    pub working_bytes: usize,
    /// The bytes of the weights, in all their copies, and of the optimiser's state.
    pub weight_bytes: usize,
    /// The bytes of the batches at hand.
    pub data_bytes: usize,
    /// The bytes of the frozen layers' results for all samples, if those are computed once and stored.
    pub feature_bytes: usize,
    pub(super) head: HeadPlan,
    pub(super) ranks: usize,
    /// How texts are prepared.
    pub(super) text: Option<String>,
    /// The standard deviation and the mean of each number, if those are learnt standardised.
    pub(super) units: Vec<(f64, f64)>,
    /// How many groups there are to train on and to validate on.
    pub(super) groups: Option<(usize, usize)>,
    /// The value of masks that counts for nothing.
    pub(super) ignored: Option<String>,
    pub(super) frozen_patterns: Vec<String>,
    /// How many batch norms are restored, and how many of the file's own are re-based.
    pub(super) norms: (usize, usize),
    /// Whether the batch is too small for those that it has or had.
    pub(super) has_frozen_norms: bool,
}

/// What happens to the head.
#[derive(Clone, Debug)]
pub(super) enum HeadPlan {
    Missing,
    /// `is_known` if the model's class names are the data's.
    Kept {
        head: Head,
        is_known: bool,
    },
    Replaced {
        head: Head,
        classes: usize,
    },
    /// After the mean over a text's tokens.
    Added {
        head: Head,
        classes: usize,
    },
}

impl Plan {
    /// Its figures, for programs.
    pub fn to_json(&self) -> Value {
        let head = match self.head {
            HeadPlan::Missing => None,
            HeadPlan::Kept { .. } => Some("kept"),
            HeadPlan::Replaced { .. } => Some("replaced"),
            HeadPlan::Added { .. } => Some("added"),
        };
        json!({
            "task": self.task.to_string(),
            "targets": self.targets,
            "groups": self.groups.map(|(train, validation)| json!({"train": train, "validation": validation})),
            "ignored": self.ignored,
            "samples": self.samples,
            "validation_samples": self.validation_samples,
            "classes": self.classes.iter().map(|(name, _)| name).collect::<Vec<_>>(),
            "counts": self.classes.iter().map(|(_, count)| count).collect::<Vec<_>>(),
            "class_weights": self.class_weights(),
            "preprocess": self.preprocess.map(|preprocess| preprocess.to_string()),
            "text": self.text,
            "augment": self.augment.to_string(),
            "head": head,
            "batch_norms": {"restored": self.norms.0, "rebased": self.norms.1},
            "loss": self.loss.name(),
            "optimizer": self.optimizer.to_string().to_lowercase(),
            "lr": self.lr,
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "ranks": self.ranks,
            "trained": self.trained,
            "frozen": self.frozen,
            "working_bytes": self.working_bytes,
            "weight_bytes": self.weight_bytes,
            "data_bytes": self.data_bytes,
            "feature_bytes": self.feature_bytes,
            "memory": self.memory.to_string(),
        })
    }

    fn class_weights(&self) -> Option<&Vec<f32>> {
        if let Loss::CrossEntropy(CrossEntropy { class_weights, .. }) = &self.loss {
            class_weights.as_ref()
        } else {
            None
        }
    }

    fn class_row(&self) -> Option<String> {
        let shown = |classes: &[(String, usize)]| {
            classes.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
        };
        let mut by_count = self.classes.clone();
        by_count.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        match self.classes.len() {
            0 => None,
            count @ ..=SHOWN_CLASSES => Some(format!("{count}: {}", shown(&self.classes))),
            count => {
                Some(format!("{count}: {}, …, {}", shown(&by_count[..4]), shown(&by_count[count - 4..])))
            }
        }
    }

    fn task_row(&self) -> String {
        let meaning = match self.task {
            Task::Multilabel => "any number of labels for each sample",
            Task::Segment => "a class for each position",
            Task::Regress => "numbers",
            _ => "one class for each sample",
        };
        let ignored = self
            .ignored
            .as_ref()
            .map(|value| format!("; pixels of {value} are ignored (`--ignore` changes it)"));
        format!("{}: {meaning}{}", self.task, ignored.unwrap_or_default())
    }

    fn data_row(&self) -> String {
        let groups = self.groups.map(|(train, validation)| format!("; {train} and {validation} groups"));
        format!(
            "{} samples to train on, {} to validate on{}",
            self.samples,
            self.validation_samples,
            groups.unwrap_or_default()
        )
    }

    fn target_row(&self) -> Option<String> {
        let shown =
            self.targets.iter().enumerate().take(SHOWN_CLASSES).map(|(at, name)| match self.units.get(at) {
                Some(&(spread, mean)) => {
                    let decimals = (2.0 - spread.log10().floor()).max(0.0) as usize;
                    format!("{name} {mean:.decimals$} ± {spread:.decimals$}")
                }
                None => name.clone(),
            });
        let more = if self.targets.len() > SHOWN_CLASSES { ", …" } else { "" };
        (!self.targets.is_empty())
            .then(|| format!("{}: {}{more}", self.targets.len(), shown.collect::<Vec<_>>().join(", ")))
    }

    fn head_row(&self) -> String {
        match &self.head {
            HeadPlan::Missing => "none was found, so the model is trained as it is".into(),
            HeadPlan::Kept { head, .. } => format!("{}: kept, with its {} outputs", head.label, head.classes),
            HeadPlan::Added { head, classes } => {
                format!("added: {classes} outputs from a text's {} pooled features", head.inputs)
            }
            HeadPlan::Replaced { head, classes } => {
                format!(
                    "{}: replaced, {} → {classes} outputs from {} features",
                    head.label, head.classes, head.inputs
                )
            }
        }
    }

    fn norm_row(&self) -> Option<String> {
        match self.norms {
            (0, 0) => self.has_frozen_norms.then(|| {
                format!("frozen, and not restored, below a batch of {} for each process", norms::MIN_BATCH)
            }),
            (restored, 0) => {
                Some(format!("restored after {restored} convolutions, and folded again on saving"))
            }
            (0, rebased) => Some(format!("{rebased} re-based on this data")),
            (restored, rebased) => Some(format!(
                "{rebased} re-based on this data; {restored} restored, and folded again on saving"
            )),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { optimizer, lr, epochs, batch_size, steps, .. } = self;
        let megabytes = |bytes: usize| (bytes as f64 / 1e6).ceil();
        let [working, weights, data, features] =
            [self.working_bytes, self.weight_bytes, self.data_bytes, self.feature_bytes].map(megabytes);
        let frozen = match self.frozen {
            0 => "none frozen".into(),
            frozen => format!("{frozen} frozen ({})", self.frozen_patterns.join(", ")),
        };
        let weighted = if self.class_weights().is_some() {
            ", with the classes weighted to make up for their sizes"
        } else if !self.units.is_empty() {
            ", in standard deviations"
        } else {
            ""
        };
        let rows = [
            ("task", Some(self.task_row())),
            ("data", Some(self.data_row())),
            (if self.task == Task::Multilabel { "labels" } else { "classes" }, self.class_row()),
            ("targets", self.target_row()),
            (
                "pictures",
                self.preprocess.map(|preprocess| format!("{preprocess}; augmented by {}", self.augment)),
            ),
            ("texts", self.text.clone()),
            ("head", Some(self.head_row())),
            ("weights", Some(format!("{} trained, {frozen}", self.trained))),
            (
                "features",
                (features > 0.0)
                    .then(|| format!("the frozen layers run once; their results take {features} MB")),
            ),
            ("ranks", (self.ranks > 1).then(|| format!("{}, which share each batch", self.ranks))),
            ("batch norm", self.norm_row()),
            ("loss", Some(format!("{}{weighted}", self.loss.name()))),
            (
                "schedule",
                Some(format!(
                    "{epochs} × {steps} steps of {batch_size}; {optimizer}, warm-up to {lr:e}, cosine decay"
                )),
            ),
            (
                "memory",
                Some(format!(
                    "{} MB a step at `{}`: {working} working, {weights} for weights and optimiser, {data} for data",
                    megabytes(self.working_bytes + self.weight_bytes + self.data_bytes),
                    self.memory
                )),
            ),
        ];
        let lines = rows.into_iter().filter_map(|(label, text)| Some(format!("{label:<12}{}", text?)));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}
