//! ONNX Runtime's attention for language models, whose cache is filled to another length in each sample.

use tenon_program::Value;
use tenon_tensor::{DType, Result, ensure};

use super::rotary::rotate;
use super::{Heads, additive_mask, head_count, join_heads, per_sample, split_heads, swap_heads};
use crate::attributes::missing;
use crate::node::Node;

/// The queries, keys and values, which may all be in the first input.
fn operands<'g>(node: &Node<'g>) -> Result<[Value<'g>; 3]> {
    let (heads, key_heads) = (head_count(node, "num_heads")?, head_count(node, "kv_num_heads")?);
    if node.optional(1)?.is_some() {
        let split = |index, heads| split_heads(node.input(index)?, heads);
        return Ok([split(0, heads)?, split(1, key_heads)?, split(2, key_heads)?]);
    }
    let all = split_heads(node.input(0)?, heads.saturating_add(key_heads.saturating_mul(2)))?;
    Ok([
        all.narrow(2, 0, heads)?,
        all.narrow(2, heads, key_heads)?,
        all.narrow(2, heads + key_heads, key_heads)?,
    ])
}

/// The queries or the keys, rotated if the node says so.
fn rotated<'g>(node: &Node<'g>, x: Value<'g>, positions: Value<'g>) -> Result<Value<'g>> {
    if !node.flag_or("do_rotary", false) {
        return Ok(x);
    }
    let at = |index| node.input(index)?.take(0, node.optional(9)?.unwrap_or(positions));
    rotate(x, at(7)?, at(8)?, node.flag_or("rotary_interleaved", false))
}

/// `len` tokens for each sample: `starts: [batch, 1]` from the cache, then the new ones, then zeros.
fn append<'g>(cache: Option<Value<'g>>, new: Value<'g>, starts: Value<'g>, len: usize) -> Result<Value<'g>> {
    let (builder, shape) = (new.builder(), new.shape());
    let all = cache.map_or(Ok(new), |cache| Value::concat(&[swap_heads(cache)?, new], 1))?;
    let (batch, tokens) = (shape[0], all.shape()[1]);
    let places = builder.numbers(DType::I64, &[len], 0..len)?;
    let among_new = places.sub(starts)?.add((tokens - shape[1]) as f64)?.min(tokens as f64)?;
    let samples = builder.numbers(DType::I64, &[batch, 1], (0..batch).map(|sample| sample * (tokens + 1)))?;
    let rows =
        all.pad(&[(0, 0), (0, 1), (0, 0), (0, 0)])?.reshape(&[batch * (tokens + 1), shape[2], shape[3]])?;
    rows.take(0, places.where_(places.less(starts)?, among_new)?.add(samples)?)
}

/// A further key whose score is `sink` and whose value is zero, which takes a share of every softmax.
fn with_sink<'g>(node: &Node<'g>, heads: &Heads<'g>, sink: Value<'g>) -> Result<Heads<'g>> {
    let longer = |x: Value<'g>| x.pad(&[(0, 0), (0, 1), (0, 0), (0, 0)]);
    let mut wider = Heads::new(node, [heads.q, longer(heads.k)?, longer(heads.v)?])?;
    let [batch, count, queries, _] = heads.sizes.scores();
    let mask = heads.mask.unwrap_or(node.builder().full(heads.q.dtype(), &[], 0.0)?);
    let sink = sink.reshape(&[sink.len(), 1, 1])?.broadcast(&[batch, count, queries, 1])?;
    wider.add_mask(Value::concat(&[mask.broadcast(&heads.sizes.scores())?, sink], 3)?)?;
    Ok(wider)
}

pub(super) fn group_query_attention<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let is_plain = (12..=16).all(|index| node.item(index).is_none())
        && !node.flag_or("sliding_window_cache", false)
        && node.output_count() <= 3;
    ensure!(
        is_plain,
        Unsupported, "Tenon lacks its quantised and windowed caches, norms, ragged queries and output of scores";
        "export the model without them"
    );
    let ([q, k, v], builder) = (operands(node)?, node.builder());
    let (batch, queries) = (q.shape()[0], q.shape()[1]);
    let total: usize = node.known_number(6)?.ok_or_else(|| missing("total_sequence_length"))?;
    let lengths = node.input(5)?.cast(DType::I64)?.reshape(&[batch, 1])?.add(1.0)?;
    // A first prompt starts at zero, however short a sample is.
    let starts = if total == queries { lengths.mul(0.0)? } else { lengths.sub(queries as f64)?.max(0.0)? };
    let positions = builder.numbers(DType::I64, &[queries], 0..queries)?.add(starts)?;
    let (q, k) = (rotated(node, q, positions)?, rotated(node, k, positions)?);
    let len = node.optional(3)?.and_then(|cache| cache.shape().get(2).copied()).unwrap_or(0).max(total);
    let (k, v) = (append(node.optional(3)?, k, starts, len)?, append(node.optional(4)?, v, starts, len)?);

    let mut heads = Heads::new(node, [q, k, v])?;
    if let Some(bias) = node.optional(10)? {
        heads.add_mask(additive_mask(bias, q.dtype(), len)?)?;
    }
    heads.hide_padding(lengths, f64::NEG_INFINITY)?;
    let before = node.int("local_window_size").filter(|&size| size > 0).map(|size| size - 1);
    heads.keep_window(per_sample(starts)?, before, node.flag_or("causal", true).then_some(0))?;
    let smoothing = (node.int_or("smooth_softmax", 0) == 1).then(|| builder.full(q.dtype(), &[], 0.0));
    if let Some(sink) = node.optional(11)?.or(smoothing.transpose()?) {
        heads = with_sink(node, &heads, sink)?;
    }
    Ok(vec![join_heads(heads.attend()?)?, swap_heads(k)?, swap_heads(v)?])
}
