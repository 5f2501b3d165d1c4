//! What a heavy primitive does to its result before storing it.

use tenon_tensor::{Result, TensorType, ensure};

use super::elementwise::through_activation;
use super::{Activation, Gradients, Step};
use crate::Value;

/// `activation(result + bias + residual)`. The bias and the residual are the primitive's last inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// Whether a vector is added along the last axis.
    pub bias: bool,
    /// Whether a tensor of the result's shape is added.
    pub residual: bool,
    /// What is applied last.
    pub activation: Option<Activation>,
}

impl Epilogue {
    /// Splits a primitive's inputs into its own, the bias and the residual.
    pub fn split<'a, T>(&self, inputs: &'a [T]) -> (&'a [T], Option<&'a T>, Option<&'a T>) {
        let extras = usize::from(self.bias) + usize::from(self.residual);
        let (own, extras) = inputs.split_at(inputs.len().saturating_sub(extras));
        (own, extras.first().filter(|_| self.bias), extras.last().filter(|_| self.residual))
    }

    /// Checks the bias and the residual against the result.
    pub(super) fn check(&self, inputs: &[&TensorType], out: &TensorType) -> Result<()> {
        super::ensure_same_dtype(inputs)?;
        let (_, bias, residual) = self.split(inputs);
        let channels = &out.shape[out.shape.len() - 1..];
        if let Some(bias) = bias {
            ensure!(bias.shape == channels, Shape, "its bias has shape {:?}, not {channels:?}", bias.shape);
        }
        ensure!(residual.is_none_or(|&ty| ty == out), Internal, "a residual is not {out}");
        Ok(())
    }

    pub(super) fn apply(&self, inputs: &[Vec<f64>], mut result: Vec<f64>) -> Vec<f64> {
        let (_, bias, residual) = self.split(inputs);
        for addend in bias.into_iter().chain(residual) {
            result.iter_mut().zip(addend.iter().cycle()).for_each(|(value, addend)| *value += addend);
        }
        if let Some(activation) = self.activation {
            result.iter_mut().for_each(|value| *value = activation.value(*value));
        }
        result
    }

    /// The gradient of every input, where `own` gives the primitive's from that of its bare result.
    pub(super) fn gradient<'g>(
        &self,
        at: &Step<'g>,
        own: impl FnOnce(Value<'g>) -> Result<Vec<Value<'g>>>,
    ) -> Result<Gradients<'g>> {
        let mut dy = at.dy()?;
        if let Some(activation) = self.activation {
            ensure!(activation.slope_follows_from_output(), Internal, "{activation:?} was fused too early");
            dy = through_activation(activation, dy, at.outputs[0])?;
        }
        let bias = self.bias.then(|| dy.sum_rows()).transpose()?;
        Ok(own(dy)?.into_iter().chain(bias).chain(self.residual.then_some(dy)).map(Some).collect())
    }
}
