//! Which epoch to keep.

use std::collections::HashMap;

use crate::evaluate::Verdict;

/// A gap in accuracy counts once it is this many times its standard error.
const STANDARD_ERRORS: f64 = 1.5;

/// A loss counts as worse once it is this many times another.
const LOSS_RATIO: f64 = 1.02;

/// A mean AUROC or IoU counts as worse once it is this far below another.
const SCORE_GAP: f64 = 0.005;

/// Training has gone wrong if less than this share is left of the accuracy on the training samples.
const WRECKED: f64 = 0.75;

/// How a model did on some of the training samples, and on the validation set.
#[derive(Clone)]
pub(super) struct Standing {
    pub(super) training: Verdict,
    pub(super) validation: Option<Verdict>,
}

impl Standing {
    /// What decides.
    pub(super) fn main(&self) -> &Verdict {
        self.validation.as_ref().unwrap_or(&self.training)
    }
}

pub(super) fn loss(verdict: &Verdict) -> f64 {
    verdict.evaluation.loss.unwrap_or(f64::NAN)
}

/// Higher is better: the balanced accuracy, the mean AUROC or IoU or, for numbers, the negated loss.
pub(super) fn merit(verdict: &Verdict) -> f64 {
    let accuracy = verdict.evaluation.accuracy.as_ref().filter(|_| !verdict.outcomes.is_empty());
    let score = verdict.evaluation.score().map(|(_, score)| score);
    accuracy.map(|accuracy| accuracy.balanced).or(score).unwrap_or(-loss(verdict))
}

/// Whether `new` is worse than `old`, on the same samples, by more than chance explains.
pub(super) fn is_clearly_worse(new: &Verdict, old: &Verdict) -> bool {
    if new.outcomes.is_empty() {
        let has_score = new.evaluation.score().is_some();
        return if has_score {
            merit(new) < merit(old) - SCORE_GAP
        } else {
            loss(new) > LOSS_RATIO * loss(old)
        };
    }
    has_lost_ground(&new.outcomes, &old.outcomes)
}

/// A paired test of the balanced accuracy: only samples on which the two differ add to its noise.
fn has_lost_ground(new: &[(usize, bool)], old: &[(usize, bool)]) -> bool {
    let mut counts = HashMap::<usize, f64>::new();
    new.iter().for_each(|&(class, _)| *counts.entry(class).or_default() += 1.0);
    let changes = new
        .iter()
        .zip(old)
        .map(|(&(class, now), &(_, before))| (f64::from(before) - f64::from(now)) / counts[&class]);
    let (lost, variance) =
        changes.fold((0.0, 0.0), |(sum, squares), change| (sum + change, squares + change * change));
    lost > STANDARD_ERRORS * f64::sqrt(variance)
}

/// Keeps the latest epoch that is not clearly worse than the best. Of two that can't be told apart, the
/// one that has trained for longer is the better bet.
pub(super) struct Choice {
    best: Standing,
    /// On the training samples, before anything was fitted.
    first_loss: f64,
}

impl Choice {
    pub(super) fn new(start: Standing, first_loss: f64) -> Self {
        Self { best: start, first_loss }
    }

    /// Whether the epoch that came to `standing` takes the place of the one that is kept so far.
    pub(super) fn admits(&mut self, standing: &Standing) -> bool {
        let (now, before) = (&standing.training, &self.best.training);
        // A handful of validation samples can't show even this.
        let is_wrecked =
            loss(now) > self.first_loss || !now.outcomes.is_empty() && merit(now) < WRECKED * merit(before);
        if is_wrecked && merit(standing.main()) <= merit(self.best.main()) {
            return false;
        }
        // Without a validation set, fitting the training samples less closely is no fault.
        let is_worse = (standing.validation.is_some() || now.outcomes.is_empty())
            && is_clearly_worse(standing.main(), self.best.main());
        if merit(standing.main()) >= merit(self.best.main()) {
            self.best = standing.clone();
        }
        !is_worse
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_gap_beyond_the_noise_counts() {
        // Samples, those that were lost, those that were gained.
        let cases = [
            (20, 2, 0, false),
            (20, 4, 0, true),
            (200, 22, 18, false),
            (200, 30, 10, true),
            (200, 0, 50, false),
        ];
        for (samples, lost, gained, expected) in cases {
            let old: Vec<_> = (0..samples).map(|at| (at % 2, at < samples - gained)).collect();
            let new: Vec<_> = (0..samples).map(|at| (at % 2, at >= lost)).collect();
            assert_eq!(super::has_lost_ground(&new, &old), expected, "{samples} {lost} {gained}");
        }
    }
}
