//! Giving a model the outputs that the targets ask for.

use tenon_model::{ClosingKind, Model};
use tenon_tensor::{Result, Tensor, bail, ensure};

use super::plan::HeadPlan;
use crate::data::Samples;
use crate::task::{Scores, Task, numbered, stored_classes};
use crate::{CrossEntropy, Loss};

/// Classes are weighted once the largest is this many times the smallest.
const SKEW: usize = 3;

/// No class weighs more than this many times another, since a few samples say little.
const MAX_WEIGHT_RATIO: f64 = 50.0;

/// The model with a head that suits `task`, whose classes take the order of a head that is kept.
pub(super) fn fit_outputs(
    model: &Model,
    scores: &Scores,
    task: &mut Task,
    train: &Samples,
    seed: u64,
) -> Result<(Model, HeadPlan)> {
    let (head, stored) =
        (model.head(), stored_classes(model)?.filter(|names| names.len() == scores.classes()));
    let (mut is_known, own) = (false, scores.width);
    let needed = match task {
        Task::Classes(names, counts) => {
            ensure!(counts.iter().filter(|&&count| count > 0).count() > 1, Input, "the training data has only one class";
                "give at least two, such as cat/ and other/");
            let agreed = stored
                .clone()
                .filter(|stored| stored.len() == names.len() && train.with_classes(stored).is_ok());
            let fits_unchanged = head.is_err() && names.len() < own && *names == numbered(names.len());
            is_known = agreed.is_some();
            let has_other_names = stored.is_some() && !is_known && head.is_ok();
            *names = agreed.unwrap_or_else(|| if fits_unchanged { numbered(own) } else { names.clone() });
            (names.len() != scores.classes() || has_other_names).then_some(names.len())
        }
        Task::Positions { classes, .. } => (*classes > own).then_some(*classes),
        Task::Values(len) => (scores.positions() == 1 && *len != own).then_some(*len),
        Task::Quantities(_) => (own != 1).then_some(1),
        Task::Shares | Task::Flags => None,
    };
    let Some(needed) = needed else {
        return Ok((model.clone(), head.map_or(HeadPlan::Missing, |head| HeadPlan::Kept { head, is_known })));
    };
    let head = head.map_err(|error| error.at(format!("the data needs {needed} outputs, not {own}")))?;
    let is_regression = matches!(task, Task::Values(_) | Task::Quantities(_));
    if is_regression && matches!(scores.closing, Some(ClosingKind::Softmax | ClosingKind::LogSoftmax)) {
        bail!(Input, "the targets are {needed} real numbers for each sample, but the model ends in a Softmax over {own} classes";
            "give classes as integers, or cut the model before its Softmax");
    }
    Ok((model.replace_head(needed, seed)?, HeadPlan::Replaced { head, classes: needed }))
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
