//! Primitives that combine the elements along axes.

use tenon_tensor::shape::{broadcast_strides, split_at_axis};
use tenon_tensor::{DType, Number, Result, Tensor, TensorType};

use super::movement::{offsets, signed};
use super::{Binary, Gradients, Primitive, Step, ensure_axis, exactly, zeros};
use crate::Value;

/// A way to combine numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the usual names")]
pub enum Reduction {
    Sum,
    Product,
    Min,
    Max,
}

impl Reduction {
    /// Combines two numbers, as floats or exactly as integers.
    pub(super) fn combine<N: Number>(self, a: N, b: N) -> Result<N> {
        let op = match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        };
        if N::IS_INTEGER {
            op.integer(a.to_i128(), b.to_i128()).map(N::from_i128)
        } else {
            Ok(N::from_f64(op.real(a.to_f64(), b.to_f64())))
        }
    }

    /// What no numbers combine to.
    pub fn neutral<N: Number>(self, dtype: DType) -> N {
        let range = if dtype == DType::Bool { Some((0, 1)) } else { dtype.integer_range() };
        match (self, range) {
            (Self::Sum, _) => N::from_i128(0),
            (Self::Product, _) => N::from_i128(1),
            (Self::Min, Some((_, greatest))) => N::from_i128(greatest),
            (Self::Max, Some((least, _))) => N::from_i128(least),
            (Self::Min, None) => N::from_f64(f64::INFINITY),
            (Self::Max, None) => N::from_f64(f64::NEG_INFINITY),
        }
    }
}

/// The product of a group's other factors, for each factor `x`, without dividing by a zero.
///
/// `product` and `sum` combine each group, and give the result back to its members.
pub(super) fn other_factors<'g>(
    x: Value<'g>,
    product: impl Fn(Value<'g>) -> Result<Value<'g>>,
    sum: impl Fn(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let is_zero = x.equal(0.0)?.cast(x.dtype())?;
    let nonzero = x.add(is_zero)?;
    product(nonzero)?.div(nonzero)?.where_(sum(is_zero)?.equal(is_zero)?, 0.0)
}

/// Combines the elements along some axes, which stay, with size 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// How.
    pub kind: Reduction,
    /// In rising order.
    pub axes: Vec<usize>,
}

impl Reduce {
    fn compute<N: Number>(&self, x: &Tensor, out: &TensorType) -> Result<Tensor> {
        let mut results = zeros::<N>(out)?;
        results.fill(self.kind.neutral(out.dtype));
        let targets = offsets(x.shape(), signed(broadcast_strides(&out.shape, x.shape())), 0);
        for (value, target) in x.to_vec::<N>()?.into_iter().zip(targets) {
            results[target] = self.kind.combine(results[target], value)?;
        }
        Tensor::from_numbers(out.dtype, &out.shape, results)
    }
}

impl Primitive for Reduce {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let mut out = exactly::<1>(inputs)?[0].clone();
        for &axis in &self.axes {
            ensure_axis(&out, axis)?;
            out.shape[axis] = 1;
        }
        Ok(vec![out])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let compute = if outputs[0].dtype.is_float() { Self::compute::<f64> } else { Self::compute::<i128> };
        Ok(vec![compute(self, &inputs[0], &outputs[0])?])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let (x, dy, axes) = (at.inputs[0], at.dy()?, &self.axes);
        Ok(vec![Some(match self.kind {
            Reduction::Sum => dy.broadcast(&x.shape())?,
            Reduction::Product => {
                dy.mul(other_factors(x, |x| x.reduce(self.kind, axes), |x| x.sum(axes))?)?
            }
            Reduction::Min | Reduction::Max => {
                // Ties share the gradient equally.
                let winners = x.equal(at.outputs[0])?.cast(x.dtype())?;
                winners.mul(dy.div(winners.sum(axes)?)?)?
            }
        })])
    }
}

/// Running sums, each including its own element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CumSum {
    /// The axis to run along.
    pub axis: usize,
    /// Whether to run from the end.
    pub reverse: bool,
}

impl CumSum {
    fn compute<N: Number>(&self, x: &Tensor) -> Result<Tensor> {
        let (_, size, inner) = split_at_axis(x.shape(), self.axis);
        let mut sums = x.to_vec::<N>()?;
        for block in sums.chunks_mut((size * inner).max(1)) {
            let last = block.len() - 1;
            let place = |index| if self.reverse { last - index } else { index };
            for index in inner..block.len() {
                block[place(index)] =
                    Reduction::Sum.combine(block[place(index)], block[place(index - inner)])?;
            }
        }
        Tensor::from_numbers(x.dtype(), x.shape(), sums)
    }
}

impl Primitive for CumSum {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        ensure_axis(x, self.axis)?;
        Ok(vec![x.clone()])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let compute = if outputs[0].dtype.is_float() { Self::compute::<f64> } else { Self::compute::<i128> };
        Ok(vec![compute(self, &inputs[0])?])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        Ok(vec![Some(at.builder.apply(Self { reverse: !self.reverse, ..*self }, &[at.dy()?])?)])
    }
}
