//! Stored tensors, seen through the nodes that only rearrange them.

use tenon_tensor::shape::{checked_len, for_each_index, invert, permute, resolve_axis, strides};
use tenon_tensor::{DType, Result, Tensor, TensorType};

use super::Links;
use crate::proto::Node;
use crate::weights::Stored;

/// No exporter puts more nodes than this between a weight and its use.
const MAX_STEPS: usize = 16;

const VIEWS: &[&str] = &["Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"];

/// Whether weights of this type can be trained, as opposed to quantised ones.
pub(crate) fn is_trainable(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::F16 | DType::BF16)
}

/// A value that holds the elements of one stored tensor.
#[derive(Clone)]
pub(crate) struct Constant<'a> {
    /// The name under which it is stored.
    pub(crate) source: &'a str,
    /// Its type where it is used.
    pub(crate) ty: TensorType,
    /// Whether it can be changed without any other use seeing that.
    pub(crate) is_private: bool,
    stored: Stored<'a>,
    stored_ty: TensorType,
    /// The shape that enters each Transpose on the way, and the order of axes that leaves it.
    transposes: Vec<(Vec<usize>, Vec<usize>)>,
}

impl Constant<'_> {
    /// Its elements, as they are used.
    pub(crate) fn tensor(&self) -> Result<Tensor> {
        let mut tensor = self.stored.tensor()?;
        for (shape, order) in &self.transposes {
            tensor = transpose(&tensor.reshape(shape)?, order)?;
        }
        tensor.reshape(&self.ty.shape)?.cast(self.ty.dtype)
    }

    /// What must be stored for [`tensor`](Self::tensor) to give `used`.
    pub(crate) fn as_stored(&self, used: &Tensor) -> Result<Tensor> {
        let mut tensor = used.cast(self.stored_ty.dtype)?;
        for (shape, order) in self.transposes.iter().rev() {
            tensor = transpose(&tensor.reshape(&permute(shape, order))?, &invert(order))?;
        }
        tensor.reshape(&self.stored_ty.shape)
    }
}

impl<'a> Links<'a> {
    /// The stored tensor behind `name`.
    pub(crate) fn constant(&self, name: &str) -> Option<Constant<'a>> {
        self.constant_within(name, MAX_STEPS)
    }

    /// The stored tensor behind `name`, if both are of a type that can be trained.
    pub(crate) fn floats(&self, name: &str) -> Option<Constant<'a>> {
        self.constant(name)
            .filter(|found| is_trainable(found.ty.dtype) && is_trainable(found.stored_ty.dtype))
    }

    /// The elements of a constant list of sizes or axes.
    pub(crate) fn integers(&self, name: &str) -> Option<Vec<i64>> {
        self.integers_within(name, MAX_STEPS)
    }

    /// A constant list that is the attribute `name` in earlier opsets, and input `slot` in later ones.
    pub(crate) fn list(&self, node: &Node, name: &str, slot: usize) -> Option<Vec<i64>> {
        node.attribute(name).map(|list| list.ints.clone()).or_else(|| self.integers(node.input(slot)))
    }

    /// A node's `axes`, which later opsets moved to its second input. Empty if it has none.
    pub(crate) fn axes(&self, node: &Node) -> Option<Vec<i64>> {
        self.axes_within(node, MAX_STEPS)
    }

    fn axes_within(&self, node: &Node, steps: usize) -> Option<Vec<i64>> {
        match (node.attribute("axes"), node.input(1)) {
            (Some(axes), _) => Some(axes.ints.clone()),
            (None, "") => Some(Vec::new()),
            (None, input) => self.integers_within(input, steps),
        }
    }

    fn integers_within(&self, name: &str, steps: usize) -> Option<Vec<i64>> {
        self.constant_within(name, steps).filter(|found| found.ty.len() <= 64)?.tensor().ok()?.to_vec().ok()
    }

    fn constant_within(&self, name: &str, steps: usize) -> Option<Constant<'a>> {
        if let Some((&source, &stored)) = self.stored.get_key_value(name) {
            let (ty, is_private) = (stored.ty()?, self.uses(name) == 1);
            return Some(Constant {
                source,
                stored_ty: ty.clone(),
                ty,
                is_private,
                stored,
                transposes: Vec::new(),
            });
        }
        let node = self.made_by(name).filter(|node| VIEWS.contains(&node.standard_op()))?;
        let mut found = self.constant_within(node.input(0), steps.checked_sub(1)?)?;
        found.is_private &= self.uses(name) == 1;
        let (shape, len) = (&found.ty.shape, found.ty.len());
        match node.op_type.as_str() {
            "Identity" => {}
            "Cast" => found.ty.dtype = DType::from_onnx_code(node.int("to")?)?,
            "Transpose" => {
                let order = permutation(node, shape.len())?;
                found.transposes.push((shape.clone(), order.clone()));
                found.ty.shape = permute(shape, &order);
            }
            _ => found.ty.shape = self.reshaped(node, shape, steps / 4)?,
        }
        (checked_len(&found.ty.shape).ok()? == len).then_some(found)
    }

    /// The shape that a Reshape, Flatten, Squeeze or Unsqueeze makes of `shape`.
    fn reshaped(&self, node: &Node, shape: &[usize], steps: usize) -> Option<Vec<usize>> {
        let rank = shape.len();
        if node.is("Flatten") {
            let axis = node.int("axis").unwrap_or(1);
            let axis = if axis == rank as i64 { rank } else { resolve_axis(axis, rank).ok()? };
            return Some(vec![shape[..axis].iter().product(), shape[axis..].iter().product()]);
        }
        let numbers = self.axes_within(node, steps)?;
        let names = |axis, rank| numbers.iter().any(|&number| resolve_axis(number, rank).ok() == Some(axis));
        match node.op_type.as_str() {
            "Reshape" => resolve_sizes(node.attribute("shape").map_or(&numbers, |sizes| &sizes.ints), shape),
            "Squeeze" => {
                let stays =
                    |&axis: &usize| if numbers.is_empty() { shape[axis] != 1 } else { !names(axis, rank) };
                Some((0..rank).filter(stays).map(|axis| shape[axis]).collect())
            }
            _ => {
                let (rank, mut old) = (rank + numbers.len(), shape.iter().copied());
                (0..rank).map(|axis| if names(axis, rank) { Some(1) } else { old.next() }).collect()
            }
        }
    }
}

/// A Reshape's sizes, with each 0 and -1 worked out.
fn resolve_sizes(sizes: &[i64], input: &[usize]) -> Option<Vec<usize>> {
    let size = |(axis, &size): (usize, &i64)| match size {
        0 => input.get(axis).copied(),
        -1 => Some(1),
        _ => size.try_into().ok(),
    };
    let mut shape: Vec<usize> = sizes.iter().enumerate().map(size).collect::<Option<_>>()?;
    if let Some(axis) = sizes.iter().position(|&size| size == -1) {
        shape[axis] = input.iter().product::<usize>().checked_div(checked_len(&shape).ok()?)?;
    }
    Some(shape)
}

/// The order of axes that a Transpose gives, if it is a valid one.
pub(crate) fn permutation(node: &Node, rank: usize) -> Option<Vec<usize>> {
    let Some(perm) = node.attribute("perm") else { return Some((0..rank).rev().collect()) };
    let is_valid = perm.ints.len() == rank && (0..rank as i64).all(|axis| perm.ints.contains(&axis));
    is_valid.then(|| perm.ints.iter().map(|&axis| axis as usize).collect())
}

/// A tensor of numbers with its axes in another order.
pub(crate) fn transpose(tensor: &Tensor, order: &[usize]) -> Result<Tensor> {
    let (shape, strides) = (permute(tensor.shape(), order), permute(&strides(tensor.shape()), order));
    let size = tensor.dtype().size();
    Tensor::build(tensor.dtype(), &shape, |out: &mut [u8]| {
        let mut written = 0;
        for_each_index(&shape, |index| {
            let from: usize = index.iter().zip(&strides).map(|(at, stride)| at * stride).sum();
            out[written..][..size].copy_from_slice(&tensor.bytes()[from * size..][..size]);
            written += size;
        });
        Ok(())
    })
}
