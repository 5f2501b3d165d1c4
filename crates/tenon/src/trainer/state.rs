//! A trainer's numbers as named arrays, for a checkpoint.

use std::collections::HashMap;

use serde_json::{Value, json};
use tenon_tensor::{Context, Result, Tensor, error};

use super::Trainer;
use super::variables::{Saved, Variable};

/// What the names of the arrays start with, for weights that were set aside.
const KEPT: &str = "kept";

/// The same for a variable's value, and then for each state of the optimiser.
fn prefix(offset: usize) -> String {
    if offset == 0 { "weights".into() } else { format!("state{offset}") }
}

impl Trainer {
    /// A copy of every weight and running statistic.
    pub(crate) fn set_aside(&self) -> Result<Saved> {
        self.variables.save(self.variables.all())
    }

    pub(crate) fn restore(&mut self, weights: &Saved) -> Result<()> {
        self.latest = None;
        self.variables.restore(weights)
    }

    /// Each variable with the distance from its value's slot to one that a checkpoint holds.
    fn lasting(&self) -> impl Iterator<Item = (&Variable, usize)> {
        let states = self.optimizer.states();
        let parameters =
            self.variables.parameters.iter().flat_map(move |own| (0..=states).map(move |at| (own, at)));
        parameters.chain(self.variables.statistics.iter().map(|own| (own, 0)))
    }

    /// What goes with its [`arrays`](Self::arrays). Those have their axes in the kernels' order, which is noted here.
    pub(crate) fn state(&self) -> Value {
        let moved = self.variables.all().filter(|variable| !variable.order.is_sorted());
        let axes: Value = moved.map(|variable| (&variable.name, json!(variable.order))).collect();
        json!({"steps": self.updates, "axes": axes})
    }

    /// Its weights, its optimiser's state and the weights that were `kept`, copied one at a time.
    pub(crate) fn arrays(&self, kept: Option<&Saved>) -> impl Iterator<Item = Result<(String, Tensor)>> {
        let own = self.lasting().map(|(variable, offset)| {
            Ok((
                format!("{}/{}", prefix(offset), variable.name),
                self.variables.read(variable.slot + offset)?,
            ))
        });
        let kept = kept.into_iter().flat_map(|kept| &kept.0);
        own.chain(
            kept.map(|(slot, value)| {
                Ok((format!("{KEPT}/{}", self.variables.owner(*slot).name), value.clone()))
            }),
        )
    }

    /// Goes on from an earlier [`state`](Self::state) and its arrays. It gives the weights that were kept, if any were.
    pub(crate) fn resume(&mut self, state: &Value, arrays: Vec<(String, Tensor)>) -> Result<Option<Saved>> {
        let steps = state["steps"]
            .as_u64()
            .filter(|&steps| steps < 1 << 48)
            .ok_or_else(|| error!(Input, "it has no count of steps"))?;
        let has_kept = arrays.iter().any(|(name, _)| name.starts_with(KEPT));
        let mut arrays: HashMap<_, _> = arrays.into_iter().collect();
        let mut take = |prefix: &str, variable: &Variable| {
            let name = format!("{prefix}/{}", variable.name);
            let array = arrays.remove(&name).ok_or_else(|| error!(Input, "it lacks the array `{name}`"))?;
            let order: Vec<usize> = serde_json::from_value(state["axes"][&variable.name].clone())
                .unwrap_or_else(|_| (0..array.shape().len()).collect());
            variable.reordered(&self.runtime, &array, &order).at(|| format!("array `{name}`"))
        };
        let own = self
            .lasting()
            .map(|(variable, offset)| Ok((variable.slot + offset, take(&prefix(offset), variable)?)));
        let own = Saved(own.collect::<Result<_>>()?);
        let kept = self
            .variables
            .all()
            .filter(|_| has_kept)
            .map(|variable| Ok((variable.slot, take(KEPT, variable)?)));
        let kept = Saved(kept.collect::<Result<_>>()?);
        self.restore(&own)?;
        (self.updates, self.passes, self.first_pass) = (steps, steps, steps);
        Ok(has_kept.then_some(kept))
    }
}
