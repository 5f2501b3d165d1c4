//! The defaults for how long and how fast to train.

use std::f64::consts::PI;

use tenon_model::{Model, Parameter, Role};
use tenon_tensor::{DType, Result, Tensor};

use super::OptimizerKind;

/// Adam's rate times the [`sensitivity`], with batch norm on the batch's statistics and without.
const NORMALISED_STEP: f64 = 6.0;
const PLAIN_STEP: f64 = 1.5;

/// The most that Adam gets, however small the network.
const MAX_RATE: f64 = 3e-3;

/// SGD's rate over Adam's.
const SGD_FACTOR: f64 = 10.0;

/// The batch size that those hold for.
const USUAL_BATCH: usize = 32;

/// The share of the steps over which the rate rises.
const WARM_UP: f64 = 0.15;

/// Small datasets take smaller batches, to get more steps.
pub(super) fn batch_size(samples: usize) -> usize {
    match samples {
        ..128 => 8,
        128..512 => 16,
        _ => USUAL_BATCH,
    }
}

/// Enough for about 300 steps.
pub(super) fn epochs(steps_per_epoch: usize) -> usize {
    300usize.div_ceil(steps_per_epoch.max(1)).clamp(3, 20)
}

/// The peak learning rate, to two digits.
pub(super) fn rate(sensitivity: f64, kind: OptimizerKind, is_normalised: bool, batch_size: usize) -> f64 {
    let adam = (if is_normalised { NORMALISED_STEP } else { PLAIN_STEP } / sensitivity).min(MAX_RATE);
    // A small batch's gradient is noisier, which Adam's own scaling makes up for by half.
    let share = batch_size.min(4 * USUAL_BATCH) as f64 / USUAL_BATCH as f64;
    let rate = if kind == OptimizerKind::Sgd { adam * SGD_FACTOR * share } else { adam * share.sqrt() };
    format!("{rate:.1e}").parse().unwrap_or(rate)
}

/// By how much the layers' outputs change in all, relative to their size, when every weight moves by 1.
///
/// That is what a step of Adam does, times its rate. A layer with `n` inputs and weights of size `w` gives sums of
/// about `w·√n`, which such a step can change by `n`. So deep, wide networks and small weights need low rates.
pub(super) fn sensitivity(model: &Model, trained: &[Parameter]) -> Result<f64> {
    let (head, weights, mut sum) = (model.head().ok(), model.all_weights()?, 0.0);
    for parameter in
        trained.iter().filter(|parameter| matches!(parameter.role, Role::ConvWeight | Role::Weight))
    {
        let Some(weight) = weights.get(&parameter.name) else { continue };
        let (len, filters) = (weight.len() as f64, parameter.shape.first().copied().unwrap_or(1) as f64);
        let inputs = if parameter.role == Role::ConvWeight { len / filters } else { len.sqrt() };
        sum += match head.as_ref().filter(|head| head.weight == parameter.name) {
            // Its weights are yet to be fitted.
            Some(head) => head.inputs as f64,
            // A layer that starts at zero says nothing of its scale.
            None => Some(inputs / (typical_size(weight)? * inputs.sqrt()))
                .filter(|&own| own < 1e3 * inputs)
                .unwrap_or(inputs),
        };
    }
    Ok(sum)
}

/// The root mean square, from a spread of at most some ten thousand elements.
fn typical_size(weight: &Tensor) -> Result<f64> {
    let weight = weight.cast(DType::F32)?;
    let spread = weight.as_slice::<f32>()?.iter().step_by((weight.len() >> 14) | 1);
    let count = spread.len() as f64;
    Ok((spread.map(|&value| f64::from(value).powi(2)).sum::<f64>() / count).sqrt())
}

/// The share of the peak rate for step number `step`, from 0, out of `steps`: a linear rise, then half a cosine.
pub(super) fn share(step: usize, steps: usize) -> f64 {
    let rising = ((steps as f64 * WARM_UP).ceil()).max(2.0);
    let (step, steps) = (step as f64 + 1.0, steps as f64 + 1.0);
    if step <= rising {
        step / rising
    } else {
        0.5 + 0.5 * (PI * ((step - rising) / (steps - rising)).min(1.0)).cos()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_rate_rises_to_its_peak_and_falls_towards_zero() {
        for steps in [1, 2, 3, 7, 100] {
            let shares: Vec<_> = (0..steps).map(|step| super::share(step, steps)).collect();
            assert!(shares.iter().all(|&share| share > 0.0 && share <= 1.0), "{shares:?}");
        }
        assert_eq!(super::share(14, 100), 1.0);
        assert!(super::share(0, 100) < 0.1 && super::share(99, 100) < 0.001);
    }
}
