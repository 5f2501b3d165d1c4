//! Preparing numeric features.

use tenon_program::Value;
use tenon_program::ops::Reduction;
use tenon_tensor::{DType, Result, ensure};

use super::{list, per_column, samples};
use crate::node::{Node, sizes};
use crate::ops::norm::nonzero;

/// Picks along the last axis. A vector gives one row.
pub(super) fn extract<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input_of_rank(0, 1)?;
    let x = if x.rank() == 1 { x.unsqueeze(0)? } else { x };
    x.take(x.rank() - 1, node.input(1)?.flatten()?)
}

/// Puts the inputs side by side, each cut or padded to its stated width.
pub(super) fn join<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (inputs, widths) = (node.inputs()?, sizes("widths", node.required("inputdimensions", Node::ints)?)?);
    ensure!(
        inputs.len() == widths.len(),
        Model,
        "it has {} widths for {} inputs",
        widths.len(),
        inputs.len()
    );
    let parts = inputs.into_iter().zip(widths).map(|(input, width)| {
        let rows = samples(input)?.cast(DType::F32)?;
        let kept = width.min(rows.shape()[1]);
        rows.narrow(1, 0, kept)?.pad(&[(0, 0), (0, width - kept)])
    });
    Value::concat(&parts.collect::<Result<Vec<_>>>()?, 1)
}

pub(super) fn impute<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, names) = (node.input(0)?, ["imputed_value_floats", "imputed_value_int64s"]);
    let replaced = match list(node, &names)?.dtype() {
        DType::I64 => node.builder().numbers(x.dtype(), &[], [node.int_or("replaced_value_int64", 0)])?,
        _ => node.builder().full(x.dtype(), &[], node.float_or("replaced_value_float", 0.0))?,
    };
    let stays =
        if replaced.as_number().is_some_and(f64::is_nan) { x.equal(x)? } else { x.equal(replaced)?.not()? };
    x.where_(stays, per_column(node, &names, x, 0.0)?)
}

/// A row whose norm is zero stays as it is. `MAX` divides by the largest value, whatever its sign.
pub(super) fn normalize<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input_of_rank(0, 1)?.cast(DType::F32)?;
    let row = [x.rank() - 1];
    x.div(match node.choice("norm", &[("MAX", 0), ("L1", 1), ("L2", 2)])? {
        0 => nonzero(x.reduce(Reduction::Max, &row)?)?,
        1 => nonzero(x.abs()?.sum(&row)?)?,
        _ => nonzero(x.square()?.sum(&row)?)?.sqrt()?,
    })
}

pub(super) fn scale<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = crate::ops::sampler::precise(node.input(0)?)?;
    x.sub(per_column(node, &["offset"], x, 0.0)?)?
        .mul(per_column(node, &["scale"], x, 1.0)?)?
        .cast(DType::F32)
}
