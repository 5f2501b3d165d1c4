"""Trainers with a loss for each of several outputs, or with none, against NumPy's formulas."""

import numpy as np
import pytest

import tenon
from support import Graph, assert_close, normal
from tenon import Trainer
from tenon.losses import CrossEntropy
from tenon.optim import SGD

LOSSES, WEIGHTS = {"words": "cross_entropy", "box": "mse"}, {"box": 0.1}
X, TARGETS = normal(8, 4), {"words": np.arange(8) % 3, "box": normal(8, 2, seed=2)}


def two_heads():
    """The first output, `best`, can have no loss."""
    g = Graph()
    hidden = g("MatMul", g.input("x", ["batch", 4]), g.weight(4, 5, name="body"), out="hidden")
    g("MatMul", hidden, g.weight(5, 3, name="speak"), out="words")
    g("MatMul", hidden, g.weight(5, 2, name="place"), out="box")
    g("ArgMax", "words", axis=1, out="best")
    return g.model("best", "words", "box", "hidden")


def by_hand(model, scale=0.1):
    """The losses, the outputs' gradients, and the weights after a step of SGD at a rate of 1."""
    w = model.parameters()
    hidden = X @ w["body"]
    shares = np.exp(hidden @ w["speak"])
    shares /= shares.sum(1, keepdims=True)
    hot, error = np.eye(3, dtype="f")[TARGETS["words"]], hidden @ w["place"] - TARGETS["box"]
    losses = {"words": -np.log((shares * hot).sum(1)).mean(), "box": np.mean(error**2)}
    dy = {"words": (shares - hot) / len(X), "box": scale * 2 * error / error.size}
    body = X.T @ (dy["words"] @ w["speak"].T + dy["box"] @ w["place"].T)
    gradients = {"body": body, "speak": hidden.T @ dy["words"], "place": hidden.T @ dy["box"]}
    return losses, dy, {name: w[name] - gradients[name] for name in w}


def trainer(loss=LOSSES, loss_weights=WEIGHTS, rate=1.0):
    return Trainer(two_heads(), loss, SGD(rate), loss_weights=loss_weights)


def assert_weights(trainer, expected):
    for name, weight in trainer.model.parameters().items():
        assert_close(weight, expected[name], 1e-5, what=name)


def test_a_step_minimises_the_weighted_sum():
    (losses, _, expected), stepped = by_hand(two_heads()), trainer()
    assert stepped.losses == {}
    assert stepped.step(X, TARGETS) == pytest.approx(losses["words"] + 0.1 * losses["box"], rel=1e-5)
    assert stepped.losses == pytest.approx(losses, rel=1e-5)
    assert_weights(stepped, expected)


@pytest.mark.parametrize("with_targets", [["box", "words"], ["box"], ["words"], []], ids=str)
def test_each_output_takes_targets_or_a_gradient(with_targets):
    (losses, dy, expected), parts = by_hand(two_heads()), trainer()
    for _ in range(2):  # The second forward pass is planned for the backward pass that follows.
        parts.zero_grad()
        parts.forward(X)
        targets = {name: TARGETS[name] for name in with_targets}
        parts.backward(targets or None, {name: dy[name] for name in dy if name not in targets})
        assert parts.losses == pytest.approx({name: losses[name] for name in targets}, rel=1e-5)
    parts.update()
    assert_weights(parts, expected)


@pytest.mark.parametrize("loss", [None, "cross_entropy"])
def test_gradients_of_outputs_need_no_loss(loss):
    (_, dy, expected), free = by_hand(two_heads()), trainer(loss, None)
    free.forward(X)
    free.backward(output_grads=dy)
    free.update()
    assert_weights(free, expected)


def test_one_named_loss_takes_bare_targets_and_trains_only_what_it_reaches():
    only, before = trainer({"box": "mse"}, None), two_heads().parameters()
    assert only.step(X, TARGETS["box"]) == pytest.approx(by_hand(two_heads())[0]["box"], rel=1e-5)
    after = only.model.parameters()
    assert {name for name in before if not np.array_equal(before[name], after[name])} == {"body", "place"}


def test_the_class_axis_is_decided_for_each_output():
    g = Graph()
    pixels = g("Conv", g.input("x", ["batch", 3, 3, 3]), g.weight(3, 3, 1, 1), out="first")
    g("Transpose", pixels, perm=[0, 2, 3, 1], out="last")
    model, labels = g.model("last", "first"), np.random.default_rng(0).integers(3, size=(2, 3, 3))
    x, both = normal(2, 3, 3, 3), dict.fromkeys(["first", "last"], CrossEntropy())
    scores = tenon.Session(model).run(["first"], x)[0]

    def loss(axis):
        logs = scores - np.log(np.exp(scores).sum(axis, keepdims=True))
        return -np.take_along_axis(logs, np.expand_dims(labels, axis), axis).mean()

    for class_axis, axis_of_first in [(None, 1), ({"first": 2}, 2)]:
        own = Trainer(model, both, class_axis=class_axis)
        own.step(x, dict.fromkeys(both, labels))
        assert own.losses == pytest.approx({"first": loss(axis_of_first), "last": loss(1)}, rel=1e-5)


@pytest.fixture(params=["batches", "npz", "npz in parts"])
def data(request, tmp_path):
    if request.param == "batches":
        return [(X, TARGETS)]
    ends = [""] if request.param == "npz" else ["_train", "_test"]
    np.savez(tmp_path / "data.npz", **{k + end: v for k, v in (TARGETS | {"x": X}).items() for end in ends})
    return tmp_path / "data.npz"


def test_evaluate_gives_the_figures_of_each_output(data):
    losses, figures = by_hand(two_heads())[0], trainer().evaluate(data, batch_size=3)
    best, _, box, _ = tenon.Session(two_heads()).run(None, X)
    assert figures["samples"] == 8
    assert figures["loss"] == pytest.approx(losses["words"] + 0.1 * losses["box"], rel=1e-5)
    assert {name: own["loss"] for name, own in figures["outputs"].items()} == pytest.approx(losses, rel=1e-5)
    assert figures["outputs"]["words"]["top1"] == np.mean(best[:, 0] == TARGETS["words"])
    assert figures["outputs"]["box"]["mae"] == pytest.approx(np.abs(box - TARGETS["box"]).mean(), rel=1e-5)


def test_fit_trains_and_validates_every_output(data):
    (losses, _, expected), fitted = by_hand(two_heads()), trainer()
    [epoch] = fitted.fit(data, validation=data)
    assert_weights(fitted, expected)
    assert epoch["losses"] == pytest.approx(losses, rel=1e-5)
    validation = {name: own["loss"] for name, own in epoch["validation"]["outputs"].items()}
    assert validation == pytest.approx(by_hand(fitted.model)[0], rel=1e-4)


def test_a_file_that_lacks_targets_names_them(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, words=TARGETS["words"])
    with pytest.raises(tenon.Error, match=r"data\.npz.*no array `box`"):
        trainer().fit(tmp_path / "data.npz")


MISTAKES = {
    "a misspelt loss": (lambda: trainer({"word": "mse"}, None), "no output `word`.*did you mean `words`"),
    "a misspelt weight": (lambda: trainer(loss_weights={"boxx": 1}), "did you mean `box`"),
    "a weight for no loss": (lambda: trainer(loss_weights={"hidden": 1}), "`hidden` has no loss"),
    "a list of weights": (lambda: trainer(loss_weights=[1, 2]), "`loss_weights` must be a dict"),
    "a weight of NaN": (lambda: trainer(loss_weights={"box": np.nan}), "weight of `box` is NaN"),
    "misspelt targets": (lambda: trainer().step(X, {"wrods": 0, "box": 0}), "did you mean `words`"),
    "missing targets": (lambda: trainer().step(X, {"words": 0}), "no targets for the output `box`"),
    "missing in a batch": (lambda: trainer().fit([(X, {"box": X})]), "no targets for the output `words`"),
    "bare targets": (lambda: trainer().step(X, TARGETS["box"]), "`words`, `box` each have a loss"),
    "a wrong shape": (lambda: trainer().step(X, TARGETS | {"box": X}), r"output `box`.*\[8, 4\]"),
    "a wrong class": (lambda: trainer().step(X, TARGETS | {"words": [3] * 8}), "output `words`.*3 classes"),
    "a NaN": (lambda: trainer().step(X, TARGETS | {"box": X[:, :2] * np.nan}), "output `box`.*NaN"),
    "a step with no loss": (lambda: trainer(None, None).step(X, TARGETS), "no loss"),
    "a fit with no loss": (lambda: trainer(None, None).fit([(X, TARGETS)]), "no loss"),
}


@pytest.mark.parametrize(("call", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named(call, message):
    with pytest.raises(tenon.Error, match=f"(?s){message}"):
        call()


def test_a_named_loss_takes_a_file_with_the_usual_targets(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=TARGETS["words"])
    [epoch] = trainer({"words": "cross_entropy"}, None).fit(tmp_path / "data.npz")
    assert epoch["loss"] == pytest.approx(by_hand(two_heads())[0]["words"], rel=1e-5)
