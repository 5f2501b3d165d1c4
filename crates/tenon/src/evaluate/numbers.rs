//! The figures of outputs that are numbers.

use serde_json::{Value, json};

/// How near a model came to one of the numbers that it gives, in that number's own unit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TargetScore {
    /// Its name.
    pub name: String,
    /// The mean absolute error.
    pub mae: f64,
    /// The root of the mean squared error.
    pub rmse: f64,
    /// The share of its variance that the model explains, if it varies.
    pub r2: Option<f64>,
}

impl TargetScore {
    pub(super) fn to_json(&self) -> Value {
        json!({"target": self.name, "mae": self.mae, "rmse": self.rmse, "r2": self.r2})
    }
}

/// The mean and the variance of some numbers, by Welford's method.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moments {
    count: f64,
    pub(crate) mean: f64,
    squares: f64,
}

impl Moments {
    pub(crate) fn add(&mut self, value: f64) {
        let gap = value - self.mean;
        self.count += 1.0;
        self.mean += gap / self.count;
        self.squares += gap * (value - self.mean);
    }

    pub(crate) fn deviation(&self) -> f64 {
        (self.squares / self.count).sqrt()
    }
}

/// The sums of one number's errors.
#[derive(Clone, Copy, Default)]
pub(super) struct Errors {
    truth: Moments,
    absolute: f64,
    squared: f64,
}

impl Errors {
    pub(super) fn add(&mut self, given: f64, truth: f64) {
        self.truth.add(truth);
        self.absolute += (given - truth).abs();
        self.squared += (given - truth).powi(2);
    }

    /// `None` if nothing was counted.
    pub(super) fn finish(&self, name: String) -> Option<TargetScore> {
        let Moments { count, squares, .. } = self.truth;
        let r2 = (squares > 0.0).then(|| 1.0 - self.squared / squares);
        (count > 0.0).then(|| TargetScore {
            name,
            mae: self.absolute / count,
            rmse: (self.squared / count).sqrt(),
            r2,
        })
    }
}
