//! Telling a model's trainable weights from its other constants, by how each is used.

mod slots;
mod trace;

use std::fmt;

use tenon_tensor::DType;

use crate::Model;
use slots::Use;

/// What a parameter does. One that has several uses has the earliest of their roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// A kernel that a convolution takes just as it is stored.
    ConvWeight,
    /// Any other matrix or kernel.
    Weight,
    /// Rows that are looked up.
    Table,
    /// Factors: a norm's scale, a PRelu's slopes, a layer scale.
    Scale,
    /// What is added or joined to activations: a bias, a position embedding, a class token.
    Bias,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ConvWeight => "kernel",
            Self::Weight => "weight",
            Self::Table => "table",
            Self::Scale => "scale",
            Self::Bias => "bias",
        })
    }
}

/// A stored tensor that training changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// The name of its initializer, or of its Constant node's output.
    pub name: String,
    /// The element type that it is stored in.
    pub dtype: DType,
    /// The shape that it is stored in.
    pub shape: Vec<usize>,
    /// What it does.
    pub role: Role,
}

/// Stored floats that are not parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FixedConstant {
    /// The name of its initializer, or of its Constant node's output.
    pub name: String,
    /// The element type that it is stored in.
    pub dtype: DType,
    /// The shape that it is stored in.
    pub shape: Vec<usize>,
    /// What it is instead, such as "a mask".
    pub reason: &'static str,
}

impl Model {
    /// The stored floats that reach a weight's place in some node, in the order of their first use.
    pub fn parameters(&self) -> Vec<Parameter> {
        let parameter = |found: trace::Found| {
            let Use::Trained(role) = found.verdict else { return None };
            Some(Parameter { name: found.name.into(), dtype: found.ty.dtype, shape: found.ty.shape, role })
        };
        trace::classify(self).into_iter().filter_map(parameter).collect()
    }

    /// The stored floats that are not [`parameters`](Self::parameters), each with the reason.
    pub fn fixed_constants(&self) -> Vec<FixedConstant> {
        let fixed = |found: trace::Found| {
            let reason = found.verdict.reason()?;
            Some(FixedConstant {
                name: found.name.into(),
                dtype: found.ty.dtype,
                shape: found.ty.shape,
                reason,
            })
        };
        trace::classify(self).into_iter().filter_map(fixed).collect()
    }

    /// The names of the running means and variances of its BatchNormalization nodes.
    ///
    /// One that an exporter merged with a parameter is left out until the model is [untied](Self::untie).
    pub fn running_statistics(&self) -> Vec<String> {
        let statistics = trace::classify(self).into_iter().filter(|found| found.verdict == Use::Statistic);
        statistics.map(|found| found.name.into()).collect()
    }
}
