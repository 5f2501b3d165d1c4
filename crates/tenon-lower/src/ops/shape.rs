//! Operators that read or change a shape, and leave the elements in their order.

use tenon_program::Value;
use tenon_tensor::shape::{broadcast, checked_len};
use tenon_tensor::{DType, Result, ensure};

use crate::attributes::missing;
use crate::node::{Node, resolve_axes, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Expand" => expand,
    "Flatten" => flatten,
    "Reshape" => reshape,
    "Shape" => shape,
    "Size" => |node| node.builder().numbers(DType::I64, &[], [node.input(0)?.len()]),
    "Squeeze" => squeeze,
    "Unsqueeze" => unsqueeze,
}

fn expand<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, shape) = (node.input(0)?, sizes("shape", &node.known(node.input(1)?)?.to_vec()?)?);
    x.broadcast(&broadcast(&x.shape(), &shape)?)
}

fn flatten<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input(0)?;
    let axis = if node.int_or("axis", 1) == x.rank() as i64 { x.rank() } else { node.axis_or(1, x.rank())? };
    x.reshape(&[x.shape()[..axis].iter().product(), x.shape()[axis..].iter().product()])
}

/// A 0 keeps the input's size unless `allowzero` is set, and one -1 takes what is left.
fn reshape<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, wanted) = (node.input(0)?, node.moved_ints("shape", 1)?.ok_or_else(|| missing("shape"))?);
    let (from, zero_copies) = (x.shape(), !node.flag_or("allowzero", false));
    let sizes = wanted.iter().enumerate().map(|(axis, &size)| match size {
        -1 => Some(1),
        0 if zero_copies => from.get(axis).copied(),
        _ => usize::try_from(size).ok(),
    });
    let mut shape = sizes.collect::<Option<Vec<_>>>().unwrap_or_default();
    let (len, free) = (checked_len(&shape)?, wanted.iter().position(|&size| size == -1));
    let fits = shape.len() == wanted.len()
        && wanted.iter().filter(|&&size| size == -1).count() <= 1
        && if free.is_some() { x.len().is_multiple_of(len) } else { x.len() == len };
    ensure!(fits, Shape, "can't reshape {from:?} to {wanted:?}");
    if let Some(axis) = free {
        // Among empty axes, the rest of the shape still decides.
        let filled = |shape: &[usize]| shape.iter().filter(|&&size| size > 0).product::<usize>();
        shape[axis] = x.len().checked_div(len).unwrap_or(filled(&from) / filled(&shape));
    }
    x.reshape(&shape)
}

fn shape<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let shape = node.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let part = shape.get(bound(node.int_or("start", 0))..bound(node.int_or("end", rank))).unwrap_or_default();
    node.builder().numbers(DType::I64, &[part.len()], part.iter().copied())
}

fn squeeze<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, shape) = (node.input(0)?, node.input(0)?.shape());
    match node.moved_ints("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => x.squeeze(&resolve_axes(&axes, x.rank())?),
        None => x.reshape(&shape.into_iter().filter(|&size| size != 1).collect::<Vec<_>>()),
    }
}

fn unsqueeze<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, axes) = (node.input(0)?, node.moved_ints("axes", 1)?.ok_or_else(|| missing("axes"))?);
    checked_len(&vec![1; x.rank() + axes.len()])?;
    let mut axes = resolve_axes(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().try_fold(x, Value::unsqueeze)
}
