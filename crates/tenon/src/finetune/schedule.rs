//! The defaults for how long to train, and the course of the learning rate.

use std::f64::consts::PI;

use tenon_data::Augment;

/// The share of the steps over which the rate rises.
const WARM_UP: f64 = 0.15;

/// Small datasets take smaller batches, to get more steps.
pub(super) fn batch_size(samples: usize) -> usize {
    match samples {
        ..128 => 8,
        128..512 => 16,
        _ => 32,
    }
}

/// Enough for about 300 steps.
pub(super) fn epochs(steps_per_epoch: usize) -> usize {
    300usize.div_ceil(steps_per_epoch.max(1)).clamp(3, 20)
}

/// Crops make each epoch harder, which only a long run gains from.
pub(super) fn augment(epochs: usize) -> Augment {
    Augment { flip: true, crop: epochs >= 10 }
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
