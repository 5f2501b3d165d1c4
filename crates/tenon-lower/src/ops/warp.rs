//! Operators that read their input at positions that are themselves computed.

use tenon_program::Value;
use tenon_program::ops::{Convolution, Sweep, Window};
use tenon_tensor::shape::{checked_len, strides};
use tenon_tensor::{DType, Result, ensure};

use super::conv::{conv_weight_order, convolution, with_bias};
use super::sampler::{Beyond, Blend, Sampler, precise};
use super::window::{channels_first, channels_last};
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "AffineGrid" => affine_grid,
    "DeformConv" => deform_conv,
    "GridSample" => grid_sample,
    "com.microsoft"."GridSample" => grid_sample,
}

/// The position of each pixel, from -1 to 1 and last axis first, times each matrix.
fn affine_grid<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (theta, [batch, rank, columns]) = (node.input(0)?, node.shape_of(0)?);
    let size = node.known_sizes("size", 1)?;
    let fits = size.len() == rank + 2 && columns == rank + 1 && size[0] == batch;
    ensure!(fits, Shape, "its matrices {:?} don't fit the size {size:?}", theta.shape());
    let (spatial, aligned) = (&size[2..], node.flag_or("align_corners", false));
    let (pixels, strides) = (checked_len(spatial)?, strides(spatial));
    let coordinate = |pixel: usize, axis: usize| {
        let (at, size) = ((pixel / strides[axis] % spatial[axis]) as f64, spatial[axis] as f64);
        if aligned { 2.0 * at / (size - 1.0).max(1.0) - 1.0 } else { (2.0 * at + 1.0) / size - 1.0 }
    };
    let rows =
        (0..pixels).flat_map(|pixel| (0..rank).rev().map(move |axis| coordinate(pixel, axis)).chain([1.0]));
    let base = node.builder().numbers(theta.dtype(), &[pixels, columns], rows)?;
    base.matmul(theta.transpose(&[0, 2, 1])?)?.reshape(&[&[batch], spatial, &[rank]].concat())
}

fn grid_sample<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    use Blend::*;
    let (x, grid) = (node.input_of_rank(0, 3)?, precise(node.input(1)?)?);
    let (shape, last) = (x.shape(), x.rank() - 1);
    let fits = grid.rank() == x.rank() && grid.shape()[0] == shape[0] && grid.shape()[last] == last - 1;
    ensure!(fits, Shape, "its grid {:?} doesn't fit the input {shape:?}", grid.shape());
    let margin = if node.flag_or("align_corners", false) { 0.0 } else { 0.5 };
    let blends = [
        ("linear", Linear),
        ("bilinear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bicubic", Cubic),
    ];
    let paddings =
        [("zeros", Beyond::Zeros), ("border", Beyond::Edge), ("reflection", Beyond::Mirror(margin))];
    let sampler = Sampler {
        pictures: channels_last(if x.dtype().is_float() { x } else { x.cast(DType::F64)? })?,
        blend: node.choice("mode", &blends)?,
        beyond: node.choice("padding_mode", &paddings)?,
    };
    let position = |axis: usize| {
        let span = shape[axis] as f64 - 1.0 + 2.0 * margin;
        grid.narrow(last, last - axis, 1)?.squeeze(&[last])?.add(1.0)?.mul(span / 2.0)?.sub(margin)
    };
    let positions = (2..=last).map(position).collect::<Result<Vec<_>>>()?;
    let which =
        node.builder().numbers(DType::I64, &[vec![shape[0]], vec![1; last - 1]].concat(), 0..shape[0])?;
    channels_first(sampler.sample(which, &positions)?)?.cast(x.dtype())
}

/// Samples each tap where its offset moves it, and convolves the samples.
fn deform_conv<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, w) = (node.input(0)?, node.input(1)?);
    let (Convolution { window, groups }, shape) = (convolution(node, x, w)?, x.shape());
    let (batch, channels, filters, taps) = (shape[0], shape[1], w.shape()[0], window.taps());
    let sets = sizes("offset_group", &[node.int_or("offset_group", 1)])?[0];
    let divides = sets > 0 && channels.is_multiple_of(sets);
    ensure!(divides, Shape, "its {channels} channels don't divide into {sets} offset groups");
    let output = window.output_shape(batch, filters);
    let places = &output[1..output.len() - 1];
    let pixels = checked_len(places)?;
    // An input with `len` numbers for each tap, as `[batch, pixels, taps, sets, len]`.
    let per_tap = |index: usize, len: usize| {
        let (input, needed) =
            (node.input(index)?, [&[batch, checked_len(&[sets, taps, len])?], places].concat());
        ensure!(
            input.shape() == needed,
            Shape,
            "input {index} must be {needed:?}, but is {:?}",
            input.shape()
        );
        input.reshape(&[batch, sets, taps, len, pixels])?.transpose(&[0, 4, 2, 1, 3])
    };
    let offsets = precise(per_tap(2, places.len())?)?;
    let (pixel_strides, tap_strides) = (strides(places), strides(&window.kernel()));
    let positions = window.0.iter().enumerate().map(|(axis, sweep)| {
        let regular = (0..pixels * taps).map(|at| {
            let pixel = at / taps / pixel_strides[axis] % sweep.output;
            let tap = at % taps / tap_strides[axis] % sweep.kernel;
            (pixel * sweep.stride + tap * sweep.dilation) as f64 - sweep.pad as f64
        });
        let regular = node.builder().numbers(offsets.dtype(), &[pixels, taps, 1], regular)?;
        offsets.narrow(4, axis, 1)?.squeeze(&[4])?.add(regular)
    });
    let pictures = channels_last(x.reshape(&[&[batch * sets, channels / sets], &shape[2..]].concat())?)?;
    let which = node.builder().numbers(DType::I64, &[batch, 1, 1, sets], 0..batch * sets)?;
    let sampler = Sampler { pictures, blend: Blend::Linear, beyond: Beyond::Zeros };
    let mut samples = sampler.sample(which, &positions.collect::<Result<Vec<_>>>()?)?;
    if node.optional(4)?.is_some() {
        samples = samples.mul(per_tap(4, 1)?)?;
    }
    let sweep = Sweep { input: pixels * taps, output: pixels, kernel: taps, stride: taps, ..Sweep::UNIT };
    let w = w.transpose(&conv_weight_order(w.rank()))?.reshape(&[taps, w.shape()[1], filters])?;
    let y = Convolution { window: Window(vec![sweep]), groups }
        .forward(samples.reshape(&[batch, sweep.input, channels])?, w)?;
    with_bias(channels_first(y.reshape(&output)?)?, node.optional(3)?)
}
