//! The discrete Fourier transform, as matrix products, so that it is fast and has a gradient.
//!
//! Signals are `[count, len, parts]`, with one part if they are real and two if they are complex.

use std::f64::consts::TAU;

use tenon_program::Value;
use tenon_tensor::Result;

/// Up to this length, a transform is one product with a dense matrix.
const MAX_DENSE: usize = 512;

/// The point `steps` out of `period` around the unit circle, with `sign` for the direction.
fn turn(steps: u128, period: usize, sign: f64) -> [f64; 2] {
    let steps = (steps % period as u128) as usize;
    let (sin, cos) = (TAU * steps as f64 / period as f64).sin_cos();
    // The quarter turns are exact, so what should cancel does.
    if (4 * steps).is_multiple_of(period) { [cos.round(), sign * sin.round()] } else { [cos, sign * sin] }
}

/// The first `bins` of `Σ x[n] exp(sign 2πi k n / len)`, as complex numbers.
pub(super) fn transform(x: Value<'_>, bins: usize, sign: f64) -> Result<Value<'_>> {
    let len = x.shape()[1];
    if len <= MAX_DENSE {
        return dense(x, bins, sign);
    }
    match (2..=len.isqrt()).rev().find(|&factor| len.is_multiple_of(factor)) {
        Some(factor) => factored(x, factor, sign)?.narrow(1, 0, bins),
        None => by_convolution(x, sign)?.narrow(1, 0, bins),
    }
}

fn dense(x: Value<'_>, bins: usize, sign: f64) -> Result<Value<'_>> {
    let (count, len, parts) = (x.shape()[0], x.shape()[1], x.shape()[2]);
    let circle: Vec<_> = (0..len).map(|steps| turn(steps as u128, len, sign)).collect();
    let entries = (0..len * parts * bins).flat_map(|at| {
        let (row, bin) = (at / bins, at % bins);
        let [cos, sin] = circle[row / parts * bin % len];
        if row % parts == 0 { [cos, sin] } else { [-sin, cos] }
    });
    let matrix = x.builder().numbers(x.dtype(), &[len * parts, 2 * bins], entries)?;
    x.reshape(&[count, len * parts])?.matmul(matrix)?.reshape(&[count, bins, 2])
}

/// The product of complex `b` and real or complex `a`, which broadcast.
fn times<'g>(a: Value<'g>, b: Value<'g>) -> Result<Value<'g>> {
    if a.shape()[2] == 1 {
        return a.mul(b);
    }
    let quarter_turned = Value::concat(&[b.narrow(2, 1, 1)?.neg()?, b.narrow(2, 0, 1)?], 2)?;
    a.narrow(2, 0, 1)?.mul(b)?.add(a.narrow(2, 1, 1)?.mul(quarter_turned)?)
}

/// Cooley and Tukey's way: the signal as a table of `rows`, transformed down its columns and then along its rows.
fn factored(x: Value<'_>, rows: usize, sign: f64) -> Result<Value<'_>> {
    let (count, len) = (x.shape()[0], x.shape()[1]);
    let columns = len / rows;
    // The columns of each table, as signals.
    let flipped = |x, rows, columns| {
        let parts = Value::shape(x)[2];
        x.reshape(&[count, rows, columns, parts])?.move_axis(2, 1)?.reshape(&[count * columns, rows, parts])
    };
    let down = transform(flipped(x, rows, columns)?, rows, sign)?.reshape(&[count, len, 2])?;
    let twiddles = (0..len).flat_map(|at| turn((at / rows * (at % rows)) as u128, len, sign));
    let turned = times(down, x.builder().numbers(x.dtype(), &[1, len, 2], twiddles)?)?;
    let along = transform(flipped(turned, columns, rows)?, columns, sign)?;
    flipped(along, rows, columns)?.reshape(&[count, len, 2])
}

/// Bluestein's way, for a prime length: a convolution with a chirp, done by transforms of a power of two.
fn by_convolution(x: Value<'_>, sign: f64) -> Result<Value<'_>> {
    let len = x.shape()[1];
    let padded = (2 * len).next_power_of_two();
    let chirp = |at: usize, sign| turn((at as u128).pow(2), 2 * len, sign);
    let chirps = x.builder().numbers(x.dtype(), &[1, len, 2], (0..len).flat_map(|at| chirp(at, sign)))?;
    let filter = (0..padded)
        .map(|at| at.min(padded - at))
        .flat_map(|at| if at < len { chirp(at, -sign) } else { [0.0; 2] });
    let filter = transform(x.builder().numbers(x.dtype(), &[1, padded, 2], filter)?, padded, -1.0)?;
    let spectrum = transform(times(x, chirps)?.pad(&[(0, 0), (0, padded - len), (0, 0)])?, padded, -1.0)?;
    times(transform(times(spectrum, filter.div(padded as f64)?)?, len, 1.0)?, chirps)
}
