//! Convolutions.

use tenon_program::Value;
use tenon_program::ops::{Activation, Convolution, Reduction, Scatter, Sweep, Window};
use tenon_tensor::shape::checked_len;
use tenon_tensor::{DType, Result, ensure};

use super::window::{AutoPad, Axis, along_channels, channels_first, channels_last, per_axis, window};
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "CausalConvWithState" => causal_conv,
    "Col2Im" => columns_to_image,
    "Conv" => |node| with_bias(convolve(node, node.input(0)?, node.input(1)?)?, node.optional(2)?),
    "ConvTranspose" => conv_transpose,
}

/// The order of axes that turns ONNX's `[filters, channels, kernel..]` into `[kernel.., channels, filters]`.
pub fn conv_weight_order(rank: usize) -> Vec<usize> {
    (2..rank).chain([1, 0]).collect()
}

pub(super) fn groups(node: &Node<'_>) -> Result<usize> {
    Ok(sizes("group", &[node.int_or("group", 1)])?[0])
}

/// The geometry that the node's attributes give `x` and `w`, both in ONNX's layout.
pub(super) fn convolution(node: &Node<'_>, x: Value<'_>, w: Value<'_>) -> Result<Convolution> {
    ensure!(w.rank() >= 3, Shape, "its weight needs at least 3 axes");
    Ok(Convolution { window: window(node, x, &w.shape()[2..])?, groups: groups(node)? })
}

/// `x` convolved with `w`, both in ONNX's layout, by the node's attributes.
pub(super) fn convolve<'g>(node: &Node<'g>, x: Value<'g>, w: Value<'g>) -> Result<Value<'g>> {
    let conv = convolution(node, x, w)?;
    channels_first(conv.forward(channels_last(x)?, w.transpose(&conv_weight_order(w.rank()))?)?)
}

/// Adds a bias along the channels of `y: [batch, channels, ..]`.
pub(super) fn with_bias<'g>(y: Value<'g>, bias: Option<Value<'g>>) -> Result<Value<'g>> {
    let Some(bias) = bias else { return Ok(y) };
    ensure!(
        bias.len() == y.shape()[1],
        Shape,
        "its bias has {} elements for {} filters",
        bias.len(),
        y.shape()[1]
    );
    y.add(along_channels(bias, y)?)
}

/// The gradient of the convolution that would turn its output into its input.
fn conv_transpose<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, w) = (node.input_of_rank(0, 3)?, node.input(1)?);
    ensure!(w.rank() == x.rank(), Shape, "its weight {:?} doesn't fit the input {:?}", w.shape(), x.shape());
    let (shape, rank) = (x.shape(), x.rank() - 2);
    let extras = per_axis(node, "output_padding", rank, 0, 0)?;
    // Some exporters put the batch and the channels first.
    let asked = match node.ints("output_shape").map_or(0, <[_]>::len) {
        0 => None,
        len if len == rank + 2 => Some(per_axis(node, "output_shape", len, 0, -1)?.split_off(2)),
        _ => Some(per_axis(node, "output_shape", rank, 0, 0)?),
    };
    let sweeps = Axis::read_all(node, &w.shape()[2..])?.into_iter().enumerate().map(|(at, axis)| {
        transposed_sweep(axis, shape[at + 2], extras[at], asked.as_ref().map(|sizes| sizes[at]))
    });
    let conv = Convolution { window: Window(sweeps.collect::<Result<_>>()?), groups: groups(node)? };
    let y = conv.data_gradient(channels_last(x)?, w.transpose(&conv_weight_order(w.rank()))?)?;
    with_bias(channels_first(y)?, node.optional(2)?)
}

/// A size that is asked for, outright or by `auto_pad`, decides the padding.
fn transposed_sweep(axis: Axis, input: usize, extra: i64, asked: Option<i64>) -> Result<Sweep> {
    ensure!(i32::try_from(input).is_ok(), Shape, "its input is too large");
    let uncropped = (input as i64 - 1) * axis.stride + axis.extent() + extra;
    let keeps_size = matches!(axis.auto_pad, AutoPad::SameUpper | AutoPad::SameLower);
    let asked = asked.or(keeps_size.then_some(input as i64 * axis.stride));
    let before = match asked.map(|size| (uncropped - size).max(0)) {
        Some(total) if axis.auto_pad == AutoPad::SameUpper => total / 2,
        Some(total) => total - total / 2,
        None => axis.before,
    };
    let size = asked.unwrap_or(uncropped - axis.before - axis.after);
    ensure!(size >= 0, Shape, "its pads crop more than the {uncropped} positions that it makes");
    Ok(axis.between(size as usize, input, before))
}

/// A depthwise convolution over the samples before the input and the input, and the samples to keep.
fn causal_conv<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (x, w) = (node.input(0)?, node.input(1)?);
    let ([batch, channels, length], [_, _, kernel]) = (node.shape_of(0)?, node.shape_of(1)?);
    let dilation = sizes("dilation", &[node.int_or("dilation", 1)])?[0];
    ensure!(kernel > 0 && dilation > 0, Model, "its kernel and its dilation must be at least 1");
    let history = checked_len(&[kernel - 1, if kernel > 1 { dilation } else { 1 }])?;
    let state = [batch, channels, history];
    let past = node.optional(3)?.map_or_else(|| node.builder().full(x.dtype(), &state, 0.0), Ok)?;
    ensure!(past.shape() == state, Shape, "its state must be {state:?}, but is {:?}", past.shape());
    let samples = Value::concat(&[past, x], 2)?;
    let dilation = dilation.min(history.max(1));
    let sweep = Sweep { input: history + length, output: length, kernel, dilation, ..Sweep::UNIT };
    let conv = Convolution { window: Window(vec![sweep]), groups: channels.max(1) };
    let y = channels_first(conv.forward(channels_last(samples)?, w.transpose(&conv_weight_order(3))?)?)?;
    let mut y = with_bias(y, node.optional(2)?)?;
    if node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = y.activate(Activation::Silu)?;
    }
    Ok(vec![y, samples.narrow(2, length, history)?])
}

/// Adds each block of `[batch, channels × taps, blocks]` to the place that a window took it from.
fn columns_to_image<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, [batch, rows, blocks]) = (node.input(0)?, node.shape_of(0)?);
    let (image, kernel) = (node.known_sizes("image shape", 1)?, node.known_sizes("block shape", 2)?);
    ensure!(image.len() == kernel.len(), Shape, "its blocks {kernel:?} don't fit the image {image:?}");
    let (pixels, taps) = (checked_len(&image)?, checked_len(&kernel)?);
    let sweeps = Axis::read_all(node, &kernel)?.into_iter().zip(&image);
    let sweeps = sweeps.map(|(axis, &size)| axis.sweep(size, false)).collect::<Result<Vec<_>>>()?;
    let places = checked_len(&sweeps.iter().map(|sweep| sweep.output).collect::<Vec<_>>())?;
    let fits = places == blocks && rows.is_multiple_of(taps);
    ensure!(fits, Shape, "its input must be [batch, a multiple of {taps}, {places}]");
    // What falls in the padding goes to one more pixel, which is then dropped.
    let target = |at: usize| {
        let (mut tap, mut block, mut pixel, mut stride) = (at / blocks, at % blocks, 0, 1);
        for sweep in sweeps.iter().rev() {
            pixel += stride * sweep.source(block % sweep.output, tap % sweep.kernel)?;
            (tap, block, stride) = (tap / sweep.kernel, block / sweep.output, stride * sweep.input);
        }
        Some(pixel)
    };
    let (builder, channels, len) = (node.builder(), rows / taps, checked_len(&[taps, blocks])?);
    let targets = builder.numbers(DType::I64, &[len], (0..len).map(|at| target(at).unwrap_or(pixels)))?;
    let zeros = builder.full(x.dtype(), &[batch, channels, pixels + 1], 0.0)?;
    let op = Scatter { axis: 2, reduction: Some(Reduction::Sum) };
    let sums = builder.apply(op, &[zeros, targets, x.reshape(&[batch, channels, len])?])?;
    sums.narrow(2, 0, pixels)?.reshape(&[vec![batch, channels], image].concat())
}
