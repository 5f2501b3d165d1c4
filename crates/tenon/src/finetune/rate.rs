//! The learning rate that a model's weights can stand.
//!
//! A step of Adam moves every weight by about the rate, whatever its size. A layer with `n` inputs and weights of
//! size `w` gives sums of about `w·√n`, which that step can change by `rate·n`. So deep and wide networks need low
//! rates, and so do layers with small weights, which is what folding batch norm or taking raw pixels leaves.

use std::collections::{HashMap, HashSet};

use tenon_model::{Model, Parameter, Role};
use tenon_tensor::{DType, Result, Tensor};

use super::OptimizerKind;
use crate::Task;

/// By how much a step may change the layers' outputs in all, relative to their size.
const CHANGE_WITH_BATCH_NORM: f64 = 4.0;
const CHANGE_WITHOUT: f64 = 0.7;

/// A classifier has learnt to disregard sizes and places. With less, it learns its samples' numbers by heart.
const CHANGE_FOR_NUMBERS: f64 = 16.0;

/// The most that a step moves a typical weight, relative to its size, however small the network.
const MAX_STEP: f64 = 0.02;

/// SGD's rate over Adam's, and the most that it gets.
const SGD_FACTOR: f64 = 3.0;
const MAX_SGD_RATE: f64 = 0.01;

/// How many times the rate a decoder gets that has everything to learn, and the head after it.
const UNTRAINED_SHARE: f64 = 4.0;
const UNTRAINED_HEAD_SHARE: f64 = 10.0;

/// The batch size that those hold for.
const USUAL_BATCH: usize = 32;

/// How large the weights of the trained layers are.
pub(super) struct Scales {
    layers: Vec<String>,
    /// The shares of those that have never been trained.
    untrained: HashMap<String, f64>,
    /// The size of the median layer's weights.
    typical: f64,
    /// The sum of the layers' relative changes, at a rate of 1.
    sensitivity: f64,
}

impl Scales {
    /// The `untrained` kernels take more than the full rate whatever their size, and so does a head that follows them.
    pub(super) fn of(model: &Model, trained: &[Parameter], untrained: HashSet<String>) -> Result<Self> {
        let (head, weights) = (model.head().ok(), model.all_weights()?);
        let mut untrained: HashMap<_, _> =
            untrained.into_iter().map(|name| (name, UNTRAINED_SHARE)).collect();
        if let Some(head) = head.as_ref().filter(|_| !untrained.is_empty()) {
            let names = [&head.weight].into_iter().chain(&head.bias);
            untrained.extend(names.map(|name| (name.clone(), UNTRAINED_HEAD_SHARE)));
        }
        let (mut layers, mut measured) = (Vec::new(), Vec::new());
        for parameter in
            trained.iter().filter(|parameter| matches!(parameter.role, Role::ConvWeight | Role::Weight))
        {
            let Some(weight) = weights.get(&parameter.name) else { continue };
            let (len, filters) = (weight.len() as f64, parameter.shape.first().copied().unwrap_or(1) as f64);
            let (inputs, size) = match head.as_ref().filter(|head| head.weight == parameter.name) {
                // Its weights are yet to be fitted.
                Some(head) => (head.inputs as f64, None),
                None => (
                    if parameter.role == Role::ConvWeight { len / filters } else { len.sqrt() },
                    size_of(weight)?,
                ),
            };
            measured.push((inputs.sqrt(), size.unwrap_or(inputs.sqrt().recip())));
            layers.extend(Some(parameter.name.clone()).filter(|name| !untrained.contains_key(name)));
        }
        measured.sort_by(|a, b| a.1.total_cmp(&b.1));
        let typical = measured.get(measured.len() / 2).map_or(0.1, |&(_, size)| size);
        let sensitivity = measured.iter().map(|(root, size)| root / size.max(typical)).sum();
        Ok(Self { layers, untrained, typical, sensitivity })
    }

    /// The peak learning rate.
    pub(super) fn rate(
        &self,
        kind: OptimizerKind,
        task: Task,
        has_batch_norm: bool,
        batch_size: usize,
    ) -> f64 {
        let change = match (has_batch_norm, task) {
            (true, Task::Regress) => CHANGE_FOR_NUMBERS,
            (true, _) => CHANGE_WITH_BATCH_NORM,
            (false, _) => CHANGE_WITHOUT,
        };
        let adam = (change / self.sensitivity.abs()).min(MAX_STEP * self.typical);
        // A small batch's gradient is noisier, which Adam's own scaling makes up for by half.
        let share = batch_size.min(4 * USUAL_BATCH) as f64 / USUAL_BATCH as f64;
        let rate = if kind == OptimizerKind::Sgd {
            (adam * SGD_FACTOR).min(MAX_SGD_RATE) * share
        } else {
            adam * share.sqrt()
        };
        rounded(rate)
    }

    /// The share of the rate for each layer of `model` whose weights are untrained, or smaller than the typical ones.
    pub(super) fn shares(&self, model: &Model, kind: OptimizerKind) -> Result<HashMap<String, f64>> {
        // Smaller weights get larger gradients too, and SGD's step grows with those.
        let (weights, power) = (model.all_weights()?, if kind == OptimizerKind::Sgd { 2 } else { 1 });
        let share = |name: &String| {
            let size = weights.get(name).map_or(Ok(None), size_of)?.unwrap_or(self.typical);
            Ok((name.clone(), (size / self.typical).min(1.0).powi(power)))
        };
        self.layers.iter().map(share).chain(self.untrained.clone().into_iter().map(Ok)).collect()
    }
}

/// The rate for a model that has less to learn than to lose.
pub(super) fn for_known_classes(usual: f64) -> f64 {
    rounded(usual / 4.0)
}

/// To two digits.
fn rounded(rate: f64) -> f64 {
    format!("{rate:.1e}").parse().unwrap_or(rate)
}

/// The root mean square of some ten thousand of its elements. A layer that starts at zero has no size to go by.
fn size_of(weight: &Tensor) -> Result<Option<f64>> {
    let weight = weight.cast(DType::F32)?;
    let spread = weight.as_slice::<f32>()?.iter().step_by((weight.len() >> 14) | 1);
    let count = spread.len() as f64;
    let size = (spread.map(|&value| f64::from(value).powi(2)).sum::<f64>() / count).sqrt();
    Ok(Some(size).filter(|size| (1e-6..f64::INFINITY).contains(size)))
}
