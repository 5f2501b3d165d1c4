//! Primitives that take or make indices, which are `int64`.

use std::cmp::Ordering;

use tenon_tensor::shape::split_at_axis;
use tenon_tensor::{DType, Number, Result, Tensor, TensorType, ensure};

use super::movement::pick;
use super::reduce::other_factors;
use super::{Gradients, Primitive, Reduction, Step, ensure_axis, exactly, zeros};
use crate::Value;

/// An index that may count from the end, as one that counts from the start.
#[inline]
pub fn resolve_index(index: i64, size: usize) -> Result<usize> {
    let resolved = if index < 0 { index + size as i64 } else { index };
    ensure!(
        (0..size as i64).contains(&resolved),
        Input, "the index {index} is out of range for an axis of size {size}";
        "indices must be below {size}"
    );
    Ok(resolved as usize)
}

/// The type of what `indices` pick from `data` along `axis`.
fn picked(data: &TensorType, indices: &TensorType, axis: usize) -> Result<TensorType> {
    ensure_axis(data, axis)?;
    ensure!(indices.dtype == DType::I64 && indices.shape.len() == 1, Internal, "indices are {indices}");
    let mut out = data.clone();
    out.shape[axis] = indices.len();
    Ok(out)
}

/// The offset in a tensor of `shape` of each element that `indices` pick along `axis`.
fn picked_offsets(
    shape: &[usize],
    indices: &Tensor,
    axis: usize,
) -> Result<impl Iterator<Item = usize> + use<>> {
    let (outer, size, inner) = split_at_axis(shape, axis);
    let indices = indices.as_slice::<i64>()?.iter().map(|&index| resolve_index(index, size));
    let indices = indices.collect::<Result<Vec<_>>>()?;
    Ok((0..outer * indices.len()).flat_map(move |row| {
        let start = (row / indices.len() * size + indices[row % indices.len()]) * inner;
        start..start + inner
    }))
}

/// Picks slices of `data` by a vector of `indices`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    /// The axis that the indices run along.
    pub axis: usize,
}

impl Primitive for Gather {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [data, indices] = exactly(inputs)?;
        Ok(vec![picked(data, indices, self.axis)?])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let offsets = picked_offsets(inputs[0].shape(), &inputs[1], self.axis)?;
        Ok(vec![pick(&inputs[..1], &outputs[0], offsets.map(|offset| (0, offset)))?])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let zeros = at.builder.full(at.inputs[0].dtype(), &at.inputs[0].shape(), 0.0)?;
        let op = Scatter { axis: self.axis, reduction: Some(Reduction::Sum) };
        Ok(vec![Some(at.builder.apply(op, &[zeros, at.inputs[1], at.dy()?])?)])
    }
}

/// `data`, with `updates` put where a [`Gather`] by `indices` would have taken them from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// The axis that the indices run along.
    pub axis: usize,
    /// How an update meets what is there; with `None`, the last one wins.
    pub reduction: Option<Reduction>,
}

impl Scatter {
    fn combine<N: Number>(
        kind: Reduction,
        inputs: &[Tensor],
        targets: impl Iterator<Item = usize>,
    ) -> Result<Tensor> {
        let mut data = inputs[0].to_vec::<N>()?;
        for (target, update) in targets.zip(inputs[2].to_vec::<N>()?) {
            data[target] = kind.combine(data[target], update)?;
        }
        Tensor::from_numbers(inputs[0].dtype(), inputs[0].shape(), data)
    }
}

impl Primitive for Scatter {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [data, indices, updates] = exactly(inputs)?;
        let needed = picked(data, indices, self.axis)?;
        ensure!(*updates == needed, Shape, "its updates are {updates}, but its indices call for {needed}");
        Ok(vec![data.clone()])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let targets = picked_offsets(inputs[0].shape(), &inputs[1], self.axis)?;
        Ok(vec![match self.reduction {
            Some(kind) if outputs[0].dtype.is_float() => Self::combine::<f64>(kind, inputs, targets)?,
            Some(kind) => Self::combine::<i128>(kind, inputs, targets)?,
            None => {
                let mut picks: Vec<_> = (0..inputs[0].len()).map(|index| (0, index)).collect();
                targets.enumerate().for_each(|(update, target)| picks[target] = (1, update));
                pick(&[inputs[0].clone(), inputs[2].clone()], &outputs[0], picks.into_iter())?
            }
        }])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let (data, indices, updates, y, dy) =
            (at.inputs[0], at.inputs[1], at.inputs[2], at.outputs[0], at.dy()?);
        let (axis, size, count) = (self.axis, data.shape()[self.axis], indices.len());
        let take = |from: Value<'g>| from.take(axis, indices);
        // The data and the updates side by side, so that one formula serves both.
        let both = Value::concat(&[data, updates], axis)?;
        let spread = |whole: Value<'g>| Value::concat(&[whole, take(whole)?], axis);
        let combine = |reduction, both: Value<'g>| {
            let parts = [both.narrow(axis, 0, size)?, indices, both.narrow(axis, size, count)?];
            spread(at.builder.apply(Self { axis, reduction }, &parts)?)
        };
        let shares = match self.reduction {
            Some(Reduction::Sum) => return Ok(vec![Some(dy), None, Some(take(dy)?)]),
            Some(Reduction::Product) => {
                other_factors(both, |x| combine(self.reduction, x), |x| combine(Some(Reduction::Sum), x))?
            }
            Some(Reduction::Min | Reduction::Max) => {
                let winners = both.equal(spread(y)?)?.cast(y.dtype())?;
                winners.div(combine(Some(Reduction::Sum), winners)?)?
            }
            None => {
                // Which write stays is the same all along the other axes, so scatter just its number.
                let numbers = |start, len| at.builder.numbers(DType::I64, &[len], start..start + len);
                let op = Self { axis: 0, reduction: None };
                let last = at.builder.apply(op, &[numbers(0, size)?, indices, numbers(size, count)?])?;
                let stays =
                    Value::concat(&[last, last.take(0, indices)?], 0)?.equal(numbers(0, size + count)?)?;
                let shape = [vec![size + count], vec![1; y.rank() - axis - 1]].concat();
                stays.cast(y.dtype())?.reshape(&shape)?
            }
        };
        let gradient = spread(dy)?.mul(shares)?;
        Ok(vec![Some(gradient.narrow(axis, 0, size)?), None, Some(gradient.narrow(axis, size, count)?)])
    }
}

/// Indices that count from the start; one that is out of range is an error.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CheckIndex {
    /// The size of the axis that they are for.
    pub size: usize,
}

impl Primitive for CheckIndex {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [indices] = exactly(inputs)?;
        ensure!(indices.dtype.is_integer(), Model, "indices must be integers, but are {indices}");
        Ok(vec![TensorType::new(DType::I64, indices.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], _: &[TensorType]) -> Result<Vec<Tensor>> {
        let resolved = inputs[0].to_vec::<i64>()?.into_iter().map(|index| resolve_index(index, self.size));
        Ok(vec![Tensor::from_numbers(DType::I64, inputs[0].shape(), resolved.collect::<Result<Vec<_>>>()?)?])
    }
}

/// The indices of the best elements along the last axis, best first; the earlier wins a tie. NaN is largest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopK {
    /// How many.
    pub k: usize,
    /// Whether the best are the largest or the smallest.
    pub largest: bool,
}

impl TopK {
    fn compute<N: Number + PartialOrd>(&self, x: &Tensor, out: &TensorType) -> Result<Tensor> {
        let size = x.shape().last().copied().unwrap_or(1);
        let mut indices = zeros::<usize>(out)?;
        for (row, best) in x.to_vec::<N>()?.chunks(size.max(1)).zip(indices.chunks_mut(self.k.max(1))) {
            let rank = |&a: &usize, &b: &usize| {
                let is_nan = |index: usize| row[index].to_f64().is_nan();
                let rising = row[a].partial_cmp(&row[b]).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
                Ordering::then(if self.largest { rising.reverse() } else { rising }, a.cmp(&b))
            };
            let mut order: Vec<_> = (0..size).collect();
            order.select_nth_unstable_by(self.k - 1, rank);
            best.copy_from_slice(&order[..self.k]);
            best.sort_unstable_by(rank);
        }
        Tensor::from_numbers(DType::I64, &out.shape, indices)
    }
}

impl Primitive for TopK {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        let mut shape = x.shape.clone();
        ensure!(
            shape.pop().is_some_and(|size| size >= self.k),
            Shape,
            "can't take the top {} of {x}",
            self.k
        );
        shape.push(self.k);
        Ok(vec![TensorType::new(DType::I64, shape)])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let compute = if inputs[0].dtype().is_float() { Self::compute::<f64> } else { Self::compute::<i128> };
        Ok(vec![compute(self, &inputs[0], &outputs[0])?])
    }
}
