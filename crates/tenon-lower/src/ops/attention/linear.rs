//! Linear attention, which sums keys times values into a state of fixed size, one token at a time.

use tenon_program::Value;
use tenon_tensor::{DType, Result, ensure};

use super::{head_count, split_heads};
use crate::node::{Node, sizes};

/// The operands, each as `[batch, tokens, heads of the state, rows, columns]`.
struct Tokens<'g> {
    /// A row for each query head that reads this head of the state.
    queries: Value<'g>,
    keys: Value<'g>,
    values: Value<'g>,
    /// The share of each row of the state that stays.
    decay: Option<Value<'g>>,
    /// How far the state moves to recall the value for the key.
    rate: Option<Value<'g>>,
}

impl<'g> Tokens<'g> {
    fn read(node: &Node<'g>, dtype: DType) -> Result<Self> {
        let rules = [
            ("gated_delta", (true, true)),
            ("linear", (false, false)),
            ("gated", (true, false)),
            ("delta", (false, true)),
        ];
        let (is_gated, is_delta) = node.choice("update_rule", &rules)?;
        let (query_heads, key_heads) = (head_count(node, "q_num_heads")?, head_count(node, "kv_num_heads")?);
        let heads = sizes("v_num_heads", &[node.int_or("v_num_heads", 0)])?[0].max(key_heads);
        let split = |index, heads| split_heads(node.input(index)?.cast(dtype)?, heads);
        let queries = split(0, query_heads)?.repeat_heads(query_heads.max(heads))?;
        let (keys, shape) = (split(1, key_heads)?.repeat_heads(heads)?, queries.shape());
        ensure!(shape[2].is_multiple_of(heads), Shape, "{query_heads} query heads can't share {heads} heads");
        let rate = || split(5, node.input_of_rank(5, 3)?.shape()[2])?.unsqueeze(3);
        Ok(Self {
            queries: queries.reshape(&[shape[0], shape[1], heads, shape[2] / heads, shape[3]])?,
            keys: keys.unsqueeze(3)?,
            values: split(2, heads)?.unsqueeze(3)?,
            decay: is_gated.then(|| split(4, heads)?.exp()?.unsqueeze(4)).transpose()?,
            rate: is_delta.then(rate).transpose()?,
        })
    }

    /// The state `[batch, 1, heads, key width, value width]` after one more token.
    fn write(&self, token: usize, state: Value<'g>) -> Result<Value<'g>> {
        let now = |all: Value<'g>| all.narrow(1, token, 1);
        let (key, value) = (now(self.keys)?, now(self.values)?);
        let kept = self.decay.map_or(Ok(state), |decay| state.mul(now(decay)?))?;
        let value = self.rate.map_or(Ok(value), |rate| value.sub(key.matmul(kept)?)?.mul(now(rate)?))?;
        kept.add(key.move_axis(4, 3)?.mul(value)?)?.broadcast(&state.shape())
    }
}

pub(super) fn linear_attention<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (given, past, builder) = (node.input(0)?.dtype(), node.optional(3)?, node.builder());
    let dtype = if given == DType::F64 { given } else { DType::F32 };
    let tokens = Tokens::read(node, dtype)?;
    let (shape, width) = (tokens.queries.shape(), tokens.values.shape()[4]);
    let (batch, count, heads) = (shape[0], shape[1], shape[2]);
    let zeros = |tokens, rows| builder.full(dtype, &[batch, tokens, heads, rows, width], 0.0);
    let mut state = past.map_or(zeros(1, shape[4]), |past| {
        past.cast(dtype)?.unsqueeze(1)?.broadcast(&[batch, 1, heads, shape[4], width])
    })?;
    // Both lists start with no tokens, so that an empty sequence has a shape too.
    let (mut states, mut answers) = (vec![zeros(0, shape[4])?], vec![zeros(0, shape[3])?]);
    node.engine.spend(count)?;
    for token in 0..count {
        state = tokens.write(token, state)?;
        states.push(state);
        answers.push(tokens.queries.narrow(1, token, 1)?.matmul(state)?);
    }
    let scale = node.float("scale").filter(|&scale| scale != 0.0).unwrap_or((shape[4] as f64).sqrt().recip());
    let y = Value::concat(&answers, 1)?.mul(scale)?.reshape(&[batch, count, heads * shape[3] * width])?;
    let stored = past.map_or(given, Value::dtype);
    Ok(vec![y.cast(given)?, state.squeeze(&[1])?.cast(stored)?, Value::concat(&states, 1)?.cast(stored)?])
}
