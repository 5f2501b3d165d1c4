//! The values that weights start from.

use tenon_tensor::{Result, Rng, Tensor, ensure};

use super::layer::Weight;

/// How a weight starts. Random values follow from the model's seed and the weight's name alone.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// One value everywhere.
    Constant(f64),
    /// Uniform between two bounds.
    Uniform(f64, f64),
    /// Normal, with a mean and a standard deviation.
    Normal(f64, f64),
    /// Uniform, with the variance `2 / (inputs + outputs)`.
    GlorotUniform,
    /// Normal, with that variance.
    GlorotNormal,
    /// Uniform, with the variance `2 / inputs`, which suits ReLU.
    HeUniform,
    /// Normal, with that variance.
    HeNormal,
    /// These values, which must have the weight's shape.
    Values(Tensor),
}

impl Weight {
    pub(super) fn check(&self) -> Result<()> {
        let Self { suffix, ty, init, .. } = self;
        tenon_tensor::shape::checked_len(&ty.shape)?;
        ensure!(!ty.is_empty(), Input, "its `{suffix}` would be {ty}"; "give it sizes of at least 1");
        if let Init::Values(values) = init {
            ensure!(
                values.shape() == ty.shape,
                Shape,
                "its `{suffix}` is {ty}, but its first values are {}",
                values.ty()
            );
        }
        Ok(())
    }

    pub(super) fn values(&self, seed: u64, name: &str) -> Result<Tensor> {
        let mut rng = Rng::new(&[seed].into_iter().chain(name.bytes().map(u64::from)).collect::<Vec<_>>());
        let (glorot, he) =
            ((2.0 / (self.fans.0 + self.fans.1) as f64).sqrt(), (2.0 / self.fans.0 as f64).sqrt());
        let root_3 = 3f64.sqrt();
        let (offset, scale, draw): (f64, f64, fn(&mut Rng) -> f64) = match self.init {
            Init::Values(ref values) => return values.cast(self.ty.dtype),
            Init::Constant(value) => (value, 0.0, |_| 0.0),
            Init::Uniform(low, high) => (low, high - low, Rng::uniform),
            Init::Normal(mean, deviation) => (mean, deviation, Rng::normal),
            Init::GlorotUniform => (-root_3 * glorot, 2.0 * root_3 * glorot, Rng::uniform),
            Init::GlorotNormal => (0.0, glorot, Rng::normal),
            Init::HeUniform => (-root_3 * he, 2.0 * root_3 * he, Rng::uniform),
            Init::HeNormal => (0.0, he, Rng::normal),
        };
        Tensor::from_numbers(
            self.ty.dtype,
            &self.ty.shape,
            (0..self.ty.len()).map(|_| offset + scale * draw(&mut rng)),
        )
    }
}
