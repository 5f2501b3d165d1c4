//! ONNX Runtime's operators on weights of a few bits, with a scale for each block of them.

use tenon_program::Value;
use tenon_program::ops::{Dequantize, Granularity, Unary};
use tenon_tensor::shape::{checked_len, resolve_axis};
use tenon_tensor::{DType, Result, ensure};

use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "com.microsoft"."GatherBlockQuantized" => gather_block_quantized,
    "com.microsoft"."MatMulNBits" => matmul_n_bits,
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
    let size = |name| -> Result<_> { Ok(sizes(name, &[node.required(name, Node::int)?])?[0]) };
    let (a, bits, depth, columns, len) =
        (node.input(0)?, bits(node)?, size("K")?, size("N")?, size("block_size")?);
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
