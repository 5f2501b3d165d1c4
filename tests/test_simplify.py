"""Simplified models are smaller, compute in ONNX Runtime what they did, and still train."""

import numpy as np
import onnx
import pytest

import tenon
from node_cases import all_cases, excuse
from random_graphs import RandomGraph
from support import assert_close, load, normal, run, run_onnxruntime
from test_node_suite import assert_matches
from test_opsets import FILES, is_valid, open_file
from test_random_graphs import LEAST, SEEDS


def operators(model):
    return [node.op_type for node in onnx.load_from_string(model.to_bytes()).graph.node]


@pytest.mark.parametrize("name", FILES)
def test_files(name):
    path, feeds, outputs = open_file(name)
    model = tenon.load(path)
    simple = model.simplify()
    assert (simple.inputs, simple.outputs, simple.metadata) == (model.inputs, model.outputs, model.metadata)
    assert len(simple.to_bytes()) <= 1.01 * len(model.to_bytes()) + 1024
    assert is_valid(simple) or not is_valid(model)
    assert [op for op in operators(simple) if "uantize" in op] == [
        op for op in operators(model) if "uantize" in op
    ]
    assert operators(simple.simplify()) == operators(simple)
    for pair in zip(outputs(simple, feeds), outputs(model, feeds), strict=True):
        assert_close(*pair)
    if model.parameters():
        trainer = tenon.Trainer(simple, "mse", tenon.optim.Adam(1e-4))
        targets = np.random.default_rng(1).random(trainer.forward(feeds)[0].shape)
        losses = [trainer.step(feeds, targets) for _ in range(6)]
        assert losses[-1] < losses[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    model = graph.model(*graph.outputs)
    simple = model.simplify()
    assert len(operators(simple)) <= len(operators(model))
    assert bool(simple.parameters()) == bool(model.parameters())
    for pair in zip(*(run_onnxruntime(m.to_bytes(), graph.feeds) for m in (simple, model)), strict=True):
        assert_close(*pair, least=LEAST)


def parse(body):
    """From `x`, which is `[n, 2, h, 4]`, to `y`. `w`, `c` and `v` are weights."""
    proto = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        main (float[n, 2, h, 4] x) => (float[] y) <
            int64 i0 = {{0}}, int64 i1 = {{1}}, int64 i2 = {{2}}, float half = {{0.5}}, int64[1] l0 = {{0}},
            int64[1] l2 = {{2}}, int64[1] l5 = {{5}}, int64[1] rest = {{-1}}, int64[2] large = {{2000, 4}},
            int64[8] around = {{0, 0, 1, 2, 0, 0, 1, 0}}, int64[4] same = {{0, 2, -1, 4}}
        > {{ {body} }}""")
    for name, shape in {"w": (2, 2, 1, 1), "c": (2, 1, 1), "v": (2,)}.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(normal(*shape) ** 2 + 0.5, name))
    return load(proto)


def branches(condition):
    return f"""y = If ({condition}) <then_branch = a () => (float[] r) {{ t = Neg (x)  r = Exp (t) }},
                                     else_branch = b () => (float[] r) {{ t = Abs (x)  r = Sqrt (t) }}>"""


def size(value, axis):
    return f"shape = Shape ({value})  size = Gather (shape, {axis}) "


SCALED = "f = Cast <to = 1> (size)  y = Mul (x, f)"

# The nodes, and the operators that must be left; `None` if all of them.
GRAPHS = {
    "constants": ("a = Constant <value_float = 2.0> ()  b = Sqrt (a)  y = Mul (x, b)", "Mul"),
    "dead nodes": ("a = Exp (x)  y = Neg (x)", "Neg"),
    "identities": ("a = Identity (x)  b = Neg (a)  d = Cast <to = 1> (b)  y = Identity (d)", "Neg"),
    "an input that is returned": ("y = Identity (x)", None),
    "an idle Reshape": ("a = Reshape (x, same)  y = Neg (a)", "Neg"),
    "two Reshapes": ("a = Flatten (x)  y = Reshape (a, rest)", "Reshape"),
    "cancelling Transposes": (
        "a = Transpose <perm = [0, 2, 3, 1]> (x)  b = Transpose <perm = [0, 3, 1, 2]> (a)  y = Neg (b)",
        "Neg",
    ),
    "two Transposes": ("a = Transpose <perm = [0, 2, 3, 1]> (x)  y = Transpose (a)", "Transpose"),
    "duplicates": ("a = Exp (x)  b = Exp (x)  d = Neg (a)  e = Neg (b)  y = Add (d, e)", "Exp Neg Add"),
    "near duplicates": ("a = Softmax <axis = 1> (x)  b = Softmax (x)  y = Add (a, b)", None),
    "two Dropouts": ("a = Dropout (x, half)  b = Dropout (x, half)  y = Add (a, b)", None),
    "randomness": ("a = RandomUniform <shape = [4], seed = 1.0> ()  y = Add (x, a)", None),
    "quantisation": ("q = QuantizeLinear (w, half)  d = DequantizeLinear (q, half)  y = Conv (x, d)", None),
    "a large constant": ("a = Expand (half, large)  b = Transpose (a)  y = MatMul (x, b)", None),
    "tied weights": ("t = Transpose <perm = [1, 0, 2, 3]> (w)  a = Conv (x, w)  y = Conv (a, t)", None),
    "a fixed size": (size("x", "i1") + SCALED, "Mul"),
    "a free size": (size("x", "i2") + SCALED, None),
    "a size with a ceiling": ("a = Slice (x, l0, l5, l2) " + size("a", "i2") + SCALED, None),
    "a size from the data": ("a = NonZero (x) " + size("a", "i1") + SCALED, None),
    "a constant branch": (size("x", "i1") + "is = Equal (size, i2) " + branches("is"), "Neg Exp"),
    "a free branch": (size("x", "i0") + "is = Equal (size, i2) " + branches("is"), None),
    "batch norm": ("a = Conv (x, w)  y = BatchNormalization (a, v, v, v, v)", "Conv"),
    "scales and biases": ("a = Conv (x, w)  b = Sub (half, a)  d = Div (b, half)  y = Mul (c, d)", "Conv"),
    "a transposed convolution": (
        "a = ConvTranspose (x, w, v)  b = Mul (a, half)  y = Add (b, c)",
        "ConvTranspose",
    ),
    "a result with two readers": ("a = Conv (x, w)  b = Mul (a, c)  y = Add (a, b)", None),
    "a divisor": ("a = Conv (x, w)  y = Div (c, a)", None),
    "zero padding": ("a = Pad (x, around)  y = Conv <pads = [1, 0, 0, 1]> (a, w, v)", "Conv"),
    "other padding": ("a = Pad (x, around, half)  y = Conv (a, w)", None),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_patterns(name):
    body, left = GRAPHS[name]
    model = parse(body)
    simple = model.simplify()
    assert operators(simple) == (left.split() if left else operators(model))
    graph = onnx.load_from_string(simple.to_bytes()).graph
    assert {tensor.name for tensor in graph.initializer} <= {name for n in graph.node for name in n.input}
    for feeds in [{"x": normal(1, 2, 3, 4)}, {"x": normal(2, 2, 7, 4)}]:
        assert_close(*(run_onnxruntime(m.to_bytes(), feeds)[0] for m in (simple, model)))


def test_weights_that_were_merely_equal_stay_apart():
    model = parse("twin = Identity (w)  a = Conv (x, w)  b = Relu (a)  y = Conv (b, twin)")
    assert list(model.simplify().parameters()) == list(model.parameters()) == ["w", "twin"]


def with_shapes_of_outputs(case, stored):
    """The case's model, which also gives each tensor's shape; with `stored`, its inputs are initializers."""
    proto, outputs = onnx.load_from_string(case.model), dict(case.outputs)
    graph = proto.graph
    if any(opset.domain == "" for opset in proto.opset_import):
        for name in [output.name for output in graph.output if output.type.HasField("tensor_type")]:
            graph.node.append(onnx.helper.make_node("Shape", [name], [f"{name}/shape"]))
            graph.output.append(onnx.helper.make_empty_tensor_value_info(f"{name}/shape"))
            outputs[f"{name}/shape"] = np.array(outputs[name].shape, np.int64)
    tensors = {value.name for value in graph.input if stored and value.type.HasField("tensor_type")}
    graph.initializer.extend(onnx.numpy_helper.from_array(case.feeds[name], name) for name in tensors)
    return load(proto), {name: feed for name, feed in case.feeds.items() if name not in tensors}, outputs


NODE_CASES = [case for case in all_cases() if not excuse("node", case.name) and "expanded" not in case.name]


@pytest.mark.parametrize("case", NODE_CASES, ids=lambda case: case.name)
def test_every_operator_survives_both_edits(case):
    for stored in (False, True):
        model, feeds, outputs = with_shapes_of_outputs(case, stored)
        for actual, name in zip(run(model.with_opset(29).simplify(), feeds), outputs, strict=True):
            assert_matches(actual, outputs[name], case, name)
