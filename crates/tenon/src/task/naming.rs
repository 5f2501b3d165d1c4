//! Bringing the names that some data has into line with those of a model that is measured on it.

use tenon_data::Legend;
use tenon_tensor::{Result, bail, ensure};

use super::meaning::names_key;
use super::{Goal, Meaning, Scores, numbered};
use crate::event::{Event, Watch};

impl Meaning {
    /// Gives `goal` the model's names, in the order of its output. Bare arrays are not `is_named`.
    pub(crate) fn rename(
        &self,
        goal: &mut Goal,
        scores: &Scores,
        is_named: bool,
        watch: Watch,
    ) -> Result<()> {
        let (task, key) = (goal.task(), names_key(Some(goal.task())));
        let stored = self.names.clone().filter(|_| names_key(self.task) == key);
        let fitting = |count: usize| stored.clone().filter(|stored| stored.len() == count);
        match goal {
            Goal::Classes(names, _) => {
                *names = agreed(stored, scores.classes(), names, ("classes", key), watch)?
            }
            Goal::Flags(names) | Goal::Values(names) if is_named => {
                let noun = if task == crate::Task::Regress { "numbers" } else { "labels" };
                if let (Some([own]), [found]) = (stored.as_deref(), &names[..])
                    && !own.eq_ignore_ascii_case(found)
                {
                    watch(Event::Warning(&format!(
                        "the model gives `{own}`, and is measured against `{found}`"
                    )))?;
                }
                *names = agreed(stored, scores.width, names, (noun, key), watch)?;
            }
            Goal::Flags(names) | Goal::Values(names) => {
                *names = fitting(names.len()).unwrap_or_else(|| names.clone())
            }
            Goal::Positions { names, legend, .. } => {
                let count = scores.classes();
                let own = Some(names.clone()).filter(|names| names.len() == count);
                *names = fitting(count).or(own.clone()).unwrap_or_else(|| numbered(count));
                // Masks whose file names the same classes may give them other values.
                let by_name = |found: &Legend| {
                    let own = own.filter(|own| *own != found.names())?;
                    let order = names.iter().map(|name| own.iter().position(|other| other == name));
                    Some(found.reordered(&order.collect::<Option<Vec<_>>>()?))
                };
                *legend = legend
                    .as_ref()
                    .map(|found| by_name(found).unwrap_or_else(|| self.legend_for(count, found)));
            }
            Goal::Shares(_) | Goal::Layers => {}
        }
        Ok(())
    }

    /// How to read masks whose own legend is `found`, for a model of `count` classes.
    fn legend_for(&self, count: usize, found: &Legend) -> Legend {
        match self.legend.as_ref().filter(|own| own.classes() == count) {
            Some(own) => own.clone(),
            None if found.classes() == count => found.clone(),
            None => Legend::numbered(count),
        }
    }
}

/// The names of a model's `count` outputs, given those that it has `stored` under a key and those `found` in the data.
fn agreed(
    stored: Option<Vec<String>>,
    count: usize,
    found: &[String],
    (noun, key): (&str, &str),
    watch: Watch,
) -> Result<Vec<String>> {
    if let Some(stored) = stored {
        ensure!(stored.len() == count, Model, "the model stores {} names, but scores {count} {noun}", stored.len();
            "correct or remove the metadata `{key}`");
        return Ok(stored);
    }
    let positions = numbered(count);
    if found == positions || found.len() < count && found.iter().all(|name| positions.contains(name)) {
        return Ok(positions);
    }
    if found.len() != count {
        let other = if noun == "classes" {
            "a folder for each of its own, empty if need be"
        } else {
            "a column for each of its own"
        };
        bail!(Input, "the model scores {count} {noun} and stores no names for them, but the data has {}", found.len();
            "fine-tune it on these {noun} with `tenon train`, or give {other}");
    }
    let shown = found.iter().take(3).map(String::as_str).collect::<Vec<_>>().join(", ");
    let (more, order) =
        (if count > 3 { ", …" } else { "" }, if found.is_sorted() { "sorted" } else { "the data's" });
    if count > 1 {
        watch(Event::Note(&format!(
            "the model stores no class names; assuming that its outputs are in {order} order: {shown}{more}"
        )))?;
    }
    Ok(found.to_vec())
}
