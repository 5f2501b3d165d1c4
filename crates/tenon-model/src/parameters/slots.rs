//! What each operator does with a constant in each of its inputs.

use super::Role::{self, Bias, ConvWeight, Scale, Table, Weight};
use crate::proto::Node;

/// One use of a constant. Of several, the earliest in this list decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    Trained(Role),
    Statistic,
    /// Arithmetic on the model's input, which has this role in a model with no layers.
    Normalisation(Role),
    Fixed(&'static str),
    /// It only passes through nodes, if it is read at all.
    Idle,
}

impl Use {
    /// Why it is not trained.
    pub(super) fn reason(self) -> Option<&'static str> {
        match self {
            Self::Trained(_) => None,
            Self::Statistic => Some("a running statistic"),
            Self::Normalisation(_) => Some("the input's normalisation"),
            Self::Fixed(reason) => Some(reason),
            Self::Idle => Some("it reaches no layer"),
        }
    }
}

/// The inputs in which an operator takes weights.
pub(super) fn weight_slots(node: &Node) -> &'static [(usize, Role)] {
    match node.known_op() {
        "Conv" | "ConvTranspose" | "FusedConv" => &[(1, ConvWeight), (2, Bias)],
        "NhwcConv" | "NhwcFusedConv" | "CausalConvWithState" => &[(1, Weight), (2, Bias)],
        "ConvTransposeWithDynamicPads" | "DeformConv" => &[(1, Weight), (3, Bias)],
        "Gemm" | "FusedGemm" if node.float("beta") == Some(0.0) => &[(0, Weight), (1, Weight)],
        "Gemm" | "FusedGemm" | "GemmFastGelu" => &[(0, Weight), (1, Weight), (2, Bias)],
        "MatMul" | "FusedMatMul" | "TransposeMatMul" => &[(0, Weight), (1, Weight)],
        "Einsum" => &[(0, Weight), (1, Weight), (2, Weight), (3, Weight)],
        "RNN" | "GRU" | "LSTM" => &[(1, Weight), (2, Weight), (3, Bias), (7, Scale)],
        "BatchNormalization"
        | "InstanceNormalization"
        | "LayerNormalization"
        | "GroupNormalization"
        | "GroupNorm" => &[(1, Scale), (2, Bias)],
        "RMSNormalization" | "SimplifiedLayerNormalization" | "PRelu" => &[(1, Scale)],
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => {
            &[(1, Bias), (2, Scale), (3, Bias), (4, Bias)]
        }
        "EmbedLayerNormalization" => &[(2, Table), (3, Table), (4, Table), (5, Scale), (6, Bias)],
        "BiasGelu" | "FastGelu" | "BiasSplitGelu" | "BiasAdd" | "BiasDropout" => &[(1, Bias)],
        "Attention" if !node.is_standard() => &[(1, Weight), (2, Bias)],
        // Learned queries, as in attention pooling.
        "Attention" => &[(0, Weight), (1, Weight), (2, Weight)],
        "MultiHeadAttention" => &[(0, Weight), (3, Bias)],
        "Gather" | "GatherND" | "GatherElements" => &[(0, Table)],
        _ => &[],
    }
}

/// What a constant is in any other input.
pub(super) fn other_use(node: &Node, slot: usize) -> Use {
    Use::Fixed(match (node.known_op(), slot) {
        ("BatchNormalization", 3 | 4) => return Use::Statistic,
        ("Clip" | "Min" | "Max", _) => "a bound",
        ("Resize" | "Upsample", _) => "resize scales",
        ("Pad", _) => "padding",
        ("Pow", _) => "an exponent",
        ("Where" | "Attention" | "MultiHeadAttention", _) => "a mask",
        ("Dropout", _) => "a dropout rate",
        ("RotaryEmbedding", _) => "a table of positions",
        ("RNN" | "GRU" | "LSTM" | "Loop" | "Scan", _) => "a starting state",
        (op, _)
            if op.starts_with('Q')
                || op.contains("uantize")
                || op.contains("Integer")
                || op.contains("Bits") =>
        {
            "a quantisation scale"
        }
        _ => "not in a weight's place",
    })
}

/// For an operator that rearranges elements, how many of its first inputs they come from.
pub(super) fn rearranged_inputs(node: &Node) -> usize {
    match node.known_op() {
        "Concat" | "SequenceConstruct" => node.inputs.len(),
        "Identity" | "Cast" | "CastLike" | "Transpose" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze"
        | "Slice" | "Split" | "Expand" | "Tile" | "Pad" | "Resize" | "Upsample" | "DepthToSpace"
        | "SpaceToDepth" | "Dropout" | "QuantizeLinear" | "DequantizeLinear" | "SequenceAt"
        | "SplitToSequence" | "ConcatFromSequence" => 1,
        _ => 0,
    }
}

/// For an operator whose inputs are all constant, how many of the first may be weights in the making.
///
/// Roots and divisors are left out: that is where variances go, which a gradient step would make negative.
pub(super) fn combined_inputs(node: &Node) -> usize {
    match node.known_op() {
        "Add" | "Sum" | "Mul" | "MatMul" | "Gemm" | "Einsum" | "Where" => node.inputs.len(),
        "Sub"
        | "Div"
        | "Neg"
        | "Abs"
        | "Exp"
        | "Tanh"
        | "Sigmoid"
        | "Softplus"
        | "Softmax"
        | "Relu"
        | "Clip"
        | "Trilu"
        | "LpNormalization"
        | "BatchNormalization"
        | "InstanceNormalization"
        | "Gather"
        | "GatherND"
        | "GatherElements" => 1,
        _ => 0,
    }
}
