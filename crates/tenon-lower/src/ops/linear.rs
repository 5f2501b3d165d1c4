//! Matrix products and determinants.

use tenon_program::Value;
use tenon_program::ops::Determinant;
use tenon_tensor::shape::invert;
use tenon_tensor::{DType, Result, bail, ensure};

use super::index::checked;
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Det" => |node| node.builder().apply(Determinant { cofactors: false }, &[node.input(0)?]),
    "Gemm" => gemm,
    "GroupedMatMul" => grouped_matmul,
    "MatMul" => |node| node.input(0)?.matmul(node.input(1)?),
}

/// `alpha * a * b + beta * c`
pub(super) fn gemm<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let is_flat = node.version() < 29 || !node.proto.is_standard();
    let operand = |index, transposed| {
        let mut value = node.input_of_rank(index, if is_flat { 2 } else { 1 + index })?;
        // Early exporters pass more axes than two, and mean those after the first to be flattened. From
        // opset 29, the first input keeps its leading axes.
        if is_flat {
            value = value.reshape(&[value.shape()[0], value.shape()[1..].iter().product()])?;
        }
        let last = value.rank() - 1;
        if node.flag_or(transposed, false) {
            value.move_axis(last, last.saturating_sub(1))
        } else {
            Ok(value)
        }
    };
    let b = operand(1, "transB")?;
    ensure!(b.rank() == 2, Shape, "its second input must be a matrix");
    let product = scaled(operand(0, "transA")?.matmul(b)?, node.float_or("alpha", 1.0))?;
    match (node.optional(2)?, node.float_or("beta", 1.0)) {
        (Some(c), beta) if beta != 0.0 => product.add(scaled(c, beta)?.broadcast(&product.shape())?),
        _ => Ok(product),
    }
}

/// An integer's factor may be a fraction.
fn scaled(x: Value<'_>, factor: f64) -> Result<Value<'_>> {
    if x.dtype().is_float() || factor.fract() == 0.0 {
        x.mul(factor)
    } else {
        x.cast(DType::F64)?.mul(factor)?.cast(x.dtype())
    }
}

/// Multiplies each row by the weights of each group that it chose.
fn grouped_matmul<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, weights, choices) = (node.input(0)?, node.input_of_rank(1, 3)?, node.input(2)?);
    let weights = if node.flag_or("transB", false) { weights.move_axis(2, 1)? } else { weights };
    let (&[rows, depth], &[groups, _, width], &[choosers, each]) =
        (&x.shape()[..], &weights.shape()[..], &choices.shape()[..])
    else {
        bail!(Shape, "its input, weights and indices need 2, 3 and 2 axes")
    };
    ensure!(rows == choosers, Shape, "it has {rows} rows, but indices for {choosers}");
    let choices = checked(choices, groups)?;
    let products = if choices.len() <= groups {
        x.reshape(&[rows, 1, 1, depth])?.matmul(weights.take(0, choices)?)?
    } else {
        products_by_group(x, weights, &node.known(choices)?.to_vec()?)?
    };
    let products = products.reshape(&[rows, each, width])?;
    let Some(bias) = node.optional(3)? else { return Ok(products) };
    ensure!(bias.shape() == [groups, width], Shape, "its bias must have the shape {:?}", [groups, width]);
    products.add(bias.take(0, choices)?)
}

/// A row for each of `choices`, from one matrix product for each group that was chosen.
fn products_by_group<'g>(x: Value<'g>, weights: Value<'g>, choices: &[usize]) -> Result<Value<'g>> {
    let indices = |values: Vec<usize>| x.builder().numbers(DType::I64, &[values.len()], values);
    let (each, mut order) = (choices.len() / x.shape()[0], (0..choices.len()).collect::<Vec<_>>());
    order.sort_by_key(|&at| choices[at]);
    let products = order.chunk_by(|&a, &b| choices[a] == choices[b]).map(|members| {
        let rows = x.take(0, indices(members.iter().map(|at| at / each).collect())?)?;
        rows.matmul(weights.narrow(0, choices[members[0]], 1)?.squeeze(&[0])?)
    });
    Value::concat(&products.collect::<Result<Vec<_>>>()?, 0)?.take(0, indices(invert(&order))?)
}
