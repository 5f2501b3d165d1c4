//! Which random changes leave the targets true.

use tenon_data::{Augment, Dataset};
use tenon_tensor::Result;

use super::choice::{self, Mark, Standing};
use super::{LOSS_SAMPLES, Setup, misses_a_number};
use crate::data::Samples;
use crate::evaluate::Verdict;
use crate::event::{Event, Watch};
use crate::intake::Reader;
use crate::task::Goal;

/// Crops make each epoch harder, which only a run of so many gains from.
const MIN_EPOCHS_TO_CROP: usize = 10;

/// Flips are left out if mirroring half of the pictures costs more than this much accuracy, AUROC or R².
const FLIP_COST: f64 = 0.1;

/// A label with fewer samples than this says nothing about flips.
const MIN_SAMPLES: usize = 10;

/// What was `asked` for, or else what suits `goal`. Arrays get none.
pub(super) fn choose(
    asked: Option<Augment>,
    train: &Samples,
    goal: &Goal,
    epochs: usize,
    watch: Watch,
) -> Result<Augment> {
    if asked.is_some() || !train.dataset().is_some_and(Dataset::has_pictures) {
        return train.allowed(asked.unwrap_or_default(), watch);
    }
    let one_sided = train.dataset().and_then(Dataset::one_sided_class);
    if let Some(class) = one_sided {
        watch(Event::Note(&format!(
            "the class `{class}` keeps to one side, so flips are left out (`--augment` overrules this)"
        )))?;
    }
    // A crop moves objects, and mirrors parts of them in at the edge, which changes places, sizes and counts.
    let crop = epochs >= MIN_EPOCHS_TO_CROP && !matches!(goal, Goal::Values(_));
    Ok(Augment { flip: one_sided.is_none(), crop })
}

impl Setup {
    /// Why not to flip, if the targets may depend on left and right, as digits, arrows and places do.
    pub(super) fn case_against_flips(
        &self,
        model: &tenon_model::Model,
        standing: &Standing,
        watch: Watch,
    ) -> Result<Option<&'static str>> {
        if !self.plan.augment.flip || self.plan.epochs == 0 || self.judge.goal.has_masks() {
            return Ok(None);
        }
        let is_large = |reader: &&Reader| reader.len() >= Some(LOSS_SAMPLES / 2);
        let (mut reader, plain) = match (self.validation.as_ref().filter(is_large), &standing.validation) {
            (Some(reader), Some(verdict)) => (reader.clone(), verdict),
            _ => (self.loss_samples(), &standing.training),
        };
        // Such a head can't show what a flip does to that number.
        if misses_a_number(&plain.evaluation) {
            return Ok(Some("mirroring a picture might change its numbers"));
        }
        reader.options.augment = Augment { flip: true, crop: false };
        let mirrored = self.judge.measure(model, &reader, watch)?;
        Ok(has_suffered(&mirrored, plain).then_some("mirrored pictures score clearly worse"))
    }
}

fn has_suffered(mirrored: &Verdict, plain: &Verdict) -> bool {
    if !plain.outcomes.is_empty() {
        return choice::merit(mirrored) < choice::merit(plain) - FLIP_COST
            && Mark::of(mirrored).is_clearly_worse(&Mark::of(plain));
    }
    let figures = |verdict: &Verdict| -> Vec<_> {
        let labels = verdict
            .evaluation
            .labels
            .iter()
            .map(|label| label.auroc.filter(|_| label.counts.samples >= MIN_SAMPLES));
        labels.chain(verdict.evaluation.targets.iter().map(|target| target.r2)).collect()
    };
    let pairs = figures(mirrored).into_iter().zip(figures(plain));
    pairs
        .filter_map(|(mirrored, plain)| mirrored.zip(plain))
        .any(|(mirrored, plain)| mirrored < plain - FLIP_COST)
}
