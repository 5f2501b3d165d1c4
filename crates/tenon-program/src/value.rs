//! Handles on a program's values, with the arithmetic that lowering and gradient rules are written in.

use tenon_tensor::shape::{self, checked_len};
use tenon_tensor::{DType, Result, Tensor, TensorType, ensure};

use crate::ops::{
    Activation, Binary, Broadcast, Compare, Concat, Elementwise, Gather, Reduce, Reduction, Reshape, Slice,
    Span, Transpose, Unary, Unslice,
};
use crate::{Builder, Op, Source, ValueId, ValueInfo};

/// A value of a program under construction. Each method adds the instructions for its result.
#[derive(Clone, Copy)]
pub struct Value<'g> {
    pub(crate) builder: &'g Builder<'g>,
    pub(crate) id: ValueId,
}

/// A value, or a number that takes the type of the value that it meets.
pub trait Operand<'g> {
    /// This operand, beside `other`.
    fn beside(self, other: Value<'g>) -> Result<Value<'g>>;
}

impl<'g> Operand<'g> for Value<'g> {
    fn beside(self, _: Value<'g>) -> Result<Value<'g>> {
        Ok(self)
    }
}

impl<'g> Operand<'g> for f64 {
    fn beside(self, other: Value<'g>) -> Result<Value<'g>> {
        other.builder.full(other.dtype(), &[], self)
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// What a value is.
impl<'g> Value<'g> {
    fn info<T>(self, read: impl FnOnce(&ValueInfo) -> T) -> T {
        read(&self.builder.state.borrow().program.values[self.id])
    }

    /// The builder that it belongs to.
    pub fn builder(self) -> &'g Builder<'g> {
        self.builder
    }

    /// Its id in that builder.
    pub fn id(self) -> ValueId {
        self.id
    }

    /// Its element type and shape.
    pub fn ty(self) -> TensorType {
        self.info(|info| info.ty.clone())
    }

    /// The type of its elements.
    pub fn dtype(self) -> DType {
        self.info(|info| info.ty.dtype)
    }

    /// The size of each axis.
    pub fn shape(self) -> Vec<usize> {
        self.ty().shape
    }

    /// The number of axes.
    pub fn rank(self) -> usize {
        self.info(|info| info.ty.shape.len())
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.info(|info| info.ty.len())
    }

    /// Whether it has no elements.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Whether it depends on constants alone.
    pub fn is_fixed(self) -> bool {
        self.info(|info| info.fixed)
    }

    /// Its contents, if they are stored in the program.
    pub fn as_constant(self) -> Option<Tensor> {
        self.info(
            |info| if let Source::Constant(tensor) = &info.source { Some(tensor.clone()) } else { None },
        )
    }

    /// Its contents, computed now if need be; see [`Builder::evaluate`].
    pub fn known(self) -> Result<Tensor> {
        Ok(self.builder.evaluate(&[self], Vec::new)?.swap_remove(0))
    }

    /// The primitive that makes it, and that primitive's inputs. Only a first output has one.
    pub fn producer(self) -> Option<(Op, Vec<Self>)> {
        let state = self.builder.state.borrow();
        let instruction = state.program.producer(self.id).filter(|found| found.outputs[0] == self.id)?;
        Some((instruction.op.clone(), instruction.inputs.iter().map(|&id| self.builder.value(id)).collect()))
    }

    /// The value that it is a broadcast of, or itself.
    pub fn unbroadcast(self) -> Self {
        if let Some((Op::Broadcast(_), inputs)) = self.producer() { inputs[0] } else { self }
    }

    /// The number that it holds everywhere, if it is a constant scalar or the broadcast of one.
    pub fn as_number(self) -> Option<f64> {
        let source = match self.unbroadcast().producer() {
            Some((Op::Elementwise(Elementwise::Literal(_)), inputs)) => inputs[0],
            _ => self.unbroadcast(),
        };
        let scalar = source.as_constant().filter(|tensor| tensor.len() == 1)?;
        scalar.to_vec::<f64>().ok()?.pop()
    }
}

macro_rules! shorthands {
    (unary: $($unary:ident = $unary_op:ident),+; binary: $($binary:ident = $binary_op:ident),+) => {
        $(#[doc = concat!("[`Unary::", stringify!($unary_op), "`] of each element.")]
        pub fn $unary(self) -> Result<Self> {
            self.unary(Unary::$unary_op)
        })+
        $(#[doc = concat!("[`Binary::", stringify!($binary_op), "`], with broadcasting.")]
        pub fn $binary(self, other: impl Operand<'g>) -> Result<Self> {
            self.binary(Binary::$binary_op, other)
        })+
    };
}

/// Element-wise arithmetic. Operands broadcast by NumPy's rule.
#[allow(clippy::should_implement_trait, reason = "these can fail, so operators would not chain")]
impl<'g> Value<'g> {
    shorthands!(
        unary: neg = Neg, abs = Abs, sqrt = Sqrt, exp = Exp, log = Log, tanh = Tanh, sigmoid = Sigmoid;
        binary: add = Add, sub = Sub, mul = Mul, div = Div, pow = Pow, min = Min, max = Max, and = And, or = Or
    );

    fn elementwise(op: Elementwise, operands: &[Self]) -> Result<Self> {
        let shape =
            operands.iter().try_fold(Vec::new(), |all, value| shape::broadcast(&all, &value.shape()))?;
        let operands = operands.iter().map(|value| value.broadcast(&shape)).collect::<Result<Vec<_>>>()?;
        operands[0].builder.apply(op, &operands)
    }

    /// A function of each element.
    pub fn unary(self, op: Unary) -> Result<Self> {
        Self::elementwise(Elementwise::Unary(op), &[self])
    }

    /// A function of each pair of elements.
    pub fn binary(self, op: Binary, other: impl Operand<'g>) -> Result<Self> {
        let other = other.beside(self)?;
        let neutral = other.rank() == 0 && other.dtype() == self.dtype() && other.as_number() == Some(1.0);
        if neutral && matches!(op, Binary::Mul | Binary::Div | Binary::Pow) {
            return Ok(self);
        }
        Self::elementwise(Elementwise::Binary(op), &[self, other])
    }

    /// Compares each pair of elements, giving booleans.
    pub fn compare(self, op: Compare, other: impl Operand<'g>) -> Result<Self> {
        Self::elementwise(Elementwise::Compare(op), &[self, other.beside(self)?])
    }

    /// `self == other`
    pub fn equal(self, other: impl Operand<'g>) -> Result<Self> {
        self.compare(Compare::Equal, other)
    }

    /// `self < other`
    pub fn less(self, other: impl Operand<'g>) -> Result<Self> {
        self.compare(Compare::Less, other)
    }

    /// `self > other`
    pub fn greater(self, other: impl Operand<'g>) -> Result<Self> {
        other.beside(self)?.less(self)
    }

    /// The opposite of each boolean.
    pub fn not(self) -> Result<Self> {
        self.binary(Binary::Xor, 1.0)
    }

    /// `self` where `condition` holds, and `otherwise` elsewhere.
    pub fn where_(self, condition: Self, otherwise: impl Operand<'g>) -> Result<Self> {
        Self::elementwise(Elementwise::Select, &[condition, self, otherwise.beside(self)?])
    }

    /// `other - self`
    pub fn sub_from(self, other: impl Operand<'g>) -> Result<Self> {
        other.beside(self)?.sub(self)
    }

    /// `1 / self`
    pub fn recip(self) -> Result<Self> {
        1.0.beside(self)?.div(self)
    }

    /// `self * self`
    pub fn square(self) -> Result<Self> {
        self.mul(self)
    }

    /// An activation function of each element.
    pub fn activate(self, activation: Activation) -> Result<Self> {
        Self::elementwise(Elementwise::Activate(activation), &[self])
    }

    /// Each element, kept within `min..=max`.
    pub fn clamp(self, min: f64, max: f64) -> Result<Self> {
        self.activate(Activation::clamp(min, max))
    }

    /// The same values in another type.
    pub fn cast(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self) } else { Self::elementwise(Elementwise::Cast(dtype), &[self]) }
    }
}

/// Moving and reducing elements. Axes must be in range.
impl<'g> Value<'g> {
    /// The same elements under another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        match self.producer() {
            _ if self.shape() == shape => Ok(self),
            Some((Op::Reshape(_), inputs)) if checked_len(shape)? == self.len() => inputs[0].reshape(shape),
            _ => self.builder.apply(Reshape { shape: shape.into() }, &[self]),
        }
    }

    /// All elements along one axis.
    pub fn flatten(self) -> Result<Self> {
        self.reshape(&[self.len()])
    }

    /// Inserts an axis of size 1.
    pub fn unsqueeze(self, axis: usize) -> Result<Self> {
        let mut shape = self.shape();
        ensure!(axis <= shape.len(), Shape, "can't insert axis {axis} into {shape:?}");
        shape.insert(axis, 1);
        self.reshape(&shape)
    }

    /// Removes axes of size 1.
    pub fn squeeze(self, axes: &[usize]) -> Result<Self> {
        let shape = self.shape();
        let fits = axes.iter().all(|&axis| shape.get(axis) == Some(&1));
        ensure!(fits, Shape, "can't remove axes {axes:?} from {shape:?}: their sizes must be 1");
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
        self.reshape(&kept.map(|axis| shape[axis]).collect::<Vec<_>>())
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this.
    pub fn transpose(self, order: &[usize]) -> Result<Self> {
        let op = Transpose { order: order.into() };
        op.check(&self.shape())?;
        match self.producer() {
            _ if order.is_sorted() => Ok(self),
            Some((Op::Transpose(first), inputs)) => inputs[0].transpose(&shape::permute(&first.order, order)),
            Some((Op::Broadcast(to), inputs)) => {
                inputs[0].transpose(order)?.broadcast(&shape::permute(&to.shape, order))
            }
            _ => self.builder.apply(op, &[self]),
        }
    }

    /// Moves one axis, keeping the order of the others.
    pub fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        ensure!(from.max(to) < self.rank(), Shape, "{:?} has no axis {}", self.shape(), from.max(to));
        let mut order: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Repeats along new leading axes and along axes of size 1.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape {
            return Ok(self);
        }
        let fits = shape::broadcast(&self.shape(), shape)? == shape;
        ensure!(fits, Shape, "can't broadcast {:?} to {shape:?}", self.shape());
        let source = self.unbroadcast();
        let source = source.reshape(&[vec![1; shape.len() - source.rank()], source.shape()].concat())?;
        if source.shape() == shape {
            Ok(source)
        } else {
            self.builder.apply(Broadcast { shape: shape.into() }, &[source])
        }
    }

    /// The elements that each axis's span picks.
    pub fn slice(self, spans: &[Span]) -> Result<Self> {
        if spans == Span::whole(&self.shape()) {
            return Ok(self);
        }
        self.builder.apply(Slice { spans: spans.into() }, &[self])
    }

    /// `len` elements from `start` along one axis.
    pub fn narrow(self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let mut spans = Span::whole(&self.shape());
        ensure!(axis < spans.len(), Shape, "{:?} has no axis {axis}", self.shape());
        spans[axis] = Span { start, step: 1, len };
        self.slice(&spans)
    }

    /// Zeros before and after each axis.
    pub fn pad(self, pads: &[(usize, usize)]) -> Result<Self> {
        if pads.iter().all(|&pad| pad == (0, 0)) {
            return Ok(self);
        }
        let axes = self.shape().into_iter().zip(pads).map(|(len, &(before, after))| {
            (Span { start: before, step: 1, len }, len.saturating_add(before).saturating_add(after))
        });
        let (spans, shape) = axes.unzip();
        self.builder.apply(Unslice { spans, shape }, &[self])
    }

    /// Joins values along an axis.
    pub fn concat(parts: &[Self], axis: usize) -> Result<Self> {
        ensure!(!parts.is_empty(), Model, "there is nothing to concatenate");
        if parts.len() == 1 && axis < parts[0].rank() {
            return Ok(parts[0]);
        }
        parts[0].builder.apply(Concat { axis }, parts)
    }

    /// As NumPy's `take`: the shape of `indices` replaces `axis`. Negative indices count from the end.
    pub fn take(self, axis: usize, indices: Self) -> Result<Self> {
        let flat = indices.cast(DType::I64)?.flatten()?;
        let picked = match flat.as_number() {
            // One constant index is a slice, which needs no index at run time.
            Some(index) if flat.len() == 1 && axis < self.rank() => {
                self.narrow(axis, crate::ops::resolve_index(index as i64, self.shape()[axis])?, 1)?
            }
            _ => self.builder.apply(Gather { axis }, &[self, flat])?,
        };
        let shape = self.shape();
        picked.reshape(&[&shape[..axis], &indices.shape(), &shape[axis + 1..]].concat())
    }

    /// Combines the elements along `axes`, which stay, with size 1.
    pub fn reduce(self, kind: Reduction, axes: &[usize]) -> Result<Self> {
        let shape = self.shape();
        let mut axes: Vec<_> = axes.iter().copied().filter(|&axis| shape.get(axis) != Some(&1)).collect();
        axes.sort_unstable();
        axes.dedup();
        // One instruction for each run of neighbouring axes, which is what kernels take.
        let runs = axes.chunk_by(|&a, &b| (a + 1..b).all(|between| shape.get(between) == Some(&1)));
        runs.rev().try_fold(self, |x, run| self.builder.apply(Reduce { kind, axes: run.into() }, &[x]))
    }

    /// The sum along `axes`, which stay.
    pub fn sum(self, axes: &[usize]) -> Result<Self> {
        self.reduce(Reduction::Sum, axes)
    }

    /// The mean along `axes`, which stay.
    pub fn mean(self, axes: &[usize]) -> Result<Self> {
        let sum = self.sum(axes)?;
        sum.div((self.len() / sum.len().max(1)) as f64)
    }

    /// The sum of all elements, as a scalar.
    pub fn total(self) -> Result<Self> {
        self.flatten()?.sum(&[0])?.reshape(&[])
    }

    /// The sum over every axis but the last, as a vector.
    pub fn sum_rows(self) -> Result<Self> {
        self.sum(&(0..self.rank().saturating_sub(1)).collect::<Vec<_>>())?.flatten()
    }
}
