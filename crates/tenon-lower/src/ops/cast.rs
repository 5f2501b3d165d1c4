//! Changing the type of elements.

use std::sync::Arc;

use tenon_program::ops::{BitCast, Host};
use tenon_program::{Value, collect_texts};
use tenon_tensor::{DType, Result, Tensor, TensorType, ensure, error, minifloat};

use crate::attributes::missing;
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "BitCast" => bit_cast,
    "Cast" => |node| cast(node, target_type(node)?),
    "CastLike" => |node| cast(node, node.input(1)?.dtype()),
}

/// Before opset 6, `to` is the name of a type.
fn target_type(node: &Node<'_>) -> Result<DType> {
    if node.attribute("to").and_then(|to| to.s.as_ref()).is_none_or(|name| name.is_empty()) {
        return node.dtype("to")?.ok_or_else(|| missing("to"));
    }
    let name = node.required("to", Node::text)?;
    match name.to_lowercase().as_str() {
        "float" => Ok(DType::F32),
        "double" => Ok(DType::F64),
        other => DType::from_name(other).ok_or_else(|| error!(Model, "its `to` is no type: {name}")),
    }
}

fn cast<'g>(node: &Node<'g>, to: DType) -> Result<Value<'g>> {
    let mut x = node.input(0)?;
    if x.dtype() == to {
        return Ok(x);
    }
    if x.dtype() == DType::String {
        x = node.builder().constant(parse(&node.known(x)?, to)?);
    }
    let saturate = node.flag_or("saturate", true);
    match to {
        DType::String => Ok(node.builder().constant(print(&node.known(x)?)?)),
        DType::F8E8M0 => {
            let rounds_up_from =
                node.choice("round_mode", &[("up", 1.0), ("down", 2.0), ("nearest", 1.5)])?;
            encode_each(x, to, move |value| power_of_two_code(value, rounds_up_from, saturate))
        }
        _ if to.is_float() && to.bits() == 8 && !saturate => {
            encode_each(x, to, move |value| minifloat::encode(to, value, false))
        }
        // These had no saturation of infinities before opset 24.
        DType::F8E4M3FNUZ | DType::F8E5M2FNUZ if node.version() < 24 => {
            let x = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32)? };
            x.where_(x.abs()?.less(f64::INFINITY)?, f64::NAN)?.cast(to)
        }
        _ if x.dtype().is_float() && to.bits() < 8 => zero_out_of_range(x, to)?.cast(to),
        _ => x.cast(to),
    }
}

/// The standard leaves open what a float becomes that a narrow integer can't hold. Its reference gives 0.
fn zero_out_of_range(x: Value<'_>, to: DType) -> Result<Value<'_>> {
    let Some((least, greatest)) = to.integer_range() else { return Ok(x) };
    let x = x.cast(DType::F32)?;
    x.where_(x.greater(least as f64 - 1.0)?.and(x.less(greatest as f64 + 1.0)?)?, 0.0)
}

/// The `float8_e8m0fnu` for `value`. A significand, which lies in `[1, 2)`, rounds up from `rounds_up_from`.
fn power_of_two_code(value: f64, rounds_up_from: f64, saturate: bool) -> u8 {
    const NAN: u8 = u8::MAX;
    let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
    let significand = value.abs() / 2f64.powi(exponent.max(-1022));
    let code = exponent + 127 + i32::from(significand > 1.0 && significand >= rounds_up_from);
    let fits = saturate || (0..i32::from(NAN)).contains(&code);
    if value.is_nan() || !fits { NAN } else { code.clamp(0, i32::from(NAN) - 1) as u8 }
}

/// Converts to a type of one byte.
fn encode_each(
    x: Value<'_>,
    to: DType,
    encode: impl Fn(f64) -> u8 + Send + Sync + 'static,
) -> Result<Value<'_>> {
    convert(x, to, move |x| {
        Tensor::build(to, x.shape(), |codes: &mut [u8]| {
            codes.iter_mut().zip(x.to_vec()?).for_each(|(code, value)| *code = encode(value));
            Ok(())
        })
    })
}

fn convert(
    x: Value<'_>,
    to: DType,
    function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Value<'_>> {
    let function = Arc::new(move |inputs: &[Tensor]| inputs.iter().map(&function).collect());
    x.builder().apply(Host { outputs: vec![TensorType::new(to, x.shape())], function }, &[x])
}

fn bit_cast<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, to) = (node.input(0)?, target_type(node)?);
    let from = x.dtype();
    ensure!(
        from.bits() == to.bits() && to != DType::String,
        Model,
        "the bits of {from} can't be read as {to}"
    );
    if from == to || (from.is_integer() && to.is_integer()) {
        return x.cast(to);
    }
    node.builder().apply(BitCast(to), &[x])
}

/// The numbers in `texts`, in a type that loses nothing that `to` would keep.
fn parse(texts: &Tensor, to: DType) -> Result<Tensor> {
    let real = |text: &String| {
        text.trim().parse::<f64>().map_err(|_| error!(Input, "can't cast the text `{text}` to {to}"))
    };
    let (shape, texts) = (texts.shape(), texts.as_strings()?.iter());
    if to.is_integer() {
        let whole = |text: &String| text.trim().parse().or_else(|_| real(text).map(|real| real as i128));
        return Tensor::from_numbers(to, shape, texts.map(whole).collect::<Result<Vec<i128>>>()?);
    }
    Tensor::from_numbers(DType::F64, shape, texts.map(real).collect::<Result<Vec<_>>>()?)
}

/// Each number as the shortest plain text that reads back as it.
fn print(numbers: &Tensor) -> Result<Tensor> {
    let real = |value: f64| match numbers.dtype() {
        _ if value.is_infinite() => value.to_string().to_uppercase(),
        DType::F64 => value.to_string(),
        _ => (value as f32).to_string(),
    };
    if numbers.dtype().is_float() {
        collect_texts(numbers.shape(), numbers.to_vec()?.into_iter().map(real))
    } else {
        collect_texts(numbers.shape(), numbers.to_vec()?.iter().map(i128::to_string))
    }
}
