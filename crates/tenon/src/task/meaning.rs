//! What a model's metadata says its output means.

use tenon_data::metadata::{CLASSES, MASK_PREFIX, TARGETS, TASK, THRESHOLDS, decode_names, encode_classes};
use tenon_data::{DataOptions, Ignore, Legend, Task};
use tenon_model::Model;
use tenon_tensor::{Context, Result, error};

use super::Goal;

/// The probability from which a label holds, until one has been chosen for it.
pub(crate) const USUAL_THRESHOLD: f64 = 0.5;

#[derive(Clone, Default)]
pub(crate) struct Meaning {
    pub(crate) task: Option<Task>,
    /// Of its classes, labels or numbers, in the order of the output.
    pub(crate) names: Option<Vec<String>>,
    /// One for each label, or none.
    pub(crate) thresholds: Vec<f64>,
    pub(crate) legend: Option<Legend>,
}

impl crate::Model {
    /// The names of its classes or labels in its metadata, in the order of its output.
    pub fn classes(&self) -> Result<Option<Vec<String>>> {
        stored_classes(&self.0)
    }

    /// What it was trained for, if its metadata says.
    pub fn task(&self) -> Result<Option<Task>> {
        Ok(Meaning::of(&self.0)?.task)
    }
}

fn stored_classes(model: &Model) -> Result<Option<Vec<String>>> {
    model.metadata(CLASSES).map(|text| decode_names(CLASSES, text)).transpose()
}

pub(super) fn names_key(task: Option<Task>) -> &'static str {
    if task == Some(Task::Regress) { TARGETS } else { CLASSES }
}

impl Meaning {
    pub(crate) fn of(model: &Model) -> Result<Self> {
        let task =
            model.metadata(TASK).map(str::parse).transpose().at(|| format!("the metadata `{TASK}`"))?;
        let names =
            model.metadata(names_key(task)).map(|text| decode_names(names_key(task), text)).transpose()?;
        let thresholds = model.metadata(THRESHOLDS).map_or(Ok(Vec::new()), serde_json::from_str).map_err(
            |_| error!(Model, "the metadata `{THRESHOLDS}` is not a list of numbers"; "correct or remove it"),
        )?;
        Ok(Self { task, names, thresholds, legend: Legend::from_metadata(|key| model.metadata(key))? })
    }

    /// What `model` means once it is trained for `goal`. It keeps what it knows of the same outputs.
    pub(crate) fn for_goal(goal: &Goal, model: &Model) -> Self {
        let (own, task) = (Self::of(model).unwrap_or_default(), Some(goal.task()));
        let has_classes = matches!(goal, Goal::Classes(..)) || goal.has_masks();
        let names = match goal.has_names() || has_classes {
            true => Some(goal.names().to_vec()),
            false => own.names.clone().filter(|_| names_key(own.task) == names_key(task)),
        };
        let legend = if let Goal::Positions { legend, .. } = goal { legend.clone() } else { None };
        let thresholds = if (own.task, &own.names) == (task, &names) { own.thresholds } else { Vec::new() };
        Self { task, names, thresholds, legend }
    }

    /// `model` with this meaning in place of its own.
    pub(crate) fn stored_in(&self, model: &Model) -> Model {
        let pairs = [
            self.task.map(|task| (TASK.into(), task.to_string())),
            self.names.as_ref().map(|names| (names_key(self.task).into(), encode_classes(names))),
            (!self.thresholds.is_empty()).then(|| (THRESHOLDS.into(), format!("{:?}", self.thresholds))),
        ];
        let legend = self.legend.iter().flat_map(Legend::to_metadata);
        Self::erased(model).with_metadata(pairs.into_iter().flatten().chain(legend))
    }

    /// `model` without any, for when its output has become another.
    pub(crate) fn erased(model: &Model) -> Model {
        let is_stale =
            |key: &&str| [TASK, CLASSES, TARGETS, THRESHOLDS].contains(key) || key.starts_with(MASK_PREFIX);
        let stale = model.metadata_entries().map(|(key, _)| key).filter(is_stale);
        stale.fold(model.clone(), |model, key| model.without_metadata(key))
    }

    /// Its thresholds, if they are for so many labels.
    pub(crate) fn thresholds_for(&self, count: usize) -> Vec<f64> {
        if self.thresholds.len() == count { self.thresholds.clone() } else { vec![USUAL_THRESHOLD; count] }
    }

    /// `options`, with what they leave open as it was for the data that the model learnt from.
    pub(crate) fn reading(&self, options: &DataOptions) -> DataOptions {
        let mut options = options.clone();
        options.task = options.task.or(self.task);
        options.expected = self.names.clone().unwrap_or_default();
        if let (Ignore::Usual, Some(legend)) = (options.ignore, &self.legend) {
            options.ignore = legend.reading();
        }
        options
    }
}
