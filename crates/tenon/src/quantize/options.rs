//! What a user may decide about quantising.

use std::fmt;
use std::str::FromStr;

use tenon_tensor::{Error, Result, bail, ensure};

use crate::ImageOptions;

/// How [`quantize`](crate::quantize) works. The defaults need no tuning.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// How pictures are prepared.
    pub image: ImageOptions,
    /// How many samples to calibrate on: by default 500 of a dataset, and all of the caller's own batches.
    pub samples: Option<usize>,
    /// How an activation's range is chosen.
    pub calibration: Calibration,
    /// Layers go back to float until top-1, or the mean AUROC or IoU, falls by no more than so many percentage points.
    pub max_drop: Option<f64>,
    /// How many epochs to fine-tune through the quantisers.
    pub epochs: usize,
    /// The layers that stay in float, by the names that the report gives them.
    pub keep_float: Vec<String>,
    /// Lets weights reach ±127 and not only ±64. Other runtimes' sums may then saturate on x86 without VNNI.
    pub full_range: bool,
    /// Whether to measure the accuracy, and what each layer loses. That takes longer than quantising does.
    pub report: bool,
    /// Decides which samples are drawn, and their order.
    pub seed: u64,
    /// How many threads to compute on; by default, one for each core.
    pub threads: Option<usize>,
    /// Where to compute.
    pub device: crate::Device,
}

impl Default for QuantizeOptions {
    fn default() -> Self {
        Self {
            image: ImageOptions::default(),
            samples: None,
            calibration: Calibration::default(),
            max_drop: None,
            epochs: 0,
            keep_float: Vec::new(),
            full_range: false,
            report: true,
            seed: 0,
            threads: None,
            device: Default::default(),
        }
    }
}

impl QuantizeOptions {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.samples != Some(0), Input, "there are no samples to calibrate on"; "ask for a few hundred");
        let drop = self.max_drop.unwrap_or(0.0);
        ensure!((0.0..=100.0).contains(&drop), Input, "the largest drop is {drop}"; "give percentage points of top-1, such as 0.5");
        Ok(())
    }

    pub(super) fn needs_labels(&self) -> bool {
        self.max_drop.is_some() || self.epochs > 0
    }
}

/// How the range that an activation's codes cover follows from the numbers that it held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Calibration {
    /// From the least to the greatest.
    MinMax,
    /// Without the outermost 0.01% at each end.
    Percentile,
    /// With the least squared error, from rounding and clipping together.
    #[default]
    Mse,
    /// With the least Kullback-Leibler divergence of the rounded distribution from the true one.
    Kl,
}

impl FromStr for Calibration {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_lowercase() {
            "minmax" | "min-max" => Ok(Self::MinMax),
            "percentile" => Ok(Self::Percentile),
            "mse" => Ok(Self::Mse),
            "kl" => Ok(Self::Kl),
            _ => bail!(Input, "there is no calibration `{name}`"; "use mse, minmax, percentile or kl"),
        }
    }
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MinMax => "minmax",
            Self::Percentile => "percentile",
            Self::Mse => "mse",
            Self::Kl => "kl",
        })
    }
}
