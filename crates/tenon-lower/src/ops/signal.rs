//! Spectra, and the windows and filters around them.

use std::f64::consts::TAU;

use tenon_program::Value;
use tenon_tensor::shape::{checked_len, resolve_axis};
use tenon_tensor::{DType, Number, Result, ensure, error};

use super::fourier::transform;
use super::sampler::precise;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "BlackmanWindow" => |node| cosine_window(node, &[0.42, -0.5, 0.08]),
    "DFT" => dft,
    "HammingWindow" => |node| match node.version() {
        ..29 => cosine_window(node, &[25.0 / 46.0, -21.0 / 46.0]),
        _ => cosine_window(node, &[node.float_or("alpha", 0.54), -node.float_or("beta", 0.46)]),
    },
    "HannWindow" => |node| cosine_window(node, &[0.5, -0.5]),
    "MelWeightMatrix" => mel_weight_matrix,
    "STFT" => stft,
}

fn number<N: Number>(node: &Node<'_>, index: usize) -> Result<N> {
    node.known_number(index)?.ok_or_else(|| error!(Model, "it needs input {index}, which is missing"))
}

/// The size in an input, or `default` if that is absent.
fn size_or(node: &Node<'_>, index: usize, default: usize) -> Result<usize> {
    node.known_number(index)?.map_or(Ok(default), |size| Ok(sizes("length", &[size])?[0]))
}

fn size(node: &Node<'_>, index: usize) -> Result<usize> {
    checked_len(&sizes("size", &[number(node, index)?])?)
}

fn table<'g>(node: &Node<'g>, shape: &[usize], values: impl Iterator<Item = f64>) -> Result<Value<'g>> {
    node.builder().numbers(node.dtype("output_datatype")?.unwrap_or(DType::F32), shape, values)
}

/// A sum of harmonics of one period over the window.
fn cosine_window<'g>(node: &Node<'g>, amplitudes: &[f64]) -> Result<Value<'g>> {
    let len = size(node, 0)?;
    let step = TAU / (len as f64 - f64::from(!node.flag_or("periodic", true))).max(1.0);
    let term = |at: usize, harmonic: usize| amplitudes[harmonic] * ((at * harmonic) as f64 * step).cos();
    table(node, &[len], (0..len).map(|at| (0..amplitudes.len()).map(|harmonic| term(at, harmonic)).sum()))
}

/// Triangular filters whose corners are evenly spaced in mels, and rounded down to whole bins.
fn mel_weight_matrix<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (filters, len, rate) = (size(node, 0)?, size(node, 1)?, size(node, 2)? as f64);
    let (low, high): (f64, f64) = (number(node, 3)?, number(node, 4)?);
    let is_sane = rate > 0.0 && 0.0 <= low && low <= high && high.is_finite();
    ensure!(is_sane, Input, "its band from {low} to {high} Hz, or its rate of {rate} Hz, is out of range");
    let [low, high] = [low, high].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |at: usize| {
        let hertz = 700.0 * (low + (high - low) * at as f64 / (filters + 2) as f64).exp_m1();
        ((len + 1) as f64 * hertz / rate).floor()
    };
    let shape = [len / 2 + 1, filters];
    let weights = (0..checked_len(&shape)?).map(|at| {
        let (bin, [left, peak, right]) =
            ((at / filters) as f64, [0, 1, 2].map(|step| corner(at % filters + step)));
        let foot = if bin < peak { left } else { right };
        if bin == peak { 1.0 } else { (1.0 - ((bin - peak) / (foot - peak)).abs()).max(0.0) }
    });
    table(node, &shape, weights)
}

/// The first input, whose last axis holds a real number, or a real and an imaginary one.
fn signal<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input_of_rank(0, 2)?;
    ensure!(
        matches!(x.shape().pop(), Some(1 | 2)),
        Shape,
        "the last axis of its input must have size 1 or 2"
    );
    precise(x)
}

/// Signals, cut or padded with zeros to `len`.
fn with_len(x: Value<'_>, len: usize) -> Result<Value<'_>> {
    let kept = len.min(x.shape()[1]);
    x.narrow(1, 0, kept)?.pad(&[(0, 0), (0, len - kept), (0, 0)])
}

fn dft<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, inverse, one_sided) =
        (signal(node)?, node.flag_or("inverse", false), node.flag_or("onesided", false));
    let axis = if node.version() < 20 { node.int_or("axis", 1) } else { node.known_number(2)?.unwrap_or(-2) };
    let (axis, last) = (resolve_axis(axis, x.rank())?, x.rank() - 1);
    ensure!(axis < last, Shape, "its axis can't be the last, which holds the parts of each number");
    let moved = x.move_axis(axis, last - 1)?;
    let (leading, given) = (&moved.shape()[..last - 1], x.shape()[axis]);
    let len = size_or(node, 1, if inverse && one_sided { 2 * given.saturating_sub(1) } else { given })?;
    ensure!(checked_len(&[len])? > 0, Shape, "its length must be at least 1");
    let (rows, half) = (moved.reshape(&[leading.iter().product(), given, x.shape()[last]])?, len / 2 + 1);
    let y = match (inverse, one_sided) {
        (false, _) => transform(with_len(rows, len)?, if one_sided { half } else { len }, -1.0)?,
        (true, false) => transform(with_len(rows, len)?, len, 1.0)?.div(len as f64)?,
        (true, true) => {
            // Each bin that was left out mirrors one that wasn't, and adds as much to the real part.
            let shares = (0..half).map(|bin| if bin == 0 || 2 * bin == len { 1.0 } else { 2.0 } / len as f64);
            let spectrum =
                with_len(rows, half)?.mul(node.builder().numbers(x.dtype(), &[half, 1], shares)?)?;
            transform(with_len(spectrum, len)?, len, 1.0)?.narrow(2, 0, 1)?
        }
    };
    y.reshape(&[leading, &y.shape()[1..]].concat())?.move_axis(last - 1, axis)?.cast(node.input(0)?.dtype())
}

fn stft<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    // PyTorch has exported real signals without their last axis.
    let x = if node.input(0)?.rank() == 2 { precise(node.input(0)?)?.unsqueeze(2)? } else { signal(node)? };
    ensure!(x.rank() == 3, Shape, "its signal must be [batch, length, 1 or 2]");
    let (batch, total, step, window) = (x.shape()[0], x.shape()[1], size(node, 1)?, node.optional(2)?);
    let len = size_or(node, 3, window.map_or(total, Value::len))?;
    let fits = step > 0 && (1..=total).contains(&len) && window.is_none_or(|window| window.len() == len);
    ensure!(
        fits,
        Shape,
        "frames of {len} samples, {step} apart, don't fit its window or its {total} samples"
    );
    let count = (total - len) / step + 1;
    // Frames are gathered in the longest runs that they all consist of.
    let run = (1..=len.min(step))
        .rev()
        .find(|&run| len.is_multiple_of(run) && step.is_multiple_of(run))
        .unwrap_or(1);
    let (runs, parts) = (total / run, x.shape()[2]);
    let starts = (0..count).flat_map(|frame| frame * step / run..(frame * step + len) / run);
    let starts = node.builder().numbers(DType::I64, &[count, len / run], starts)?;
    let frames = x.narrow(1, 0, runs * run)?.reshape(&[batch, runs, run * parts])?.take(1, starts)?;
    let mut frames = frames.reshape(&[batch * count, len, parts])?;
    if let Some(window) = window {
        frames = frames.mul(window.cast(x.dtype())?.reshape(&[len, 1])?)?;
    }
    let bins = if node.flag_or("onesided", true) { len / 2 + 1 } else { len };
    transform(frames, bins, -1.0)?.reshape(&[batch, count, bins, 2])?.cast(node.input(0)?.dtype())
}
