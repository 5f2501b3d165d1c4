//! Convolutions and matrix products of integer codes.
//!
//! They run on the `float32` kernels, where whole numbers add up exactly as long as they stay below 2²⁴. An
//! `int32` result is put together from parts too short to get that far. A result that is scaled afterwards
//! needs no such care, as it is rounded to a `float32` in any case.

use tenon_program::Value;
use tenon_program::ops::Convolution;
use tenon_tensor::{DType, Result, ensure};

use super::conv::{conv_weight_order, convolution, with_bias};
use super::quantize::{Quantized, quantize};
use super::window::{along_channels, channels_first, channels_last, in_stated_layout};
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "ConvInteger" => conv_integer,
    "MatMulInteger" => matmul_integer,
    "QLinearConv" => qlinear_conv,
    "QLinearMatMul" => |node| {
        let (a, b) = (Quantized::read(node, 0)?, Quantized::read(node, 3)?);
        let (sums, scale) = product(a, b)?;
        requantize(node, sums, scale, 6)
    },
    "com.microsoft"."DynamicQuantizeMatMul" => |node| {
        real_product(Quantized::dynamically(node.input(0)?)?, Quantized::read(node, 1)?, node.optional(4)?)
    },
    "com.microsoft"."MatMulInteger16" => |node| {
        let is_unsigned = node.inputs()?.iter().all(|input| input.dtype() == DType::U16);
        let dtype = if is_unsigned { DType::U32 } else { DType::I32 };
        node.input(0)?.cast(dtype)?.matmul(node.input(1)?.cast(dtype)?)
    },
    "com.microsoft"."MatMulIntegerToFloat" => |node| {
        let operand = |at| Quantized::new(node.input(at)?, Some(node.input(at + 2)?), node.optional(at + 4)?);
        real_product(operand(0)?, operand(1)?, node.optional(6)?)?.cast(node.input(2)?.dtype())
    },
    "com.microsoft"."QGemm" => quantized_gemm,
    "com.microsoft"."QLinearConv" => qlinear_conv,
}

/// The two operands of ConvInteger or MatMulInteger, and how many of their products add up exactly.
fn unscaled<'g>(node: &Node<'g>) -> Result<([Quantized<'g>; 2], usize)> {
    let operand = |at| -> Result<_> {
        let operand = Quantized::new(node.input(at)?, None, node.optional(at + 2)?)?;
        let dtype = operand.codes.dtype();
        let is_byte = matches!(dtype, DType::U8 | DType::I8) && operand.zero.dtype() == dtype;
        ensure!(is_byte, Model, "input {at} and its zero point must both be uint8 or int8");
        let least = if dtype == DType::U8 { 0.0 } else { -128.0 };
        let reach = operand.zero.as_number().map_or(255.0, |zero| (zero - least).max(least + 255.0 - zero));
        Ok((operand, reach as usize))
    };
    let ((a, a_reach), (b, b_reach)) = (operand(0)?, operand(1)?);
    Ok(([a, b], (1 << f32::MANTISSA_DIGITS) / (a_reach * b_reach)))
}

/// The sum of `part(start, len)` over the runs, at most `most` long, that make up `total`.
fn sum_of_parts<'g>(
    total: usize,
    most: usize,
    part: impl Fn(usize, usize) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let len = total.div_ceil(total.div_ceil(most.max(1)).max(1));
    let mut starts = (len..total).step_by(len.max(1));
    starts.try_fold(part(0, len)?, |sum, start| sum.add(part(start, len.min(total - start))?))
}

fn matmul_integer<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let ([a, b], most) = unscaled(node)?;
    let (a, b) = (a.along(1)?.steps()?, b.steps()?);
    // This checks the shapes, and is dropped as dead code if there are several parts.
    a.matmul(b)?;
    let (a_axis, b_axis) = (a.rank() - 1, b.rank().saturating_sub(2));
    sum_of_parts(a.shape()[a_axis], most, |start, len| {
        a.narrow(a_axis, start, len)?.matmul(b.narrow(b_axis, start, len)?)?.cast(DType::I32)
    })
}

/// The geometry, and the steps of `x` and `w`, channels last.
fn conv_operands<'g>(
    node: &Node<'g>,
    x: Quantized<'g>,
    w: Quantized<'g>,
) -> Result<(Convolution, [Value<'g>; 2])> {
    let (conv, rank) = (convolution(node, x.codes, w.codes)?, w.codes.rank());
    ensure!(
        x.zero.rank() == 0 && x.scale.rank() == 0,
        Shape,
        "its input must have one scale and one zero point"
    );
    let operands =
        [channels_last(x.steps()?)?, w.along(rank - 1)?.steps()?.transpose(&conv_weight_order(rank))?];
    // This checks the shapes, and is dropped as dead code.
    conv.forward(operands[0], operands[1])?;
    Ok((conv, operands))
}

/// Convolves with only `len` taps, from `start`, along one axis of the kernel.
fn some_taps<'g>(
    conv: &Convolution,
    w: Value<'g>,
    axis: usize,
    start: usize,
    len: usize,
) -> Result<(Convolution, Value<'g>)> {
    let mut conv = conv.clone();
    let sweep = &mut conv.window.0[axis];
    (sweep.kernel, sweep.pad) = (len, sweep.pad - (start * sweep.dilation) as isize);
    Ok((conv, w.narrow(axis, start, len)?))
}

/// Whether a back end might use Winograd's method, which rounds.
fn invites_winograd(conv: &Convolution) -> bool {
    let mut sweeps = conv.window.0.iter().filter(|sweep| sweep.kernel > 1);
    conv.groups == 1
        && sweeps.clone().count() == 2
        && sweeps.all(|sweep| sweep.kernel == 3 && sweep.stride == 1)
}

/// The sum of `part` over pieces of the kernel that have at most `most` taps, and don't invite Winograd.
fn sum_over_taps<'g>(
    conv: &Convolution,
    w: Value<'g>,
    most: usize,
    part: &dyn Fn(&Convolution, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let (kernel, taps) = (conv.window.kernel(), conv.window.taps());
    match kernel.iter().position(|&size| size > 1) {
        Some(axis) if taps > most || invites_winograd(conv) => {
            let rows = (most / (taps / kernel[axis])).min(kernel[axis] - 1);
            sum_of_parts(kernel[axis], rows, |start, len| {
                let (conv, w) = some_taps(conv, w, axis, start, len)?;
                sum_over_taps(&conv, w, most, part)
            })
        }
        _ => part(conv, w),
    }
}

fn conv_integer<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let ([x, w], most) = unscaled(node)?;
    let (conv, [x, w]) = conv_operands(node, x, w)?;
    let (last, per_group) = (x.rank() - 1, w.shape()[w.rank() - 2]);
    let pixels = &x.shape()[..last];
    let grouped = x.reshape(&[pixels, &[conv.groups, per_group]].concat())?;
    let sums = sum_of_parts(per_group, most, |start, len| {
        let x = grouped.narrow(last + 1, start, len)?.reshape(&[pixels, &[conv.groups * len]].concat())?;
        let w = w.narrow(last - 1, start, len)?;
        sum_over_taps(&conv, w, most / len.max(1), &|conv, w| conv.forward(x, w)?.cast(DType::I32))
    });
    channels_first(sums?)
}

fn qlinear_conv<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, w) = (Quantized::read(node, 0)?, Quantized::read(node, 3)?);
    in_stated_layout(node, x.codes, |codes| {
        let (conv, [steps, weights]) = conv_operands(node, Quantized { codes, ..x }, w)?;
        let sums =
            channels_first(sum_over_taps(&conv, weights, usize::MAX, &|conv, w| conv.forward(steps, w))?)?;
        let sums = with_bias(sums, node.optional(8)?.map(|bias| bias.cast(DType::F32)).transpose()?)?;
        requantize(node, sums, along_channels(x.scale.mul(w.scale)?, sums)?, 6)
    })
}

/// `sums * scale`. Rounding the whole numbers keeps the scale from being folded into the weights.
fn scaled<'g>(sums: Value<'g>, scale: Value<'g>) -> Result<Value<'g>> {
    sums.unary(tenon_program::ops::Unary::Round)?.mul(scale)
}

/// `sums * scale` as codes, whose own scale and zero point are in input `first` and the next.
fn requantize<'g>(node: &Node<'g>, sums: Value<'g>, scale: Value<'g>, first: usize) -> Result<Value<'g>> {
    let y = Quantized::new(node.input(0)?, Some(node.input(first)?), node.optional(first + 1)?)?;
    quantize(scaled(sums, scale.div(y.scale)?)?, node.builder().full(DType::F32, &[], 1.0)?, y.zero)
}

/// The product of two matrices' steps, and its scale. `a` may have a scale for each row, `b` for each column.
fn product<'g>(a: Quantized<'g>, b: Quantized<'g>) -> Result<(Value<'g>, Value<'g>)> {
    let a = a.along(1)?;
    Ok((a.steps()?.matmul(b.steps()?)?, a.scale.mul(b.scale)?))
}

fn real_product<'g>(a: Quantized<'g>, b: Quantized<'g>, bias: Option<Value<'g>>) -> Result<Value<'g>> {
    let (sums, scale) = product(a, b)?;
    let y = scaled(sums, scale)?;
    bias.map_or(Ok(y), |bias| y.add(bias.cast(DType::F32)?))
}

/// Its result is `float32` unless it has a scale of its own.
fn quantized_gemm<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let matrix = |first, flag| -> Result<_> {
        let matrix = Quantized::read(node, first)?;
        let order = if node.flag_or(flag, false) { [1, 0] } else { [0, 1] };
        Ok(Quantized { codes: matrix.codes.transpose(&order)?, ..matrix })
    };
    let (mut sums, scale) = product(matrix(0, "transA")?, matrix(3, "transB")?)?;
    if let Some(bias) = node.optional(6)? {
        sums = sums.add(bias.cast(DType::F32)?.broadcast(&sums.shape())?)?;
    }
    let scale = scale.mul(node.float_or("alpha", 1.0))?;
    if node.optional(7)?.is_some() { requantize(node, sums, scale, 7) } else { scaled(sums, scale) }
}
