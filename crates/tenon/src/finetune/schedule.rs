//! The defaults for how long to train, and the course of the learning rate.

use crate::optim::Schedule;
use crate::task::Goal;

/// The share of the steps over which the rate rises.
const WARM_UP: f64 = 0.15;

/// Small datasets take smaller batches, to get more steps. So do masks, which say much about each picture.
///
/// Up to four ranks share one such batch.
pub(super) fn batch_size(samples: usize, goal: &Goal, ranks: usize) -> usize {
    ranks.div_ceil(4)
        * match samples {
            ..2048 if goal.has_masks() => 8,
            _ if goal.has_masks() => 16,
            ..128 => 8,
            128..512 => 16,
            _ => 32,
        }
}

/// Enough for about 300 steps, or twice that for masks, whose edges take long to learn. A transformer learns
/// its texts by heart in a few epochs, and no augmentation holds that off.
pub(super) fn epochs(steps_per_epoch: usize, goal: &Goal, has_texts: bool) -> usize {
    let (steps, most) = match () {
        () if goal.has_masks() => (600usize, 60),
        () if has_texts => (80, 10),
        () => (300, 20),
    };
    steps.div_ceil(steps_per_epoch.max(1)).clamp(3, most)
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
