//! What a trainer minimises: a weighted sum of its outputs' losses.

use tenon_model::Model;
use tenon_tensor::{Context, Result, Tensor, ensure};

use super::TrainerOptions;
use crate::loss::{self, Loss};
use crate::targets::{check_has_loss, check_is_output};

/// The loss of one output.
pub(super) struct Term {
    pub(super) output: String,
    pub(super) loss: Loss,
    pub(super) weight: f64,
    pub(super) class_axis: i64,
}

pub(super) struct Objective {
    pub(super) terms: Vec<Term>,
    /// Whether the caller named the outputs, and so gets figures and errors by output.
    pub(super) is_named: bool,
}

impl Objective {
    pub(super) fn new(model: &Model, options: &TrainerOptions) -> Result<Self> {
        let first = model.outputs().first().map(|output| (output.name.clone(), options.loss.clone()));
        let losses = options.losses.clone().unwrap_or_else(|| first.into_iter().collect());
        let outputs: Vec<_> = losses.iter().map(|(output, _)| output.clone()).collect();
        for (index, output) in outputs.iter().enumerate() {
            check_is_output(model, output).at(|| "`loss`")?;
            ensure!(!outputs[..index].contains(output), Input, "the output `{output}` has two losses"; "give it one");
        }
        for (output, weight) in &options.loss_weights {
            check_has_loss(model, &outputs, output).at(|| "`loss_weights`")?;
            ensure!(weight.is_finite(), Input, "the loss weight of `{output}` is {weight}"; "give a finite number");
        }
        for (output, _) in &options.class_axes {
            check_has_loss(model, &outputs, output).at(|| "`class_axis`")?;
        }
        let term = |(output, loss): (String, Loss)| Term {
            weight: lookup(&options.loss_weights, &output).unwrap_or(1.0),
            class_axis: lookup(&options.class_axes, &output)
                .or(options.class_axis)
                .unwrap_or_else(|| loss::default_class_axis(model, &output)),
            output,
            loss,
        };
        Ok(Self { terms: losses.into_iter().map(term).collect(), is_named: options.losses.is_some() })
    }

    pub(super) fn outputs(&self) -> Vec<String> {
        self.terms.iter().map(|term| term.output.clone()).collect()
    }

    /// The terms that have something in `given`, which holds a place for each.
    pub(super) fn with<'a, T>(&'a self, given: &'a [Option<T>]) -> impl Iterator<Item = (&'a Term, &'a T)> {
        self.terms.iter().zip(given).filter_map(|(term, given)| Some((term, given.as_ref()?)))
    }

    /// Names the term's output in an error.
    pub(super) fn blame<T>(&self, term: &Term, result: Result<T>) -> Result<T> {
        if self.is_named { result.at(|| format!("output `{}`", term.output)) } else { result }
    }

    /// Checks the targets that are class numbers. `classes` has a place for each term that has targets.
    pub(super) fn check(&self, targets: &[Option<Tensor>], classes: &[Option<usize>]) -> Result<()> {
        self.with(targets).zip(classes).try_for_each(|((term, targets), classes)| {
            self.blame(term, classes.map_or(Ok(()), |classes| term.loss.check_targets(targets, classes)))
        })
    }

    /// The loss of each term that has `targets`, from the scalar that `read` gives for its position among them.
    pub(super) fn read(
        &self,
        targets: &[Option<Tensor>],
        updates: u64,
        read: impl Fn(usize) -> Result<Tensor>,
    ) -> Result<Vec<(String, f64)>> {
        let losses = self.with(targets).enumerate().map(|(index, (term, _))| {
            Ok((term.output.clone(), self.blame(term, finite("the loss", &read(index)?, updates))?))
        });
        losses.collect()
    }

    /// The weighted sum of a loss for each term.
    pub(super) fn total(&self, losses: impl IntoIterator<Item = f64>) -> f64 {
        self.terms.iter().zip(losses).map(|(term, loss)| term.weight * loss).sum()
    }
}

fn lookup<T: Copy>(pairs: &[(String, T)], name: &str) -> Option<T> {
    pairs.iter().find_map(|(own, value)| (own == name).then_some(*value))
}

/// The number in `scalar`, which is `what` after so many `updates`.
pub(super) fn finite(what: &str, scalar: &Tensor, updates: u64) -> Result<f64> {
    let value = scalar.to_vec::<f64>()?[0];
    let advice = match updates {
        0 => "check the data for NaNs, and that it is scaled as the model expects",
        _ => "lower the learning rate, say to a tenth, and check the data for NaNs",
    };
    ensure!(value.is_finite(), Diverged, "{what} is {value} at step {}", updates + 1; "{advice}");
    Ok(value)
}
