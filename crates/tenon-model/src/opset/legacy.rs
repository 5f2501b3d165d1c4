//! Rules for the first nine opsets, and for the experimental operators that left with them.

use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{DType, Result, Tensor, bail, ensure, error};

use super::step::{Step, cast, op};
use crate::Dim;

/// `p` was a float.
pub(super) fn whole_power(step: &mut Step) -> Result<()> {
    if let Some(p) = step.take_float("p")? {
        ensure!(p.fract() == 0.0, Unsupported, "its `p` is {p}, and must now be a whole number");
        step.node.set("p", p as i64);
    }
    Ok(())
}

pub(super) fn paddings(step: &mut Step) -> Result<()> {
    step.rename("paddings", "pads");
    Ok(())
}

/// The lengths could be an input, as they can again from opset 13.
pub(super) fn split_input(step: &mut Step) -> Result<()> {
    if step.node.input(1).is_empty() {
        step.node.inputs.truncate(1);
    } else if step.target() >= 13 {
        step.wrap_input(1, op("Cast", &[]).with("to", "INT64"));
    } else {
        step.node.set("split", step.stored_integers(1)?);
        step.node.inputs.truncate(1);
    }
    Ok(())
}

/// `to` was the name of a type.
pub(super) fn named_type(step: &mut Step) -> Result<()> {
    if step.node.int("to").is_some() {
        return Ok(());
    }
    let name = step.take_text("to")?.unwrap_or_default();
    let dtype = match name.to_lowercase().as_str() {
        "float" => DType::F32,
        "double" => DType::F64,
        other => DType::from_name(other).ok_or_else(|| error!(Model, "its `to` is no type: {name}"))?,
    };
    step.node.set("to", i64::from(dtype.onnx_code()));
    Ok(())
}

/// The inputs were one count and its axis.
pub(super) fn tile(step: &mut Step) -> Result<()> {
    if step.node.input(2).is_empty() {
        return Ok(());
    }
    let (&[count], &[axis]) = (&step.stored_integers(1)?[..], &step.stored_integers(2)?[..]) else {
        bail!(Model, "it needs one count and one axis")
    };
    let mut repeats = vec![1; step.rank(0)?];
    repeats[resolve_axis(axis, step.rank(0)?)?] = count;
    step.node.inputs = vec![step.input(0), step.integers("repeats", &repeats)?];
    Ok(())
}

/// `axis` said where the second input's axes stand among the first one's.
pub(super) fn broadcast(step: &mut Step) -> Result<()> {
    step.remove("broadcast");
    let Some(axis) = step.take_int("axis")? else { return Ok(()) };
    let is_one_number = |dims: Vec<Dim>| dims.iter().all(|dim| *dim == Dim::Fixed(1));
    if step.scope.dims(step.node.input(1)).is_some_and(is_one_number) {
        return Ok(());
    }
    let (rank, own) = (step.rank(0)?, step.rank(1)?);
    let Some(missing) = rank.checked_sub(resolve_axis(axis, rank)? + own) else {
        bail!(Shape, "its second input doesn't fit into the first at this `axis`")
    };
    add_last_axes(step, own, missing);
    Ok(())
}

/// A vector of slopes ran along the channels.
pub(super) fn prelu(step: &mut Step) -> Result<()> {
    if step.rank(1)? == 1 && step.scope.dims(step.node.input(1)) != Some(vec![Dim::Fixed(1)]) {
        add_last_axes(step, 1, step.rank(0)?.saturating_sub(2));
    }
    Ok(())
}

fn add_last_axes(step: &mut Step, rank: usize, count: usize) {
    if count > 0 {
        let axes: Vec<i64> = (rank..rank + count).map(|axis| axis as i64).collect();
        step.wrap_input(1, op("Unsqueeze", &[]).with("axes", axes));
    }
}

/// With `is_test`, further outputs didn't ask for training, as they do from now on.
pub(super) fn batch_norm_test(step: &mut Step) -> Result<()> {
    if step.take_int("is_test")?.is_some_and(|is_test| is_test != 0) && !(1..5).any(|slot| step.is_used(slot))
    {
        step.node.outputs.truncate(1);
    }
    Ok(())
}

/// Without `spatial`, every position had statistics of its own.
pub(super) fn batch_norm_spatial(step: &mut Step) -> Result<()> {
    // MXNet wrote `spatial = 0` for the ordinary kind.
    if step.take_int("spatial")? != Some(0) || step.rank(1)? == 1 {
        return Ok(());
    }
    ensure!(!(1..5).any(|slot| step.is_used(slot)), Unsupported, "it returns statistics for every position");
    step.on_matrix(op("Flatten", &[]));
    let flat = step.integers("flat", &[-1])?;
    (1..5).for_each(|slot| step.wrap_input(slot, op("Reshape", &["", &flat])));
    Ok(())
}

/// The experimental operator had two flags in place of `axes`.
pub(super) fn mean_variance(step: &mut Step) -> Result<()> {
    let axes = if step.take_int("across_channels")?.is_some_and(|across| across != 0) {
        vec![0, 1, 2, 3]
    } else {
        vec![0, 2, 3]
    };
    if step.take_int("normalize_variance")? == Some(0) {
        let mean = step.before(op("ReduceMean", &[&step.input(0)]).with("axes", axes));
        step.turn_into(op("Sub", &[&step.input(0), &mean]));
        return Ok(());
    }
    step.default("axes", axes)
}

/// The operators that multiply by a number, around an activation or before a bias.
pub(super) fn scaled(step: &mut Step) -> Result<()> {
    let number = |step: &mut Step, name: &str, default: f32| {
        let value = step.take_float(name)?.unwrap_or(default);
        step.floats_like_data(name, &[], &[value])
    };
    let (x, kind) = (step.input(0), step.node.op_type.clone());
    let last = match kind.as_str() {
        "Scale" => op("Mul", &[&x, &number(step, "scale", 1.0)?]),
        "Affine" => {
            let (alpha, beta) = (number(step, "alpha", 1.0)?, number(step, "beta", 0.0)?);
            op("Add", &[&step.before(op("Mul", &[&x, &alpha])), &beta])
        }
        "ImageScaler" => {
            let scale = number(step, "scale", 1.0)?;
            let bias = step
                .take("bias")?
                .map(|bias| bias.floats)
                .filter(|bias| !bias.is_empty())
                .unwrap_or(vec![0.0]);
            let bias = step.floats_like_data("bias", &[bias.len(), 1, 1], &bias)?;
            op("Add", &[&step.before(op("Mul", &[&x, &scale])), &bias])
        }
        _ => {
            let (alpha, beta) = (number(step, "alpha", 1.0)?, number(step, "beta", 1.0)?);
            let inner = step.before(op("Mul", &[&x, &beta]));
            op(
                "Mul",
                &[
                    &step.before(op(if kind == "ScaledTanh" { "Tanh" } else { "Softplus" }, &[&inner])),
                    &alpha,
                ],
            )
        }
    };
    step.turn_into(last);
    Ok(())
}

/// The shape is an attribute, the input's shape or the input's contents, and then `extra_shape`.
pub(super) fn constant_fill(step: &mut Step) -> Result<()> {
    let mut shape = match (step.input(0).as_str(), step.take_int("input_as_shape")?) {
        ("", _) => step.take_as_value("shape")?.ok_or_else(|| error!(Model, "it has no shape"))?,
        (x, None | Some(0)) => step.before(op("Shape", &[x])),
        (x, _) => step.before(cast(x, DType::I64)),
    };
    if let Some(extra) = step.take_as_value("extra_shape")? {
        shape = step.before(op("Concat", &[&shape, &extra]).with("axis", 0));
    }
    let dtype = step.take_int("dtype")?.and_then(DType::from_onnx_code).unwrap_or(DType::F32);
    let value = Tensor::new(&[1], &[step.take_float("value")?.unwrap_or(0.0)])?.cast(dtype)?;
    step.turn_into(op("ConstantOfShape", &[&shape]).with("value", &value));
    Ok(())
}

/// `border` is left, top, right and bottom; `scale`, a height and a width, overrules the last two.
pub(super) fn crop(step: &mut Step) -> Result<()> {
    let [left, top, right, bottom] = step.take("border")?.unwrap_or_default().ints[..] else {
        bail!(Model, "its `border` needs 4 numbers")
    };
    let ends = match step.take("scale")?.unwrap_or_default().ints[..] {
        [height, width] => [top.saturating_add(height), left.saturating_add(width)],
        _ => [bottom, right].map(|cut| if cut > 0 { -cut } else { i64::MAX }),
    };
    let (starts, ends) = (step.integers("starts", &[top, left])?, step.integers("ends", &ends)?);
    let axes = step.integers("axes", &[2, 3])?;
    step.turn_into(op("Slice", &[&step.input(0), &starts, &ends, &axes]));
    Ok(())
}

pub(super) fn retired(_: &mut Step) -> Result<()> {
    bail!(Unsupported, "the standard dropped this experimental operator")
}
