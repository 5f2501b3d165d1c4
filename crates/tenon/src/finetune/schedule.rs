//! The defaults for how long to train, and the course of the learning rate.

use crate::optim::Schedule;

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

/// The course of the rate over so many `steps` in all.
pub(super) fn rate(steps: usize) -> Schedule {
    let warmup = ((steps as f64 * WARM_UP).ceil() as u64).max(2);
    Schedule::Cosine { steps: warmup.max(steps as u64), warmup, floor: 0.0 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_rate_rises_to_its_peak_and_falls_towards_zero() {
        for steps in [1, 2, 3, 7, 100] {
            let shares: Vec<_> = (0..steps as u64).map(|step| super::rate(steps).share(step)).collect();
            assert!(shares.iter().all(|&share| share > 0.0 && share <= 1.0), "{shares:?}");
        }
        assert_eq!(super::rate(100).share(14), 1.0);
        assert!(super::rate(100).share(0) < 0.1 && super::rate(100).share(99) < 0.001);
    }
}
