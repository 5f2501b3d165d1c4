//! Operators that make a tensor from little or nothing.

use tenon_program::{Builder, Value};
use tenon_tensor::{DType, Number, Result, Tensor, bail, ensure};

use super::arithmetic::in_full_precision;
use super::rearrange::diagonals;
use crate::attributes::missing;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Constant" => constant,
    "ConstantOfShape" => constant_of_shape,
    "EyeLike" => eye_like,
    "Identity" => |node| node.item(0).cloned().ok_or_else(|| missing("input")),
    "OneHot" => one_hot,
    "Range" => range,
}

fn constant<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let name = node.proto.attributes.first().map_or("value", |attribute| &attribute.name);
    let tensor =
        node.engine.lowerer.decode(node.attribute(name).ok_or_else(|| missing(name))?, |attribute| {
            // Inside a function, the attribute is the caller's and has the caller's name for it.
            tenon_model::Node::new("Constant", &[], &[]).with(name, attribute.clone()).constant_value()
        })?;
    Ok(node.builder().constant(tensor))
}

fn constant_of_shape<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let shape = sizes("shape", &node.known(node.input(0)?)?.to_vec()?)?;
    let value =
        node.tensor("value")?.map_or_else(|| Tensor::zeros(DType::F32, &[]), |value| value.reshape(&[]))?;
    node.builder().constant(value).broadcast(&shape)
}

/// The vector `0, 1, .., len - 1`.
pub(super) fn counting<'g>(builder: &'g Builder<'g>, dtype: DType, len: usize) -> Result<Value<'g>> {
    builder.numbers(dtype, &[len], 0..len)
}

fn eye_like<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, k) = (node.input(0)?, node.int_or("k", 0));
    let Ok(shape) = x.shape().try_into() else { bail!(Shape, "its input must be a matrix") };
    diagonals(node, node.dtype("dtype")?.unwrap_or(x.dtype()), shape, |diagonal| diagonal == k)
}

/// From opset 11, a negative index counts from the end. One that is out of range is on nowhere.
fn one_hot<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (mut indices, values) = (node.input(0)?.cast(DType::I64)?, node.input(2)?.flatten()?);
    let depth = sizes("depth", &[node.known_number(1)?.ok_or_else(|| missing("depth"))?])?[0];
    ensure!(values.len() == 2, Shape, "its values must be two: off and on");
    if node.version() >= 11 {
        indices = indices.add(depth as f64)?.where_(indices.less(0.0)?, indices)?;
    }
    let axis = node.axis_or(-1, indices.rank() + 1)?;
    // Floats are compared faster, and hold every class exactly up to here.
    let dtype = if depth < 1 << f32::MANTISSA_DIGITS { DType::F32 } else { DType::I64 };
    let classes = counting(node.builder(), dtype, depth)?;
    let classes = classes.reshape(&[vec![depth], vec![1; indices.rank() - axis]].concat())?;
    values
        .narrow(0, 1, 1)?
        .where_(indices.cast(dtype)?.unsqueeze(axis)?.equal(classes)?, values.narrow(0, 0, 1)?)
}

/// The start, the limit and the delta of a Range.
fn range_bounds<N: Number>(node: &Node<'_>) -> Result<[N; 3]> {
    let bound = |index, name| node.known_number::<N>(index)?.ok_or_else(|| missing(name));
    let delta = bound(2, "delta")?;
    ensure!(delta.to_f64() != 0.0, Input, "its delta is zero");
    Ok([bound(0, "start")?, bound(1, "limit")?, delta])
}

fn range<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (builder, first, dtype) = (node.builder(), node.input(0)?, node.input(0)?.dtype());
    if !dtype.is_float() {
        let [start, limit, delta] = range_bounds::<i128>(node)?;
        let distance = ((limit - start) * delta.signum()).max(0).unsigned_abs();
        let len = usize::try_from(distance.div_ceil(delta.unsigned_abs().max(1))).unwrap_or(usize::MAX);
        return builder.numbers(dtype, &[len], (0..len).map(|index| start + index as i128 * delta));
    }
    let ([start, limit, delta], step) = (range_bounds::<f64>(node)?, node.input(2)?);
    let len = ((limit - start) / delta).ceil() as usize;
    if first.is_fixed() && step.is_fixed() {
        return builder.numbers(dtype, &[len], (0..len).map(|index| start + index as f64 * delta));
    }
    in_full_precision(first.reshape(&[])?, |first| {
        counting(builder, first.dtype(), len)?.mul(step.reshape(&[])?.cast(first.dtype())?)?.add(first)
    })
}
