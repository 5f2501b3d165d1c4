//! The values that new weights start from.

use tenon::Result;
use tenon_tensor::{Rng, room_for};

use crate::ini::Section;

const TYPES: &str = "NormalFiller UniformFiller ConstantFiller HeFiller XavierFiller";

pub(super) enum Filler {
    Constant(f64),
    /// A mean and a deviation.
    Normal(f64, f64),
    Uniform(f64, f64),
    /// A variance of `gain` over the fan, in which the outputs have this share.
    Scaled {
        gain: f64,
        outputs_share: f64,
        is_uniform: bool,
    },
}

impl Filler {
    /// The filler of a layer's `weights` or `biases`.
    pub(super) fn read(section: &Section, role: &str) -> Result<Self> {
        let key = if role == "weights" { "WeightsFiller" } else { "BiasFiller" };
        let number = |name: &str, usual: f64| section.or(&format!("{key}.{name}"), usual);
        Ok(match section.choice(key, TYPES)? {
            None => Self::Normal(0.0, 0.05),
            Some("NormalFiller") => Self::Normal(number("Mean", 0.0)?, number("StdDev", 1.0)?),
            Some("UniformFiller") => Self::Uniform(number("Min", 0.0)?, number("Max", 1.0)?),
            Some("ConstantFiller") => Self::Constant(number("Value", 0.0)?),
            Some(kind) => {
                let is_xavier = kind == "XavierFiller";
                let outputs_share =
                    match section.choice(&format!("{key}.VarianceNorm"), "FanIn Average FanOut")? {
                        Some("FanOut") => 1.0,
                        Some("Average") => 0.5,
                        _ => 0.0,
                    };
                let is_uniform = is_xavier
                    && section.choice(&format!("{key}.Distribution"), "Uniform Normal")? != Some("Normal");
                let gain = number("Scaling", 1.0)?.powi(2) * if is_xavier { 1.0 } else { 2.0 };
                Self::Scaled { gain, outputs_share, is_uniform }
            }
        })
    }

    /// What a batch norm's tensor starts at.
    pub(super) fn neutral(role: &str) -> Self {
        Self::Constant(matches!(role, "scales" | "variances").into())
    }

    pub(super) fn draw(&self, shape: &[usize], is_transposed: bool, rng: &mut Rng) -> Result<Vec<f32>> {
        let len: usize = shape.iter().product();
        let fan = |axis: bool| {
            len as f64 / shape.get(usize::from(axis != is_transposed)).map_or(1.0, |&size| size as f64)
        };
        let mut one = || match *self {
            Self::Constant(value) => value,
            Self::Normal(mean, deviation) => mean + deviation * rng.normal(),
            Self::Uniform(low, high) => low + (high - low) * rng.uniform(),
            Self::Scaled { gain, outputs_share, is_uniform } => {
                let unit = if is_uniform { 3f64.sqrt() * (2.0 * rng.uniform() - 1.0) } else { rng.normal() };
                unit * (gain / (fan(false) * (1.0 - outputs_share) + fan(true) * outputs_share)).sqrt()
            }
        };
        let mut values = room_for(len)?;
        values.extend((0..len).map(|_| one() as f32));
        Ok(values)
    }
}
