//! Arithmetic on shapes. Tensors are dense and row-major.

use crate::{Result, bail, ensure, error};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// No tensor may have more elements, which keeps sums of byte sizes far from overflow.
const MAX_ELEMENTS: usize = usize::MAX >> (usize::BITS / 3 + 3);

/// The number of elements, or an error for a shape that no machine could hold.
///
/// Once a shape has passed, the product of any of its axes fits in a `usize`.
pub fn checked_len(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, Shape, "a tensor has {} axes; the limit is {MAX_RANK}", shape.len());
    shape
        .iter()
        .try_fold(1usize, |len, &size| len.checked_mul(size.max(1)).filter(|&len| len <= MAX_ELEMENTS))
        .map(|_| shape.iter().product())
        .ok_or_else(|| error!(Memory, "a tensor of shape {shape:?} is too large for any machine"))
}

/// How many elements apart the neighbours along each axis are.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The strides that read `shape` as if it were broadcast to `target`.
pub fn broadcast_strides(shape: &[usize], target: &[usize]) -> Vec<usize> {
    let own = strides(shape).into_iter().zip(shape).map(|(stride, &size)| if size == 1 { 0 } else { stride });
    std::iter::repeat_n(0, target.len() - shape.len()).chain(own).collect()
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        match (*size, other) {
            (1, _) => *size = other,
            (own, _) if own == other || other == 1 => {}
            _ => bail!(Shape, "the shapes {a:?} and {b:?} don't broadcast together"),
        }
    }
    Ok(shape)
}

/// An axis that may count from the end, as one that counts from the start.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&resolved), Shape, "axis {axis} is out of range for {rank} axes");
    Ok(resolved as usize)
}

/// The number of elements before `axis`, along it, and after it.
pub fn split_at_axis(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

/// `items[order[0]], items[order[1]], …`
pub fn permute<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

/// The permutation that undoes `order`.
pub fn invert(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (to, &from) in order.iter().enumerate() {
        inverse[from] = to;
    }
    inverse
}

/// Calls `visit` with each index of `shape`, in row-major order.
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
        }
    }
}
