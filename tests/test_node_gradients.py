"""Differentiates every node test that has a float input and a float output."""

import functools
import zlib

import numpy as np
import onnx
import pytest
from onnx import helper

import tenon
from differences import COARSE, FINE, check_gradient, float_outputs
from node_cases import all_cases, excuse
from precision import is_float, with_precision

# Inputs that are floats by type, but settings by meaning: they choose a shape, a grid or a mask.
SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "OneHot": (0, 1), "Dropout": (1,), "Range": (0, 1, 2)}
RANDOM = {"Bernoulli", "Dropout", "RandomNormalLike", "RandomUniformLike"}


def holds_floats(value):
    return any(map(is_float, value)) if isinstance(value, list) else is_float(value)


def without_sequences(case):
    """The case's model and feeds, with an input or output for each tensor of a sequence."""
    model, feeds = onnx.load_from_string(case.model), dict(case.feeds)
    graph = model.graph
    for info in [info for info in graph.input if isinstance(feeds[info.name], list) and feeds[info.name]]:
        items = {f"{info.name}[{index}]": item for index, item in enumerate(feeds.pop(info.name))}
        graph.input.remove(info)
        graph.input.extend(map(helper.make_empty_tensor_value_info, items))
        graph.node.insert(0, helper.make_node("SequenceConstruct", items, [info.name]))
        feeds |= items
    for name, items in case.outputs.items():
        for index in range(len(items) if isinstance(items, list) else 0):
            position, item = f"{name}:{index}", f"{name}[{index}]"
            graph.initializer.append(helper.make_tensor(position, onnx.TensorProto.INT64, [], [index]))
            graph.node.append(helper.make_node("SequenceAt", [name, position], [item]))
            graph.output.append(helper.make_empty_tensor_value_info(item))
    return model, feeds


def in_precision(proto, feeds, dtype):
    """The model, a way to run it, and its feeds. Fails if it doesn't run in that precision."""
    model = tenon.load(with_precision(proto, dtype).SerializeToString())
    feeds = {name: x.astype(dtype) if is_float(x) else x for name, x in feeds.items()}
    session = functools.partial(tenon.Session, model, threads=1)
    # Only a session's first run draws the random numbers that `gradients` does.
    is_random = any(node.op_type in RANDOM for node in proto.graph.node)
    run = float_outputs(model, session if is_random else functools.cache(session))
    run(feeds)
    return model, run, feeds


def faults(case):
    """What is wrong with the gradient of each input, if anything."""
    proto, feeds = without_sequences(case)
    try:
        (model, run, feeds), scales = in_precision(proto, feeds, np.float64), [FINE, COARSE]
    except tenon.Error:
        (model, run, feeds), scales = in_precision(proto, feeds, np.float32), [COARSE]
    settings = {
        name
        for node in proto.graph.node
        for position, name in enumerate(node.input)
        if position in SETTINGS.get(node.op_type, ())
    }
    movable = [name for name, x in feeds.items() if is_float(x) and name not in settings]
    rng, found = np.random.default_rng(zlib.crc32(case.name.encode())), dict.fromkeys(movable)
    for name in movable:
        try:
            with np.errstate(all="ignore"):
                check_gradient(model, run, feeds, name, movable, scales, rng)
        except (AssertionError, tenon.Error) as fault:
            assert "a bug in Tenon" not in str(fault)
            found[name] = str(fault)
    return found


CASES = [
    case
    for case in all_cases()
    if any(map(holds_floats, case.feeds.values())) and any(map(holds_floats, case.outputs.values()))
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_gradient(case):
    if reason := excuse("node", case.name):
        pytest.skip(reason)
    found = faults(case)
    if not found:
        pytest.skip("all its float inputs are settings")
    if reason := excuse("gradient", case.name):
        assert any(found.values()), "it is listed as an exception, but passes"
        pytest.xfail(reason)
    excused = {name: reason for name in found if (reason := excuse("gradient", f"{case.name}/{name}"))}
    assert not [name for name in excused if not found[name]], "they are listed as exceptions, but pass"
    if unexcused := [f"`{name}`: {fault}" for name, fault in found.items() if fault and name not in excused]:
        pytest.fail("\n".join(unexcused), pytrace=False)
    if excused:
        pytest.xfail("; ".join(excused.values()))


@pytest.mark.parametrize("name", ["test_relu", "test_conv_with_strides_padding"])
def test_a_slightly_wrong_gradient_is_caught(name, monkeypatch):
    true = tenon.gradients
    monkeypatch.setattr(tenon, "gradients", lambda *args: {k: g * 1.01 for k, g in true(*args).items()})
    [case] = [case for case in CASES if case.name == name]
    assert all("the gradient gives" in fault for fault in faults(case).values())
