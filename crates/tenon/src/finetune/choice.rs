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

/// The part of a verdict that choices rest on.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(super) loss: f64,
    pub(super) merit: f64,
    /// Whether its merit is more than the negated loss.
    pub(super) has_score: bool,
    pub(super) outcomes: Vec<(usize, bool)>,
}

impl Mark {
    pub(super) fn of(verdict: &Verdict) -> Self {
        let has_score = verdict.evaluation.score().is_some();
        Self { loss: loss(verdict), merit: merit(verdict), has_score, outcomes: verdict.outcomes.clone() }
    }

    /// Whether it is worse than `old`, on the same samples, by more than chance explains.
    pub(super) fn is_clearly_worse(&self, old: &Self) -> bool {
        match () {
            () if !self.outcomes.is_empty() => has_lost_ground(&self.outcomes, &old.outcomes),
            () if self.has_score => self.merit < old.merit - SCORE_GAP,
            () => self.loss > LOSS_RATIO * old.loss,
        }
    }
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

/// The marks of a [`Standing`].
#[derive(Clone)]
pub(crate) struct Marks {
    pub(super) training: Mark,
    pub(super) validation: Option<Mark>,
}

impl Marks {
    pub(super) fn of(standing: &Standing) -> Self {
        Self {
            training: Mark::of(&standing.training),
            validation: standing.validation.as_ref().map(Mark::of),
        }
    }

    fn main(&self) -> &Mark {
        self.validation.as_ref().unwrap_or(&self.training)
    }

    /// Whether the epoch that came to `new` is kept, where these are the best so far; they follow it if it is better.
    ///
    /// The latest epoch that is not clearly worse than the best is kept: of two that can't be told apart, the one
    /// that has trained for longer is the better bet. `first_loss` is from before anything was fitted.
    pub(super) fn admits(&mut self, new: Self, first_loss: f64) -> bool {
        let (now, before) = (&new.training, &self.training);
        // A handful of validation samples can't show even this.
        let is_wrecked =
            now.loss > first_loss || !now.outcomes.is_empty() && now.merit < WRECKED * before.merit;
        if is_wrecked && new.main().merit <= self.main().merit {
            return false;
        }
        // Without a validation set, fitting the training samples less closely is no fault.
        let is_worse =
            (new.validation.is_some() || now.outcomes.is_empty()) && new.main().is_clearly_worse(self.main());
        if new.main().merit >= self.main().merit {
            *self = new;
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
