//! Layer normalisation, alone and as ONNX Runtime fuses it with what comes before.

use tenon_program::Value;
use tenon_program::ops::{LayerNorm, Real};
use tenon_tensor::{DType, Result, ensure};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "LayerNormalization" => |node| layer_normalization(node, true),
    "RMSNormalization" => |node| layer_normalization(node, false),
    // ONNX Runtime puts this one in the default domain.
    "SimplifiedLayerNormalization" => |node| layer_normalization(node, false),
    "com.microsoft"."EmbedLayerNormalization" => embed_layer_normalization,
    "com.microsoft"."SkipLayerNormalization" => |node| skip_layer_normalization(node, true),
    "com.microsoft"."SkipSimplifiedLayerNormalization" => |node| skip_layer_normalization(node, false),
}

/// The default of the fused operators.
const FUSED_EPSILON: f32 = 1e-12;

/// `x` normalised along the axes from `first` on, then scaled and shifted.
fn normalise<'g>(
    norm: LayerNorm,
    x: Value<'g>,
    first: usize,
    scale: Value<'g>,
    shift: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let shape = x.shape();
    let unit = norm.along(x, &(first..shape.len()).collect::<Vec<_>>())?;
    let y = unit.cast(scale.dtype())?.mul(scale.broadcast(&shape)?)?;
    shift.map_or(Ok(y), |shift| y.add(shift.broadcast(&shape)?))
}

/// The mean and the inverse deviation. They are seldom asked for, so the primitive leaves them out.
fn statistics(norm: LayerNorm, x: Value<'_>, first: usize) -> Result<[Value<'_>; 2]> {
    let axes: Vec<_> = (first..x.rank()).collect();
    let mean = x.mean(&axes)?;
    let centred = if norm.centre { x.sub(mean)? } else { x };
    Ok([mean, centred.square()?.mean(&axes)?.add(norm.epsilon.0)?.sqrt()?.recip()?])
}

fn layer_normalization<'g>(node: &Node<'g>, centre: bool) -> Result<Vec<Value<'g>>> {
    let x = node.input(0)?;
    let norm = LayerNorm { epsilon: Real(node.float_or("epsilon", 1e-5)), centre };
    let first = node.axis_or(-1, x.rank())?;
    let mut outputs = vec![normalise(norm, x, first, node.input(1)?, node.optional(2)?)?];
    if node.output_count() > 1 {
        let stash = node.dtype("stash_type")?.unwrap_or(DType::F32);
        outputs.extend(&statistics(norm, x.cast(stash)?, first)?[usize::from(!centre)..]);
    }
    Ok(outputs)
}

/// Normalises the sum of its input, a residual and a bias. The RMS form has no shift among its inputs.
fn skip_layer_normalization<'g>(node: &Node<'g>, centre: bool) -> Result<Vec<Value<'g>>> {
    let x = node.input_of_rank(0, 1)?;
    let (shift, bias) =
        if centre { (node.optional(3)?, node.optional(4)?) } else { (None, node.optional(3)?) };
    let sum = bias.map_or(Ok(x), |bias| x.add(bias))?.add(node.input(1)?)?;
    let (norm, last) =
        (LayerNorm { epsilon: Real(node.float_or("epsilon", FUSED_EPSILON)), centre }, sum.rank() - 1);
    let [mean, inverse_deviation] = statistics(norm, sum.cast(DType::F32)?, last)?;
    Ok(vec![normalise(norm, sum, last, node.input(2)?, shift)?, mean, inverse_deviation, sum])
}

/// Normalises the sum of the embeddings of words, positions and segments, and counts each sample's words.
fn embed_layer_normalization<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (words, builder) = (node.input(0)?, node.builder());
    ensure!(words.rank() == 2, Shape, "its words must be [batch, tokens]");
    let (batch, tokens) = (words.shape()[0], words.shape()[1]);
    let positions = match node.optional(8)? {
        Some(positions) => node.input(3)?.take(0, positions)?,
        None => node.input(3)?.narrow(0, 0, tokens)?,
    };
    let mut sum = node.input_of_rank(2, 2)?.take(0, words)?.add(positions)?;
    if let Some(segments) = node.optional(1)? {
        sum = sum.add(node.input(4)?.take(0, segments)?)?;
    }
    let counts = match node.optional(7)? {
        Some(mask) => mask.equal(1.0)?.cast(DType::I32)?.sum(&[1])?.flatten()?,
        None => builder.full(DType::I32, &[batch], 0.0)?,
    };
    let norm = LayerNorm { epsilon: Real(node.float_or("epsilon", FUSED_EPSILON)), centre: true };
    Ok(vec![normalise(norm, sum, 2, node.input(5)?, node.optional(6)?)?, counts, sum])
}
