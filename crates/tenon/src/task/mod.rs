//! What the targets ask of a model: a class, labels, a class for each position, or numbers.

mod census;
pub(crate) mod detector;
mod meaning;
mod naming;
mod scores;

use tenon_data::{Dataset, IGNORED, Legend, Task, resize_masks};
use tenon_model::ClosingKind;
use tenon_model::Model;
use tenon_tensor::{DType, Result, Tensor, ensure};

pub(crate) use self::census::Census;
pub(crate) use self::meaning::{Meaning, USUAL_THRESHOLD};
pub(crate) use self::scores::Scores;
use crate::data::Samples;
use crate::event::Watch;
use crate::intake::{Intake, Reader};
use crate::{CrossEntropy, Loss};

pub(crate) fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|class| class.to_string()).collect()
}

/// What a sample's target is. It is a [`Task`] with all its particulars.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Goal {
    /// One of these classes, which have these many samples.
    Classes(Vec<String>, Vec<usize>),
    /// A probability for each of so many classes.
    Shares(usize),
    /// Yes or no for each of these labels.
    Flags(Vec<String>),
    /// One of `names` for each pixel or token, unless it is `ignored`. Masks that are files have a `legend`.
    Positions { names: Vec<String>, ignored: Option<i64>, legend: Option<Legend> },
    /// Yes or no for each element of a map.
    Layers,
    /// Real numbers, which have these names unless they are a map or a sequence.
    Values(Vec<String>),
}

/// Some samples as data for a goal, and the output that they are compared with.
pub(crate) struct Found {
    pub(crate) goal: Goal,
    pub(crate) scores: Scores,
    /// Of targets that were only arrays.
    pub(crate) census: Option<Census>,
}

/// What is known of the task before the targets are looked at.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clues<'a> {
    /// The user's word, which holds.
    pub(crate) named: Option<Task>,
    /// What the model was trained for, which settles doubts.
    pub(crate) stored: Option<Task>,
    pub(crate) loss: Option<&'a Loss>,
    pub(crate) class_axis: Option<i64>,
}

impl Found {
    /// Looks at the targets, with a pass over them if they are only arrays.
    pub(crate) fn of(intake: &Intake, samples: &Samples, clues: Clues, watch: Watch) -> Result<Self> {
        let scores = Scores::of(intake, clues.class_axis)?;
        let wants_values = matches!(clues.loss, Some(Loss::Mse | Loss::L1));
        let stored = clues.stored.filter(|_| clues.loss.is_none());
        let Some(dataset) = samples.dataset().filter(|dataset| dataset.task().is_some()) else {
            let census = Census::of(&Reader::new(intake, samples, 256), watch)?;
            let ignored = if let Some(Loss::CrossEntropy(settings)) = clues.loss {
                settings.ignore_index
            } else {
                None
            };
            let goal = census.goal(
                &scores,
                clues.named.or(wants_values.then_some(Task::Regress)).or(stored),
                ignored,
            );
            if let Some(named) = clues.named {
                ensure!(goal.task() == named, Input, "the task is `{named}`, but the targets are {}, and the output is {:?} for one",
                    census.describe(), scores.sample; "{}, or leave the task out", arrays_for(named));
            }
            return Ok(Self { goal, scores, census: Some(census) });
        };
        // With as many outputs as classes, a squared error is one to their one-hot codes.
        let by_loss = (wants_values && dataset.names().len() != scores.width).then_some(Task::Regress);
        let dataset = match clues.named {
            Some(task) => dataset.for_task(task)?,
            None => by_loss
                .or(stored)
                .and_then(|task| dataset.for_task(task).ok())
                .unwrap_or_else(|| dataset.clone()),
        };
        let goal = Goal::of(&dataset);
        Ok(Self { scores: goal.viewed(scores, &intake.model)?, goal, census: None })
    }
}

fn arrays_for(task: Task) -> &'static str {
    match task {
        Task::Classify => "give a class number from 0 for each sample",
        Task::Multilabel => "give a row of 0 and 1 for each sample",
        _ => "give a class number for each pixel or token of the output",
    }
}

impl Goal {
    fn of(dataset: &Dataset) -> Self {
        let names = dataset.names().to_vec();
        match dataset.task() {
            Some(Task::Multilabel) => Self::Flags(names),
            Some(Task::Segment) => {
                Self::Positions { names, ignored: Some(IGNORED), legend: dataset.legend().cloned() }
            }
            Some(Task::Regress) => Self::Values(names),
            _ => Self::Classes(names, dataset.counts()),
        }
    }

    pub(crate) fn task(&self) -> Task {
        match self {
            Self::Classes(..) | Self::Shares(_) => Task::Classify,
            Self::Flags(_) => Task::Multilabel,
            Self::Positions { .. } | Self::Layers => Task::Segment,
            Self::Values(_) => Task::Regress,
        }
    }

    /// Whether its targets are masks that come with pictures.
    pub(crate) fn has_masks(&self) -> bool {
        matches!(self, Self::Positions { legend: Some(_), .. })
    }

    /// The `scores` of `model` as its targets are compared with them.
    pub(crate) fn viewed(&self, scores: Scores, model: &Model) -> Result<Scores> {
        if self.has_masks() { scores.as_map(model) } else { Ok(scores) }
    }

    /// Those of its classes, labels or numbers, in the order of the output.
    pub(crate) fn names(&self) -> &[String] {
        match self {
            Self::Classes(names, _)
            | Self::Flags(names)
            | Self::Positions { names, .. }
            | Self::Values(names) => names,
            Self::Shares(_) | Self::Layers => &[],
        }
    }

    /// Whether its names say more than their positions do.
    pub(crate) fn has_names(&self) -> bool {
        self.names() != numbered(self.names().len())
    }

    /// `samples` with their targets in its form and order.
    pub(crate) fn applied(&self, samples: &Samples) -> Result<Samples> {
        samples.changed(|dataset| match (self, dataset.task()) {
            (_, None) => Ok(dataset.clone()),
            (Self::Positions { names, legend: Some(legend), .. }, _) => {
                dataset.for_task(Task::Segment)?.with_legend(legend, names)
            }
            _ => dataset.for_task(self.task())?.with_classes(self.names()),
        })
    }

    /// The loss that suits it.
    pub(crate) fn loss(&self, scores: &Scores) -> Loss {
        match self {
            _ if self.has_masks() => Loss::CrossEntropyAndDice,
            Self::Classes(..) if scores.closing == Some(ClosingKind::Sigmoid) => Loss::BinaryCrossEntropy,
            Self::Classes(..) | Self::Positions { .. } if scores.width == 1 => Loss::BinaryCrossEntropy,
            Self::Positions { ignored, .. } => {
                Loss::CrossEntropy(CrossEntropy { ignore_index: *ignored, ..CrossEntropy::default() })
            }
            Self::Classes(..) | Self::Shares(_) => Loss::default(),
            Self::Flags(_) | Self::Layers => Loss::BinaryCrossEntropy,
            Self::Values(_) => Loss::Mse,
        }
    }

    /// A batch's targets in the form that `loss` takes for `scores`.
    pub(crate) fn encode(&self, targets: &Tensor, loss: Option<&Loss>, scores: &Scores) -> Result<Tensor> {
        let (takes_numbers, width) = (
            matches!(loss, None | Some(Loss::CrossEntropy(_) | Loss::Dice | Loss::CrossEntropyAndDice)),
            scores.width,
        );
        match self {
            Self::Classes(..) if !takes_numbers && width > 1 => {
                let rows = targets.to_vec::<usize>()?.into_iter();
                let hot = rows.flat_map(|label| (0..width).map(move |class| usize::from(class == label)));
                Tensor::from_numbers(DType::F32, &[targets.len(), width], hot)
            }
            Self::Positions { legend: Some(_), .. } => {
                scores.cells().map_or_else(|| Ok(targets.clone()), |cells| resize_masks(targets, cells))
            }
            // Only cross-entropy can be told which value to ignore.
            &Self::Positions { ignored: Some(own), .. }
                if !matches!(loss, None | Some(Loss::CrossEntropy(_))) =>
            {
                let classes = targets.to_vec::<i64>()?.into_iter();
                Tensor::from_numbers(
                    DType::I64,
                    targets.shape(),
                    classes.map(|class| if class == own { IGNORED } else { class }),
                )
            }
            Self::Classes(..) | Self::Positions { .. } => targets.cast(DType::I64),
            _ => targets.cast(DType::F32),
        }
    }
}
