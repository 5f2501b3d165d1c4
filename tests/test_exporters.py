"""What exporters bake into a file, and training must see through."""

import numpy as np
import pytest

import tenon
from support import Graph, assert_close, normal, run

MIXING = {
    "a mean over everything": lambda g, x: g("Sub", x, g("ReduceMean", x)),
    "a maximum over everything": lambda g, x: g("Div", x, g("ReduceMax", x, keepdims=0)),
    "a running sum along the batch": lambda g, x: g("CumSum", x, np.array(0)),
    "the first sample": lambda g, x: g("Unsqueeze", g("Gather", x, np.array(0)), [0]),
}


@pytest.mark.parametrize("name", MIXING)
def test_a_batch_of_one_is_not_freed_where_samples_would_mix(name):
    g = Graph()
    g("MatMul", MIXING[name](g, g.input("x", [1, 4])), g.weight(4, 3))
    model, x = g.model(), normal(40, 4)
    with pytest.raises(tenon.Error, match="batch"):
        tenon.Trainer(model).forward(x)
    own = [(row[None], run(model, row[None])[0].argmax(-1)) for row in x]
    assert tenon.evaluate(model, own)["top1"] == 1


def test_evaluating_such_a_model_on_a_file_takes_one_sample_at_a_time(tmp_path):
    g = Graph()
    g("MatMul", MIXING["a mean over everything"](g, g.input("x", [1, 4])), g.weight(4, 3))
    model, x = g.model(), normal(40, 4) + 3 * normal(40, 1, seed=2)
    np.savez(tmp_path / "data.npz", x=x, y=[run(model, row[None])[0].argmax() for row in x])
    assert tenon.evaluate(model, tmp_path / "data.npz")["top1"] == 1


def test_a_token_that_was_copied_for_each_sample_stays_one_token():
    g = Graph()
    token = g.constant(np.repeat(normal(1, 1, 4), 2, axis=0), "token")
    tokens = g("Concat", token, g("MatMul", g.input("x", [2, 3, 4]), g.weight(4, 4)), axis=1)
    g("MatMul", g("ReduceMean", g("Tanh", tokens), [1], keepdims=0), g.weight(4, 2))
    trainer = tenon.Trainer(g.model(), optimizer=tenon.optim.SGD(0.5))
    for _ in range(5):
        trainer.step(normal(2, 3, 4), np.array([0, 1]))
    (scores,) = run(trainer.model, np.repeat(normal(1, 3, 4), 2, axis=0))
    assert_close(scores[0], scores[1])


def test_gradients_know_every_name_that_parameters_gives():
    g, x = Graph(), normal(2, 3)
    scale = g.constant(np.ones(3, "f"), "first")
    hidden = g("Mul", g("MatMul", g.input("x", [2, 3]), g.constant(np.eye(3, dtype="f"), "w")), scale)
    g("Mul", g("Tanh", hidden), g("Identity", scale, out="second"), out="y")
    found = tenon.gradients(g.model(), x, {"y": np.ones_like(x)}, list(g.model().parameters()))
    assert_close(found["first"], (x * (1 - np.tanh(x) ** 2)).sum(0))
    assert_close(found["second"], np.tanh(x).sum(0))


def test_the_ones_and_zeros_inside_a_spelled_out_group_norm_are_not_trained():
    g = Graph()
    x = g("Conv", g.input("x", [1, 2, 3, 3]), g.weight(4, 2, 1, 1, name="kernel"))
    grouped = g("InstanceNormalization", g("Reshape", x, [0, 2, -1]), np.ones(2, "f"), np.zeros(2, "f"))
    x = g("Mul", g("Reshape", grouped, [1, 4, 3, 3]), g.constant(np.ones((4, 1, 1), "f"), "scale"))
    g("InstanceNormalization", x, g.constant(np.ones(4, "f"), "own"), g.constant(np.zeros(4, "f"), "shift"))
    assert list(g.model().parameters()) == ["kernel", "scale", "own", "shift"]
