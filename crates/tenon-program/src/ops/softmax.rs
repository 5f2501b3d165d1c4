//! Softmax and its logarithm, along the last axis.

use tenon_tensor::{Result, Tensor, TensorType, ensure};

use super::{Elementwise, Gradients, Primitive, Step, ensure_axis, ensure_float, exactly, reals, rounded};
use crate::{Op, Value};

/// Turns each row into probabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    /// Whether it gives their logarithms.
    pub log: bool,
}

fn row_len(ty: &TensorType) -> usize {
    ty.shape[ty.shape.len() - 1].max(1)
}

impl Primitive for Softmax {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        ensure_float(x)?;
        ensure_axis(x, 0)?;
        Ok(vec![x.clone()])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let mut values = inputs[0].to_vec::<f64>()?;
        for row in values.chunks_mut(row_len(&outputs[0])) {
            let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            // The largest terms are exactly 1, and would round the small ones away.
            let ones = row.iter().filter(|&x| x - largest == 0.0).count() as f64;
            let others = row.iter().map(|x| x - largest).filter(|&gap| gap != 0.0).map(f64::exp);
            let log_sum = (others.sum::<f64>() + (ones - 1.0)).ln_1p();
            for x in row {
                let log = *x - largest - log_sum;
                *x = if self.log { log } else { log.exp() };
            }
        }
        rounded(outputs, [values])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let (dy, mut y) = (at.dy()?, at.outputs[0]);
        // Exporters replace the NaNs of a fully masked row afterwards. Its gradient is 0, not 0 × NaN.
        if let Some((Op::Elementwise(Elementwise::Select), _)) = dy.producer() {
            y = y.where_(y.equal(y)?.or(dy.equal(0.0)?.not()?)?, 0.0)?;
        }
        Ok(vec![Some(at.builder.apply(SoftmaxGrad(*self), &[dy, y])?)])
    }
}

/// The gradient of a softmax's input, from `(dy, y)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SoftmaxGrad(pub Softmax);

impl Primitive for SoftmaxGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, y] = exactly(inputs)?;
        ensure!(dy == y, Internal, "a {y} value got a {dy} gradient");
        self.0.infer(&[y])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (data, len, Softmax { log }) = (reals(inputs)?, row_len(&outputs[0]), self.0);
        let rows = data[0].chunks(len).zip(data[1].chunks(len)).flat_map(|(dy, y)| {
            let shared: f64 = dy.iter().zip(y).map(|(dy, y)| if log { *dy } else { dy * y }).sum();
            dy.iter().zip(y).map(move |(dy, y)| if log { dy - y.exp() * shared } else { y * (dy - shared) })
        });
        rounded(outputs, [rows.collect()])
    }
}

impl Value<'_> {
    /// Softmax along `axis`, or its logarithm.
    pub fn softmax(self, axis: usize, log: bool) -> Result<Self> {
        let last = self.rank().saturating_sub(1);
        self.builder().apply(Softmax { log }, &[self.move_axis(axis, last)?])?.move_axis(last, axis)
    }
}
