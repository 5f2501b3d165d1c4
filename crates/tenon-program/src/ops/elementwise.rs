//! Primitives that treat each element alone.

use tenon_tensor::{DType, Number, Result, Tensor, TensorType, ensure};

use super::movement::pick;
use super::{Activation, Binary, Compare, Gradients, Primitive, Step, Unary, ensure_same_dtype};
use crate::Value;

/// A function of the elements at one index of inputs that have one shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    /// `f(x)`
    Unary(Unary),
    /// `f(a, b)`
    Binary(Binary),
    /// `f(a, b)`, as a boolean.
    Compare(Compare),
    /// `if condition { a } else { b }`
    Select,
    /// `x` in another numeric type; see [`Tensor::cast`].
    Cast(DType),
    /// A number of Tenon's own making that stands beside values of a half type. It is never rounded to that
    /// type where they are computed in `float32`, as an epsilon or a count would not survive it.
    Literal(DType),
    /// `f(x)`
    Activate(Activation),
    /// `dy * f'(x)`, of `(dy, x)`.
    ActivateGrad(Activation),
}

impl Elementwise {
    fn arity(self) -> usize {
        match self {
            Self::Unary(_) | Self::Cast(_) | Self::Literal(_) | Self::Activate(_) => 1,
            Self::Binary(_) | Self::Compare(_) | Self::ActivateGrad(_) => 2,
            Self::Select => 3,
        }
    }
}

impl Primitive for Elementwise {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let fits = inputs.len() == self.arity() && inputs.iter().all(|ty| ty.shape == inputs[0].shape);
        ensure!(fits, Internal, "{self:?} got the inputs {inputs:?}");
        let operands = &inputs[usize::from(*self == Self::Select)..];
        ensure_same_dtype(operands)?;
        let given = operands[0];
        let numeric = |dtype: DType| dtype.is_float() || dtype.is_integer() || dtype == DType::Bool;
        let (valid, dtype) = match *self {
            Self::Select => (inputs[0].dtype == DType::Bool, given.dtype),
            Self::Compare(_) => (numeric(given.dtype) || given.dtype == DType::String, DType::Bool),
            Self::Cast(dtype) | Self::Literal(dtype) => (numeric(given.dtype) && numeric(dtype), dtype),
            Self::Binary(op) if op.is_bitwise() => {
                (numeric(given.dtype) && !given.dtype.is_float(), given.dtype)
            }
            _ => (numeric(given.dtype), given.dtype),
        };
        ensure!(valid, Model, "it can't work on {}", inputs[0]);
        Ok(vec![TensorType::new(dtype, given.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (x, out) = (&inputs[0], &outputs[0]);
        let is_float = x.dtype().is_float();
        let result = match *self {
            Self::Unary(op) if is_float => map(x, |x| op.real(x)),
            Self::Unary(op) => map(x, |x| op.integer(x)),
            Self::Activate(activation) => map(x, |x| activation.value(x)),
            Self::ActivateGrad(activation) => zip(inputs, out, |dy: f64, x| {
                // An infinite gradient stops at a flat stretch too.
                Ok(Some(activation.slope(x)).filter(|&slope| slope != 0.0).map_or(0.0, |slope| dy * slope))
            }),
            Self::Binary(op) if is_float => zip(inputs, out, |a, b| Ok(op.real(a, b))),
            Self::Binary(op) => zip(inputs, out, |a, b| op.integer(a, b)),
            Self::Compare(op) if x.dtype() == DType::String => {
                let pairs = x.as_strings()?.iter().zip(inputs[1].as_strings()?);
                Tensor::from_numbers(DType::Bool, &out.shape, pairs.map(|(a, b)| i64::from(op.holds(a, b))))
            }
            Self::Compare(op) if is_float => zip(inputs, out, |a: f64, b| Ok(op.holds(&a, &b).into())),
            Self::Compare(op) => zip(inputs, out, |a: i128, b| Ok(op.holds(&a, &b).into())),
            Self::Cast(dtype) | Self::Literal(dtype) => x.cast(dtype),
            Self::Select => {
                let sides = x.bytes().iter().enumerate();
                pick(&inputs[1..], out, sides.map(|(index, &holds)| (usize::from(holds == 0), index)))
            }
        };
        Ok(vec![result?])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let (x, y, dy) = (at.inputs[0], at.outputs[0], at.dy()?);
        Ok(match *self {
            Self::Unary(op) => vec![Some(op.gradient(x, y, dy)?)],
            Self::Binary(op) => op.gradient([x, at.inputs[1]], y, dy)?.map(Some).into(),
            Self::Select => vec![None, Some(dy.where_(x, 0.0)?), Some(dy.where_(x.not()?, 0.0)?)],
            Self::Cast(_) | Self::Literal(_) => vec![Some(dy.cast(x.dtype())?)],
            Self::Activate(activation) => {
                let kept = if activation.slope_follows_from_output() { y } else { x };
                vec![Some(through_activation(activation, dy, kept)?)]
            }
            Self::Compare(_) => Vec::new(),
            Self::ActivateGrad(_) => {
                tenon_tensor::bail!(Unsupported, "an activation has no second derivative")
            }
        })
    }

    fn passes_gradient(&self) -> bool {
        !matches!(self, Self::Unary(op) if op.is_staircase())
    }
}

/// The gradient before an activation, from the one after it.
pub(super) fn through_activation<'g>(
    activation: Activation,
    dy: Value<'g>,
    x: Value<'g>,
) -> Result<Value<'g>> {
    dy.builder().apply(Elementwise::ActivateGrad(activation), &[dy, x])
}

fn map<N: Number>(x: &Tensor, f: impl Fn(N) -> N) -> Result<Tensor> {
    Tensor::from_numbers(x.dtype(), x.shape(), x.to_vec::<N>()?.into_iter().map(f))
}

fn zip<N: Number>(inputs: &[Tensor], out: &TensorType, f: impl Fn(N, N) -> Result<N>) -> Result<Tensor> {
    let pairs = inputs[0].to_vec::<N>()?.into_iter().zip(inputs[1].to_vec::<N>()?);
    Tensor::from_numbers(out.dtype, &out.shape, pairs.map(|(a, b)| f(a, b)).collect::<Result<Vec<_>>>()?)
}
