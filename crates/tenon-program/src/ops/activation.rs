//! Activation functions, which heavy primitives can apply on their way out.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Real, Unary};

/// A function that follows a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// `min(max(x, low), high)`: ReLU, ReLU6, Clip.
    Clamp(Real, Real),
    /// `x` if it is positive, else `slope * x`.
    Leaky(Real),
    /// `x * sigmoid(x)`
    Silu,
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`
    HardSwish,
    /// `x * Φ(x)`
    Gelu,
    /// GELU's approximation by `tanh`.
    GeluTanh,
}

impl Activation {
    /// `max(x, 0)`
    pub const RELU: Self = Self::clamp(0.0, f64::INFINITY);
    /// √(2/π), the slope inside [`GeluTanh`](Self::GeluTanh).
    pub const GELU_SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    /// The weight of the cube inside [`GeluTanh`](Self::GeluTanh).
    pub const GELU_CUBIC: f64 = 0.044715;

    /// See [`Clamp`](Self::Clamp).
    pub const fn clamp(low: f64, high: f64) -> Self {
        Self::Clamp(Real(low), Real(high))
    }

    /// Whether its slope can be told from its output, so that its input need not be kept.
    pub fn slope_follows_from_output(self) -> bool {
        match self {
            Self::Clamp(..) => true,
            Self::Leaky(slope) => slope.0 >= 0.0,
            _ => false,
        }
    }

    /// Its value at `x`.
    pub fn value(self, x: f64) -> f64 {
        match self {
            Self::Clamp(..) if x.is_nan() => x,
            Self::Clamp(low, high) => x.max(low.0).min(high.0),
            _ => x * self.gate(x).0,
        }
    }

    /// Its derivative at `x`.
    pub fn slope(self, x: f64) -> f64 {
        let (gate, gate_slope) = self.gate(x);
        if gate_slope == 0.0 { gate } else { gate + x * gate_slope }
    }

    /// The `g` of `x * g(x)`, and its derivative.
    fn gate(self, x: f64) -> (f64, f64) {
        match self {
            Self::Clamp(low, high) => (f64::from(low.0 < x && x < high.0), 0.0),
            Self::Leaky(slope) => (if x > 0.0 { 1.0 } else { slope.0 }, 0.0),
            Self::Silu => {
                let gate = Unary::Sigmoid.real(x);
                (gate, gate * (1.0 - gate))
            }
            Self::HardSwish => ((x / 6.0 + 0.5).clamp(0.0, 1.0), f64::from(x.abs() < 3.0) / 6.0),
            Self::Gelu => {
                (0.5 * libm::erfc(-x * FRAC_1_SQRT_2), 0.5 * Self::GELU_SLOPE * (-0.5 * x * x).exp())
            }
            Self::GeluTanh => {
                let tanh = (Self::GELU_SLOPE * (x + Self::GELU_CUBIC * x.powi(3))).tanh();
                let inner_slope = Self::GELU_SLOPE * (1.0 + 3.0 * Self::GELU_CUBIC * x * x);
                (0.5 * (1.0 + tanh), 0.5 * (1.0 - tanh * tanh) * inner_slope)
            }
        }
    }
}
