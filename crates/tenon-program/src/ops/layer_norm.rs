//! Layer normalisation along the last axis, and its root-mean-square form.

use tenon_tensor::{Result, Tensor, TensorType, ensure};

use super::{Gradients, Primitive, Real, Step, ensure_float, ensure_same_dtype, exactly, reals, rounded};
use crate::Value;

/// Normalises each row of `x: [.., width]`, then applies the vectors `scale` and `shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LayerNorm {
    /// Added to the variance.
    pub epsilon: Real,
    /// Whether each row's mean is taken away. RMS norm leaves it.
    pub centre: bool,
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

impl LayerNorm {
    /// A row normalised, and the deviation that it was divided by.
    fn normalised(self, row: &[f64]) -> (Vec<f64>, f64) {
        let centre = if self.centre { mean(row.iter().copied()) } else { 0.0 };
        let deviation = (mean(row.iter().map(|x| (x - centre).powi(2))) + self.epsilon.0).sqrt();
        (row.iter().map(|x| (x - centre) / deviation).collect(), deviation)
    }

    /// Normalises `x` along `axes`, taken together, with no scale and no shift.
    pub fn along<'g>(self, x: Value<'g>, axes: &[usize]) -> Result<Value<'g>> {
        let others = (0..x.rank()).filter(|axis| !axes.contains(axis));
        let order: Vec<_> = others.chain(axes.iter().copied()).collect();
        let moved = x.transpose(&order)?;
        let (builder, shape) = (x.builder(), moved.shape());
        let (rows, row) = shape.split_at(shape.len() - axes.len());
        let width = row.iter().product();
        let neutral = |number| builder.full(x.dtype(), &[width], number);
        let y = builder
            .apply(self, &[moved.reshape(&[rows, &[width]].concat())?, neutral(1.0)?, neutral(0.0)?])?;
        y.reshape(&shape)?.transpose(&tenon_tensor::shape::invert(&order))
    }
}

impl Primitive for LayerNorm {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x, scale, shift] = exactly(inputs)?;
        ensure_float(x)?;
        ensure_same_dtype(inputs)?;
        let fits = scale == shift && scale.shape.len() == 1 && x.shape.ends_with(&scale.shape);
        ensure!(fits, Shape, "its scale {scale} and shift {shift} don't fit the rows of {x}");
        Ok(vec![x.clone()])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let data = reals(inputs)?;
        let (scale, shift) = (&data[1], &data[2]);
        let rows = data[0].chunks(scale.len().max(1)).flat_map(|row| {
            self.normalised(row)
                .0
                .into_iter()
                .zip(scale)
                .zip(shift)
                .map(|((x, scale), shift)| x * scale + shift)
        });
        rounded(outputs, [rows.collect()])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let gradients = at.builder.emit(LayerNormGrad(*self), &[at.dy()?, at.inputs[0], at.inputs[1]])?;
        Ok(gradients.into_iter().map(Some).collect())
    }
}

/// The gradients of `x`, `scale` and `shift`, from `(dy, x, scale)`. It takes each row's statistics again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LayerNormGrad(pub LayerNorm);

impl Primitive for LayerNormGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, x, scale] = exactly(inputs)?;
        ensure!(dy == x, Internal, "a {x} value got a {dy} gradient");
        self.0.infer(&[x, scale, scale])?;
        Ok(vec![x.clone(), scale.clone(), scale.clone()])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let data = reals(inputs)?;
        let (scale, width) = (&data[2], data[2].len());
        let (mut dx, mut dscale, mut dshift) = (Vec::new(), vec![0.0; width], vec![0.0; width]);
        for (dy, x) in data[0].chunks(width.max(1)).zip(data[1].chunks(width.max(1))) {
            let (unit, deviation) = self.0.normalised(x);
            let scaled = |at: usize| dy[at] * scale[at];
            let through_mean = if self.0.centre { mean((0..width).map(scaled)) } else { 0.0 };
            let through_variance = mean((0..width).map(|at| scaled(at) * unit[at]));
            for at in 0..width {
                dx.push((scaled(at) - through_mean - unit[at] * through_variance) / deviation);
                dscale[at] += dy[at] * unit[at];
                dshift[at] += dy[at];
            }
        }
        rounded(outputs, [dx, dscale, dshift])
    }
}
