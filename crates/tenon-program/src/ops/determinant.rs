//! Determinants.

use tenon_tensor::{Result, Tensor, TensorType, ensure};

use super::{Gradients, Primitive, Step, ensure_float, exactly, rounded, zeros};

/// The determinant of each matrix in the last two axes, or its slope along each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Determinant {
    /// Whether it gives the slopes, which are the cofactors.
    pub cofactors: bool,
}

/// Gauss-Jordan elimination of the first `n` columns of `n` rows. Gives their determinant, and leaves the
/// other columns multiplied by their inverse. `least` stands in for a zero pivot.
fn eliminate(rows: &mut [Vec<f64>], least: f64) -> f64 {
    let mut determinant = 1.0;
    for step in 0..rows.len() {
        let largest = (step..rows.len()).max_by(|&a, &b| rows[a][step].abs().total_cmp(&rows[b][step].abs()));
        if let Some(largest) = largest.filter(|&largest| largest != step) {
            rows.swap(step, largest);
            determinant = -determinant;
        }
        let mut chosen = std::mem::take(&mut rows[step]);
        let pivot = if chosen[step] == 0.0 { least } else { chosen[step] };
        if pivot == 0.0 {
            return 0.0;
        }
        determinant *= pivot;
        chosen.iter_mut().for_each(|element| *element /= pivot);
        for row in rows.iter_mut().filter(|row| !row.is_empty()) {
            let factor = row[step];
            row[step..].iter_mut().zip(&chosen[step..]).for_each(|(to, from)| *to -= factor * from);
        }
        rows[step] = chosen;
    }
    determinant
}

/// The determinant times the inverse's transpose. A singular matrix is nudged by less than rounding would.
fn write_cofactors(matrix: &[f64], n: usize, cofactors: &mut [f64]) {
    let with_identity = |(index, row): (usize, &[f64])| {
        row.iter().copied().chain((0..n).map(|column| f64::from(column == index))).collect()
    };
    let mut rows: Vec<Vec<f64>> = matrix.chunks(n).enumerate().map(with_identity).collect();
    let scale = matrix.iter().map(|element| element.abs()).fold(1e-100, f64::max);
    let determinant = eliminate(&mut rows, scale * f64::EPSILON);
    for (at, cofactor) in cofactors.iter_mut().enumerate() {
        *cofactor = determinant * rows[at % n][n + at / n];
    }
}

impl Primitive for Determinant {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = exactly(inputs)?;
        ensure_float(x)?;
        ensure!(matches!(x.shape[..], [.., a, b] if a == b), Shape, "it needs square matrices, but got {x}");
        let rank = if self.cofactors { x.shape.len() } else { x.shape.len() - 2 };
        Ok(vec![TensorType::new(x.dtype, &x.shape[..rank])])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (n, mut results) = (inputs[0].shape().last().copied().unwrap_or(0), zeros::<f64>(&outputs[0])?);
        // A matrix with no elements has the determinant 1.
        results.fill(1.0);
        for (index, matrix) in inputs[0].to_vec::<f64>()?.chunks((n * n).max(1)).enumerate() {
            if self.cofactors {
                write_cofactors(matrix, n, &mut results[index * n * n..][..n * n]);
            } else {
                results[index] = eliminate(&mut matrix.chunks(n).map(Vec::from).collect::<Vec<_>>(), 0.0);
            }
        }
        rounded(outputs, [results])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        ensure!(!self.cofactors, Unsupported, "a determinant has no second derivative");
        let dy = at.dy()?.reshape(&[at.outputs[0].shape(), vec![1, 1]].concat())?;
        Ok(vec![Some(at.builder.apply(Self { cofactors: true }, &at.inputs)?.mul(dy)?)])
    }
}
