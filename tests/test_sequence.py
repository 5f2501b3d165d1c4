"""Recurrent layers, layer norms and attention against ONNX Runtime, where the node suite leaves gaps."""

import itertools

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import tenon
from support import Graph, assert_close, run, run_onnxruntime

RNG = np.random.default_rng(0)


def normal(*shape):
    return (0.5 * RNG.standard_normal(shape)).astype(np.float32)


def int32(values):
    return np.array(values, np.int32)


def codes(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min // 2, np.iinfo(dtype).max // 2, shape).astype(dtype)


def case(op, inputs, outputs=1, opset=17, **attributes):
    """One node. `ms.` stands for ONNX Runtime's domain; `outputs` may list names."""
    return pytest.param(op, inputs, outputs, opset, attributes, id=op)


def recurrent(op, direction="forward", ragged=False, peepholes=False, opset=14, **attributes):
    steps, batch, width, hidden = 5, 3, 4, 6
    count, rows = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    inputs = [normal(steps, batch, width), normal(count, rows, width), normal(count, rows, hidden)]
    inputs += [normal(count, 2 * rows), int32([5, 2, 0]) if ragged else None, normal(count, batch, hidden)]
    if op == "LSTM":
        inputs += [normal(count, batch, hidden), normal(count, 3 * hidden) if peepholes else None]
    return case(op, inputs, 2 + (op == "LSTM"), opset, hidden_size=hidden, direction=direction, **attributes)


RECURRENT = [
    recurrent(op, direction, ragged, **options)
    for direction, ragged in itertools.product(["forward", "reverse", "bidirectional"], [False, True])
    for op, options in [
        ("RNN", {}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        ("GRU", {"clip": 0.4, "linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"peepholes": True, "clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
    ]
] + [
    recurrent("RNN", "bidirectional", opset=7, activations=["Relu", "Tanh"]),
    recurrent("RNN", activations=["Softsign"], clip=0.7),
    recurrent("GRU", opset=7, activations=["HardSigmoid", "Softplus"]),
    recurrent("GRU", opset=22, activations=["Sigmoid", "LeakyRelu"], activation_alpha=[0.2]),
    recurrent("LSTM", opset=7, activations=["HardSigmoid", "Tanh", "Relu"]),
    recurrent(
        "LSTM",
        "bidirectional",
        activations=["Sigmoid", "ScaledTanh", "Affine", "HardSigmoid", "Elu", "ThresholdedRelu"],
        activation_alpha=[0.9, 0.8, 0.3, 0.7, 0.1],
        activation_beta=[0.6, 0.1, 0.4],
    ),
]

X, VECTORS = normal(2, 5, 12), [normal(12) for _ in range(3)]
WORDS, FLAGS = int32([[1, 4, 2], [0, 3, 3]]), int32([[1, 1, 1], [1, 1, 0]])
TABLES = [normal(5, 12), normal(4, 12), normal(2, 12), *VECTORS[:2]]
SMALL_FUSIONS = [
    case("LayerNormalization", [X, normal(5, 12)], 3, axis=1, epsilon=0.1),
    case("LayerNormalization", [X, normal(2, 1, 12), normal(5, 12)]),
    case("SimplifiedLayerNormalization", [X, VECTORS[0]], 2, axis=-1, epsilon=1e-3),
    case("ms.SkipLayerNormalization", [X, normal(2, 5, 12), *VECTORS], ["y", "", "", "sum"]),
    case("ms.SkipLayerNormalization", [X, normal(5, 12), VECTORS[0]], epsilon=0.1),
    case("ms.SkipSimplifiedLayerNormalization", [X, normal(2, 5, 12), *VECTORS[:2]], ["y", "", "", "sum"]),
    case("ms.EmbedLayerNormalization", [WORDS, FLAGS, *TABLES, FLAGS], 3),
    case("ms.EmbedLayerNormalization", [WORDS, None, *TABLES[:2], None, *TABLES[3:], None, 2 * FLAGS], 2),
    case("ms.Gelu", [X]),
    case("ms.BiasGelu", [X, VECTORS[0]]),
    case("ms.FastGelu", [X]),
    case("ms.FastGelu", [X, VECTORS[0]]),
    case("ms.QuickGelu", [X], alpha=1.3),
    case("ms.FusedMatMul", [X, normal(2, 5, 3)], transA=1, alpha=0.3),
    case("ms.FusedMatMul", [X, normal(3, 12)], transB=1),
    case("ms.FusedMatMul", [X, normal(3, 5, 12)], transBatchA=1, transBatchB=1, transB=1),
]

PACKED, BIAS = [X, normal(12, 36), normal(36)], normal(1, 3, 5, 5)
PADDING = int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
CROSS = [X, normal(2, 4, 12), normal(2, 4, 6), normal(30)]
ANGLES = [normal(16, 2), normal(16, 2)]
QUANTISED = [codes(np.uint8, 2, 5, 12), codes(np.int8, 12, 36), normal(36), np.float32(0.01)]
ATTENTION = [
    case("ms.Attention", PACKED, num_heads=3),
    case("ms.Attention", [*PACKED, int32([5, 2])], num_heads=3, scale=0.2),
    case("ms.Attention", [*PACKED, int32([5, 4, 0, 2])], num_heads=3),
    case("ms.Attention", [*PACKED, PADDING, None, BIAS], num_heads=3, mask_filter_value=-2.0),
    case("ms.Attention", [*PACKED, int32(np.tri(5)[None].repeat(2, 0))], num_heads=3),
    case("ms.Attention", [*PACKED, None, normal(2, 2, 3, 2, 4)], 2, num_heads=3, unidirectional=1),
    case("ms.Attention", PACKED, num_heads=3, qkv_hidden_sizes=[15, 15, 6]),
    case("ms.QAttention", [*QUANTISED, np.float32(0.01), PADDING, np.uint8(60), np.int8(3)], num_heads=3),
    case("ms.QAttention", [*QUANTISED, 0.01 * abs(normal(36))], num_heads=3, unidirectional=1),
    case("ms.MultiHeadAttention", [*CROSS, PADDING[:, :4], BIAS[..., :4]], num_heads=3),
    case("ms.MultiHeadAttention", [*CROSS, int32([4, 2])], num_heads=3),
    case("ms.MultiHeadAttention", [X, normal(2, 3, 7, 4), normal(2, 3, 7, 4)], num_heads=3),
    case(
        "ms.MultiHeadAttention",
        [X, normal(2, 5, 12), normal(2, 5, 12), None, None, None, normal(2, 3, 2, 4), normal(2, 3, 2, 4)],
        3,
        num_heads=3,
        unidirectional=1,
    ),
    case("ms.RotaryEmbedding", [X, np.array([3]), *ANGLES]),
    case("ms.RotaryEmbedding", [normal(2, 3, 5, 4), RNG.integers(16, size=(2, 5)), *ANGLES], interleaved=1),
    case("ms.RotaryEmbedding", [X, np.array([0]), *ANGLES], num_heads=2, rotary_embedding_dim=4),
]


def grouped(tokens, cached, lengths, extras=(), packed=False, **attributes):
    batch, width = len(lengths), 16
    inputs = [normal(batch, tokens, heads * width) for heads in (4, 2, 2)]
    inputs = [np.concatenate(inputs, 2), None, None] if packed else inputs
    inputs += [normal(batch, 2, cached, width) if cached else None for _ in range(2)]
    inputs += [int32(lengths) - 1, int32(max(lengths)), *extras]
    return case("ms.GroupQueryAttention", inputs, 3, num_heads=4, kv_num_heads=2, **attributes)


TURNS = [normal(16, 8), normal(16, 8)]
GROUPED = [
    grouped(5, 0, [5, 5]),
    grouped(5, 0, [5, 5], TURNS, packed=True, do_rotary=1, softcap=0.5),
    grouped(1, 6, [7, 4], TURNS, do_rotary=1, rotary_interleaved=1),
    grouped(3, 4, [7], local_window_size=3),
    grouped(3, 4, [7], smooth_softmax=1, scale=0.4),
    grouped(3, 4, [7], [None, None, None, normal(1, 4, 3, 7), normal(4)]),
]


def build(op, inputs, outputs, opset, attributes):
    g = Graph(opset)
    feeds = {f"x{index}": np.asarray(value) for index, value in enumerate(inputs) if value is not None}
    ports = {name: g.input(name, value.shape, value.dtype) for name, value in feeds.items()}
    outputs = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    names = [ports.get(f"x{index}", "") for index in range(len(inputs))]
    domain = "com.microsoft" if op.startswith("ms.") else ""
    g(op.removeprefix("ms."), *names, out=outputs, domain=domain, **attributes)
    return g.proto(*filter(None, outputs)).SerializeToString(), feeds


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "opset", "attributes"),
    RECURRENT + SMALL_FUSIONS + ATTENTION + GROUPED,
)
def test_a_node_matches_onnx_runtime(op, inputs, outputs, opset, attributes):
    model, feeds = build(op, inputs, outputs, opset, attributes)
    expected = run_onnxruntime(model, feeds)
    for got, wanted in zip(run(tenon.load(model), feeds), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize(("inner", "shape"), [(0, (1, 3, 4)), (1, (2, 1, 4))])
def test_bias_softmax_spreads_its_bias(inner, shape):
    """ONNX Runtime has it only for GPUs."""
    x, bias = normal(2, 3, 4), normal(*shape)
    model, feeds = build("ms.BiasSoftmax", [x, bias], 1, 17, {"axis": 2, "is_inner_broadcast": inner})
    powers = np.exp(x + bias)
    [y] = run(tenon.load(model), feeds)
    np.testing.assert_allclose(y, powers / powers.sum(2, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("per_column", [False, True])
def test_a_quantised_lstm_is_within_a_step_of_onnx_runtime(per_column):
    """ONNX Runtime also rounds each state, which lies within ±1, to eight bits. Tenon keeps it exact."""
    shape = (2, 24) if per_column else (2,)
    ranges = [
        RNG.uniform(0.004, 0.008, shape).astype(np.float32),
        np.full(shape, 3 * (not per_column), np.int8),
    ]
    inputs = [normal(5, 3, 4), codes(np.int8, 2, 4, 24), codes(np.int8, 2, 6, 24), normal(2, 48)]
    attributes = {"hidden_size": 6, "direction": "bidirectional"}
    model, feeds = build("ms.DynamicQuantizeLSTM", [*inputs, *[None] * 4, *ranges * 2], 3, 17, attributes)
    expected = run_onnxruntime(model, feeds)
    for got, wanted in zip(run(tenon.load(model), feeds), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1 / 255, strict=True)


def encoder_layer():
    """A transformer's layer in small operators, as an old exporter writes it."""
    g = Graph(opset=13)
    x, mask = g.input("x", ["batch", 5, 12]), g.input("mask", ["batch", 1, 1, 5])

    def dense(x, inputs=12, outputs=12):
        return g("Add", g("MatMul", x, g.weight(inputs, outputs)), g.weight(outputs))

    def norm(x):
        centred = g("Sub", x, g("ReduceMean", x, axes=[-1]))
        deviation = g("Sqrt", g("Add", g("ReduceMean", g("Pow", centred, 2.0), axes=[-1]), 1e-5))
        return g("Add", g("Mul", g("Div", centred, deviation), g.weight(12)), g.weight(12))

    def heads(*order):
        return g("Transpose", g("Reshape", dense(x), [0, 0, 3, 4]), perm=order)

    scores = g("Add", g("Div", g("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)), 2.0), mask)
    mixed = g("Transpose", g("MatMul", g("Softmax", scores), heads(0, 2, 1, 3)), perm=[0, 2, 1, 3])
    x = norm(g("Add", dense(g("Reshape", mixed, [0, 0, 12])), x))
    wide = dense(x, outputs=20)
    wide = g("Mul", g("Mul", wide, g("Add", g("Erf", g("Div", wide, 2**0.5)), 1.0)), 0.5)
    g("Identity", norm(g("Add", dense(wide, inputs=20), x)))
    return g.proto().SerializeToString()


def test_a_layer_matches_before_and_after_onnx_runtime_has_optimised_it(tmp_path):
    source, options = encoder_layer(), ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "optimised.onnx")
    ort.InferenceSession(source, options)
    assert {"BiasGelu", "FusedMatMul"} <= {node.op_type for node in onnx.load(path).graph.node}
    # The second sample is masked all over.
    hidden = np.array([[0, 0, 0, 1, 1], [1, 1, 1, 1, 1]], np.float32).reshape(2, 1, 1, 5)
    feeds = {"x": X, "mask": hidden * np.finfo(np.float32).min}
    for model in (source, path):
        assert_close(run(tenon.load(model), feeds)[0], run_onnxruntime(source, feeds)[0])
