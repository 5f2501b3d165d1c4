//! The samples that a model got most wrong.

use super::Judge;
use super::metrics::first_largest;
use crate::task::Goal;
use crate::text::units::{figure, percent};

/// How many are kept.
const WORST: usize = 24;

#[derive(Clone, Debug)]
pub(crate) struct Mistake {
    /// Its position in the dataset.
    pub(crate) index: usize,
    pub(crate) expected: String,
    pub(crate) found: String,
    severity: f64,
}

/// Leaves the worst of `mistakes`, in order.
pub(super) fn keep_worst(mistakes: &mut Vec<Mistake>) {
    mistakes.sort_by(|a, b| b.severity.total_cmp(&a.severity).then(a.index.cmp(&b.index)));
    mistakes.truncate(WORST);
}

impl Judge {
    /// What is wrong with one sample's `scores`, if anything.
    pub(super) fn mistake(&self, index: usize, scores: &[f32], truth: &[f32]) -> Option<Mistake> {
        let (severity, expected, found) = match self.goal {
            Goal::Classes(..) if truth.len() == 1 => self.wrong_class(scores, truth[0] as usize)?,
            Goal::Flags(_) => self.wrong_label(scores, truth)?,
            Goal::Values(_) => self.wrong_number(scores, truth)?,
            Goal::Positions { ignored, .. } => self.wrong_positions(scores, truth, ignored)?,
            _ => return None,
        };
        Some(Mistake { index, expected, found, severity })
    }

    fn name(&self, at: usize) -> String {
        self.goal.names().get(at).cloned().unwrap_or_else(|| at.to_string())
    }

    fn wrong_class(&self, scores: &[f32], class: usize) -> Option<(f64, String, String)> {
        let chances = self.scores.probabilities(scores);
        let (chosen, own) = (first_largest(&chances), f64::from(*chances.get(class)?));
        let found = || format!("{} {}", self.name(chosen), percent(chances[chosen].into()));
        (chosen != class).then(|| (-own, self.name(class), found()))
    }

    /// The label that it is surest and wrong about.
    fn wrong_label(&self, scores: &[f32], truth: &[f32]) -> Option<(f64, String, String)> {
        let labels = scores.iter().zip(truth).zip(&self.thresholds).enumerate();
        let wrong = labels.filter_map(|(at, ((&score, &flag), &threshold))| {
            let (chance, holds) = (f64::from(self.scores.chance(score)), flag > 0.5);
            ((chance >= threshold) != holds).then_some(((chance - f64::from(holds)).abs(), at, chance, holds))
        });
        let (gap, at, chance, holds) = wrong.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let name = self.name(at);
        Some((
            gap,
            if holds { name.clone() } else { format!("not {name}") },
            format!("{name} {}", percent(chance)),
        ))
    }

    /// The number that is furthest off.
    fn wrong_number(&self, scores: &[f32], truth: &[f32]) -> Option<(f64, String, String)> {
        let numbers = scores.iter().zip(truth).enumerate().map(|(at, (&score, &truth))| {
            let (factor, offset) = self.units.get(at).copied().unwrap_or((1.0, 0.0));
            let found = f64::from(score) * factor + offset;
            ((found - f64::from(truth)).abs() / factor, at, found)
        });
        let (gap, at, found) = numbers.max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some((gap, format!("{} {}", self.name(at), truth[at]), figure(found)))
    }

    /// The two classes that it confuses at the most positions.
    fn wrong_positions(
        &self,
        scores: &[f32],
        truth: &[f32],
        ignored: Option<i64>,
    ) -> Option<(f64, String, String)> {
        let mut counts = std::collections::BTreeMap::<_, usize>::new();
        for (row, &class) in scores.chunks(self.scores.width).zip(truth) {
            let chosen = if let [score] = row {
                usize::from(self.scores.chance(*score) > 0.5)
            } else {
                first_largest(row)
            };
            if class >= 0.0 && chosen != class as usize && Some(class as i64) != ignored {
                *counts.entry((class as usize, chosen)).or_default() += 1;
            }
        }
        let share = counts.values().sum::<usize>() as f64 / truth.len() as f64;
        let ((class, chosen), _) = counts.into_iter().max_by_key(|&(_, count)| count)?;
        Some((share, self.name(class), format!("{}; {} is wrong in all", self.name(chosen), percent(share))))
    }
}
