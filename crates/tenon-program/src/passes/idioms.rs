//! Recognises activations that an exporter spelled out in small operators.

use super::rewrite::{Rewritten, Site};
use crate::ops::{Activation, Binary, Elementwise, Unary};
use crate::{Op, Value};

pub(super) fn recognise<'g>(at: &Site<'_, 'g>) -> Rewritten<'g> {
    let Op::Elementwise(Elementwise::Binary(op)) = *at.op else { return None };
    let (a, b) = (at.inputs[0], at.inputs[1]);
    if !a.dtype().is_float() {
        return None;
    }
    match (op, b.as_number()) {
        (Binary::Pow, Some(2.0)) => Some(a.square()),
        (Binary::Pow, Some(3.0)) => Some(a.square().and_then(|square| square.mul(a))),
        (Binary::Mul | Binary::Div, _) => {
            let (x, activation) = gated_activation(&Product::of_step(op, a, b, MAX_DEPTH)?)?;
            Some(x.activate(activation))
        }
        _ => None,
    }
}

/// How far a pattern looks back; it bounds the work for each instruction.
const MAX_DEPTH: usize = 4;

/// The operands of the element-wise `op` that makes `value`.
pub(super) fn operands(value: Value<'_>, op: Elementwise) -> Option<Vec<Value<'_>>> {
    value.producer().filter(|(found, _)| *found == Op::Elementwise(op)).map(|(_, inputs)| inputs)
}

/// The two operands of the `op` that makes `value`.
pub(super) fn pair(value: Value<'_>, op: Binary) -> Option<[Value<'_>; 2]> {
    operands(value, Elementwise::Binary(op))?.try_into().ok()
}

/// The other factor of `value = factor * number`, and the number, which is finite.
pub(super) fn scaled(value: Value<'_>) -> Option<(Value<'_>, f64)> {
    let (Op::Elementwise(Elementwise::Binary(op)), inputs) = value.producer()? else { return None };
    let Product { coefficient, factors } = Product::of_step(op, inputs[0], inputs[1], 0)?;
    (factors.len() == 1 && coefficient.is_finite()).then(|| (factors[0], coefficient))
}

/// Whether a constant is `expected`, as far as an exporter's digits go.
pub(super) fn is_near(value: f64, expected: f64) -> bool {
    (value - expected).abs() <= 1e-6 * expected.abs()
}

/// A product, however its factors were ordered and bracketed.
struct Product<'g> {
    coefficient: f64,
    factors: Vec<Value<'g>>,
}

impl<'g> Product<'g> {
    fn of(value: Value<'g>, depth: usize) -> Self {
        let expanded = match (value.as_number(), value.producer()) {
            (Some(number), _) => Some(Self { coefficient: number, factors: Vec::new() }),
            (_, Some((Op::Elementwise(Elementwise::Binary(op)), inputs))) if depth > 0 => {
                Self::of_step(op, inputs[0], inputs[1], depth - 1)
            }
            _ => None,
        };
        expanded.unwrap_or(Self { coefficient: 1.0, factors: vec![value] })
    }

    fn of_step(op: Binary, a: Value<'g>, b: Value<'g>, depth: usize) -> Option<Self> {
        let b = match op {
            Binary::Mul => Self::of(b, depth),
            Binary::Div => Self { coefficient: b.as_number()?.recip(), factors: Vec::new() },
            _ => return None,
        };
        let a = Self::of(a, depth);
        Some(Self { coefficient: a.coefficient * b.coefficient, factors: [a.factors, b.factors].concat() })
    }

    /// Whether it is `coefficient * x ^ power`.
    fn is_power(&self, coefficient: f64, x: Value<'g>, power: usize) -> bool {
        is_near(self.coefficient, coefficient) && self.factors == vec![x; power]
    }
}

/// The other term of `value = term + number`, and the number.
pub(super) fn offset(value: Value<'_>) -> Option<(Value<'_>, f64)> {
    let terms = operands(value, Elementwise::Binary(Binary::Add))?;
    [(0, 1), (1, 0)].into_iter().find_map(|(term, number)| Some((terms[term], terms[number].as_number()?)))
}

/// The `x` and the activation of a product that is `x * gate(x)`.
fn gated_activation<'g>(product: &Product<'g>) -> Option<(Value<'g>, Activation)> {
    let &[first, second] = product.factors.as_slice() else { return None };
    [(first, second), (second, first)].into_iter().find_map(|(x, gate)| {
        let (activation, coefficient) =
            silu(x, gate).or_else(|| hard_swish(x, gate)).or_else(|| gelu(x, gate))?;
        is_near(product.coefficient, coefficient).then_some((x, activation))
    })
}

/// The activation that has this gate, and the coefficient that the gate needs.
type Gate = Option<(Activation, f64)>;

fn silu<'g>(x: Value<'g>, gate: Value<'g>) -> Gate {
    (operands(gate, Elementwise::Unary(Unary::Sigmoid))?[0] == x).then_some((Activation::Silu, 1.0))
}

/// `clamp(x + 3, 0, 6) / 6`, or `clamp(x / 6 + 1 / 2, 0, 1)`.
fn hard_swish<'g>(x: Value<'g>, gate: Value<'g>) -> Gate {
    [6.0, 1.0].into_iter().find_map(|top| {
        let (term, shift) = offset(operands(gate, Elementwise::Activate(Activation::clamp(0.0, top)))?[0])?;
        let fits = is_near(shift, top / 2.0) && Product::of(term, MAX_DEPTH).is_power(top / 6.0, x, 1);
        fits.then_some((Activation::HardSwish, top.recip()))
    })
}

/// `(1 + erf(x / √2)) / 2`, or `(1 + tanh(√(2/π) * (x + 0.044715 * x³))) / 2`.
fn gelu<'g>(x: Value<'g>, gate: Value<'g>) -> Gate {
    let (curve, 1.0) = offset(gate)? else { return None };
    if let Some(inner) = operands(curve, Elementwise::Unary(Unary::Erf)) {
        let fits = Product::of(inner[0], MAX_DEPTH).is_power(std::f64::consts::FRAC_1_SQRT_2, x, 1);
        return fits.then_some((Activation::Gelu, 0.5));
    }
    let inner = Product::of(operands(curve, Elementwise::Unary(Unary::Tanh))?[0], MAX_DEPTH);
    let is_cubic = |term, power| Product::of(term, MAX_DEPTH).is_power(Activation::GELU_CUBIC, x, power);
    let fits = match *inner.factors.as_slice() {
        [sum] => {
            let terms = operands(sum, Elementwise::Binary(Binary::Add))?;
            (terms[0] == x && is_cubic(terms[1], 3)) || (terms[1] == x && is_cubic(terms[0], 3))
        }
        [first, sum] => first == x && offset(sum).is_some_and(|(term, one)| one == 1.0 && is_cubic(term, 2)),
        _ => false,
    };
    (fits && is_near(inner.coefficient, Activation::GELU_SLOPE)).then_some((Activation::GeluTanh, 0.5))
}
