//! The attention operators that ONNX Runtime's optimiser and quantiser make.

use tenon_program::Value;
use tenon_tensor::{DType, Result, bail, ensure};

use super::{Heads, after_cache, head_count, join_heads, per_sample, split_heads, swap_heads, token_major};
use crate::node::{Node, sizes};
use crate::ops::quantize::Quantized;

/// What hides keys from queries.
struct Masks<'g> {
    padding: Option<Value<'g>>,
    bias: Option<Value<'g>>,
    /// How many keys came from the cache.
    cached: usize,
}

impl<'g> Masks<'g> {
    fn apply(self, node: &Node<'g>, heads: &mut Heads<'g>) -> Result<()> {
        if let Some(padding) = self.padding {
            hide_padding(heads, padding, node.float_or("mask_filter_value", -10000.0))?;
        }
        self.bias.map(|bias| heads.add_mask(bias)).transpose()?;
        let is_causal = node.flag_or("unidirectional", false) && heads.sizes.queries > 1;
        let start = node.builder().full(DType::F32, &[], self.cached as f64)?;
        heads.keep_window(start, None, is_causal.then_some(0))
    }
}

/// The mask lists each sample's end and perhaps its start, or has a flag for each key, or for each score.
fn hide_padding<'g>(heads: &mut Heads<'g>, mask: Value<'g>, penalty: f64) -> Result<()> {
    let (batch, is_off) = (heads.sizes.batch, || mask.cast(DType::F32)?.greater(0.0)?.not());
    match *mask.shape() {
        [len] if len == 2 * batch => {
            let (end, start) = (per_sample(mask.narrow(0, 0, batch)?)?, mask.narrow(0, batch, batch)?);
            let keys = heads.key_positions()?;
            heads.hide(keys.less(per_sample(start)?)?.or(keys.less(end)?.not()?)?, penalty)
        }
        [_] => heads.hide_padding(mask.narrow(0, 0, batch)?, penalty),
        [samples, keys] => heads.hide(is_off()?.reshape(&[samples, 1, 1, keys])?, penalty),
        [_, _, _] => heads.hide(is_off()?.unsqueeze(1)?, penalty),
        _ => bail!(Unsupported, "its mask has {} axes, and Tenon takes 1 to 3", mask.rank()),
    }
}

/// Refuses what only a generation loop on a GPU uses.
fn ensure_plain_cache(uses_shared_buffer: bool) -> Result<()> {
    ensure!(
        !uses_shared_buffer,
        Unsupported, "it keeps its past and present in one buffer"; "export the model without buffer sharing"
    );
    Ok(())
}

/// Self-attention, from the queries, keys and values side by side.
fn packed_attention<'g>(
    node: &Node<'g>,
    packed: Value<'g>,
    [padding, past, bias]: [Option<Value<'g>>; 3],
) -> Result<Vec<Value<'g>>> {
    ensure_plain_cache(node.flag_or("past_present_share_buffer", false))?;
    ensure!(!node.flag_or("do_rotary", false), Unsupported, "Tenon lacks its `do_rotary`"; "use RotaryEmbedding");
    ensure!(packed.rank() == 3, Shape, "its input must be [batch, tokens, width]");
    let total = packed.shape()[2];
    let widths = node.ints("qkv_hidden_sizes").map_or(Ok(vec![total / 3; 3]), |all| sizes("widths", all))?;
    let fits = widths.len() == 3
        && widths.iter().all(|&width| width <= total)
        && widths.iter().sum::<usize>() == total;
    ensure!(fits, Shape, "its weights' {total} columns don't split into {widths:?}");
    let part = |index: usize| {
        let part = packed.narrow(2, widths[..index].iter().sum(), widths[index])?;
        split_heads(part, head_count(node, "num_heads")?)
    };
    let cache = |index| past.map(|past| past.narrow(0, index, 1)?.squeeze(&[0])).transpose();
    let (k, v) = (after_cache(cache(0)?, part(1)?)?, after_cache(cache(1)?, part(2)?)?);
    let mut heads = Heads::new(node, [part(0)?, k, v])?;
    Masks { padding, bias, cached: heads.sizes.keys - heads.sizes.queries }.apply(node, &mut heads)?;
    let mut outputs = vec![join_heads(heads.attend()?)?];
    if node.output_count() > 1 {
        outputs.push(Value::concat(&[swap_heads(k)?.unsqueeze(0)?, swap_heads(v)?.unsqueeze(0)?], 0)?);
    }
    Ok(outputs)
}

pub(super) fn attention<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let product = node.input(0)?.matmul(node.input(1)?)?;
    let packed = node.optional(2)?.map_or(Ok(product), |bias| product.add(bias))?;
    packed_attention(node, packed, [node.optional(3)?, node.optional(4)?, node.optional(5)?])
}

pub(super) fn quantised_attention<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let read = |codes, scale, zero| {
        Quantized::new(node.input(codes)?, Some(node.input(scale)?), node.optional(zero)?)
    };
    let (x, weights) = (read(0, 3, 6)?.real()?, read(1, 4, 7)?);
    let weights = weights.steps()?.mul(weights.scale)?;
    packed_attention(
        node,
        x.matmul(weights)?.add(node.input(2)?)?,
        [node.optional(5)?, node.optional(8)?, None],
    )
}

/// The queries, keys and values come apart, or packed along a fourth axis.
fn unpack<'g>(node: &Node<'g>) -> Result<[Value<'g>; 3]> {
    let part = |packed: Value<'g>, index| packed.narrow(3, index, 1)?.squeeze(&[3]);
    let apart = |index| token_major(node, node.input(index)?, "num_heads");
    Ok(match (node.input(0)?, node.optional(1)?) {
        (all, None) if all.rank() == 5 => [part(all, 0)?, part(all, 1)?, part(all, 2)?],
        (_, Some(both)) if both.rank() == 5 => [apart(0)?, part(both, 0)?, part(both, 1)?],
        _ => [apart(0)?, apart(1)?, apart(2)?],
    })
}

pub(super) fn multi_head_attention<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    ensure_plain_cache(node.item(8).is_some() || node.item(9).is_some())?;
    let mut operands = unpack(node)?;
    if let Some(bias) = node.optional(3)? {
        // Keys and values that come with their heads first have been through this before.
        let biased = if node.optional(1)?.is_some_and(|keys| keys.rank() == 4) { 1 } else { 3 };
        let mut start = 0;
        for operand in &mut operands[..biased] {
            let joined = join_heads(*operand)?;
            let width = joined.shape()[2];
            *operand = joined.add(bias.narrow(0, start, width)?)?.reshape(&operand.shape())?;
            start += width;
        }
    }
    let (k, v) = (after_cache(node.optional(6)?, operands[1])?, after_cache(node.optional(7)?, operands[2])?);
    let mut heads = Heads::new(node, [operands[0], k, v])?;
    let cached = heads.sizes.keys - operands[1].shape()[1];
    Masks { padding: node.optional(4)?, bias: node.optional(5)?, cached }.apply(node, &mut heads)?;
    let mut outputs = vec![join_heads(heads.attend()?)?, swap_heads(k)?, swap_heads(v)?];
    if node.output_count() > 3 {
        outputs.push(heads.stages()?[2]);
    }
    Ok(outputs)
}
