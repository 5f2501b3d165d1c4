//! Random numbers.

use tenon_tensor::{DType, Result, Rng, Tensor, TensorType, ensure};

use super::{Primitive, exactly};

/// `float32`s, uniform in `[0, 1)`: a function of its `int64` key (seed and step), its stream and the element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Random {
    /// The shape of the output.
    pub shape: Vec<usize>,
    /// Tells this use from the others in a program.
    pub stream: u64,
}

impl Random {
    /// The generator whose `n`th draw is element `n`.
    pub fn generator(&self, key: &[i64]) -> Rng {
        Rng::new(&[key[0] as u64, key[1] as u64, self.stream])
    }
}

impl Primitive for Random {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [key] = exactly(inputs)?;
        ensure!(*key == TensorType::new(DType::I64, [2]), Internal, "a random key is {key}");
        Ok(vec![TensorType::new(DType::F32, self.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let mut generator = self.generator(inputs[0].as_slice()?);
        let draws = (0..outputs[0].len()).map(|_| generator.uniform());
        Ok(vec![Tensor::from_numbers(DType::F32, &self.shape, draws)?])
    }
}
