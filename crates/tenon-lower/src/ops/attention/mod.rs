//! Attention: what its operators share, and the standard's own.

mod fused;
mod grouped;
mod linear;
mod rotary;

use tenon_program::ops::{Attention, AttentionSizes, CumSum, Real};
use tenon_program::{Builder, Value};
use tenon_tensor::{DType, Result, ensure, error};

use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Attention" => attention,
    "LinearAttention" => linear::linear_attention,
    "RotaryEmbedding" => rotary::standard,
    "ai.onnx.preview"."FlexAttention" => flex_attention,
    "com.microsoft"."Attention" => fused::attention,
    "com.microsoft"."GroupQueryAttention" => grouped::group_query_attention,
    "com.microsoft"."MultiHeadAttention" => fused::multi_head_attention,
    "com.microsoft"."QAttention" => fused::quantised_attention,
    "com.microsoft"."RotaryEmbedding" => rotary::microsoft,
}

/// Swaps between `[batch, heads, tokens, width]` and `[batch, tokens, heads, width]`.
fn swap_heads(x: Value<'_>) -> Result<Value<'_>> {
    x.transpose(&[0, 2, 1, 3])
}

/// `[batch, tokens, heads * width]` as `[batch, tokens, heads, width]`.
fn split_heads(x: Value<'_>, heads: usize) -> Result<Value<'_>> {
    let shape = x.shape();
    let fits = shape.len() == 3 && heads > 0 && shape[2].is_multiple_of(heads);
    ensure!(fits, Shape, "can't split {shape:?} into [batch, tokens, {heads} heads, width]");
    x.reshape(&[shape[0], shape[1], heads, shape[2] / heads])
}

fn join_heads(x: Value<'_>) -> Result<Value<'_>> {
    let shape = x.shape();
    x.reshape(&[shape[0], shape[1], shape[2] * shape[3]])
}

/// An attribute that counts heads.
fn head_count(node: &Node<'_>, name: &str) -> Result<usize> {
    Ok(sizes(name, &[node.required(name, Node::int)?])?[0])
}

/// An input as `[batch, tokens, heads, width]`: it has its heads joined, or before its tokens.
fn token_major<'g>(node: &Node<'g>, x: Value<'g>, heads: &str) -> Result<Value<'g>> {
    if x.rank() == 4 { swap_heads(x) } else { split_heads(x, head_count(node, heads)?) }
}

/// `new` after a cache, which has its heads before its tokens.
fn after_cache<'g>(cache: Option<Value<'g>>, new: Value<'g>) -> Result<Value<'g>> {
    cache.map_or(Ok(new), |cache| swap_heads(Value::concat(&[cache, swap_heads(new)?], 2)?))
}

/// `0, 1, 2, …` as floats, which compare fast. As a sum it is one value for all layers, and so are their masks.
fn ramp<'g>(builder: &'g Builder<'g>, len: usize) -> Result<Value<'g>> {
    builder.apply(CumSum { axis: 0, reverse: false }, &[builder.full(DType::F32, &[len], 1.0)?])?.sub(1.0)
}

/// A number for each sample, as floats that broadcast to the scores.
fn per_sample(numbers: Value<'_>) -> Result<Value<'_>> {
    numbers.cast(DType::F32)?.reshape(&[numbers.len(), 1, 1, 1])
}

/// An attention whose mask is still being put together.
struct Heads<'g> {
    op: Attention,
    sizes: AttentionSizes,
    q: Value<'g>,
    k: Value<'g>,
    v: Value<'g>,
    softcap: Option<f64>,
    mask: Option<Value<'g>>,
}

impl<'g> Heads<'g> {
    /// The operands are `[batch, tokens, heads, width]`.
    fn new(node: &Node<'g>, [q, k, v]: [Value<'g>; 3]) -> Result<Self> {
        let scale = node.float("scale").filter(|&scale| scale != 0.0 || node.proto.is_standard());
        let scale = Real(scale.unwrap_or((q.shape()[3] as f64).sqrt().recip()));
        let (op, v) = (Attention { scale, zero_if_blind: true }, v.cast(q.dtype())?);
        tenon_program::ops::Primitive::infer(&op, &[&q.ty(), &k.ty(), &v.ty()])?;
        let softcap = node.float("softcap").filter(|&cap| cap > 0.0);
        Ok(Self { op, sizes: AttentionSizes::of(&q.shape(), &v.shape()), q, k, v, softcap, mask: None })
    }

    fn add_mask(&mut self, mask: Value<'g>) -> Result<()> {
        let mask = mask.cast(self.q.dtype())?;
        mask.broadcast(&self.sizes.scores())?;
        self.mask = Some(self.mask.map_or(Ok(mask), |earlier| earlier.add(mask))?);
        Ok(())
    }

    /// Adds `penalty` to the scores where `hidden` holds.
    fn hide(&mut self, hidden: Value<'g>, penalty: f64) -> Result<()> {
        self.add_mask(hidden.builder().full(self.q.dtype(), &[], penalty)?.where_(hidden, 0.0)?)
    }

    fn key_positions(&self) -> Result<Value<'g>> {
        ramp(self.q.builder(), self.sizes.keys)
    }

    /// Hides the keys from each sample's length on.
    fn hide_padding(&mut self, lengths: Value<'g>, penalty: f64) -> Result<()> {
        self.hide(self.key_positions()?.less(per_sample(lengths)?)?.not()?, penalty)
    }

    /// Hides the keys that are further before or after a query than these, where the first query is at `start`.
    fn keep_window(&mut self, start: Value<'g>, before: Option<i64>, after: Option<i64>) -> Result<()> {
        let queries = ramp(self.q.builder(), self.sizes.queries)?.unsqueeze(1)?.add(start)?;
        if let Some(before) = before {
            self.hide(self.key_positions()?.less(queries.sub(before as f64)?)?, f64::NEG_INFINITY)?;
        }
        if let Some(after) = after {
            self.hide(self.key_positions()?.greater(queries.add(after as f64)?)?, f64::NEG_INFINITY)?;
        }
        Ok(())
    }

    /// The scaled products, then those capped, then those masked, then the weights.
    fn stages(&self) -> Result<[Value<'g>; 4]> {
        let products = self.op.products(self.q, self.k)?;
        let capped = self.softcap.map_or(Ok(products), |cap| products.div(cap)?.tanh()?.mul(cap))?;
        let masked = self.mask.map_or(Ok(capped), |mask| capped.add(mask))?;
        Ok([products, capped, masked, self.op.weights(masked)?])
    }

    /// The values' sum by `weights`, with the heads before the tokens.
    fn weigh(&self, weights: Value<'g>) -> Result<Value<'g>> {
        weights.cast(self.v.dtype())?.matmul(swap_heads(self.v.repeat_heads(self.sizes.heads)?)?)
    }

    /// The result, as `[batch, tokens, heads, width]`.
    fn attend(&self) -> Result<Value<'g>> {
        if self.softcap.is_some() {
            return swap_heads(self.weigh(self.stages()?[3])?);
        }
        let mask = self.mask.map(|mask| {
            let shape = tenon_tensor::shape::broadcast(&mask.shape(), &[1, 1, 1, self.sizes.keys])?;
            mask.broadcast(&shape)
        });
        let inputs: Vec<_> = [self.q, self.k, self.v].into_iter().chain(mask.transpose()?).collect();
        self.q.builder().apply(self.op, &inputs)
    }
}

/// A mask of booleans or of numbers to add, as the latter. It hides the keys that it is too short for.
fn additive_mask(mask: Value<'_>, dtype: DType, keys: usize) -> Result<Value<'_>> {
    let builder = mask.builder();
    let mask = match mask.dtype() {
        DType::Bool => builder.full(dtype, &[], 0.0)?.where_(mask, f64::NEG_INFINITY)?,
        _ => mask.cast(dtype)?,
    };
    let mut rest = mask.shape();
    match rest.last_mut() {
        Some(len) if *len < keys => *len = keys - *len,
        _ => return Ok(mask),
    }
    Value::concat(&[mask, builder.full(dtype, &rest, f64::NEG_INFINITY)?], rest.len() - 1)
}

fn attention<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (q, new_keys) = (node.input(0)?, token_major(node, node.input(1)?, "kv_num_heads")?);
    let k = after_cache(node.optional(4)?, new_keys)?;
    let v = after_cache(node.optional(5)?, token_major(node, node.input(2)?, "kv_num_heads")?)?;
    let mut heads = Heads::new(node, [token_major(node, q, "q_num_heads")?, k, v])?;
    let AttentionSizes { queries, keys, .. } = heads.sizes;
    if let Some(mask) = node.optional(3)? {
        heads.add_mask(additive_mask(mask, q.dtype(), keys)?)?;
    }
    let start = match node.optional(6)? {
        Some(lengths) => {
            heads.hide_padding(lengths, f64::NEG_INFINITY)?;
            per_sample(lengths)?.sub(queries as f64)?
        }
        None => node.builder().full(DType::F32, &[], (keys - new_keys.shape()[1]) as f64)?,
    };
    let [before, after] =
        ["left_window_size", "right_window_size"].map(|name| node.int(name).filter(|&size| size >= 0));
    heads.keep_window(start, before, node.flag_or("is_causal", false).then_some(0).or(after))?;

    let y = if q.rank() == 4 { swap_heads(heads.attend()?) } else { join_heads(heads.attend()?) };
    let mut outputs = vec![y?, swap_heads(k)?, swap_heads(v)?];
    if node.output_count() > 3 {
        let (stages, mode) = (heads.stages()?, node.int_or("qk_matmul_output_mode", 0));
        let stage = usize::try_from(mode).ok().and_then(|mode| stages.get(mode));
        outputs
            .push(*stage.ok_or_else(|| error!(Model, "its `qk_matmul_output_mode` is {mode}, not 0 to 3"))?);
    }
    Ok(outputs)
}

/// Attention whose scores and weights each may pass through a subgraph.
fn flex_attention<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let operand = |index| swap_heads(node.input(index)?);
    let mut heads = Heads::new(node, [operand(0)?, operand(1)?, operand(2)?])?;
    heads.op.zero_if_blind = false;
    let [score_mod, prob_mod] = ["score_mod", "prob_mod"].map(|name| node.attribute(name)?.g.as_ref());
    if score_mod.is_none() && prob_mod.is_none() {
        return swap_heads(heads.attend()?);
    }
    let modify = |graph: Option<&'g _>, x: Value<'g>| {
        let Some(graph) = graph else { return Ok(x) };
        let results = node.run_graph(graph, vec![x.into()])?;
        ensure!(results.len() == 1, Model, "its subgraph must have one output");
        results[0].tensor()?.broadcast(&x.shape())
    };
    let usual = if heads.q.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let scores =
        heads.op.products(heads.q, heads.k)?.cast(node.dtype("softmax_precision")?.unwrap_or(usual))?;
    heads.weigh(modify(prob_mod, modify(score_mod, scores)?.softmax(3, false)?)?)
}
