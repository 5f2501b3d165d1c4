"""The tiny models in `../shared/cases`, each of which shows a fault that other tools have had."""

import functools

import numpy as np
import onnx
import pytest

import tenon
from differences import FINE, check_gradient, float_outputs
from precision import FLOATS, is_float, with_precision
from support import load, normal, run, run_onnxruntime, shared, shared_models

CASES = shared_models("cases")


def open_case(name):
    """Its model, its feeds and its expected outputs."""
    path = shared(name if name in CASES else f"cases/{name}.onnx")
    model, arrays = tenon.load(path), np.load(path.with_suffix(".npz"))
    feeds = {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}
    return model, feeds, [arrays[f"out:{port.name}"] for port in model.outputs]


def assert_outputs(actual, expected):
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_it_runs_and_survives_a_round_trip(name):
    model, feeds, expected = open_case(name)
    assert [port.name for port in model.inputs] == list(feeds)
    assert_outputs(run(model, feeds), expected)
    assert_outputs(run(tenon.load(model.to_bytes()), feeds), expected)
    saved, original = onnx.load_from_string(model.to_bytes()), onnx.load(shared(name))
    onnx.checker.check_model(saved)
    for part in ("input", "output", "initializer"):
        assert [item.name for item in getattr(saved.graph, part)] == [
            item.name for item in getattr(original.graph, part)
        ]


@pytest.mark.parametrize("name", [name for name in CASES if "qdq" not in name])
def test_its_gradients_match_differences(name):
    _, feeds, _ = open_case(name)
    model = load(with_precision(onnx.load(shared(name)), np.float64))
    feeds = {key: x.astype(np.float64) if is_float(x) else x for key, x in feeds.items()}
    floats = [key for key, x in feeds.items() if is_float(x)]
    outputs = float_outputs(model, functools.cache(lambda: tenon.Session(model)))
    assert floats
    for key in floats:
        check_gradient(model, outputs, feeds, key, floats, [FINE], np.random.default_rng(0))


def weights_in(graph):
    """In these files, every float constant is a weight, but for scalars and Upsample's `scales`."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return {key for key, tensor in tensors.items() if tensor.data_type in FLOATS and tensor.dims} - {"scales"}


@pytest.mark.parametrize("name", CASES)
def test_all_its_weights_train(name):
    model, feeds, expected = open_case(name)
    before = model.parameters()
    assert before.keys() == weights_in(onnx.load(shared(name)).graph)
    if not before:
        with pytest.raises(tenon.Error, match="no float weights"):
            tenon.Trainer(model)
        return
    trainer = tenon.Trainer(model, "mse", tenon.optim.Adam(0.003))
    losses = [trainer.step(feeds, expected[0] + 1) for _ in range(10)]
    assert losses[-1] < losses[0]
    after = tenon.load(trainer.model.to_bytes()).parameters()
    assert [key for key in before if np.array_equal(before[key], after[key])] == []


def test_a_baked_in_batch_is_freed_for_training():
    model, feeds, _ = open_case("batch_of_one_baked_in")
    [(name, sample)] = feeds.items()
    batch = normal(5, *sample.shape[1:])
    alone = [run_onnxruntime(model.to_bytes(), {name: row[None]})[0] for row in batch]
    assert_outputs(tenon.Trainer(model).forward(batch), [np.concatenate(alone)])


def test_a_function_does_not_disturb_a_cut():
    model, feeds, expected = open_case("local_function")
    first, second = model.cut(outputs=["hidden"]), model.cut(inputs=["hidden"])
    [hidden] = run_onnxruntime(first.to_bytes(), feeds)
    assert_outputs(run(first, feeds), [hidden])
    assert_outputs(run(second, hidden), expected)
