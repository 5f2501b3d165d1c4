//! The functions of one or two numbers, and their derivatives.

use std::f64::consts::FRAC_2_SQRT_PI;

use tenon_tensor::{Result, ensure};

use crate::Value;

/// A function of one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the usual names")]
pub enum Unary {
    Neg,
    Abs,
    Sign,
    Floor,
    Ceil,
    /// To the nearest whole number, ties to even.
    Round,
    Sqrt,
    Exp,
    Log,
    Sigmoid,
    /// `log(1 + exp(x))`
    Softplus,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
}

impl Unary {
    /// Its value at `x`.
    pub fn real(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
            Self::Erf => libm::erf(x),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Tanh => x.tanh(),
            Self::Asinh => x.asinh(),
            Self::Acosh => x.acosh(),
            Self::Atanh => x.atanh(),
        }
    }

    pub(super) fn integer(self, x: i128) -> i128 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            _ if self.is_staircase() && self != Self::Sign => x,
            _ => self.real(x as f64) as i128,
        }
    }

    pub(super) fn is_staircase(self) -> bool {
        matches!(self, Self::Sign | Self::Floor | Self::Ceil | Self::Round)
    }

    /// `dx`, for `y = self(x)`.
    pub(super) fn gradient<'g>(self, x: Value<'g>, y: Value<'g>, dy: Value<'g>) -> Result<Value<'g>> {
        match self {
            Self::Sign | Self::Floor | Self::Ceil | Self::Round => dy.mul(0.0),
            Self::Neg => dy.neg(),
            Self::Abs => dy.mul(x.unary(Self::Sign)?),
            Self::Sqrt => dy.mul(0.5)?.div(y),
            Self::Exp => dy.mul(y),
            Self::Log => dy.div(x),
            Self::Sigmoid => dy.mul(y)?.mul(y.sub_from(1.0)?),
            Self::Softplus => dy.mul(x.sigmoid()?),
            Self::Erf => dy.mul(x.square()?.neg()?.exp()?)?.mul(FRAC_2_SQRT_PI),
            Self::Sin => dy.mul(x.unary(Self::Cos)?),
            Self::Cos => dy.mul(x.unary(Self::Sin)?)?.neg(),
            Self::Tan => dy.mul(y.square()?.add(1.0)?),
            Self::Asin => dy.div(x.square()?.sub_from(1.0)?.sqrt()?),
            Self::Acos => Self::Asin.gradient(x, y, dy)?.neg(),
            Self::Atan => dy.div(x.square()?.add(1.0)?),
            Self::Sinh => dy.mul(x.unary(Self::Cosh)?),
            Self::Cosh => dy.mul(x.unary(Self::Sinh)?),
            Self::Tanh => dy.mul(y.square()?.sub_from(1.0)?),
            Self::Asinh => dy.div(x.square()?.add(1.0)?.sqrt()?),
            Self::Acosh => dy.div(x.square()?.sub(1.0)?.sqrt()?),
            Self::Atanh => dy.div(x.square()?.sub_from(1.0)?),
        }
    }
}

/// A function of two numbers of one type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the usual names")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero.
    Div,
    /// The remainder, with the sign of the dividend.
    Rem,
    Pow,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

impl Binary {
    /// Whether it works on the bits of integers and booleans, and not on floats.
    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight)
    }

    /// Its value for two floats.
    pub fn real(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => a % b,
            Self::Pow => a.powf(b),
            Self::Min if !a.is_nan() && !b.is_nan() => a.min(b),
            Self::Max if !a.is_nan() && !b.is_nan() => a.max(b),
            _ => f64::NAN,
        }
    }

    pub(super) fn integer(self, a: i128, b: i128) -> Result<i128> {
        ensure!(
            b != 0 || !matches!(self, Self::Div | Self::Rem),
            Input,
            "it divides the integer {a} by zero"
        );
        let shift = u32::try_from(b).map_or(64, |shift| shift.min(64));
        Ok(match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a / b,
            Self::Rem => a % b,
            Self::Pow => u32::try_from(b).map_or((a as f64).powf(b as f64) as i128, |b| a.wrapping_pow(b)),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a << shift,
            Self::ShiftRight => a >> shift,
        })
    }

    /// `[da, db]`, for `y = self(a, b)`.
    pub(super) fn gradient<'g>(
        self,
        [a, b]: [Value<'g>; 2],
        y: Value<'g>,
        dy: Value<'g>,
    ) -> Result<[Value<'g>; 2]> {
        Ok(match self {
            Self::Add => [dy, dy],
            Self::Sub => [dy, dy.neg()?],
            Self::Mul => [dy.mul(b)?, dy.mul(a)?],
            Self::Div => [dy.div(b)?, dy.div(b)?.mul(y)?.neg()?],
            Self::Rem => [dy, dy.mul(y.sub(a)?.div(b)?.unary(Unary::Round)?)?],
            Self::Pow => {
                // The formulas give 0 × ∞ at a zero base or exponent, where the slope is 0.
                let da =
                    dy.mul(b)?.mul(a.pow(b.unbroadcast().sub(1.0)?)?)?.where_(b.equal(0.0)?.not()?, 0.0)?;
                [da, dy.mul(y)?.mul(a.where_(a.greater(0.0)?, 1.0)?.log()?)?]
            }
            Self::Min | Self::Max => {
                // A tie shares the gradient equally.
                let share = dy.mul(0.5)?.where_(a.equal(b)?, dy)?;
                [share.where_(a.equal(y)?, 0.0)?, share.where_(b.equal(y)?, 0.0)?]
            }
            Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight => [dy.mul(0.0)?; 2],
        })
    }
}

/// A comparison; false where either side is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the usual names")]
pub enum Compare {
    Equal,
    Less,
    LessOrEqual,
}

impl Compare {
    /// Whether it holds.
    pub fn holds<T: PartialOrd>(self, a: &T, b: &T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
        }
    }
}
