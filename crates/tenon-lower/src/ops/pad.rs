//! Padding.

use tenon_program::Value;
use tenon_tensor::shape::checked_len;
use tenon_tensor::{DType, Result, Tensor, ensure};

use crate::attributes::missing;
use crate::node::{Node, resolve_axes};
use crate::table::operators_of_family;

operators_of_family! {
    "Pad" => pad,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

/// Negative pads crop.
fn pad<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let mut x = node.input(0)?;
    let pads = node
        .moved_ints(if node.version() < 2 { "paddings" } else { "pads" }, 1)?
        .ok_or_else(|| missing("pads"))?;
    let axes =
        node.known_numbers(3)?.map_or(Ok((0..x.rank()).collect()), |axes| resolve_axes(&axes, x.rank()))?;
    ensure!(pads.len() == 2 * axes.len(), Shape, "it has {} pads for {} axes", pads.len(), axes.len());
    let mut amounts = vec![(0, 0); x.rank()];
    for (index, &axis) in axes.iter().enumerate() {
        let (before, after) = (pads[index], pads[index + axes.len()]);
        let [front, back] = [before, after].map(|pad| pad.min(0).unsigned_abs() as usize);
        let (size, cropped) = (x.shape()[axis], front.saturating_add(back));
        // What is cropped beyond the input comes off the padding at the other end.
        let (excess, [before, after]) =
            (cropped.saturating_sub(size), [before, after].map(|pad| pad.max(0) as usize));
        ensure!(excess <= before.max(after), Shape, "it crops {cropped} from an axis of size {size}");
        x = x.narrow(axis, front.min(size), size.saturating_sub(cropped))?;
        amounts[axis] = (before.saturating_sub(excess), after.saturating_sub(excess));
    }
    let modes = [
        ("constant", Mode::Constant),
        ("reflect", Mode::Reflect),
        ("edge", Mode::Edge),
        ("wrap", Mode::Wrap),
    ];
    let mode = node.choice("mode", &modes)?;
    let fill = match (node.optional(2)?.filter(|fill| !fill.is_empty()), node.float("value")) {
        (Some(fill), _) => fill.reshape(&[])?,
        (None, Some(value)) => node.builder().full(x.dtype(), &[], value)?,
        (None, None) => node.builder().constant(Tensor::zeros(x.dtype(), &[])?),
    };
    if mode == Mode::Constant && fill.as_number() == Some(0.0) {
        return x.pad(&amounts);
    }
    let mut padded = amounts.into_iter().enumerate().filter(|&(_, amount)| amount != (0, 0));
    padded.try_fold(x, |x, (axis, amount)| match mode {
        Mode::Constant => pad_with(x, axis, amount, fill),
        _ => pad_from_itself(x, axis, amount, mode),
    })
}

fn pad_with<'g>(
    x: Value<'g>,
    axis: usize,
    (before, after): (usize, usize),
    fill: Value<'g>,
) -> Result<Value<'g>> {
    let border = |len| {
        let mut shape = x.shape();
        shape[axis] = len;
        fill.broadcast(&shape)
    };
    Value::concat(&[border(before)?, x, border(after)?], axis)
}

fn pad_from_itself(
    x: Value<'_>,
    axis: usize,
    (before, after): (usize, usize),
    mode: Mode,
) -> Result<Value<'_>> {
    let len = checked_len(&[x.shape()[axis].saturating_add(before).saturating_add(after)])?;
    let size = x.shape()[axis] as i64;
    ensure!(size > 0, Shape, "an empty axis has nothing to pad with");
    let sources = (0..len as i64).map(|at| at - before as i64).map(|at| match mode {
        Mode::Wrap => at.rem_euclid(size),
        Mode::Reflect if size > 1 => size - 1 - (at.rem_euclid(2 * size - 2) - (size - 1)).abs(),
        _ => at.clamp(0, size - 1),
    });
    x.take(axis, x.builder().numbers(DType::I64, &[len], sources)?)
}
