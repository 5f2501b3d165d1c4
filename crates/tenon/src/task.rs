//! What the targets ask of a model: classes, a class for each position, or numbers.

use std::collections::BTreeMap;

use tenon_data::metadata::{CLASSES, decode_classes};
use tenon_model::ClosingKind;
use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{DType, Result, Tensor, ensure};

use crate::data::Samples;
use crate::event::{Stage, Watch};
use crate::intake::{Intake, Reader};
use crate::loss::{self, is_alike};
use crate::{CrossEntropy, Loss, Model};

/// Whole numbers beyond this are quantities, not classes.
const MAX_CLASSES: f64 = (1 << 20) as f64;

/// What masks of 8 bits mark their unlabelled pixels with.
const VOID: i64 = 255;

impl Model {
    /// The class names in its metadata, in the order of its output.
    pub fn classes(&self) -> Result<Option<Vec<String>>> {
        stored_classes(&self.0)
    }
}

pub(crate) fn stored_classes(model: &tenon_model::Model) -> Result<Option<Vec<String>>> {
    model.metadata(CLASSES).map(decode_classes).transpose()
}

pub(crate) fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|class| class.to_string()).collect()
}

/// The output that is compared with the targets.
#[derive(Clone)]
pub(crate) struct Scores {
    pub(crate) name: String,
    /// Its shape for one sample.
    sample: Vec<usize>,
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
            (&[yes], Some(ClosingKind::Sigmoid)) => vec![1.0 - yes, yes],
            (&[logit], _) => softmax(&[0.0, logit]),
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

/// What a sample's target is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Task {
    /// One of these classes, which have these many samples.
    Classes(Vec<String>, Vec<usize>),
    /// A class number for each pixel or token, below `classes` unless it is `ignored`.
    Positions { classes: usize, ignored: Option<i64> },
    /// A probability for each class.
    Shares,
    /// Yes or no for each output.
    Flags,
    /// So many real numbers.
    Values(usize),
    /// One real number, which the dataset holds as a label: the one at that position.
    Quantities(Vec<f32>),
}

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
        reader.for_each(Stage::Reading, watch, |step| census.add(&step.targets, step.len()))?;
        Ok(census)
    }

    fn add(&mut self, targets: &Tensor, samples: usize) -> Result<()> {
        if self.batches == 0 {
            self.shape = targets.shape().get(1..).unwrap_or_default().to_vec();
            self.is_float = targets.dtype().is_float();
        }
        self.samples += samples;
        self.batches += 1;
        let values = targets.to_vec::<f64>()?;
        ensure!(values.iter().all(|value| value.is_finite()), Input, "some targets are NaN or infinite"; "remove those samples");
        self.are_fractions &= values.iter().all(|value| (0.0..=1.0).contains(value));
        self.sum_to_one &=
            values.chunks(values.len() / samples).all(|row| (row.iter().sum::<f64>() - 1.0).abs() < 1e-3);
        self.whole.take_if(|_| values.iter().any(|value| value.fract() != 0.0 || value.abs() > MAX_CLASSES));
        if let Some(counts) = &mut self.whole {
            values.iter().for_each(|&value| *counts.entry(value as i64).or_default() += 1);
        }
        Ok(())
    }

    fn task(&self, scores: &Scores, wants_values: bool, ignored: Option<i64>) -> Task {
        let len = self.shape.iter().product::<usize>();
        let whole = self.whole.as_ref().filter(|_| !wants_values);
        let range =
            whole.and_then(|counts| Some((*counts.first_key_value()?.0, *counts.last_key_value()?.0)));
        let is_class = |most: i64| !self.is_float || most < scores.classes() as i64;
        match (whole, range) {
            (Some(counts), Some((0.., most)))
                if len == 1 && scores.positions() == 1 && is_class(most) && ignored.is_none() =>
            {
                let counts = (0..=most.max(1)).map(|class| counts.get(&class).copied().unwrap_or(0));
                Task::Classes(numbered(most.max(1) as usize + 1), counts.collect())
            }
            _ if wants_values => Task::Values(len),
            _ if is_alike(&scores.sample, &self.shape) => match (self.are_fractions, scores.closing) {
                (true, _) if self.sum_to_one && len > 1 && scores.positions() == 1 => Task::Shares,
                (true, Some(ClosingKind::Softmax | ClosingKind::LogSoftmax)) => Task::Shares,
                (true, closing) if whole.is_some() || closing.is_some() => Task::Flags,
                _ => Task::Values(len),
            },
            (Some(counts), Some((least, most))) if len == scores.positions() => {
                let is_void = most == VOID && scores.width <= VOID as usize;
                let ignored = ignored.or((least < 0).then_some(least)).or(is_void.then_some(VOID));
                let last = counts.keys().rfind(|&&class| Some(class) != ignored);
                Task::Positions { classes: last.map_or(0, |&last| (last + 1).max(0) as usize), ignored }
            }
            _ => Task::Values(len),
        }
    }
}

impl Task {
    /// Looks at the targets, with a pass over them unless they are a dataset's classes.
    pub(crate) fn of(
        intake: &Intake,
        samples: &Samples,
        scores: &Scores,
        loss: Option<&Loss>,
        watch: Watch,
    ) -> Result<(Self, Option<Census>)> {
        let wants_values = matches!(loss, Some(Loss::Mse | Loss::L1));
        let Some(dataset) = samples.dataset().filter(|dataset| !dataset.classes().is_empty()) else {
            let census = Census::of(&Reader::new(intake, samples, 256), watch)?;
            let ignored =
                if let Some(Loss::CrossEntropy(settings)) = loss { settings.ignore_index } else { None };
            return Ok((census.task(scores, wants_values, ignored), Some(census)));
        };
        let names = dataset.classes();
        let numbers: Option<Vec<f32>> = names.iter().map(|name| name.parse().ok()).collect();
        Ok(match numbers.filter(|_| wants_values && names.len() != scores.width) {
            Some(numbers) => (Self::Quantities(numbers), None),
            None => (Self::Classes(names.to_vec(), dataset.counts()), None),
        })
    }

    /// The loss that suits it.
    pub(crate) fn loss(&self, scores: &Scores) -> Loss {
        match self {
            Self::Classes(..) if scores.width == 1 || scores.closing == Some(ClosingKind::Sigmoid) => {
                Loss::BinaryCrossEntropy
            }
            Self::Positions { ignored, .. } => {
                Loss::CrossEntropy(CrossEntropy { ignore_index: *ignored, ..CrossEntropy::default() })
            }
            Self::Classes(..) | Self::Shares => Loss::default(),
            Self::Flags => Loss::BinaryCrossEntropy,
            Self::Values(_) | Self::Quantities(_) => Loss::Mse,
        }
    }

    /// A batch's targets in the form that `loss` takes, for an output of `width` scores.
    pub(crate) fn encode(&self, targets: &Tensor, loss: Option<&Loss>, width: usize) -> Result<Tensor> {
        let takes_numbers = matches!(loss, None | Some(Loss::CrossEntropy(_) | Loss::Dice));
        match self {
            Self::Classes(..) if !takes_numbers && width > 1 => {
                let rows = targets.to_vec::<usize>()?.into_iter();
                let hot = rows.flat_map(|label| (0..width).map(move |class| usize::from(class == label)));
                Tensor::from_numbers(DType::F32, &[targets.len(), width], hot)
            }
            Self::Classes(..) | Self::Positions { .. } => targets.cast(DType::I64),
            Self::Quantities(values) => Tensor::from_numbers(
                DType::F32,
                targets.shape(),
                targets.to_vec::<usize>()?.into_iter().map(|label| values[label]),
            ),
            _ => targets.cast(DType::F32),
        }
    }
}
