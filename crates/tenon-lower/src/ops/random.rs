//! Random tensors.

use std::f64::consts::TAU;

use tenon_program::Value;
use tenon_program::ops::{CumSum, Unary};
use tenon_tensor::{DType, Result, ensure};

use super::search::index_of_best;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Bernoulli" => bernoulli,
    "Multinomial" => multinomial,
    "RandomNormal" => |node| of_given_shape(node, normal),
    "RandomNormalLike" => |node| like_input(node, normal),
    "RandomUniform" => |node| of_given_shape(node, uniform),
    "RandomUniformLike" => |node| like_input(node, uniform),
}

/// Draws `float32`s of a shape.
type Distribution = for<'g> fn(&Node<'g>, &[usize]) -> Result<Value<'g>>;

fn of_given_shape<'g>(node: &Node<'g>, draw: Distribution) -> Result<Value<'g>> {
    let shape = sizes("shape", node.required("shape", Node::ints)?)?;
    draw(node, &shape)?.cast(node.dtype("dtype")?.unwrap_or(DType::F32))
}

fn like_input<'g>(node: &Node<'g>, draw: Distribution) -> Result<Value<'g>> {
    let x = node.input(0)?;
    draw(node, &x.shape())?.cast(node.dtype("dtype")?.unwrap_or(x.dtype()))
}

fn uniform<'g>(node: &Node<'g>, shape: &[usize]) -> Result<Value<'g>> {
    let (low, high) = (node.float_or("low", 0.0), node.float_or("high", 1.0));
    node.uniform(shape)?.mul(high - low)?.add(low)
}

/// The Box-Muller transform.
fn normal<'g>(node: &Node<'g>, shape: &[usize]) -> Result<Value<'g>> {
    let radius = node.uniform(shape)?.sub_from(1.0)?.log()?.mul(-2.0)?.sqrt()?;
    let standard = radius.mul(node.uniform(shape)?.mul(TAU)?.unary(Unary::Cos)?)?;
    standard.mul(node.float_or("scale", 1.0))?.add(node.float_or("mean", 0.0))
}

fn bernoulli<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    like_input(node, |node, shape| node.uniform(shape)?.less(node.input(0)?.cast(DType::F32)?))
}

/// Each sample is the first class whose running probability exceeds a uniform draw.
fn multinomial<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let logits = node.input(0)?.cast(DType::F32)?;
    ensure!(logits.rank() == 2 && logits.shape()[1] > 0, Shape, "its input must be [batch, classes]");
    let (shape, samples) = (logits.shape(), sizes("sample_size", &[node.int_or("sample_size", 1)])?[0]);
    let probabilities = logits.softmax(1, false)?.unsqueeze(1)?;
    let running = node.builder().apply(CumSum { axis: 2, reverse: false }, &[probabilities])?;
    // Rounding leaves the total near 1, not at it.
    let draws = node.uniform(&[shape[0], samples, 1])?.mul(running.narrow(2, shape[1] - 1, 1)?)?;
    let classes = index_of_best(draws.less(running)?.cast(DType::F32)?, 2, true)?;
    classes.squeeze(&[2])?.cast(node.dtype("dtype")?.unwrap_or(DType::I32))
}
