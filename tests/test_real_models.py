"""Models from many exporters, in `../shared/data`."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import tenon
from support import assert_close, run, run_onnxruntime, shared, shared_models

MODELS = shared_models("data/wild", "data/tiny")
QUANTISED = [name for name in MODELS if name.endswith(("_qdq.onnx", "_qoperator.onnx"))]
REFUSED_BY_ONNXRUNTIME = {"data/wild/matlab_controller.onnx"}
WITHOUT_FLOAT_WEIGHTS = {"data/wild/skl2onnx_trees.onnx", *QUANTISED}


def open_model(name):
    path, rng = shared(name), np.random.default_rng(0)

    def draw(shape, dtype, low=None, high=None, value=None):
        if value is not None:
            return np.full(shape, value, dtype)
        return (
            rng.integers(low, high + 1, shape) if "int" in dtype else rng.uniform(low, high, shape)
        ).astype(dtype)

    inputs = json.loads(path.with_name("inputs.json").read_text())[path.name]
    return path, {key: draw(**spec) for key, spec in inputs.items()}


@pytest.mark.parametrize("name", [name for name in MODELS if name not in QUANTISED])
def test_it_matches_onnxruntime(name):
    path, feeds = open_model(name)
    actual = run(tenon.load(path), feeds)
    if name in REFUSED_BY_ONNXRUNTIME:
        # Gemm on four axes has no defined shape: the file and ONNX's reference differ in axes of size 1.
        expected = ReferenceEvaluator(str(path)).run(None, feeds)
        actual, expected = map(np.squeeze, actual), map(np.squeeze, expected)
    else:
        expected = run_onnxruntime(path, feeds)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("name", QUANTISED)
def test_each_quantised_operator_is_within_one_step(name):
    """Every quantised value is computed from ONNX Runtime's values of the ones before it."""
    path, feeds = open_model(name)
    proto = onnx.load(path)
    graph, outputs = proto.graph, [output.name for output in proto.graph.output]
    quantised = [
        n.output[0] for n in graph.node if n.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm"))
    ]
    graph.output.extend(
        onnx.helper.make_empty_tensor_value_info(key) for key in quantised if key not in outputs
    )
    names = [output.name for output in graph.output]
    expected = dict(zip(names, run_onnxruntime(proto.SerializeToString(), feeds), strict=True))
    for node in graph.node:
        node.input[:] = [f"{key}:given" if key in quantised else key for key in node.input]
    given = {f"{key}:given": expected[key] for key in quantised}
    graph.input.extend(map(onnx.helper.make_empty_tensor_value_info, given))
    for key, actual in zip(names, run(tenon.load(proto.SerializeToString()), feeds | given), strict=True):
        if key in quantised:
            assert actual.dtype == expected[key].dtype
            steps = np.abs(actual.astype(int) - expected[key])
            assert steps.max() <= 1, key
        else:
            assert_close(actual, expected[key], what=key)


def contents(proto):
    """All that a file says, whichever field holds a tensor's values and whether defaults are written."""
    if isinstance(proto, onnx.TensorProto):
        array = numpy_helper.to_array(proto)
        return (
            proto.name,
            array.dtype,
            array.shape,
            array.tolist() if array.dtype == object else array.tobytes(),
        )
    found = {}
    for field, value in proto.ListFields():
        items = list(value) if field.is_repeated else [value]
        if field.message_type:
            found[field.name] = [contents(item) for item in items]
        elif value:
            found[field.name] = items
    # Nodes may have been put in order.
    found.get("node", []).sort(key=lambda node: node["output"])
    return found


@pytest.mark.parametrize("name", MODELS)
def test_it_survives_a_round_trip(name, tmp_path):
    path, feeds = open_model(name)
    model = tenon.load(path)
    model.save(tmp_path / "copy.onnx")
    assert contents(onnx.load(tmp_path / "copy.onnx")) == contents(onnx.load(path))
    np.testing.assert_equal(run(tenon.load(tmp_path / "copy.onnx"), feeds), run(model, feeds))


@pytest.mark.parametrize("name", [name for name in MODELS if name not in WITHOUT_FLOAT_WEIGHTS])
def test_training_lowers_a_loss(name):
    path, feeds = open_model(name)
    trainer = tenon.Trainer(tenon.load(path), "mse", tenon.optim.Adam(1e-4))
    output = trainer.forward(feeds)[0]
    targets = np.random.default_rng(1).random(output.shape)
    losses = [trainer.step(feeds, targets) for _ in range(6)]
    assert losses[-1] < losses[0]
    if name not in REFUSED_BY_ONNXRUNTIME:
        expected = run_onnxruntime(trainer.model.to_bytes(), feeds)
        assert_close(run(trainer.model, feeds)[0], expected[0])
