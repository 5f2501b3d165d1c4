//! From 8-bit levels to the numbers that a model expects.

use std::fmt;

use tenon_tensor::{Result, bail, ensure};

use crate::names::named;

/// A common [`Normalization`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// ImageNet's mean and deviation.
    Imagenet,
    /// From 0 to 1.
    Unit,
    /// From 0 to 255.
    Raw,
    /// From −1 to 1.
    Signed,
    /// BGR, less ImageNet's mean.
    Caffe,
}

named!(
    Preset,
    "preset",
    Imagenet = "imagenet",
    Unit = "unit",
    Raw = "raw",
    Signed = "signed",
    Caffe = "caffe"
);

/// Each channel becomes `(level - mean) / std`, where levels run from 0 to 255.
///
/// The values are in the model's channel order. A model with one channel uses their averages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normalization {
    /// What is subtracted, in levels.
    pub mean: [f32; 3],
    /// What the difference is divided by, in levels.
    pub std: [f32; 3],
    /// Whether blue comes first.
    pub bgr: bool,
}

impl From<Preset> for Normalization {
    fn from(preset: Preset) -> Self {
        let (mean, std) = match preset {
            Preset::Imagenet => ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
            Preset::Unit => ([0.0; 3], [255.0; 3]),
            Preset::Raw => ([0.0; 3], [1.0; 3]),
            Preset::Signed => ([127.5; 3], [127.5; 3]),
            Preset::Caffe => ([103.939, 116.779, 123.68], [1.0; 3]),
        };
        Self { mean, std, bgr: preset == Preset::Caffe }
    }
}

impl Normalization {
    /// From the one or three values of `--mean` and `--std`, in the model's channel order.
    ///
    /// They are fractions of 255 if none exceeds 1, and levels otherwise. A missing mean is 0, and a
    /// missing deviation is 1.
    pub fn custom(mean: Option<&[f32]>, std: Option<&[f32]>, bgr: bool) -> Result<Self> {
        let mean = per_channel("mean", mean.unwrap_or(&[0.0]))?;
        let std = per_channel("std", std.unwrap_or(&[1.0]))?;
        Self { mean, std, bgr }.check()?;
        let in_levels = |values: [f32; 3]| values.iter().any(|value| value.abs() > 1.0);
        if !in_levels(mean) && !in_levels(std) {
            // Rounded, so that ImageNet's fractions give exactly its preset.
            let to_level = |fraction: f32| ((f64::from(fraction) * 255e4).round() / 1e4) as f32;
            return Ok(Self { mean: mean.map(to_level), std: std.map(to_level), bgr });
        }
        ensure!(
            (in_levels(mean) || mean == [0.0; 3]) && std.iter().all(|&value| value >= 1.0),
            Input, "the mean {mean:?} and the deviation {std:?} are in different units";
            "give both as fractions (--mean 0.5 --std 0.25) or both from 0 to 255 (--mean 128 --std 64)"
        );
        Ok(Self { mean, std, bgr })
    }

    /// The same in the given channel order; each colour keeps its own mean and deviation.
    #[must_use]
    pub fn with_bgr(mut self, bgr: bool) -> Self {
        if bgr != self.bgr {
            self.mean.reverse();
            self.std.reverse();
        }
        Self { bgr, ..self }
    }

    /// The preset that it equals, in either channel order.
    pub fn preset(&self) -> Option<Preset> {
        Preset::ALL.iter().copied().find(|&preset| Self::from(preset).with_bgr(self.bgr) == *self)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { mean, std, .. } = self;
        ensure!(mean.iter().all(|value| value.is_finite()), Input, "the mean {mean:?} is not finite");
        let positive = std.iter().all(|&value| value.is_normal() && value > 0.0);
        ensure!(positive, Input, "the deviation {std:?} must be above zero"; "pixels are divided by it");
        Ok(())
    }

    /// The mean and the deviation of each of a model's channels.
    pub fn for_channels(&self, channels: usize) -> (Vec<f32>, Vec<f32>) {
        let pick = |values: [f32; 3]| match channels {
            1 => vec![(values.map(f64::from).iter().sum::<f64>() / 3.0) as f32],
            _ => values.to_vec(),
        };
        (pick(self.mean), pick(self.std))
    }
}

/// Shows the preset's name where there is one, as in `imagenet` or `raw, BGR`.
impl fmt::Display for Normalization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.preset() {
            Some(preset) if Self::from(preset) == *self => return write!(f, "{preset}"),
            Some(preset) => write!(f, "{preset}")?,
            None => write!(f, "mean {:?}, std {:?}", self.mean, self.std)?,
        }
        f.write_str(if self.bgr { ", BGR" } else { ", RGB" })
    }
}

pub(crate) fn per_channel(what: &str, values: &[f32]) -> Result<[f32; 3]> {
    match *values {
        [all] => Ok([all; 3]),
        [first, second, third] => Ok([first, second, third]),
        _ => {
            bail!(Input, "the {what} has {} values", values.len(); "give one, or one for each of three channels")
        }
    }
}
