//! Giving a model the outputs that the targets ask for.

use tenon_model::{ClosingKind, Model};
use tenon_tensor::{Result, Tensor, ensure};

use super::plan::HeadPlan;
use crate::data::Samples;
use crate::evaluate::Moments;
use crate::event::{Stage, Watch};
use crate::intake::Reader;
use crate::task::{Goal, Meaning, Scores, numbered};
use crate::{CrossEntropy, Loss, Task};

/// Classes are weighted once the largest is this many times the smallest.
const SKEW: usize = 3;

/// No class weighs more than this many times another, since a few samples say little.
const MAX_WEIGHT_RATIO: f64 = 50.0;

/// The model with a head that suits `goal`, whose names take the order of a head that is kept.
///
/// A head that `is_blank` has just been added.
pub(super) fn fit_outputs(
    model: &Model,
    is_blank: bool,
    scores: &Scores,
    goal: &mut Goal,
    train: &Samples,
    seed: u64,
) -> Result<(Model, HeadPlan)> {
    check_variety(goal, train)?;
    let (head, meaning, own) = (model.head(), Meaning::of(model)?, scores.width);
    let is_known = adopt_names(goal, &meaning, scores, train);
    let is_named = goal.has_names() || matches!(goal, Goal::Classes(..));
    let is_for_others = head.is_ok()
        && is_named
        && !is_known
        && meaning.names.as_ref().is_some_and(|names| names.len() == scores.classes() || names.len() == own);
    let has_softmax = matches!(scores.closing, Some(ClosingKind::Softmax | ClosingKind::LogSoftmax));
    let (count, is_row) = (goal.names().len(), scores.positions() == 1);
    let needed = match goal {
        _ if is_blank => Some(count),
        Goal::Classes(names, _) if head.is_err() && count < own && *names == numbered(count) => {
            *names = numbered(own);
            None
        }
        Goal::Classes(..) => (count != scores.classes() || is_for_others).then_some(count),
        Goal::Flags(_) => (count != own || has_softmax || is_for_others).then_some(count),
        Goal::Values(_) => {
            // A classifier's activation would bound the numbers of a table.
            let is_bent = is_named && !is_known && head.as_ref().is_ok_and(|head| !head.is_plain);
            (is_row && (count != own || has_softmax || is_bent || is_for_others)).then_some(count)
        }
        Goal::Positions { legend: Some(_), .. } => (count != scores.classes()).then_some(count),
        Goal::Positions { .. } => (count > scores.classes()).then_some(count),
        Goal::Shares(classes) => (*classes != own).then_some(*classes),
        Goal::Layers => None,
    };
    let Some(needed) = needed else {
        return Ok((model.clone(), head.map_or(HeadPlan::Missing, |head| HeadPlan::Kept { head, is_known })));
    };
    let head = head.map_err(|error| {
        error.at(format!(
            "the data needs a head with {needed} outputs for `{}`, in place of {own}",
            goal.task()
        ))
    })?;
    let replaced = Meaning::erased(&model.replace_head(needed, seed)?);
    let replaced = match goal {
        Goal::Flags(_) | Goal::Values(_) => {
            replaced.without_head_activations(matches!(goal, Goal::Flags(_)))?
        }
        _ => replaced,
    };
    let classes = needed;
    Ok((
        replaced,
        if is_blank { HeadPlan::Added { head, classes } } else { HeadPlan::Replaced { head, classes } },
    ))
}

/// Refuses targets that leave nothing to tell apart.
fn check_variety(goal: &Goal, train: &Samples) -> Result<()> {
    let present = |counts: &[usize]| counts.iter().filter(|&&count| count > 0).count();
    match (goal, train.dataset()) {
        (Goal::Classes(_, counts), _) => {
            ensure!(present(counts) > 1, Input, "the training data has only one class"; "give at least two, such as cat/ and other/");
        }
        (_, Some(masks)) if goal.has_masks() => {
            ensure!(present(&masks.counts()) > 1, Input, "the training masks hold only one class";
                "mark the objects with a value of their own; if that is 255, use `--ignore none`");
        }
        _ => {}
    }
    Ok(())
}

/// Whether the model's outputs are those of `goal`, which then takes their names and their order.
fn adopt_names(goal: &mut Goal, meaning: &Meaning, scores: &Scores, train: &Samples) -> bool {
    let (mut renamed, task) = (goal.clone(), goal.task());
    let (names, count) = match &mut renamed {
        Goal::Classes(names, _) => (names, scores.classes()),
        Goal::Flags(names) | Goal::Values(names) => (names, scores.width),
        Goal::Positions { names, legend, .. } => {
            return meaning.legend.is_some()
                && meaning.legend == *legend
                && meaning.names.as_ref() == Some(names);
        }
        Goal::Shares(_) | Goal::Layers => return false,
    };
    let fits = |stored: &&Vec<String>| stored.len() == count && names.len() == count;
    let Some(stored) = meaning.names.as_ref().filter(fits) else { return false };
    // One number is measured against any other, but is not the same thing to learn.
    let is_another_number = task == Task::Regress && count == 1 && stored != names;
    names.clone_from(stored);
    let agrees = meaning.task.unwrap_or(Task::Classify) == task
        && !is_another_number
        && renamed.applied(train).is_ok();
    if agrees {
        *goal = renamed;
    }
    agrees
}

/// For each of a row of numbers, its standard deviation and its mean in `train`.
pub(super) fn units(train: &Reader, count: usize, watch: Watch) -> Result<Vec<(f64, f64)>> {
    let mut moments = vec![Moments::default(); count];
    let mut add = |targets: &Tensor| -> Result<()> {
        targets
            .to_vec::<f64>()?
            .into_iter()
            .zip((0..count).cycle())
            .for_each(|(value, at)| moments[at].add(value));
        Ok(())
    };
    match train.dataset() {
        Some(dataset) => add(&dataset.targets(&Vec::from_iter(0..dataset.len()))?)?,
        None => drop(train.for_each(Stage::Reading, watch, |step| add(&step.targets))?),
    }
    let unit = |moments: &Moments| {
        (Some(moments.deviation()).filter(|&spread| spread > 0.0).unwrap_or(1.0), moments.mean)
    };
    Ok(moments.iter().map(unit).collect())
}

/// `loss`, weighted by the inverse of `counts` if they are skewed and it has no weights of its own.
pub(super) fn balanced(loss: Loss, counts: &[usize]) -> Loss {
    let present = || counts.iter().copied().filter(|&count| count > 0);
    let is_skewed = present().min().is_some_and(|least| present().any(|count| count >= SKEW * least));
    match loss {
        Loss::CrossEntropy(settings) if settings.class_weights.is_none() && is_skewed => {
            Loss::CrossEntropy(CrossEntropy { class_weights: Some(inverse(counts)), ..settings })
        }
        other => other,
    }
}

/// `loss`, with the weights that `labels` need if it has any.
pub(super) fn rebalanced(mut loss: Loss, labels: &Tensor) -> Result<Loss> {
    if let Loss::CrossEntropy(CrossEntropy { class_weights: Some(weights), .. }) = &mut loss
        && !labels.dtype().is_float()
    {
        let mut counts = vec![0; weights.len()];
        for label in labels.to_vec::<usize>()? {
            counts.get_mut(label).into_iter().for_each(|count| *count += 1);
        }
        *weights = inverse(&counts);
    }
    Ok(loss)
}

fn inverse(counts: &[usize]) -> Vec<f32> {
    let largest = counts.iter().copied().max().unwrap_or(1).max(1) as f64;
    counts.iter().map(|&count| (largest / count as f64).min(MAX_WEIGHT_RATIO) as f32).collect()
}
