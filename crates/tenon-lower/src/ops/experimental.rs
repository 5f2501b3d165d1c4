//! Operators that the standard dropped in opset 10, and that old exporters left in files.

use tenon_program::Value;
use tenon_program::ops::Unary;
use tenon_tensor::{DType, Result, bail, ensure};

use super::window::along_channels;
use crate::attributes::missing;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Affine" => |node| node.input(0)?.mul(node.float_or("alpha", 1.0))?.add(node.float_or("beta", 0.0)),
    "ConstantFill" => constant_fill,
    "Crop" => crop,
    "DynamicSlice" => super::movement::slice,
    "ImageScaler" => image_scaler,
    "ParametricSoftplus" => |node| scaled(node, Unary::Softplus),
    "Scale" => |node| node.input(0)?.mul(node.float_or("scale", 1.0)),
    "ScaledTanh" => |node| scaled(node, Unary::Tanh),
}

/// `alpha * f(beta * x)`
fn scaled<'g>(node: &Node<'g>, f: Unary) -> Result<Value<'g>> {
    node.input(0)?.mul(node.float_or("beta", 1.0))?.unary(f)?.mul(node.float_or("alpha", 1.0))
}

/// The shape is an attribute, the input's shape or the input's contents, and then `extra_shape`.
fn constant_fill<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let mut shape = match node.optional(0)? {
        Some(x) if node.flag_or("input_as_shape", false) => sizes("shape", &node.known(x)?.to_vec()?)?,
        Some(x) => x.shape(),
        None => sizes("shape", node.ints("shape").ok_or_else(|| missing("shape"))?)?,
    };
    shape.extend(sizes("extra_shape", node.ints("extra_shape").unwrap_or_default())?);
    node.builder().full(node.dtype("dtype")?.unwrap_or(DType::F32), &shape, node.float_or("value", 0.0))
}

/// `border` is left, top, right and bottom; `scale`, a height and a width, overrules the last two.
fn crop<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, border) = (node.input_of_rank(0, 4)?, sizes("border", node.required("border", Node::ints)?)?);
    let [left, top, right, bottom] = border[..] else { bail!(Model, "its `border` needs 4 numbers") };
    let rest = |axis: usize, cut: usize| x.shape()[axis].checked_sub(cut);
    let (height, width) = match sizes("scale", node.ints("scale").unwrap_or_default())?[..] {
        [] => (rest(2, top + bottom), rest(3, left + right)),
        [height, width] => (Some(height), Some(width)),
        _ => bail!(Model, "its `scale` needs 2 numbers"),
    };
    let Some((height, width)) = height.zip(width) else {
        bail!(Shape, "its border is wider than the picture")
    };
    x.narrow(2, top, height)?.narrow(3, left, width)
}

fn image_scaler<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input_of_rank(0, 2)?.mul(node.float_or("scale", 1.0))?;
    let Some(bias) = node.attribute("bias").map(|found| &found.floats).filter(|bias| !bias.is_empty()) else {
        return Ok(x);
    };
    ensure!(
        bias.len() == x.shape()[1],
        Shape,
        "its bias has {} numbers for {} channels",
        bias.len(),
        x.shape()[1]
    );
    x.add(along_channels(node.builder().numbers(x.dtype(), &[bias.len()], bias.iter().copied())?, x)?)
}
