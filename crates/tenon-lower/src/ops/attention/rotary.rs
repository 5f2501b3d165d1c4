//! Rotary position embeddings.

use tenon_program::Value;
use tenon_tensor::{DType, Result, ensure};

use super::{split_heads, swap_heads, token_major};
use crate::node::{Node, sizes};

/// Turns pairs of `x: [batch, tokens, heads, width]` by the angles of `cos` and `sin: [batch, tokens, pairs]`.
///
/// A pair is two neighbours if `interleaved`, and else one from each half. What is beyond the pairs stays.
pub(super) fn rotate<'g>(
    x: Value<'g>,
    cos: Value<'g>,
    sin: Value<'g>,
    interleaved: bool,
) -> Result<Value<'g>> {
    ensure!(cos.rank() == 3, Shape, "its cosines are {:?}, not [batch, tokens, pairs]", cos.shape());
    let (shape, pairs) = (x.shape(), cos.shape()[2]);
    let turned = x.narrow(3, 0, 2 * pairs)?;
    let (axis, split) = if interleaved { (4, [pairs, 2]) } else { (3, [2, pairs]) };
    let paired = turned.reshape(&[&shape[..3], &split].concat())?;
    let (a, b) = (paired.narrow(axis, 0, 1)?, paired.narrow(axis, 1, 1)?);
    let spread = |table: Value<'g>| table.unsqueeze(2)?.unsqueeze(axis)?.broadcast(&a.shape());
    let (cos, sin) = (spread(cos)?, spread(sin)?);
    let halves = [a.mul(cos)?.sub(b.mul(sin)?)?, a.mul(sin)?.add(b.mul(cos)?)?];
    let turned = Value::concat(&halves, axis)?.reshape(&turned.shape())?;
    match shape[3] - 2 * pairs {
        0 => Ok(turned),
        rest => Value::concat(&[turned, x.narrow(3, 2 * pairs, rest)?], 3),
    }
}

/// Rotates the node's first input, which `x` is with its heads split, and gives it its own layout again.
fn rotate_input<'g>(node: &Node<'g>, x: Value<'g>, [cos, sin]: [Value<'g>; 2]) -> Result<Value<'g>> {
    let given = sizes("rotary_embedding_dim", &[node.int_or("rotary_embedding_dim", 0)])?[0];
    let pairs = if given == 0 { x.shape()[3] } else { given } / 2;
    let (cos, sin) = (cos.narrow(2, 0, pairs)?, sin.narrow(2, 0, pairs)?);
    let (y, input) = (rotate(x, cos, sin, node.flag_or("interleaved", false))?, node.input(0)?);
    if input.rank() == 4 { swap_heads(y) } else { y.reshape(&input.shape()) }
}

pub(super) fn standard<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let table = |index| node.optional(3)?.map_or(node.input(index), |at| node.input(index)?.take(0, at));
    rotate_input(node, token_major(node, node.input(0)?, "num_heads")?, [table(1)?, table(2)?])
}

/// Its positions may be the first token's alone, and its tables may tell the width of a head.
pub(super) fn microsoft<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    ensure!(!node.flag_or("is_packed_batching", false), Unsupported, "Tenon lacks its `is_packed_batching`");
    let (input, mut positions) = (node.input_of_rank(0, 3)?, node.input(1)?);
    let x = match node.int_or("num_heads", 0) {
        0 if input.rank() == 3 => {
            split_heads(input, input.shape()[2] / (2 * node.input_of_rank(2, 2)?.shape()[1]).max(1))?
        }
        _ => token_major(node, input, "num_heads")?,
    };
    if positions.rank() < 2 {
        let tokens = x.shape()[1];
        positions =
            node.builder().numbers(DType::I64, &[1, tokens], 0..tokens)?.add(positions.reshape(&[])?)?;
    }
    rotate_input(node, x, [node.input(2)?.take(0, positions)?, node.input(3)?.take(0, positions)?])
}
