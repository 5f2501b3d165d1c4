"""Every failure is a `tenon.Error` that says what is wrong, and where."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import tenon
from support import Graph, assert_close, dense, load, normal, run, run_onnxruntime
from tenon import Session, Trainer, gradients

MODEL, X, Y = dense().model(), normal(2, 4), np.array([0, 1])
ENDLESS = []
ENDLESS.append(ENDLESS)

MISUSES = {
    "a number for a source": (lambda: tenon.load(3), "`source` must be a path or bytes"),
    "a missing file": (lambda: tenon.load("absent.onnx"), "absent.onnx: no such file"),
    "no bytes": (lambda: tenon.load(b""), "empty"),
    "a web page": (lambda: tenon.load(b"<!DOCTYPE html><html></html>"), "HTML|web page"),
    "half a file": (lambda: tenon.load(MODEL.to_bytes()[:90]), "cut"),
    "saving to a folder": (lambda: MODEL.save(Path(__file__).parent), "not a file"),
    "a model made by hand": (lambda: tenon.Model("a.onnx"), "tenon.load"),
    "a path for a model": (lambda: Session("a.onnx"), "`model` must be a Model"),
    "a missing argument": (lambda: Session(), "model"),
    "negative threads": (lambda: Session(MODEL, threads=-1), "threads"),
    "no threads": (lambda: Session(MODEL, threads=0), "thread"),
    "a device": (lambda: Session(MODEL, device="tpu"), "'tpu'"),
    "an unknown input": (lambda: run(MODEL, {"z": X}), "no input `z`.*\n.*`x`"),
    "a missing input": (lambda: run(MODEL, {}), "`x` was not fed"),
    "numbers for names": (lambda: run(MODEL, {0: X}), "names for keys"),
    "a wrong type": (
        lambda: run(MODEL, X.astype(float)),
        r"input `x`: expected float32 \[batch, 4\], but got float64",
    ),
    "a wrong shape": (lambda: run(MODEL, X.T), r"input `x`: expected .*, but got float32 \[4, 2\]"),
    "None for a tensor": (lambda: run(MODEL, {"x": None}), "input `x`.*nothing"),
    "an object for a tensor": (lambda: run(MODEL, {"x": object()}), "input `x`.*object"),
    "a ragged list": (lambda: run(MODEL, [[1, 2], [3]]), "input `x`"),
    "a list that holds itself": (lambda: run(MODEL, ENDLESS), "input `x`"),
    "dates": (lambda: run(MODEL, np.zeros((2, 4), "datetime64[s]")), "input `x`.*datetime64"),
    "an unknown output": (lambda: Session(MODEL).run(["yy"], X), "`yy`"),
    "swapped arguments": (lambda: Session(MODEL).run(X, None), "output_names"),
    "an unknown wrt": (lambda: gradients(MODEL, X, {"y": normal(2, 3)}, ["v"]), "`v`"),
    "a bare gradient": (lambda: gradients(MODEL, X, normal(2, 3), ["x"]), "`output_grads` must be a dict"),
    "a gradient's shape": (lambda: gradients(MODEL, X, {"y": X}, ["x"]), r"`y` is float32 \[2, 3\]"),
    "an unknown loss": (lambda: Trainer(MODEL, loss="hinge"), "no loss `hinge`"),
    "a function for a loss": (lambda: Trainer(MODEL, loss=abs), "`loss` must be"),
    "a name for an optimiser": (lambda: Trainer(MODEL, optimizer="sgd"), "tenon.optim"),
    "an unknown setting": (lambda: tenon.optim.Adam(amsgrad=True), "amsgrad"),
    "a negative rate": (lambda: Trainer(MODEL, optimizer=tenon.optim.SGD(-1)), "lr is -1"),
    "text for a rate": (lambda: Trainer(MODEL, optimizer=tenon.optim.SGD("fast")), "`lr`"),
    "setting text as the rate": (lambda: setattr(Trainer(MODEL), "lr", "fast"), "lr"),
    "a memory mode": (lambda: Trainer(MODEL, memory="tiny"), "'tiny'"),
    "a trainer's device": (lambda: Trainer(MODEL, device="tpu"), "'tpu'"),
    "a negative seed": (lambda: Trainer(MODEL, seed=-1), "`seed`"),
    "freezing a stranger": (lambda: Trainer(MODEL, freeze="layer9"), "`layer9`"),
    "freezing everything": (lambda: Trainer(MODEL, freeze="*"), "every parameter is frozen"),
    "a class too many": (
        lambda: Trainer(MODEL).step(X, [0, 3]),
        "a target is 3, but the model has 3 classes",
    ),
    "too few targets": (lambda: Trainer(MODEL).step(X, [0]), r"targets are int64 \[1\]"),
    "text for targets": (lambda: Trainer(MODEL).step(X, ["a", "b"]), "targets"),
    "no targets": (lambda: Trainer(MODEL).step(X, None), "`targets`"),
    "an empty batch": (lambda: Trainer(MODEL).step(X[:0], Y[:0]), "empty"),
    "backward first": (lambda: Trainer(MODEL).backward(Y), "call `forward` first"),
    "a generator for data": (lambda: Trainer(MODEL).fit(iter([(X, Y)])), "again and again"),
    "one batch for data": (lambda: Trainer(MODEL).fit((X, Y)), "not a pair"),
    "no data": (lambda: Trainer(MODEL).fit([]), "no (batches|samples)"),
    "a missing folder": (lambda: tenon.finetune(MODEL, "absent"), "absent: no such file"),
    "an unknown option": (lambda: tenon.finetune(MODEL, [(X, Y)], epoch=1), "no option `epoch`"),
    "an unknown preset": (lambda: tenon.evaluate(MODEL, [(X, Y)], preprocess="vivid"), "`vivid`"),
    "no samples": (lambda: MODEL.restore_batch_norm([]), "no samples"),
    "an unknown cut": (lambda: MODEL.cut(outputs=["fcc"]), "`fcc`.*\n.*`fc`"),
    "a negative head": (lambda: MODEL.replace_head(-1), "classes"),
    "a fraction for a size": (lambda: MODEL.with_input_shape({"x": [1.5, 4]}), "input `x`: 1.5"),
    "a shape that can't work": (lambda: MODEL.with_input_shape({"x": [1, 5]}), "node `fc`"),
}


@pytest.mark.parametrize(("call", "message"), MISUSES.values(), ids=MISUSES)
def test_misuse(call, message):
    with pytest.raises(tenon.Error, match=message) as caught:
        call()
    assert isinstance(caught.value, RuntimeError) and "a bug in Tenon" not in str(caught.value)


def test_a_panic_is_an_error_too():
    class PanicException(BaseException):
        pass

    class Panics:
        def __array__(self, *args, **kwargs):
            raise PanicException("index out of bounds")

    with pytest.raises(tenon.Error, match="index out of bounds\n.*a bug in Tenon"):
        run(MODEL, Panics())


def ints(*values):
    return np.array(values, np.int64)


# Each adds a node named `bad` to a graph whose input `x` is [2, 4].
INVALID = {
    "a cycle": (lambda g: g("Add", "x", "y", out="y", name="bad"), "cycle"),
    "a missing value": (lambda g: g("Add", "x", "ghost", name="bad"), "Add.*`ghost`"),
    "a missing input": (lambda g: g("Add", "x", name="bad"), "Add"),
    "a value made twice": (lambda g: g("Relu", g("Relu", "x", out="y"), out="y", name="bad"), "`y`"),
    "a wrong type": (lambda g: g("Add", "x", ints(1), name="bad"), "Add.*float32.*int64"),
    "float indices": (lambda g: g("Gather", "x", [0.5], name="bad"), "(?s)Gather.*integers.*float32"),
    "no broadcast": (lambda g: g("Mul", "x", normal(3), name="bad"), r"Mul.*\[2, 4\].*\[3\]"),
    "no product": (lambda g: g("MatMul", "x", normal(5, 3), name="bad"), r"MatMul.*\[2, 4\].*\[5, 3\]"),
    "no concatenation": (
        lambda g: g("Concat", "x", normal(2, 3), axis=0, name="bad"),
        r"Concat.*\[2, 4\].*\[2, 3\]",
    ),
    "no reshape": (lambda g: g("Reshape", "x", ints(3, -1), name="bad"), r"Reshape.*\[2, 4\]"),
    "an index out of range": (lambda g: g("Gather", "x", ints(0, 9), name="bad"), "Gather.*9"),
    "an axis out of range": (lambda g: g("Softmax", "x", axis=5, name="bad"), "Softmax.*5"),
    "a repeated axis": (lambda g: g("Transpose", "x", perm=[0, 0], name="bad"), r"Transpose.*\[0, 0\]"),
    "a missing attribute": (lambda g: g("Cast", "x", name="bad"), "Cast.*`to`"),
    "an attribute's type": (lambda g: g("Softmax", "x", axis="last", name="bad"), "Softmax.*`axis`"),
    "a float for an integer": (lambda g: g("Softmax", "x", axis=0.0, name="bad"), "`axis` is a float"),
    "floats for integers": (
        lambda g: g("Transpose", "x", perm=[1.0, 0.0], name="bad"),
        "`perm` is a list of f",
    ),
    "a number for text": (
        lambda g: g("Pad", "x", ints(0, 0, 0, 1), mode=1, name="bad"),
        "`mode` is an integer",
    ),
    "an input too many": (lambda g: g("Relu", "x", "x", name="bad"), "Relu.*2 inputs.*at most 1"),
    "a convolution's rank": (lambda g: g("Conv", "x", normal(2, 4, 3, 3), name="bad"), r"Conv.*\[2, 4\]"),
    "a size beyond memory": (lambda g: g("Expand", "x", ints(2**40, 2**40, 1, 1), name="bad"), "Expand"),
    "an unknown operator": (lambda g: g("Frobnicate", "x", name="bad", domain="acme"), "Frobnicate"),
}


@pytest.mark.parametrize(("add_node", "message"), INVALID.values(), ids=INVALID)
def test_an_invalid_graph_names_its_node(add_node, message):
    g = Graph()
    g.input("x", [2, 4])
    add_node(g)
    with pytest.raises(tenon.Error, match=message) as caught:
        run(g.model(), X)
    assert "`bad`" in str(caught.value) and "a bug in Tenon" not in str(caught.value)


def test_no_operator_takes_more_inputs_than_onnx_allows():
    most = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        most[schema.domain, schema.name] = max(schema.max_input, most.get((schema.domain, schema.name), 0))
    for (domain, op), count in most.items():
        if count < 100:
            g = Graph()
            g(op, *[g.input("x", [2, 4])] * (count + 1), domain=domain)
            with pytest.raises(
                tenon.Error, match=f"takes at most {count}\n|operators that Tenon doesn't have"
            ):
                run(g.model(), X)


def test_an_index_that_is_fed_is_checked_on_every_run():
    g = Graph()
    g("Gather", g.weight(5, 3), g.input("ids", [2], np.int64), name="embed")
    session = Session(g.model())
    session.run(None, [0, 4])
    with pytest.raises(tenon.Error, match="`embed`.*Gather.*5"):
        session.run(None, [0, 5])


def test_unknown_operators_are_listed_together_and_survive_saving():
    g = Graph()
    g("Second", g("First", g.input("x", [1]), domain="acme", name="a", knob=3), domain="acme", name="b")
    with pytest.raises(tenon.Error, match=r"(?s)First.*`a`.*Second.*`b`"):
        Session(g.model())
    assert onnx.load_from_string(g.model().to_bytes()).graph == g.proto().graph


def test_what_exporters_get_slightly_wrong_just_works():
    graph = dense(closing="Relu")
    expected = run_onnxruntime(graph.proto().SerializeToString(), {"x": X})
    graph.nodes.reverse()
    graph.input("w", [4, 3])
    proto = graph.proto("closed")
    proto.graph.value_info.append(helper.make_tensor_value_info("y", onnx.TensorProto.INT8, [7]))
    assert_close(run(load(proto), X)[0], expected[0])
