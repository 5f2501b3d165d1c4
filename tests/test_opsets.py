"""Upgraded models pass ONNX's checker, and compute in ONNX Runtime what they did."""

import functools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tenon
from support import Graph, assert_close, load, normal, run, run_onnxruntime, shared, shared_models
from test_real_models import MODELS, open_model

FILES = [*shared_models("cases"), *MODELS]
REFUSED_BY_ONNXRUNTIME = {"cases/conv_same_dilated.onnx", "data/wild/matlab_controller.onnx"}

X, C = normal(2, 3, 4, 6), normal(3, seed=2)
NORM = [C, C + 1, C - 1, C**2 + 1]
EVERYWHERE = [normal(3, 4, 6, seed=seed) ** 2 for seed in range(4)]
SCALED = (X - X.mean((1, 2, 3), keepdims=True))[:1]
RECURRENT = [normal(5, 2, 3), normal(1, 16, 3), normal(1, 16, 4)]


def floats(*values):
    return np.array(values, np.float32)


def open_file(name):
    """A shared model's path, its feeds, and what runs it."""
    reference = functools.partial(outputs_of, name in REFUSED_BY_ONNXRUNTIME)
    if name in MODELS:
        return *open_model(name), reference
    arrays = np.load(shared(name).with_suffix(".npz"))
    return shared(name), {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}, reference


def outputs_of(in_tenon, model, feeds):
    return run(model, feeds) if in_tenon else run_onnxruntime(model.to_bytes(), feeds)


def is_valid(model):
    try:
        onnx.checker.check_model(model.to_bytes(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def opset_of(model):
    opsets = onnx.load_from_string(model.to_bytes()).opset_import
    return max((opset.version for opset in opsets if opset.domain in ("", "ai.onnx")), default=1)


@pytest.mark.parametrize("name", FILES)
def test_files(name):
    path, feeds, outputs = open_file(name)
    model = tenon.load(path)
    expected, was_valid = outputs(model, feeds), is_valid(model)
    for version in [version for version in (13, 17, 21) if version >= opset_of(model)]:
        upgraded = model.with_opset(version)
        assert opset_of(upgraded) == version
        assert (upgraded.inputs, upgraded.outputs) == (model.inputs, model.outputs)
        assert upgraded.metadata == model.metadata
        assert list(upgraded.parameters()) == list(model.parameters())
        if was_valid:
            onnx.checker.check_model(upgraded.to_bytes(), full_check=True)
        for pair in zip(outputs(upgraded, feeds), expected, strict=True):
            assert_close(*pair, share=1e-6, what=f"opset {version}")


def one_node(opset, op, inputs, attributes, count=1):
    """The model and its feeds."""
    g, fed = Graph(opset), next(at for at, value in enumerate(inputs) if not isinstance(value, str))
    x = np.ascontiguousarray(inputs[fed]).reshape(inputs[fed].shape)
    inputs = [*inputs[:fed], g.input("x", x.shape, x.dtype), *inputs[fed + 1 :]]
    g(op, *inputs, out=[f"y{at}" for at in range(count)], name="old", **attributes)
    proto = g.proto()
    proto.ir_version = 4
    return proto, {"x": x}


def run_lstm():
    proto, feeds = one_node(7, "LSTM", RECURRENT, {"hidden_size": 4})
    return run_onnxruntime(proto.SerializeToString(), feeds)


def scan_body():
    g = Graph()
    g("Identity", g("Add", g.input("sum", [6]), g.input("step", [6]), out="next"), out="each")
    body = g.proto("next", "each").graph
    for output in body.output:
        output.type.CopyFrom(body.input[0].type)
    return body


def batch_norm(x, scale, bias, mean, variance):
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias


def group_norm(scale, bias):
    groups = X.reshape(2, 3, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return (y * scale[:, None] + bias[:, None]).reshape(2, 6, 12)


def per_channel(values):
    return values[:, None, None]


def selu(x):
    return 1.0507 * np.where(x > 0, x, 1.6732 * np.expm1(x))


BACKWARDS = X[:, 0, ::-1].cumsum(1) + X[:, 1, :1]
WINDOW = {"kernel_shape": [4, 6]}
TF_NEAREST = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}

# Opset, operator, inputs, attributes, and what it gives: arrays, or how many outputs to ask ONNX Runtime for.
# The first input is fed, and the others are stored.
NODES = [
    (1, "Add", [X, C], {"broadcast": 1, "axis": 1, "consumed_inputs": [0, 0]}, [X + per_channel(C)]),
    (1, "Cast", [X], {"to": "DOUBLE"}, [X.astype(np.float64)]),
    (1, "Concat", [X, X], {}, [np.concatenate([X, X], 1)]),
    (1, "GlobalLpPool", [X], {"p": 1.0}, [np.abs(X).sum((2, 3), keepdims=True)]),
    (1, "LpPool", [X], {"p": 1.0, **WINDOW}, [np.abs(X).sum((2, 3), keepdims=True)]),
    (1, "LSTM", RECURRENT, {"hidden_size": 4, "output_sequence": 1}, run_lstm()),
    (1, "Pad", [C], {"paddings": [1, 2], "value": 3.0}, [np.pad(C, (1, 2), constant_values=3)]),
    (1, "Reshape", [X], {"shape": [0, -1], "consumed_inputs": [0]}, [X.reshape(2, -1)]),
    (1, "Selu", [X], {}, [selu(X)]),
    (1, "Split", [X, floats(1, 2)], {"axis": 1}, np.split(X, [1], 1)),
    (1, "Tile", [X, np.float32(2), np.float32(1)], {}, [np.tile(X, (1, 2, 1, 1))]),
    (1, "Upsample", [X], {"height_scale": 2.0, "width_scale": 3.0}, [X.repeat(2, 2).repeat(3, 3)]),
    (6, "BatchNormalization", [X, *NORM], {"is_test": 1}, [batch_norm(X, *map(per_channel, NORM))]),
    (6, "Dropout", [X], {"is_test": 1, "ratio": 0.2}, [X]),
    (6, "Gemm", [X[0, 0], X[0, 1], C[:1]], {"broadcast": 1, "transB": 1}, [X[0, 0] @ X[0, 1].T + C[0]]),
    (6, "Less", [X, X[0, :, :, 0]], {"broadcast": 1, "axis": 1}, [np.less(X, X[0, :, :, :1])]),
    (6, "Mul", [X, X[0, 0]], {"broadcast": 1}, [X * X[0, 0]]),
    (6, "PRelu", [X, C], {}, [np.where(X > 0, X, X * per_channel(C))]),
    (7, "BatchNormalization", [X, *EVERYWHERE], {"spatial": 0}, 1),
    (7, "Dropout", [X], {}, [X, np.ones_like(X)]),
    (7, "Upsample", [X], {"scales": [1.0, 1.0, 2.5, 2.0]}, 1),
    (7, "Upsample", [X], {"scales": [1.0, 1.0, 2.0, 3.0], "mode": "linear"}, 1),
    (8, "Affine", [X], {"alpha": 2.0, "beta": 3.0}, 1),
    (8, "ConstantFill", [X], {"value": 2.0, "extra_shape": [2]}, [np.full((*X.shape, 2), 2, np.float32)]),
    (8, "Crop", [X], {"border": [1, 2, 0, 1]}, 1),
    (8, "DynamicSlice", [X, [1], [3], [2]], {}, [X[:, :, 1:3]]),
    (8, "ImageScaler", [X], {"scale": 2.0, "bias": [1.0, 2.0, 3.0]}, 1),
    (8, "MeanVarianceNormalization", [X[:1]], {"across_channels": 1}, [SCALED / SCALED.std()]),
    (8, "MeanVarianceNormalization", [X[:1]], {"across_channels": 1, "normalize_variance": 0}, [SCALED]),
    (8, "ParametricSoftplus", [X], {"alpha": 2.0, "beta": 3.0}, 1),
    (8, "Scale", [X], {"scale": 2.0}, [2 * X]),
    (8, "ScaledTanh", [X], {"alpha": 2.0, "beta": 3.0}, 1),
    (
        8,
        "Scan",
        ["", X[:, 1, 0], X[:, 0]],
        {"body": scan_body(), "num_scan_inputs": 1, "directions": [1]},
        [BACKWARDS[:, -1], BACKWARDS],
    ),
    (9, "BatchNormalization", [X, *NORM], {}, 1),
    (9, "OneHot", [np.array([0, -1, 2]), 3, floats(0, 1)], {}, [np.diag(floats(1, 0, 1))]),
    (9, "Scatter", [X[0, 0], [[1], [0]], floats([5], [6])], {"axis": 1}, 1),
    (9, "Slice", [X], {"starts": [1, -3], "ends": [9, -1], "axes": [1, 3]}, 1),
    (9, "Slice", [X], {"starts": [1], "ends": [2]}, 1),
    (9, "TopK", [X], {"k": 2, "axis": 2}, 2),
    (9, "Upsample", [X, floats(1, 1, 1.5, 2)], {}, 1),
    (10, "Clip", [X], {"min": -0.5, "max": 0.25}, 1),
    (10, "Clip", [X.astype(np.float64)], {"max": 0.25}, [np.minimum(X, np.float64(0.25))]),
    (10, "Dropout", [X], {"ratio": 0.25}, 1),
    (10, "Pad", [X], {"pads": [0, 0, 1, 2, 0, 0, 2, 0], "mode": "reflect"}, 1),
    (10, "Resize", [X, floats(1, 1, 0.8, 0.6)], {}, 1),
    (10, "Resize", [X, floats(1, 1, 1.7, 0.6)], {}, 1),
    (10, "Resize", [X, floats(1, 1, 1.5, 0.5)], {"mode": "linear"}, 1),
    (10, "RoiAlign", [X, floats([0, 1, 4, 3]), [1]], {"output_height": 2, "output_width": 2}, 1),
    (11, "Hardmax", [X], {"axis": 2}, 1),
    (11, "LogSoftmax", [X], {"axis": 3}, 1),
    (11, "ReduceSum", [X], {"axes": [1, -1], "keepdims": 0}, 1),
    (11, "ReduceSum", [X], {}, 1),
    (11, "Resize", [X, floats(), floats(), [2, 3, 5, 5]], {"mode": "cubic"}, 1),
    (11, "Resize", [X, floats(), floats(1, 1, 2, 0.5)], {"nearest_mode": "floor", **TF_NEAREST}, 1),
    (11, "Resize", [X, floats(), floats(1, 1, 4, 0.5)], TF_NEAREST, 1),
    (11, "Softmax", [X], {}, 1),
    (11, "Softmax", [X[:, :, :1, :1]], {}, 1),
    (11, "Split", [X], {"axis": 3, "split": [1, 5]}, 2),
    (11, "Split", [X], {"axis": 3}, 3),
    (11, "Squeeze", [X[:1, :1]], {"axes": [1]}, 1),
    (11, "Unsqueeze", [X], {"axes": [0, -1]}, 1),
    *(
        (11, f"Reduce{kind}", [np.abs(X)], {"axes": [2]}, 1)
        for kind in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"]
    ),
    (16, "GridSample", [X, normal(2, 3, 3, 2)], {"mode": "bicubic"}, 1),
    (16, "GridSample", [X, normal(2, 3, 3, 2)], {"mode": "bilinear"}, 1),
    (17, "DFT", [X[..., :2]], {}, 1),
    (17, "DFT", [X[..., :2]], {"axis": 2}, 1),
    (17, "HammingWindow", [np.array(8)], {}, 1),
    (18, "GroupNormalization", [X.reshape(2, 6, 12), C, C + 1], {"num_groups": 3}, [group_norm(C, C + 1)]),
]


def typed(proto, arrays):
    for output, array in zip(proto.graph.output, arrays, strict=True):
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        output.CopyFrom(helper.make_tensor_value_info(output.name, code, array.shape))
    return proto


@pytest.mark.parametrize("row", NODES, ids=[f"{row[1]}-{row[0]}" for row in NODES])
def test_nodes(row):
    opset, op, inputs, attributes, expected = row
    count = expected if isinstance(expected, int) else len(expected)
    proto, feeds = one_node(opset, op, inputs, attributes, count)
    if isinstance(expected, int):
        expected = run_onnxruntime(proto.SerializeToString(), feeds)
    model = load(typed(proto, expected))
    for version in [version for version in (10, 11, 13, 17, 21, 29) if version > opset]:
        upgraded = model.with_opset(version)
        onnx.checker.check_model(upgraded.to_bytes(), full_check=True)
        assert "old" in [node.name for node in onnx.load_from_string(upgraded.to_bytes()).graph.node]
        # ONNX Runtime lacks some types before opset 13, and the latest opsets.
        engines = [True, False] if 13 <= version <= 21 else [True]
        for in_tenon in engines:
            for pair in zip(outputs_of(in_tenon, upgraded, feeds), expected, strict=True):
                assert_close(*pair, share=1e-5, what=f"opset {version}, in Tenon: {in_tenon}")


@pytest.mark.parametrize(
    ("opset", "version", "op", "x", "attributes"),
    [
        (9, 13, "Erf", np.array([-9, 0, 9], np.int32), {}),
        (13, 28, "ReduceLogSum", np.array([5, 20]), {}),
        (19, 24, "Cast", floats(np.inf, 1e9, -1), {"to": TensorProto.FLOAT8E4M3FNUZ}),
    ],
)
def test_types_that_changed(opset, version, op, x, attributes):
    proto, feeds = one_node(opset, op, [x], attributes)
    expected = run(load(proto), feeds)
    upgraded = load(typed(proto, expected)).with_opset(version)
    onnx.checker.check_model(upgraded.to_bytes(), full_check=True)
    assert run(upgraded, feeds)[0].tobytes() == expected[0].tobytes()


def test_batch_norm_in_training_stays_so():
    proto, feeds = one_node(9, "BatchNormalization", [X, *NORM], {}, 5)
    del proto.graph.output[1:]
    [y] = run_onnxruntime(load(proto).with_opset(15).to_bytes(), feeds)
    statistics = X.mean((0, 2, 3)), X.var((0, 2, 3))
    assert_close(y, batch_norm(X, *map(per_channel, [*NORM[:2], *statistics])))


@pytest.mark.parametrize("version", [15, 18, 21])
def test_subgraphs_and_functions(version):
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 10, "own": 1]>
        main (float[n, 3, 4, 6] x, bool c) => (float[n, 3, 4] y) {
            z = If (c) <
                then_branch = a () => (float[n, 3, 4, 6] r) { t = Neg (x)  r = Clip <min = 0.1> (t) },
                else_branch = b () => (float[n, 3, 4, 6] r) { t = Abs (x)  r = Softmax <axis = 2> (t) }>
            y = own.Pooled <along = [3], top = 0.5, split = 1> (z)
        }
        <domain: "own", opset_import: ["": 10]>
        Pooled <along, top, split> (x) => (y) {
            low = Clip <min = -1.0, max: float = @top> (x)
            soft = Softmax <axis: int = @split> (low)
            y = ReduceMean <axes: ints = @along, keepdims = 0> (soft)
        }""")
    upgraded = load(proto).with_opset(version).to_bytes()
    onnx.checker.check_model(upgraded, full_check=True)
    for condition in (True, False):
        feeds = {"x": X, "c": np.array(condition)}
        assert_close(
            run_onnxruntime(upgraded, feeds)[0], run_onnxruntime(proto.SerializeToString(), feeds)[0]
        )


@pytest.mark.parametrize(("version", "ir_version"), [(9, 4), (13, 7), (17, 8), (21, 10)])
def test_the_format_rises_only_as_far_as_needed(version, ir_version):
    upgraded = tenon.load(shared("cases/weights_listed_as_inputs.onnx")).with_opset(version)
    proto = onnx.load_from_string(upgraded.to_bytes())
    assert (proto.ir_version, [value.name for value in proto.graph.input]) == (ir_version, ["x"])


@pytest.mark.parametrize(
    ("row", "version", "message"),
    [
        ((13, "Relu", [X], {}), 12, "can't be lowered to 12"),
        ((13, "Relu", [X], {}), 99, "doesn't know opset 99"),
        ((1, "LpPool", [X], {"p": 1.5, **WINDOW}), 13, "node `old`.*whole number"),
        ((8, "Scan", [np.array([1, 2]), X], {"body": scan_body()}), 13, "node `old`.*sequence lengths"),
        ((9, "BatchNormalization", [X, *NORM], {}, 5), 14, "node `old`.*saved mean"),
        ((11, "Resize", [X, floats(), C], {"mode": "linear", **TF_NEAREST}), 13, "node `old`.*is gone"),
    ],
)
def test_what_cannot_be_upgraded(row, version, message):
    with pytest.raises(tenon.Error, match=message):
        load(one_node(*row)[0]).with_opset(version)
