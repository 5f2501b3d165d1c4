//! Minimising a smooth convex function, with no rate to choose.

use std::collections::VecDeque;

use tenon_tensor::Result;

/// How many earlier steps shape the next.
const HISTORY: usize = 8;

/// It stops when a step gains less than this share of the value.
const TOLERANCE: f64 = 2e-5;

/// A step and the change of the gradient along it.
struct Pair {
    step: Vec<f32>,
    change: Vec<f32>,
    curvature: f64,
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// `a + factor · b`
fn moved(a: &[f32], factor: f64, b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + factor as f32 * b).collect()
}

/// L-BFGS from `point`, for at most `steps`. `objective` gives the value and its gradient.
pub(super) fn minimise(
    mut point: Vec<f32>,
    steps: usize,
    mut objective: impl FnMut(&[f32]) -> Result<(f64, Vec<f32>)>,
) -> Result<Vec<f32>> {
    let ((mut value, mut gradient), mut history) = (objective(&point)?, VecDeque::<Pair>::new());
    for _ in 0..steps {
        let uphill = direction(&gradient, &history);
        let (slope, mut found) = (dot(&uphill, &gradient), None);
        for length in (0..12).map(|tries| 0.3f64.powi(tries)).filter(|_| slope > 0.0) {
            let trial = moved(&point, -length, &uphill);
            let (lower, next_gradient) = objective(&trial)?;
            if lower <= value - 1e-4 * length * slope {
                found = Some((trial, lower, next_gradient));
                break;
            }
        }
        let Some((next, lower, next_gradient)) = found else { break };
        let (step, change) = (moved(&next, -1.0, &point), moved(&next_gradient, -1.0, &gradient));
        let (curvature, is_done) =
            (dot(&step, &change), value - lower < TOLERANCE * value && history.len() > 2);
        if curvature > 0.0 {
            history.truncate(HISTORY - 1);
            history.push_front(Pair { step, change, curvature });
        }
        (point, value, gradient) = (next, lower, next_gradient);
        if is_done {
            break;
        }
    }
    Ok(point)
}

/// The gradient times an estimate of the inverse Hessian. `history` has the newest first.
fn direction(gradient: &[f32], history: &VecDeque<Pair>) -> Vec<f32> {
    let (mut direction, mut weights) = (gradient.to_vec(), Vec::new());
    for pair in history {
        let weight = dot(&pair.step, &direction) / pair.curvature;
        direction = moved(&direction, -weight, &pair.change);
        weights.push(weight);
    }
    let scale = history.front().map_or(0.1 / dot(gradient, gradient).sqrt(), |pair| {
        pair.curvature / dot(&pair.change, &pair.change)
    });
    direction.iter_mut().for_each(|value| *value *= scale as f32);
    for (pair, weight) in history.iter().zip(weights).rev() {
        direction = moved(&direction, weight - dot(&pair.change, &direction) / pair.curvature, &pair.step);
    }
    direction
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_the_bottom_of_a_narrow_valley() {
        let (widths, bottom) = ([100.0, 1.0, 0.1f32], [1.0, -2.0, 30.0f32]);
        let found = super::minimise(vec![0.0; 3], 60, |point| {
            let gradient: Vec<f32> = (0..3).map(|axis| widths[axis] * (point[axis] - bottom[axis])).collect();
            Ok((
                (0..3).map(|axis| f64::from(gradient[axis] * (point[axis] - bottom[axis])) / 2.0).sum(),
                gradient,
            ))
        });
        assert!(found.unwrap().iter().zip(bottom).all(|(found, bottom)| (found - bottom).abs() < 1e-3));
    }
}
