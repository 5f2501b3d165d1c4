//! What is done to symbols without weights: arithmetic, activations, reductions and changes of shape.
//!
//! Axes count the batch, and may count from the end.

use std::f64::consts::FRAC_1_SQRT_2;

use tenon_tensor::{DType, Result, Tensor, ensure};

use super::Symbol;
use super::fragment::{Fragment, Local, call, function};
use super::layer::Layer;

/// A symbol, or a number that takes the type of the symbol that it meets.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Operand<'a> {
    /// A symbol.
    Symbol(&'a Symbol),
    /// A number.
    Number(f64),
}

impl<'a> From<&'a Symbol> for Operand<'a> {
    fn from(symbol: &'a Symbol) -> Self {
        Self::Symbol(symbol)
    }
}

impl From<f64> for Operand<'_> {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl Operand<'_> {
    fn beside(self, f: &Fragment, other: &Symbol) -> Result<Local> {
        match self {
            Self::Symbol(symbol) => Ok(f.input(symbol)),
            Self::Number(number) => {
                ensure!(other.dtype().is_float() || number.fract() == 0.0, Input, "{number} meets {other}"; "cast that to floats first");
                f.scalar(other.dtype(), number)
            }
        }
    }
}

/// Joins symbols along an axis.
pub fn concat(parts: &[&Symbol], axis: i64) -> Result<Symbol> {
    function("Concat", |f| Ok(f.concat(&parts.iter().map(|part| f.input(part)).collect::<Vec<_>>(), axis)))
}

macro_rules! one_node {
    (unary: $($(#[$doc:meta])+ $name:ident = $op:literal,)+) => {$(
        $(#[$doc])+
        pub fn $name(&self) -> Result<Self> {
            function($op, |f| Ok(f.op($op, &[f.input(self)])))
        }
    )+};
    (binary: $($(#[$doc:meta])+ $name:ident = $op:literal,)+) => {$(
        $(#[$doc])+
        pub fn $name<'a>(&self, other: impl Into<Operand<'a>>) -> Result<Self> {
            function($op, |f| Ok(f.op($op, &[f.input(self), other.into().beside(f, self)?])))
        }
    )+};
    (reduction: $($(#[$doc:meta])+ $name:ident = $op:literal,)+) => {$(
        $(#[$doc])+
        pub fn $name(&self, axes: &[i64], keep_axes: bool) -> Result<Self> {
            self.reduce($op, axes, keep_axes)
        }
    )+};
}

/// Arithmetic, with NumPy's broadcasting, and activations.
impl Symbol {
    /// A constant. One of floats that stands where a bias or a scale would is trained like one.
    pub fn constant(tensor: &Tensor) -> Result<Self> {
        function("Constant", |f| Ok(f.constant(tensor)))
    }

    /// The same value under a name, at which the model can be cut or read later.
    pub fn named(&self, name: &str) -> Result<Self> {
        call(&Layer::named("Identity", name), |f| Ok(f.op("Identity", &[f.input(self)])))
    }

    one_node! { binary:
        /// `self + other`
        add = "Add",
        /// `self - other`
        sub = "Sub",
        /// `self * other`
        mul = "Mul",
        /// `self / other`
        div = "Div",
        /// `self` to the power of `other`.
        pow = "Pow",
        /// The matrix product, as NumPy's.
        matmul = "MatMul",
        /// `self == other`
        equal = "Equal",
        /// `self < other`
        less = "Less",
        /// `self > other`
        greater = "Greater",
        /// `self <= other`
        less_or_equal = "LessOrEqual",
        /// `self >= other`
        greater_or_equal = "GreaterOrEqual",
    }

    one_node! { unary:
        /// `-self`
        neg = "Neg",
        /// The opposite of each boolean.
        not = "Not",
        /// `max(self, 0)`
        relu = "Relu",
        /// `1 / (1 + exp(-self))`
        sigmoid = "Sigmoid",
        /// The hyperbolic tangent.
        tanh = "Tanh",
    }

    /// `self` where it is positive, else `slope * self`.
    pub fn leaky_relu(&self, slope: f32) -> Result<Self> {
        function("LeakyRelu", |f| Ok(f.node("LeakyRelu", &[f.input(self)], [("alpha", slope.into())])))
    }

    /// Each element, kept within `low..=high`.
    pub fn clip(&self, low: f64, high: f64) -> Result<Self> {
        function("Clip", |f| {
            Ok(f.op("Clip", &[f.input(self), f.scalar(self.dtype(), low)?, f.scalar(self.dtype(), high)?]))
        })
    }

    /// `self * sigmoid(self)`
    pub fn silu(&self) -> Result<Self> {
        function("Silu", |f| {
            let x = f.input(self);
            Ok(f.op("Mul", &[x, f.op("Sigmoid", &[x])]))
        })
    }

    /// `self * Φ(self)`, exactly.
    pub fn gelu(&self) -> Result<Self> {
        function("Gelu", |f| {
            let (x, number) = (f.input(self), |value| f.scalar(self.dtype(), value));
            let gate =
                f.op("Add", &[f.op("Erf", &[f.op("Mul", &[x, number(FRAC_1_SQRT_2)?])]), number(1.0)?]);
            Ok(f.op("Mul", &[f.op("Mul", &[x, gate]), number(0.5)?]))
        })
    }

    /// Probabilities along an axis.
    pub fn softmax(&self, axis: i64) -> Result<Self> {
        function("Softmax", |f| Ok(f.node("Softmax", &[f.input(self)], [("axis", axis.into())])))
    }

    /// Their logarithms.
    pub fn log_softmax(&self, axis: i64) -> Result<Self> {
        function("LogSoftmax", |f| Ok(f.node("LogSoftmax", &[f.input(self)], [("axis", axis.into())])))
    }

    /// Drops this share of the elements while the model is trained, and scales the rest up.
    pub fn dropout(&self, rate: f64) -> Result<Self> {
        function("Dropout", |f| {
            ensure!((0.0..1.0).contains(&rate), Input, "its rate is {rate}"; "keep it in [0, 1)");
            Ok(f.op("Dropout", &[f.floats(self, 0, "floats")?, f.scalar(DType::F32, rate)?]))
        })
    }

    /// The same values in another type.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        function("Cast", |f| Ok(f.cast(f.input(self), dtype)))
    }
}

/// Reductions. No axes mean all of them; with `keep_axes`, they stay, with size 1.
impl Symbol {
    one_node! { reduction:
        /// The sum.
        sum = "ReduceSum",
        /// The mean.
        mean = "ReduceMean",
        /// The largest.
        max = "ReduceMax",
        /// The smallest.
        min = "ReduceMin",
    }

    fn reduce(&self, op: &str, axes: &[i64], keep_axes: bool) -> Result<Self> {
        function(op, |f| {
            let (mut inputs, mut attributes) =
                (vec![f.input(self)], vec![("keepdims", i64::from(keep_axes).into())]);
            match op {
                _ if axes.is_empty() => {}
                "ReduceSum" => inputs.push(f.ints(axes)?),
                _ => attributes.push(("axes", axes.into())),
            }
            Ok(f.node(op, &inputs, attributes))
        })
    }

    /// The position of the largest along an axis, which goes.
    pub fn argmax(&self, axis: i64) -> Result<Self> {
        function("ArgMax", |f| {
            Ok(f.node("ArgMax", &[f.input(self)], [("axis", axis.into()), ("keepdims", 0.into())]))
        })
    }
}

/// Changes of shape.
impl Symbol {
    /// As ONNX's Reshape: a 0 keeps that axis's size, free or not, and one -1 takes what is left.
    pub fn reshape(&self, shape: &[i64]) -> Result<Self> {
        function("Reshape", |f| f.along("Reshape", f.input(self), shape))
    }

    one_node! { unary:
        /// `[batch, everything else]`
        flatten = "Flatten",
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    pub fn transpose(&self, order: &[i64]) -> Result<Self> {
        let rank = self.rank() as i64;
        let order: Vec<_> =
            order.iter().map(|&axis| if (-rank..0).contains(&axis) { axis + rank } else { axis }).collect();
        function("Transpose", |f| Ok(f.transpose(f.input(self), &order)))
    }

    /// Inserts an axis of size 1.
    pub fn unsqueeze(&self, axis: i64) -> Result<Self> {
        function("Unsqueeze", |f| f.along("Unsqueeze", f.input(self), &[axis]))
    }

    /// Removes an axis of size 1.
    pub fn squeeze(&self, axis: i64) -> Result<Self> {
        function("Squeeze", |f| f.along("Squeeze", f.input(self), &[axis]))
    }

    /// Python's `start:end:step` along one axis.
    pub fn slice(&self, axis: i64, start: i64, end: i64, step: i64) -> Result<Self> {
        function("Slice", |f| {
            Ok(f.op(
                "Slice",
                &[f.input(self), f.ints(&[start])?, f.ints(&[end])?, f.ints(&[axis])?, f.ints(&[step])?],
            ))
        })
    }

    /// One position along an axis, which goes.
    pub fn select(&self, axis: i64, index: i64) -> Result<Self> {
        let index = Tensor::new(&[], &[index])?;
        function("Select", |f| {
            Ok(f.node("Gather", &[f.input(self), f.constant(&index)], [("axis", axis.into())]))
        })
    }

    /// From `[batch, ..]` to `[batch, time, ..]`: the same at each step of `sequence: [batch, time, ..]`.
    pub fn repeat_for(&self, sequence: &Self) -> Result<Self> {
        function("Repeat", |f| {
            let fits = sequence.rank() >= 2 && self.starts_like(sequence, 1);
            ensure!(fits, Shape, "{self} can't be repeated for {sequence}"; "give it [batch, ..] and [batch, time, ..]");
            let shape = f.concat(
                &[f.ints(&[1])?, f.size(f.input(sequence), 1), f.ints(&vec![1; self.rank() - 1])?],
                0,
            );
            Ok(f.op("Expand", &[f.along("Unsqueeze", f.input(self), &[1])?, shape]))
        })
    }
}
