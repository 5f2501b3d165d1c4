"""A model of one node, and the checks that every row of an operator table goes through."""

import copy
import functools

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import tenon
from differences import COARSE, FINE, check_gradient, float_outputs
from precision import with_precision
from support import Graph, assert_close, load, run, run_onnxruntime

DOMAINS = {"ms": "com.microsoft", "ml": "ai.onnx.ml"}


def array(value):
    """Python's floats become float32, and its strings objects."""
    made = np.asarray(value)
    if made.dtype.kind == "U":
        return made.astype(object)
    return made.astype("f") if made.dtype == np.float64 and not isinstance(value, np.ndarray) else made


class Row:
    """`"Op"`, `"Op@opset"` or `"ms.Op"` on some inputs. Arrays are fed; lists and scalars are constants."""

    def __init__(self, op, *inputs, outputs=1, oracle="onnxruntime", **attributes):
        self.name, self.inputs, self.outputs = op, list(inputs), outputs
        self.oracle, self.attributes = oracle, attributes

    def __str__(self):
        shown = {key: value for key, value in self.attributes.items() if len(str(value)) < 24}
        return "-".join([self.name, *(f"{key}={value}" for key, value in shown.items())]).replace(" ", "")

    @property
    def feeds(self):
        return {f"x{at}": array(x) for at, x in enumerate(self.inputs) if isinstance(x, np.ndarray)}

    def proto(self):
        name, _, opset = self.name.partition("@")
        domain, _, op = name.rpartition(".")
        g, feeds = Graph(21 if domain else int(opset or 21)), self.feeds
        for name, x in feeds.items():
            g.input(name, x.shape, x.dtype)
        inputs = [
            "" if x is None else f"x{at}" if f"x{at}" in feeds else array(x)
            for at, x in enumerate(self.inputs)
        ]
        g(
            op,
            *inputs,
            out=[f"y{at}" for at in range(self.outputs)],
            domain=DOMAINS.get(domain, ""),
            **self.attributes,
        )
        proto = g.proto()
        if domain and opset:
            proto.opset_import[1].version = int(opset)
        return proto

    def run(self):
        return run(load(self.proto()), self.feeds)

    def expected(self):
        if callable(self.oracle):
            return [self.oracle(*self.feeds.values())]
        if self.oracle == "reference":
            return ReferenceEvaluator(self.proto()).run(None, self.feeds)
        source = self.oracle if isinstance(self.oracle, Row) else self
        return run_onnxruntime(source.proto().SerializeToString(), source.feeds)

    def check(self, steps=0, share=1e-4):
        """Integers may be `steps` off, in a few places."""
        for actual, expected in zip(self.run(), self.expected(), strict=True):
            if actual.dtype.kind in "OU":
                assert actual.tolist() == expected.tolist()
            elif steps and actual.dtype.kind in "iu":
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                errors = np.abs(actual.astype(int) - expected)
                assert errors.max() <= steps
                assert errors.mean() < 0.05
            else:
                assert_close(actual, expected, share)

    def check_gradients(self):
        model = load(with_precision(self.proto(), np.float64))
        feeds = {name: x.astype("d") if x.dtype.kind == "f" else x for name, x in self.feeds.items()}
        outputs = float_outputs(model, functools.cache(lambda: tenon.Session(model, threads=1)))
        floats = [name for name, x in feeds.items() if x.dtype.kind == "f"]
        for name in floats:
            check_gradient(model, outputs, feeds, name, floats, [FINE, COARSE], np.random.default_rng(0))

    def check_damaged(self):
        """With any one attribute or input spoilt, it runs or gives an ordinary error."""
        for damaged in self._damaged():
            try:
                damaged.run()
            except tenon.Error as error:
                if "a bug in Tenon" in str(error):
                    pytest.fail(f"{damaged} on {[np.shape(x) for x in damaged.inputs]}: {error}")

    def _damaged(self):
        for name, value in self.attributes.items():
            for spoilt in [None] if isinstance(value, onnx.TensorProto) else [None, *_spoil(value)]:
                row = copy.copy(self)
                row.attributes = self.attributes | {name: spoilt}
                yield row
        for at, x in enumerate(self.inputs):
            for spoilt in [None, *_spoil(x)]:
                row = copy.copy(self)
                row.inputs = [*self.inputs[:at], spoilt, *self.inputs[at + 1 :]]
                yield row


def _spoil(value):
    if isinstance(value, np.ndarray):
        cut = [value[..., :0], value[..., 1:], value[:0], value[1:], value[0, ...]] if value.ndim else []
        return [value[None], value.ravel()[:1].reshape(()), value.astype(str).astype(object), *cut]
    if isinstance(value, list | tuple):
        changed = [[*value[:-1], last] for last in _spoil(value[-1])] if np.ndim(value) == 1 and value else []
        return [spoilt for spoilt in [value[1:], [*value, *value], *changed] if spoilt]
    if isinstance(value, int | np.integer):
        return [0, -1, 1, 7, -(2**63), 2**63 - 1]
    if isinstance(value, float | np.floating):
        return [0.0, -1.0, float("nan"), float("inf"), 1e30, 1e-30]
    return ["(nonsense"] if isinstance(value, str) else []


def one_of_each(rows):
    """For each operator, the row with the most to spoil."""
    by_size = sorted(rows, key=lambda row: len(row.attributes) + len(row.inputs))
    return list({row.name: row for row in by_size}.values())


def tensor(values, dtype=np.float32):
    return onnx.numpy_helper.from_array(np.asarray(values, dtype))


def map_input(name, keys, values):
    kind = helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, []))
    return helper.make_value_info(name, kind)
