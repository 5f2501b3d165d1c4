//! What bare arrays of targets ask of a model.

use std::collections::BTreeMap;

use tenon_data::Task;
use tenon_model::ClosingKind;
use tenon_tensor::{Result, Tensor, bail};

use super::{Goal, Scores, numbered};
use crate::event::{Stage, Watch};
use crate::intake::Reader;
use crate::loss::is_alike;

/// Whole numbers beyond this are quantities, not classes.
const MAX_CLASSES: f64 = (1 << 20) as f64;

/// What masks of 8 bits mark their unlabelled pixels with.
const VOID: i64 = 255;

/// What a pass over the targets found.
pub(crate) struct Census {
    pub(crate) samples: usize,
    pub(crate) batches: usize,
    /// The shape of the first sample's target.
    shape: Vec<usize>,
    is_float: bool,
    /// How often each value comes, while all are whole and small.
    whole: Option<BTreeMap<i64, usize>>,
    are_fractions: bool,
    sum_to_one: bool,
}

impl Census {
    pub(crate) fn of(reader: &Reader, watch: Watch) -> Result<Self> {
        let (shape, whole) = (Vec::new(), Some(BTreeMap::new()));
        let mut census = Self {
            samples: 0,
            batches: 0,
            shape,
            is_float: false,
            whole,
            are_fractions: true,
            sum_to_one: true,
        };
        reader
            .for_each(Stage::Reading, watch, |step| census.add(&step.targets, step.len(), &step.indices))?;
        Ok(census)
    }

    fn add(&mut self, targets: &Tensor, samples: usize, indices: &[usize]) -> Result<()> {
        if self.batches == 0 {
            self.shape = targets.shape().get(1..).unwrap_or_default().to_vec();
            self.is_float = targets.dtype().is_float();
        }
        self.samples += samples;
        self.batches += 1;
        let values = targets.to_vec::<f64>()?;
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let row = at / (values.len() / samples);
            let row = indices.get(row).copied().unwrap_or(self.samples - samples + row);
            bail!(Input, "some targets are NaN or infinite, first that of sample {row}"; "remove those samples");
        }
        self.are_fractions &= values.iter().all(|value| (0.0..=1.0).contains(value));
        self.sum_to_one &=
            values.chunks(values.len() / samples).all(|row| (row.iter().sum::<f64>() - 1.0).abs() < 1e-3);
        self.whole.take_if(|_| values.iter().any(|value| value.fract() != 0.0 || value.abs() > MAX_CLASSES));
        if let Some(counts) = &mut self.whole {
            values.iter().for_each(|&value| *counts.entry(value as i64).or_default() += 1);
        }
        Ok(())
    }

    /// What the targets are. Where they could be several things, `task` decides.
    pub(super) fn goal(&self, scores: &Scores, task: Option<Task>, ignored: Option<i64>) -> Goal {
        let (len, is_row) = (self.shape.iter().product::<usize>(), scores.positions() == 1);
        let whole = self.whole.as_ref();
        let range =
            whole.and_then(|counts| Some((*counts.first_key_value()?.0, *counts.last_key_value()?.0)));
        let is_class =
            |most: i64| !self.is_float || most < scores.classes() as i64 || task == Some(Task::Classify);
        let (fits, values) =
            (is_alike(&scores.sample, &self.shape), Goal::Values(numbered(if is_row { len } else { 0 })));
        let are_hot = whole.is_some() && is_row && self.shape.iter().filter(|&&size| size > 1).count() == 1;
        match (task, whole.zip(range)) {
            (Some(Task::Regress), _) => values,
            (Some(Task::Multilabel), _) if self.are_fractions && is_row => Goal::Flags(numbered(len)),
            (_, Some((counts, (0.., most)))) if len == 1 && is_row && is_class(most) && ignored.is_none() => {
                let counts = (0..=most.max(1)).map(|class| counts.get(&class).copied().unwrap_or(0));
                Goal::Classes(numbered(most.max(1) as usize + 1), counts.collect())
            }
            _ if self.are_fractions && (fits || are_hot) => match scores.closing {
                _ if self.sum_to_one && len > 1 && is_row => Goal::Shares(len),
                _ if are_hot => Goal::Flags(numbered(len)),
                Some(ClosingKind::Softmax | ClosingKind::LogSoftmax) => Goal::Shares(scores.width),
                closing if whole.is_none() && closing.is_none() && task != Some(Task::Segment) => values,
                _ if is_row => Goal::Flags(numbered(len)),
                _ => Goal::Layers,
            },
            (_, Some((counts, (least, most))))
                if len == scores.positions() && (!fits || task == Some(Task::Segment)) =>
            {
                let is_void = most == VOID && scores.width <= VOID as usize;
                let ignored = ignored.or((least < 0).then_some(least)).or(is_void.then_some(VOID));
                let last = counts.keys().rfind(|&&class| Some(class) != ignored);
                let names = numbered(last.map_or(0, |&last| (last + 1).max(0) as usize));
                Goal::Positions { names, ignored, legend: None }
            }
            _ => values,
        }
    }

    /// The targets in a few words.
    pub(super) fn describe(&self) -> String {
        let kind = match (self.whole.is_some(), self.are_fractions) {
            (true, true) => "0 or 1",
            (true, false) => "whole numbers",
            (false, _) => "real numbers",
        };
        format!("{kind}, of shape {:?} for each sample", self.shape)
    }
}
