//! Between real numbers and the codes that stand for them. Both primitives take `x`, a scale and a zero point.
//!
//! They are never folded or spelled out, so that a pass can find them around an operator.

use tenon_tensor::shape::split_at_axis;
use tenon_tensor::{DType, Result, Tensor, TensorType, bf16, ensure, f16, minifloat};

use super::{
    Gradients, Primitive, Reduction, Scatter, Step, ensure_axis, ensure_float, exactly, reals, rounded,
};
use crate::Value;

/// Which elements share a scale and a zero point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Granularity {
    /// All of them; the scale is a scalar.
    Tensor,
    /// Those at one index of this axis; the scale is a vector.
    Axis(usize),
    /// Runs along one axis; the scale has the tensor's shape, but for that axis.
    Blocks {
        /// Where they run.
        axis: usize,
        /// The length of each but the last.
        len: usize,
    },
}

impl Granularity {
    /// The same for the tensor that this one is a transpose of, by `order`. A block's scales move too.
    pub(crate) fn before_transpose(self, order: &[usize]) -> Self {
        match self {
            Self::Tensor => self,
            Self::Axis(axis) => Self::Axis(order[axis]),
            Self::Blocks { axis, len } => Self::Blocks { axis: order[axis], len },
        }
    }

    fn check(self, [x, scale, zero]: [&TensorType; 3]) -> Result<()> {
        ensure_float(scale)?;
        let mut needed = x.shape.clone();
        match self {
            Self::Tensor => needed.clear(),
            Self::Axis(axis) => {
                ensure_axis(x, axis)?;
                needed = vec![x.shape[axis]];
            }
            Self::Blocks { axis, len } => {
                ensure_axis(x, axis)?;
                ensure!(len > 0, Model, "its blocks are empty");
                needed[axis] = x.shape[axis].div_ceil(len);
            }
        }
        let fits = scale.shape == needed && zero.shape == needed;
        ensure!(
            fits,
            Shape,
            "{x} needs a scale and a zero point of shape {needed:?}, not {scale} and {zero}"
        );
        Ok(())
    }

    /// Calls `convert(element, scale, zero point)` for each element.
    fn map(self, inputs: &[Tensor], convert: impl Fn(f64, f64, f64) -> f64) -> Result<Vec<f64>> {
        let (_, size, inner) = match self {
            Self::Tensor => (1, 1, 1),
            Self::Axis(axis) | Self::Blocks { axis, .. } => split_at_axis(inputs[0].shape(), axis),
        };
        let (mut x, parameters) = (inputs[0].to_vec::<f64>()?, reals(&inputs[1..])?);
        for (index, element) in x.iter_mut().enumerate() {
            let (outer, along) = (index / inner / size, index / inner % size);
            let at = match self {
                Self::Blocks { len, .. } => {
                    (outer * size.div_ceil(len) + along / len) * inner + index % inner
                }
                _ => along,
            };
            *element = convert(*element, parameters[0][at], parameters[1][at]);
        }
        Ok(x)
    }

    /// The sum of the elements that share each of `scale`.
    fn sum<'g>(self, x: Value<'g>, scale: Value<'g>) -> Result<Value<'g>> {
        let builder = x.builder();
        if let Self::Blocks { axis, len } = self {
            let size = x.shape()[axis];
            let blocks = builder.numbers(DType::I64, &[size], (0..size).map(|at| at / len))?;
            let op = Scatter { axis, reduction: Some(Reduction::Sum) };
            return builder.apply(op, &[builder.full(x.dtype(), &scale.shape(), 0.0)?, blocks, x]);
        }
        let others: Vec<_> = (0..x.rank()).filter(|&axis| self != Self::Axis(axis)).collect();
        x.sum(&others)?.reshape(&scale.shape())
    }
}

/// `x / scale + zero`, as the nearest code of `zero`'s type. Ties go to an even quotient. No gradient flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantize {
    /// What shares a scale.
    pub granularity: Granularity,
    /// The type that the quotient is rounded to first.
    pub precision: DType,
    /// Whether a float code stops at its greatest finite value. An integer always does.
    pub saturate: bool,
}

impl Quantize {
    /// The usual one, in `float32`.
    pub fn new(granularity: Granularity) -> Self {
        Self { granularity, precision: DType::F32, saturate: true }
    }

    fn quotient(&self, x: f64, scale: f64) -> f64 {
        match self.precision {
            DType::F64 => x / scale,
            DType::F16 => f16::from_f64(x / scale).into(),
            DType::BF16 => bf16::from_f64(x / scale).into(),
            _ => f64::from((x / scale) as f32),
        }
    }
}

impl Primitive for Quantize {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x, scale, zero] = exactly(inputs)?;
        self.granularity.check([x, scale, zero])?;
        ensure_float(x)?;
        let is_code = zero.dtype.is_integer() || (zero.dtype.is_float() && zero.dtype.size() == 1);
        ensure!(is_code, Model, "it can't quantise to {}", zero.dtype);
        Ok(vec![TensorType::new(zero.dtype, x.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (dtype, range) = (outputs[0].dtype, outputs[0].dtype.integer_range());
        let codes =
            self.granularity.map(inputs, |x, scale, zero| match (self.quotient(x, scale), range) {
                // NaN becomes the least code.
                (steps, Some((low, high))) => {
                    (steps.round_ties_even() + zero).max(low as f64).min(high as f64)
                }
                (steps, None) => {
                    minifloat::encode(dtype, if zero == 0.0 { steps } else { steps + zero }, self.saturate)
                        .into()
                }
            })?;
        if range.is_some() {
            return rounded(outputs, [codes]);
        }
        let bytes = Tensor::from_numbers(DType::U8, &outputs[0].shape, codes)?.bytes().clone();
        Ok(vec![Tensor::from_bytes(dtype, &outputs[0].shape, bytes)?])
    }

    fn passes_gradient(&self) -> bool {
        false
    }
}

/// `(x - zero) * scale`, in the type of `scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dequantize {
    /// What shares a scale.
    pub granularity: Granularity,
}

impl Primitive for Dequantize {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x, scale, zero] = exactly(inputs)?;
        self.granularity.check([x, scale, zero])?;
        ensure!(x.dtype.is_integer() || x.dtype.is_float(), Model, "it can't work on {x}");
        ensure!(
            zero.dtype == x.dtype,
            Model,
            "its zero point is {}, but its input is {}",
            zero.dtype,
            x.dtype
        );
        Ok(vec![TensorType::new(scale.dtype, x.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        rounded(outputs, [self.granularity.map(inputs, |x, scale, zero| (x - zero) * scale)?])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let scale = at.inputs[1];
        let ones = at.builder.full(scale.dtype(), &scale.shape(), 1.0)?;
        let steps = at.builder.apply(*self, &[at.inputs[0], ones, at.inputs[2]])?;
        Ok(vec![None, Some(self.granularity.sum(at.dy()?.mul(steps)?, scale)?)])
    }
}
