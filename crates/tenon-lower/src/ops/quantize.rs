//! Quantising and dequantising.

use tenon_program::Value;
use tenon_program::ops::{Dequantize, Granularity, Quantize, Reduction};
use tenon_tensor::{DType, Result, Tensor, ensure};

use super::sampler::precise;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "DequantizeLinear" => dequantize_linear,
    "DynamicQuantizeLinear" => |node| {
        let quantized = Quantized::dynamically(node.input(0)?)?;
        Ok(vec![quantized.codes, quantized.scale, quantized.zero])
    },
    "QuantizeLinear" => quantize_linear,
    "com.microsoft"."DequantizeLinear" => dequantize_linear,
    "com.microsoft"."QuantizeLinear" => quantize_linear,
}

/// Codes, and what they stand for.
#[derive(Clone, Copy)]
pub(super) struct Quantized<'g> {
    pub(super) codes: Value<'g>,
    pub(super) scale: Value<'g>,
    pub(super) zero: Value<'g>,
}

impl<'g> Quantized<'g> {
    /// The codes in input `first`, with their scale and zero point in the next two.
    pub(super) fn read(node: &Node<'g>, first: usize) -> Result<Self> {
        Self::new(node.input(first)?, Some(node.input(first + 1)?), node.optional(first + 2)?)
    }

    /// A missing scale is 1, and a missing zero point 0. One number becomes a scalar.
    pub(super) fn new(codes: Value<'g>, scale: Option<Value<'g>>, zero: Option<Value<'g>>) -> Result<Self> {
        let scale = scale.map_or_else(|| codes.builder().full(DType::F32, &[], 1.0), scalar_if_single)?;
        let zero = zero.map_or_else(|| codes.builder().full(codes.dtype(), &[], 0.0), scalar_if_single)?;
        Ok(Self { codes, scale: scale.cast(DType::F32)?, zero })
    }

    /// As `uint8`, over the range of `x`, widened to hold zero.
    pub(super) fn dynamically(x: Value<'g>) -> Result<Self> {
        let x = precise(x)?;
        let extreme = |kind| x.reduce(kind, &(0..x.rank()).collect::<Vec<_>>())?.reshape(&[]);
        let (low, high) = (extreme(Reduction::Min)?.min(0.0)?, extreme(Reduction::Max)?.max(0.0)?);
        let scale = high.sub(low)?.div(255.0)?.where_(low.less(high)?, 1.0)?;
        let zero = quantize(low.neg()?, scale, x.builder().full(DType::U8, &[], 0.0)?)?;
        Ok(Self { codes: quantize(x, scale, zero)?, scale, zero })
    }

    /// The numbers that the codes stand for, which share one scale.
    pub(super) fn real(self) -> Result<Value<'g>> {
        let op = Dequantize { granularity: Granularity::Tensor };
        self.codes.builder().apply(op, &[self.codes, self.scale, self.zero])
    }

    /// The codes less their zero points, which broadcast, as `float32`.
    pub(super) fn steps(self) -> Result<Value<'g>> {
        if self.zero.rank() == 0 {
            return Self::new(self.codes, None, Some(self.zero))?.real();
        }
        Self::new(self.codes, None, None)?
            .real()?
            .sub(self.zero.cast(DType::F32)?.broadcast(&self.codes.shape())?)
    }

    /// The same, where a vector of scales or zero points runs along the axis that has `after` more behind it.
    pub(super) fn along(self, after: usize) -> Result<Self> {
        let place = |value: Value<'g>| match value.rank() {
            1 => value.reshape(&[vec![value.len()], vec![1; after]].concat()),
            _ => Ok(value),
        };
        Ok(Self { scale: place(self.scale)?, zero: place(self.zero)?, ..self })
    }
}

fn scalar_if_single(value: Value<'_>) -> Result<Value<'_>> {
    if value.len() == 1 { value.reshape(&[]) } else { Ok(value) }
}

/// `x` as codes that share one scale.
pub(super) fn quantize<'g>(x: Value<'g>, scale: Value<'g>, zero: Value<'g>) -> Result<Value<'g>> {
    let inputs = [x, scalar_if_single(scale)?.cast(DType::F32)?, scalar_if_single(zero)?];
    x.builder().apply(Quantize::new(Granularity::Tensor), &inputs)
}

/// The granularity that the scale's shape tells, the scale, and the zero point, of type `codes` if absent.
fn parameters<'g>(node: &Node<'g>, codes: DType) -> Result<(Granularity, Value<'g>, Value<'g>)> {
    let (rank, scale) = (node.input(0)?.rank(), scalar_if_single(node.input(1)?)?);
    let granularity = match sizes("block_size", &[node.int_or("block_size", 0)])?[0] {
        _ if scale.rank() == 0 => Granularity::Tensor,
        0 => Granularity::Axis(node.axis_or(i64::from(rank > 1), rank)?),
        len => Granularity::Blocks { axis: node.axis_or(i64::from(rank > 1), rank)?, len },
    };
    let zero = match node.optional(2)? {
        Some(zero) => scalar_if_single(zero)?,
        None => node.builder().constant(Tensor::zeros(codes, &[])?),
    };
    Ok((granularity, scale, zero.broadcast(&scale.shape())?))
}

fn quantize_linear<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, asked) = (node.input(0)?, node.dtype("output_dtype")?);
    let (granularity, scale, zero) = parameters(node, asked.unwrap_or(DType::U8))?;
    let agrees = asked.is_none_or(|dtype| dtype == zero.dtype());
    ensure!(agrees, Model, "its `output_dtype` is not the type of its zero point, {}", zero.dtype());
    let own = Some(scale.dtype()).filter(|dtype| dtype.is_float() && dtype.size() > 1);
    let precision = node.dtype("precision")?.or(own).unwrap_or(DType::F32);
    let op = Quantize { granularity, precision, saturate: node.flag_or("saturate", true) };
    node.builder().apply(op, &[x.cast(precision)?, scale.cast(precision)?, zero])
}

fn dequantize_linear<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input(0)?;
    let (granularity, scale, zero) = parameters(node, x.dtype())?;
    let dtype = node.dtype("output_dtype")?.unwrap_or(scale.dtype());
    let scale = if scale.dtype() == dtype { scale } else { precise(scale)? };
    let zero = if x.dtype().is_float() { zero.cast(x.dtype())? } else { zero };
    node.builder().apply(Dequantize { granularity }, &[x, scale, zero])?.cast(dtype)
}
