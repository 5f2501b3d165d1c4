//! How many inputs each operator may have. An operator's function only reads those that it knows of.

use std::collections::HashMap;
use std::sync::LazyLock;

use tenon_tensor::{Result, ensure};

/// The most in any opset. Operators that take any number are left out.
const MOST_INPUTS: &[(usize, &str)] = &[
    (0, "Constant RandomNormal RandomUniform SequenceEmpty"),
    (
        1,
        "Abs Acos Acosh Affine ArgMax ArgMin Asin Asinh Atan Atanh AveragePool Bernoulli Binarizer BitCast
        BitwiseNot BlackmanWindow Cast CastMap CategoryMapper Ceil Celu ConcatFromSequence ConstantFill
        ConstantOfShape Cos Cosh Crop DepthToSpace DequantizePacked Det DictVectorizer DynamicQuantizeLinear
        Elu Erf Exp Expm1 EyeLike Flatten Floor Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool
        HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If ImageDecoder ImageScaler Imputer
        IsInf IsNaN LRN LabelEncoder LeakyRelu LinearClassifier LinearRegressor Log Log1p LogCumSumExp
        LogSoftmax LpNormalization LpPool MaxPool MeanVarianceNormalization Mish Multinomial Neg NonZero
        Normalizer Not OneHotEncoder Optional OptionalGetElement OptionalHasElement Pack ParametricSoftplus
        RandomNormalLike RandomUniformLike Reciprocal RegexFullMatch Relu Round SVMClassifier SVMRegressor
        Scale ScaledTanh Scaler Selu SequenceLength Shape Shrink Sigmoid Sign Sin Sinh Size Softmax Softplus
        Softsign SpaceToDepth Sqrt StringNormalizer StringSplit Swish Tan Tanh TfIdfVectorizer ThresholdedRelu
        Transpose TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor Unique ZipMap",
    ),
    (
        2,
        "Add AffineGrid And ArrayFeatureExtractor BitShift BitwiseAnd BitwiseOr BitwiseXor CastLike
        CenterCropPad Compress CumProd CumSum Div Equal Expand Gather GatherElements GatherND GeGLU Greater
        GreaterOrEqual GridSample Less LessOrEqual MatMul MaxRoiPool Mod Mul Or PRelu Pow RMSNormalization
        ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ReduceSumSquare Reshape ReverseSequence SequenceAt SequenceErase SimplifiedLayerNormalization Split
        SplitToSequence Squeeze StringConcat Sub SwiGLU TopK Trilu Unpack Unsqueeze Upsample Xor",
    ),
    (
        3,
        "Clip Col2Im Conv ConvTranspose DFT DequantizeLinear Dropout FlexAttention Gemm GroupNormalization
        InstanceNormalization LayerNormalization MaxUnpool NegativeLogLikelihoodLoss OneHot QuantizeLinear
        Range RoiAlign Scatter ScatterElements ScatterND SequenceInsert SoftmaxCrossEntropyLoss TensorScatter
        Tile Where",
    ),
    (
        4,
        "CausalConvWithState ConvInteger DynamicSlice GroupedMatMul MatMulInteger Pad Resize RotaryEmbedding
        STFT",
    ),
    (5, "BatchNormalization DeformConv MelWeightMatrix NonMaxSuppression Slice"),
    (6, "GRU LinearAttention RNN"),
    (7, "Attention"),
    (8, "LSTM QLinearMatMul"),
    (9, "QLinearConv"),
];

static BY_NAME: LazyLock<HashMap<&str, usize>> = LazyLock::new(|| {
    let rows =
        MOST_INPUTS.iter().map(|&(most, names)| names.split_whitespace().map(move |name| (name, most)));
    rows.flatten().collect()
});

/// Fails if a node has inputs that its operator would ignore.
pub(crate) fn check(node: &tenon_model::Node) -> Result<()> {
    // ONNX Runtime adds inputs to its own operators from one release to the next, under one version.
    let Some(&most) = BY_NAME.get(node.op_type.as_str()).filter(|_| node.domain != "com.microsoft") else {
        return Ok(());
    };
    let given = node.inputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    ensure!(given <= most, Model, "it has {given} inputs, but its operator takes at most {most}");
    Ok(())
}
