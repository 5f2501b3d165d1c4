//! The output that is compared with the targets, and how its numbers become probabilities.

use tenon_model::ClosingKind;
use tenon_program::Value;
use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{Result, ensure, error};

use crate::intake::Intake;
use crate::loss;

/// The output that is compared with the targets.
#[derive(Clone)]
pub(crate) struct Scores {
    pub(crate) name: String,
    /// Its shape for one sample.
    pub(super) sample: Vec<usize>,
    pub(crate) class_axis: i64,
    /// The size of the class axis.
    pub(crate) width: usize,
    pub(crate) closing: Option<ClosingKind>,
    /// Its number of rows, where that is fixed.
    pub(crate) fixed_batch: Option<usize>,
}

impl Scores {
    pub(crate) fn of(intake: &Intake, class_axis: Option<i64>) -> Result<Self> {
        let (name, ty) = intake.scores()?;
        ensure!(!ty.is_empty(), Shape, "the output `{name}` is empty: {ty}");
        let is_squeezed = ty.shape.len() == 1 && intake.fixed_batch == Some(1);
        let sample = ty.shape.get(usize::from(!is_squeezed)..).unwrap_or_default().to_vec();
        let sample = if sample.is_empty() { vec![1] } else { sample };
        let class_axis = match sample.iter().filter(|&&size| size > 1).count() {
            1 => sample
                .iter()
                .position(|&size| size > 1)
                .map(|axis| axis as i64 + 1)
                .filter(|_| sample.len() > 1)
                .or(class_axis),
            _ => class_axis,
        }
        .unwrap_or_else(|| loss::default_class_axis(&intake.model, &name));
        let width = sample[resolve_axis(class_axis, sample.len() + 1)?.saturating_sub(1)];
        let closing = intake.model.closing_activation(&name).map(|closing| closing.kind);
        Ok(Self { name, sample, class_axis, width, closing, fixed_batch: intake.fixed_batch })
    }

    /// The same as a map with a class for each pixel. It must have a height and a width.
    pub(crate) fn as_map(&self, model: &tenon_model::Model) -> Result<Self> {
        let no_map = || {
            error!(Input, "the task is `segment`, but the output `{}` is {:?} for a picture, which is no map of its pixels", self.name, self.sample;
                "start from a model that segments, such as `zoo:unet-resnet18`")
        };
        let head = model.head().ok().map(|head| head.classes);
        let (sample, class_axis) = match self.sample[..] {
            // The axis of a single score is often squeezed away.
            [height, width] => (vec![1, height, width], 1),
            [first, _, last] => {
                let is_first = if head == Some(first) || head == Some(last) {
                    head == Some(first)
                } else {
                    first <= last
                };
                let is_first = if first == last { self.class_axis == 1 } else { is_first };
                (self.sample.clone(), if is_first { 1 } else { -1 })
            }
            _ => return Err(no_map()),
        };
        let width = if class_axis == 1 { sample[0] } else { sample[2] };
        let map = Self { sample, class_axis, width, ..self.clone() };
        if map.cells().is_some_and(|(height, width)| height > 1 && width > 1) {
            Ok(map)
        } else {
            Err(no_map())
        }
    }

    /// The height and width of a map.
    pub(crate) fn cells(&self) -> Option<(usize, usize)> {
        match (&self.sample[..], self.class_axis) {
            (&[_, height, width], 1) | (&[height, width, _], -1) => Some((height, width)),
            _ => None,
        }
    }

    /// A batch of the output, with the axis back that a map of single scores may lack.
    pub(crate) fn with_class_axis<'g>(&self, output: Value<'g>) -> Result<Value<'g>> {
        if self.cells().is_some() && output.rank() == 3 { output.unsqueeze(1) } else { Ok(output) }
    }

    /// The scores of a map of one picture, with those of each cell together. One score becomes two.
    pub(crate) fn by_cell(&self, map: &[f32]) -> Vec<f32> {
        let (width, cells) = (self.width, map.len() / self.width);
        match self.class_axis {
            _ if width == 1 => map.iter().flat_map(|&score| self.no_and_yes(score)).collect(),
            1 => (0..map.len()).map(|at| map[at % width * cells + at / width]).collect(),
            _ => map.to_vec(),
        }
    }

    /// The probabilities of the two classes that one score stands for.
    pub(crate) fn no_and_yes(&self, score: f32) -> [f32; 2] {
        let yes = self.chance(score);
        [1.0 - yes, yes]
    }

    /// The probability that a label holds, from its own score.
    pub(crate) fn chance(&self, score: f32) -> f32 {
        match self.closing {
            Some(ClosingKind::Softmax | ClosingKind::Sigmoid) => score,
            Some(ClosingKind::LogSoftmax) => score.exp(),
            _ => (1.0 + (-score).exp()).recip(),
        }
    }

    /// How many rows of scores a sample has.
    pub(crate) fn positions(&self) -> usize {
        self.sample.iter().product::<usize>() / self.width
    }

    /// How many classes it tells apart: one score stands for two.
    pub(crate) fn classes(&self) -> usize {
        self.width.max(2)
    }

    /// The probability of each class, from one row.
    pub(crate) fn probabilities(&self, row: &[f32]) -> Vec<f32> {
        // A quantised Softmax is not recognised by its nodes, and is a little off.
        let looks_closed =
            || row.iter().all(|&score| score >= 0.0) && (row.iter().sum::<f32>() - 1.0).abs() < 0.02;
        match (row, self.closing) {
            (&[score], _) => self.no_and_yes(score).into(),
            (_, Some(ClosingKind::Softmax | ClosingKind::Sigmoid)) => row.to_vec(),
            (_, None) if looks_closed() && row.len() > 2 => row.to_vec(),
            _ => softmax(row),
        }
    }
}

fn softmax(logits: &[f32]) -> Vec<f32> {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let sum: f32 = logits.iter().map(|logit| (logit - largest).exp()).sum();
    logits.iter().map(|logit| (logit - largest).exp() / sum).collect()
}
