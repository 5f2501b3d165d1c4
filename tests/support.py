"""What the tests share: a way to write small graphs, ONNX Runtime as the oracle, and the shared files."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tenon

SHARED = Path(__file__).resolve().parents[2] / "shared"


def missing(what):
    """Skips the test, except in CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def shared(path):
    if not (SHARED / path).exists():
        missing(SHARED / path)
    return SHARED / path


def shared_models(*folders):
    """Test parameters for `shared`. A folder that is not there stands for itself, so that it is reported."""
    found = {folder: sorted((SHARED / folder).glob("*.onnx")) for folder in folders}
    return [f"{folder}/{path.name}" for folder, paths in found.items() for path in paths or [Path("*.onnx")]]


def command_line(*words):
    return [sys.executable, "-m", "tenon", *map(str, words)]


def tenon_json(*words, status=0):
    """What the command prints with `--json` or, if it is to fail, its complaint."""
    done = subprocess.run(command_line(*words, "--json"), capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else json.loads(done.stdout)


def write_csv(path, header, body):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *body])
    return path


class Graph:
    """Builds a model a node at a time. An input that is not a name becomes an initializer."""

    def __init__(self, opset=18, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], {}

    def input(self, name, shape, dtype=np.float32):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def constant(self, value, name=None):
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        name = name or f"constant{len(self.initializers)}"
        self.initializers[name] = array
        return name

    def weight(self, *shape, name=None, scale=0.5):
        values = np.asarray(scale * self.rng.standard_normal(shape), np.float32)
        return self.constant(values, name or f"weight{len(self.initializers)}")

    def __call__(self, op, *inputs, out=None, name=None, **attributes):
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        out = out or f"{op.lower()}{len(self.nodes)}"
        outputs = [out] if isinstance(out, str) else out
        self.nodes.append(helper.make_node(op, inputs, outputs, name=name, **attributes))
        return out

    def proto(self, *outputs):
        """The model that gives `outputs`, or else what the last node does."""
        graph = helper.make_graph(
            self.nodes,
            "test",
            self.inputs,
            [helper.make_empty_tensor_value_info(name) for name in outputs or self.nodes[-1].output],
            [numpy_helper.from_array(array, name) for name, array in self.initializers.items()],
        )
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(name, 1) for name in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def model(self, *outputs):
        return load(self.proto(*outputs))


def load(proto):
    return tenon.load(proto.SerializeToString())


def dense(features=4, classes=3, closing=None):
    """`x @ w + b`, for any batch size."""
    g = Graph()
    x = g.input("x", ["batch", features])
    y = g("Gemm", x, g.weight(features, classes, name="w"), g.weight(classes, name="b"), out="y", name="fc")
    if closing:
        g(closing, y, out="closed")
    return g


def small_cnn(batch="batch", size=8, classes=3, momentum=0.9):
    """Convolution, batch norm, ReLU, pooling and a dense head."""
    g = Graph()
    x = g.input("x", [batch, 3, size, size])
    x = g("Conv", x, g.weight(8, 3, 3, 3, name="conv.weight"), pads=[1] * 4, out="conv", name="conv")
    scale, variance = (
        g.constant(g.rng.uniform(0.5, 1.5, 8).astype("f"), f"bn.{n}") for n in ("scale", "var")
    )
    shift, mean = g.weight(8, name="bn.bias"), g.weight(8, name="bn.mean")
    x = g("BatchNormalization", x, scale, shift, mean, variance, momentum=momentum, name="bn")
    x = g("Flatten", g("GlobalAveragePool", g("Relu", x)), out="features")
    weight, bias = g.weight(classes, 8, name="fc.weight"), g.weight(classes, name="fc.bias")
    g("Gemm", x, weight, bias, transB=1, out="y", name="fc")
    return g


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def run(model, feeds):
    return tenon.Session(model).run(None, feeds)


def run_onnxruntime(source, feeds, names=None):
    """With its optimiser off, so that it computes what the file says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = source if isinstance(source, bytes) else str(source)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(names, feeds)


def initializers(model):
    """What the model's file holds, read by the `onnx` package."""
    graph = onnx.load_from_string(model.to_bytes()).graph
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def assert_close(actual, expected, share=1e-4, least=1e-7, what=""):
    """The same type and shape, and every element within `share` of the largest."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    allowed = max(share * float(np.abs(expected).max(initial=0)), least) if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, equal_nan=False, err_msg=what)
