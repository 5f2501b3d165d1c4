//! Primitives that only move elements, of any type.

use tenon_tensor::shape::{broadcast_strides, checked_len, invert, permute, split_at_axis, strides};
use tenon_tensor::{DType, Result, Tensor, TensorType, ensure};

use super::{Gradients, Primitive, Step, ensure_axis, ensure_same_dtype, exactly};

/// A tensor of type `out` whose elements are, in order, `sources[source][index]`.
pub(super) fn pick(
    sources: &[Tensor],
    out: &TensorType,
    picks: impl Iterator<Item = (usize, usize)>,
) -> Result<Tensor> {
    if out.dtype == DType::String {
        let texts = sources.iter().map(Tensor::as_strings).collect::<Result<Vec<_>>>()?;
        return crate::collect_texts(&out.shape, picks.map(|(source, index)| &texts[source][index]));
    }
    let size = out.dtype.size();
    Tensor::build(out.dtype, &out.shape, |bytes: &mut [u8]| {
        for (to, (source, index)) in bytes.chunks_exact_mut(size).zip(picks) {
            to.copy_from_slice(&sources[source].bytes()[index * size..][..size]);
        }
        Ok(())
    })
}

/// The offset of each index of `shape`, in row-major order.
pub(super) fn offsets(shape: &[usize], strides: Vec<isize>, start: usize) -> impl Iterator<Item = usize> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        shape.iter().zip(&strides).rev().fold(start, |offset, (&size, &stride)| {
            let index = flat % size;
            flat /= size;
            offset.wrapping_add_signed(index as isize * stride)
        })
    })
}

fn read_strided(
    inputs: &[Tensor],
    out: &TensorType,
    strides: Vec<isize>,
    start: usize,
) -> Result<Vec<Tensor>> {
    Ok(vec![pick(inputs, out, offsets(&out.shape, strides, start).map(|offset| (0, offset)))?])
}

/// Strides in the signed form that a reversed [`Span`] needs.
pub fn signed(strides: Vec<usize>) -> Vec<isize> {
    strides.into_iter().map(|stride| stride as isize).collect()
}

/// The same elements under another shape. It costs nothing: the output shares the input's memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reshape {
    /// The new shape.
    pub shape: Vec<usize>,
}

impl Primitive for Reshape {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        ensure!(
            checked_len(&self.shape)? == x.len(),
            Shape,
            "can't reshape {:?} to {:?}",
            x.shape,
            self.shape
        );
        Ok(vec![TensorType::new(x.dtype, self.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], _: &[TensorType]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].reshape(&self.shape)?])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        Ok(vec![Some(at.dy()?.reshape(&at.inputs[0].shape())?)])
    }
}

/// The same bits as another type of their width. No gradient flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BitCast(pub DType);

impl Primitive for BitCast {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        Ok(vec![TensorType::new(self.0, x.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], _: &[TensorType]) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::from_bytes(self.0, inputs[0].shape(), inputs[0].bytes().clone())?])
    }

    fn passes_gradient(&self) -> bool {
        false
    }
}

/// Reorders the axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transpose {
    /// Axis `i` of the output is axis `order[i]` of the input.
    pub order: Vec<usize>,
}

impl Transpose {
    pub(crate) fn check(&self, shape: &[usize]) -> Result<()> {
        let valid =
            self.order.len() == shape.len() && (0..shape.len()).all(|axis| self.order.contains(&axis));
        ensure!(valid, Shape, "{:?} is not an order for the axes of {shape:?}", self.order);
        Ok(())
    }
}

impl Primitive for Transpose {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        self.check(&x.shape)?;
        Ok(vec![TensorType::new(x.dtype, permute(&x.shape, &self.order))])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        read_strided(inputs, &outputs[0], signed(permute(&strides(inputs[0].shape()), &self.order)), 0)
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        Ok(vec![Some(at.dy()?.transpose(&invert(&self.order))?)])
    }
}

/// Repeats axes of size 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Broadcast {
    /// The new shape, of the same rank.
    pub shape: Vec<usize>,
}

impl Primitive for Broadcast {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        let repeats = x.shape.iter().zip(&self.shape).all(|(&from, &to)| from == to || from == 1);
        ensure!(
            repeats && x.shape.len() == self.shape.len(),
            Shape,
            "can't broadcast {x} to {:?}",
            self.shape
        );
        Ok(vec![TensorType::new(x.dtype, self.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        read_strided(inputs, &outputs[0], signed(broadcast_strides(inputs[0].shape(), &self.shape)), 0)
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let from = at.inputs[0].shape();
        let repeated: Vec<_> = (0..from.len()).filter(|&axis| from[axis] != self.shape[axis]).collect();
        Ok(vec![Some(at.dy()?.sum(&repeated)?)])
    }
}

/// Evenly spaced positions along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first position.
    pub start: usize,
    /// The distance to the next one; not zero.
    pub step: isize,
    /// How many there are.
    pub len: usize,
}

impl Span {
    /// The spans that cover `shape`.
    pub fn whole(shape: &[usize]) -> Vec<Self> {
        shape.iter().map(|&len| Self { start: 0, step: 1, len }).collect()
    }

    /// The strides and the first offset of `spans` within a tensor of `shape`.
    pub fn layout(spans: &[Self], shape: &[usize]) -> (Vec<isize>, usize) {
        let axes = || spans.iter().zip(strides(shape));
        let steps = axes().map(|(span, stride)| if span.len > 1 { span.step * stride as isize } else { 0 });
        (
            steps.collect(),
            axes().filter(|(span, _)| span.len > 0).map(|(span, stride)| span.start * stride).sum(),
        )
    }

    /// The shape that `spans` pick from `shape`.
    fn picked(spans: &[Self], shape: &[usize]) -> Result<Vec<usize>> {
        let within = |(span, &size): (&Self, &usize)| {
            let last = span.start as i128 + (span.len as i128 - 1).saturating_mul(span.step as i128);
            span.len == 0 || (span.step != 0 && span.start < size && (0..size as i128).contains(&last))
        };
        let fits = spans.len() == shape.len() && spans.iter().zip(shape).all(within);
        ensure!(fits, Shape, "a slice reaches outside the shape {shape:?}: {spans:?}");
        Ok(spans.iter().map(|span| span.len).collect())
    }
}

/// Picks evenly spaced elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    /// One for each axis.
    pub spans: Vec<Span>,
}

impl Primitive for Slice {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        Ok(vec![TensorType::new(x.dtype, Span::picked(&self.spans, &x.shape)?)])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (strides, start) = Span::layout(&self.spans, inputs[0].shape());
        read_strided(inputs, &outputs[0], strides, start)
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let op = Unslice { spans: self.spans.clone(), shape: at.inputs[0].shape() };
        Ok(vec![Some(at.builder.apply(op, &[at.dy()?])?)])
    }
}

/// Puts its input where a [`Slice`] would have taken it from, among zeros. Padding is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unslice {
    /// One for each axis.
    pub spans: Vec<Span>,
    /// The shape of the output.
    pub shape: Vec<usize>,
}

impl Primitive for Unslice {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        ensure!(
            Span::picked(&self.spans, &self.shape)? == x.shape,
            Shape,
            "{x} doesn't fill {:?}",
            self.spans
        );
        Ok(vec![TensorType::new(x.dtype, self.shape.clone())])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (x, out) = (&inputs[0], &outputs[0]);
        let (strides, start) = Span::layout(&self.spans, &self.shape);
        let mut sources = super::zeros::<usize>(out)?;
        offsets(x.shape(), strides, start).zip(1..).for_each(|(offset, number)| sources[offset] = number);
        let picks = sources.into_iter().map(|number| if number == 0 { (1, 0) } else { (0, number - 1) });
        Ok(vec![pick(&[x.clone(), Tensor::zeros(out.dtype, &[])?], out, picks)?])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        Ok(vec![Some(at.dy()?.slice(&self.spans)?)])
    }
}

/// Joins its inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Concat {
    /// The one axis whose sizes may differ.
    pub axis: usize,
}

impl Primitive for Concat {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        ensure_same_dtype(inputs)?;
        let (first, axis) = (inputs[0], self.axis);
        ensure_axis(first, axis)?;
        let mut out = first.clone();
        for part in &inputs[1..] {
            let meets = part.shape.len() == first.shape.len()
                && (0..part.shape.len())
                    .all(|other| other == axis || part.shape[other] == first.shape[other]);
            ensure!(meets, Shape, "can't join {:?} and {:?} along axis {axis}", first.shape, part.shape);
            out.shape[axis] = out.shape[axis].saturating_add(part.shape[axis]);
        }
        Ok(vec![out])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (outer, _, inner) = split_at_axis(&outputs[0].shape, self.axis);
        let picks = (0..outer).flat_map(|row| {
            inputs.iter().enumerate().flat_map(move |(source, part)| {
                let width = part.shape()[self.axis] * inner;
                (row * width..(row + 1) * width).map(move |index| (source, index))
            })
        });
        Ok(vec![pick(inputs, &outputs[0], picks)?])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let (dy, mut end) = (at.dy()?, 0);
        let part = |input: &crate::Value<'g>| {
            let len = input.shape()[self.axis];
            end += len;
            dy.narrow(self.axis, end - len, len).map(Some)
        };
        at.inputs.iter().map(part).collect()
    }
}
