//! ONNX Runtime's operators on weights of a few bits, with a scale for each block of them.

use tenon_program::Value;
use tenon_program::ops::{Dequantize, Granularity, Unary};
use tenon_tensor::shape::{checked_len, resolve_axis};
use tenon_tensor::{DType, Result, bail, ensure};

use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "com.microsoft"."GatherBlockQuantized" => gather_block_quantized,
    "com.microsoft"."MatMulBnb4" => matmul_four_bit_levels,
    "com.microsoft"."MatMulNBits" => matmul_n_bits,
}

fn size(node: &Node<'_>, name: &str) -> Result<usize> {
    Ok(sizes(name, &[node.required(name, Node::int)?])?[0])
}

fn bits(node: &Node<'_>) -> Result<i32> {
    let bits = node.int_or("bits", 4);
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "its codes have {bits} bits, not 2, 4 or 8");
    Ok(bits as i32)
}

/// The codes in the bytes along the last axis, low bits first, as `float32`.
fn unpack(bytes: Value<'_>, bits: i32) -> Result<Value<'_>> {
    ensure!(bytes.dtype() == DType::U8 && bytes.rank() > 0, Model, "packed codes must be uint8");
    let (mut shape, count) = (bytes.shape(), (8 / bits) as usize);
    let places = bytes.builder().numbers(
        DType::F32,
        &[count],
        (0..8).step_by(bits as usize).map(|at| 1usize << at),
    )?;
    let shifted = bytes.cast(DType::F32)?.unsqueeze(shape.len())?.div(places)?.unary(Unary::Floor)?;
    let radix = 2f64.powi(bits);
    shape[bytes.rank() - 1] *= count;
    shifted.sub(shifted.div(radix)?.unary(Unary::Floor)?.mul(radix)?)?.reshape(&shape)
}

/// The zero points in input 3, in the shape of `scales`; halfway up the codes if there are none.
fn zero_points<'g>(node: &Node<'g>, scales: Value<'g>, bits: i32) -> Result<Value<'g>> {
    let (shape, last) = (scales.shape(), scales.rank().saturating_sub(1));
    match node.optional(3)? {
        None => node.builder().full(DType::F32, &shape, 2f64.powi(bits - 1)),
        Some(zero) if zero.dtype() == DType::U8 && last < shape.len() => {
            let row = (shape[last] * bits as usize).div_ceil(8);
            unpack(zero.reshape(&[&shape[..last], &[row]].concat())?, bits)?.narrow(last, 0, shape[last])
        }
        Some(zero) => zero.cast(DType::F32)?.reshape(&shape),
    }
}

fn matmul_n_bits<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (a, bits, depth, columns, len) =
        (node.input(0)?, bits(node)?, size(node, "K")?, size(node, "N")?, size(node, "block_size")?);
    ensure!(len > 0 && len.is_multiple_of(8), Model, "its `block_size` is {len}, not a multiple of 8");
    let blocks = depth.div_ceil(len);
    let bytes = node.input(1)?.reshape(&[columns, checked_len(&[blocks, len / 8, bits as usize])?])?;
    let codes = unpack(bytes, bits)?.narrow(1, 0, depth)?;
    let scales = node.input(2)?.cast(DType::F32)?.reshape(&[columns, blocks])?;
    let zeros = zero_points(node, scales, bits)?;
    let weights = match node.optional(4)? {
        // Each row of the weight names its block.
        Some(blocks) => {
            let blocks = blocks.flatten()?.narrow(0, 0, depth)?;
            codes.sub(zeros.take(1, blocks)?)?.mul(scales.take(1, blocks)?)?
        }
        None => {
            let op = Dequantize { granularity: Granularity::Blocks { axis: 1, len } };
            node.builder().apply(op, &[codes, scales, zeros])?
        }
    };
    let y = a.matmul(weights.cast(a.dtype())?.transpose(&[1, 0])?)?;
    node.optional(5)?.map_or(Ok(y), |bias| y.add(bias))
}

/// It gathers first where it can, so that a large table stays small.
fn gather_block_quantized<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (data, indices, scales) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let axis = |name, default| resolve_axis(node.int_or(name, default), data.rank());
    let (gathered, blocked) = (axis("gather_axis", 0)?, axis("quantize_axis", 1)?);
    let len = sizes("block_size", &[node.int_or("block_size", 128)])?[0];
    let is_packed = data.dtype() == DType::U8;
    let zeros = match node.optional(3)? {
        _ if is_packed => zero_points(node, scales, bits(node)?)?,
        Some(zeros) => zeros,
        None => node.builder().full(data.dtype(), &scales.shape(), 0.0)?,
    };
    let dequantize = |[codes, scales, zeros]: [Value<'g>; 3], axis| {
        let codes = if is_packed { unpack(codes, bits(node)?)? } else { codes };
        node.builder()
            .apply(Dequantize { granularity: Granularity::Blocks { axis, len } }, &[codes, scales, zeros])
    };
    ensure!(
        scales.rank() == data.rank() && zeros.rank() == data.rank(),
        Shape,
        "its scales don't fit its data"
    );
    if gathered >= blocked {
        return dequantize([data, scales, zeros], blocked)?.take(gathered, indices);
    }
    let take = |value: Value<'g>| value.take(gathered, indices);
    dequantize([take(data)?, take(scales)?, take(zeros)?], blocked + indices.rank() - 1)
}

/// The levels of bitsandbytes' FP4. A code's highest bit negates them.
const FP4: [f32; 8] = [0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25];

/// The levels of NF4, which are quantiles of the normal distribution.
#[rustfmt::skip]
const NF4: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

/// Each half of a byte, the high one first, picks a level. The blocks run through the whole weight.
fn matmul_four_bit_levels<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (a, builder, shape) = (node.input(0)?, node.builder(), [size(node, "N")?, size(node, "K")?]);
    let level = match node.required("quant_type", Node::int)? {
        0 => |code: usize| if code < 8 { FP4[code] } else { -FP4[code - 8] },
        1 => |code: usize| NF4[code],
        other => bail!(Model, "its `quant_type` is {other}, not 0 or 1"),
    };
    let pairs = builder.numbers(
        DType::F32,
        &[256, 2],
        (0..256).flat_map(|byte| [level(byte / 16), level(byte % 16)]),
    )?;
    let levels = pairs.take(0, node.input(1)?)?.flatten()?.narrow(0, 0, checked_len(&shape)?)?;
    let scales = node.input(2)?.cast(DType::F32)?.flatten()?;
    let op = Dequantize { granularity: Granularity::Blocks { axis: 0, len: size(node, "block_size")? } };
    let weights = builder.apply(op, &[levels, scales, builder.full(DType::F32, &scales.shape(), 0.0)?])?;
    let order = if node.flag_or("transB", true) { [1, 0] } else { [0, 1] };
    a.matmul(weights.cast(a.dtype())?.reshape(&shape)?.transpose(&order)?)
}
