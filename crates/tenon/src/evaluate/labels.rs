//! The figures of labels that hold or don't, each by itself.

use serde_json::{Value, json};

use super::metrics::{ClassScore, Evaluation, mean};
use crate::task::{Scores, USUAL_THRESHOLD};

/// With fewer samples for or against a label, the best threshold on them is luck.
const MIN_EXAMPLES: usize = 5;

/// Each sample's score for one label, and whether the label holds.
pub(crate) type Ranked = Vec<(f32, bool)>;

/// How a model did on one label.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LabelScore {
    /// Its name, and its counts at the threshold.
    pub counts: ClassScore,
    /// The probability from which it is taken to hold.
    pub threshold: f64,
    /// The area under its ROC curve, unless it holds for all samples or for none.
    pub auroc: Option<f64>,
}

impl LabelScore {
    fn of(name: &str, ranked: &Ranked, threshold: f64, scores: &Scores) -> Self {
        let mut counts = ClassScore { name: name.into(), ..ClassScore::default() };
        for &(score, holds) in ranked {
            let is_chosen = f64::from(scores.chance(score)) >= threshold;
            counts.samples += usize::from(holds);
            counts.chosen += usize::from(is_chosen);
            counts.correct += usize::from(holds && is_chosen);
        }
        Self { counts, threshold, auroc: auroc(ranked.clone()) }
    }

    pub(super) fn to_json(&self) -> Value {
        let mut json = self.counts.to_json();
        (json["auroc"], json["f1"], json["threshold"]) =
            (json!(self.auroc), json!(self.counts.f1()), json!(self.threshold));
        json
    }
}

impl Evaluation {
    /// Fills in the figures of each label, and their means.
    pub(crate) fn score_labels(
        &mut self,
        names: &[String],
        ranked: &[Ranked],
        thresholds: &[f64],
        scores: &Scores,
    ) {
        let labels = names.iter().zip(ranked).zip(thresholds);
        self.labels = labels
            .map(|((name, ranked), &threshold)| LabelScore::of(name, ranked, threshold, scores))
            .collect();
        self.auroc = mean(self.labels.iter().filter_map(|label| label.auroc));
        self.f1 = mean(self.labels.iter().filter_map(|label| label.counts.f1()));
    }
}

/// The chance that a positive sample scores above a negative one; a tie counts as half.
pub(super) fn auroc(mut ranked: Ranked) -> Option<f64> {
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut wins, mut positives, mut negatives) = (0.0, 0.0, 0.0);
    for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
        let yes = tied.iter().filter(|(_, is_positive)| *is_positive).count() as f64;
        let no = tied.len() as f64 - yes;
        wins += yes * (negatives + no / 2.0);
        (positives, negatives) = (positives + yes, negatives + no);
    }
    (positives * negatives > 0.0).then(|| wins / (positives * negatives))
}

/// The threshold with the highest F1, given each sample's probability. The usual one stands unless it is beaten.
pub(crate) fn best_threshold(mut chances: Ranked) -> f64 {
    let positives = chances.iter().filter(|(_, holds)| *holds).count();
    if positives.min(chances.len() - positives) < MIN_EXAMPLES {
        return USUAL_THRESHOLD;
    }
    chances.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut correct, mut best) = (0, (0.0, false, USUAL_THRESHOLD));
    for (at, pair) in chances.windows(2).enumerate() {
        let (last_in, first_out) = (f64::from(pair[0].0), f64::from(pair[1].0));
        correct += usize::from(pair[0].1);
        let is_usual = first_out < USUAL_THRESHOLD && USUAL_THRESHOLD <= last_in;
        let f1 = 2.0 * correct as f64 / (positives + at + 1) as f64;
        if last_in > first_out && (f1, is_usual) > (best.0, best.1) {
            best = (f1, is_usual, if is_usual { USUAL_THRESHOLD } else { last_in.midpoint(first_out) });
        }
    }
    best.2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_count_half() {
        assert_eq!(auroc(vec![(0.1, false), (0.4, true), (0.4, false), (0.8, true)]), Some(0.875));
        assert_eq!(auroc(vec![(0.1, true)]), None);
    }

    #[test]
    fn a_threshold_moves_only_for_a_gain_on_enough_samples() {
        // The probability of the negatives, that of the positives, how many of each, and the threshold.
        for (no, yes, count, expected) in
            [(0.125, 0.375, 5, 0.25), (0.125, 0.375, 4, 0.5), (0.125, 0.625, 5, 0.5)]
        {
            assert_eq!(best_threshold([(no, false), (yes, true)].repeat(count)), expected);
        }
    }
}
