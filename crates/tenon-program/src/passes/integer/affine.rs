//! Sees a chain of sums and products with constants as one factor and one offset.

use tenon_tensor::admit;

use super::numbers;
use crate::ops::{Binary, Elementwise};
use crate::{Op, Value};

/// `base * factors + offsets`, with a factor and an offset for each element of a grid that broadcasts to it.
pub(super) struct Affine<'g> {
    pub(super) base: Value<'g>,
    pub(super) factors: Vec<f64>,
    pub(super) offsets: Vec<f64>,
}

impl<'g> Affine<'g> {
    /// The longest chain that ends at `value`, and whose constants broadcast to `grid`, if that fits.
    pub(super) fn behind(value: Value<'g>, grid: &[usize]) -> Option<Self> {
        let len: usize = grid.iter().product();
        admit(len * size_of::<[f64; 5]>()).ok()?;
        let mut chain = Self { base: value, factors: vec![1.0; len], offsets: vec![0.0; len] };
        while chain.extend(grid).is_some() {}
        Some(chain)
    }

    /// The same, with constants along one axis.
    pub(super) fn along(value: Value<'g>, axis: usize) -> Option<Self> {
        let sizes = value.shape().into_iter().enumerate();
        let grid: Vec<_> = sizes.map(|(at, size)| if at == axis { size } else { 1 }).collect();
        Self::behind(value, &grid)
    }

    fn extend(&mut self, grid: &[usize]) -> Option<()> {
        let (Op::Elementwise(Elementwise::Binary(op)), inputs) = self.base.producer()? else { return None };
        let side = inputs.iter().position(|input| !input.is_fixed())?;
        let constants = numbers(inputs[1 - side].unbroadcast().broadcast(grid).ok()?)?;
        let step = |constant: f64| match (op, side) {
            (Binary::Add, _) => Some((1.0, constant)),
            (Binary::Sub, 0) => Some((1.0, -constant)),
            (Binary::Sub, _) => Some((-1.0, constant)),
            (Binary::Mul, _) => Some((constant, 0.0)),
            (Binary::Div, 0) => Some((constant.recip(), 0.0)),
            _ => None,
        };
        let steps = constants.into_iter().map(|constant| step(constant).filter(|(a, b)| (a + b).is_finite()));
        for (at, (factor, offset)) in steps.collect::<Option<Vec<_>>>()?.into_iter().enumerate() {
            self.offsets[at] += self.factors[at] * offset;
            self.factors[at] *= factor;
        }
        self.base = inputs[side];
        Some(())
    }
}
