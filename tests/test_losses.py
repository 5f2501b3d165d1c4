"""Each loss and its gradient, against its formula in NumPy."""

import numpy as np
import pytest

import tenon
from support import Graph, assert_close, normal
from tenon.losses import CrossEntropy

WEIGHTS = np.array([0.5, 2.0, 1.0, 3.0])
RNG = np.random.default_rng(0)
ROWS, TOKENS, PIXELS = (6, 4), (2, 5, 4), (2, 4, 3, 4)


def log_softmax(scores):
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


def cross_entropy(scores, targets, axis=-1, weight=None, label_smoothing=0.0, ignore_index=-100):
    weight = np.ones(4) if weight is None else weight
    logs = log_softmax(np.moveaxis(scores, axis, -1))
    if targets.dtype.kind == "f":
        shares = np.moveaxis(targets, axis, -1) * (1 - label_smoothing) + label_smoothing / 4
        return -(logs * shares * weight).sum(-1).mean()
    logs, targets = logs[targets != ignore_index], targets[targets != ignore_index]
    shares = np.eye(4)[targets] * (1 - label_smoothing) + label_smoothing / 4
    return -(logs * shares * weight).sum() / weight[targets].sum()


def binary_cross_entropy(scores, targets):
    p = 1 / (1 + np.exp(-scores))
    return -np.mean(targets * np.log(p) + (1 - targets) * np.log(1 - p))


def dice(scores, targets):
    p, masks = np.exp(log_softmax(np.moveaxis(scores, 1, -1))).reshape(-1, 4), np.eye(4)[targets.ravel()]
    return 1 - np.mean((2 * (p * masks).sum(0) + 1) / ((p + masks).sum(0) + 1))


def classes(*shape, ignored=None):
    numbers = RNG.integers(0, 4, shape)
    if ignored is not None:
        numbers.flat[::3] = ignored
    return numbers


def with_settings(shape, targets, axis=-1, closing=None, **settings):
    def formula(scores, targets):
        return cross_entropy(scores, targets, axis, **settings)

    return CrossEntropy(**settings), shape, closing, targets, formula


SOFT, SHARES = RNG.dirichlet(np.ones(4), 6), RNG.random(ROWS)
CASES = {
    "plain": ("cross_entropy", ROWS, None, classes(6), cross_entropy),
    "int32 targets": ("cross_entropy", ROWS, None, classes(6).astype(np.int32), cross_entropy),
    "closing softmax": with_settings(ROWS, classes(6), closing="Softmax"),
    "closing log softmax": with_settings(ROWS, classes(6), closing="LogSoftmax"),
    "weights": with_settings(ROWS, classes(6), weight=WEIGHTS),
    "smoothing": with_settings(ROWS, classes(6), label_smoothing=0.2),
    "ignored by default": ("cross_entropy", ROWS, None, classes(6, ignored=-100), cross_entropy),
    "everything": with_settings(
        ROWS, classes(6, ignored=1), weight=WEIGHTS, label_smoothing=0.1, ignore_index=1
    ),
    "soft": with_settings(ROWS, SOFT),
    "soft and weighted": with_settings(ROWS, SOFT, weight=WEIGHTS, label_smoothing=0.1),
    "per token": with_settings(TOKENS, classes(2, 5, ignored=-100)),
    "per pixel": with_settings(PIXELS, classes(2, 3, 4, ignored=255), axis=1, ignore_index=255),
    "binary": ("binary_cross_entropy", ROWS, None, SHARES, binary_cross_entropy),
    "closing sigmoid": ("binary_cross_entropy", ROWS, "Sigmoid", SHARES > 0.5, binary_cross_entropy),
    "mse": ("mse", TOKENS, None, normal(*TOKENS, seed=5), lambda y, t: np.mean((y - t) ** 2)),
    "l1": ("l1", ROWS, None, SHARES, lambda y, t: np.mean(np.abs(y - t))),
    "dice": ("dice", PIXELS, None, classes(2, 3, 4), dice),
}


def passing_through(shape, closing=None):
    """A model whose scores are its input, by way of a layer with four features."""
    g, unit = Graph(), np.eye(4, dtype=np.float32)
    x = g.input("x", shape)
    y = g("Conv", x, unit.reshape(4, 4, 1, 1)) if len(shape) == 4 else g("MatMul", x, unit)
    return g.model(g(closing, y) if closing else y)


@pytest.mark.parametrize(("loss", "shape", "closing", "targets", "formula"), CASES.values(), ids=CASES)
def test_loss(loss, shape, closing, targets, formula):
    trainer, scores = tenon.Trainer(passing_through(shape, closing), loss), normal(*shape)
    trainer.forward(scores)
    gradient = trainer.backward(targets, wrt=["x"])["x"]
    assert trainer.step(scores, targets) == pytest.approx(formula(scores.astype(float), targets), rel=1e-5)
    steps = 1e-6 * np.eye(scores.size).reshape(-1, *shape)
    slopes = [(formula(scores + step, targets) - formula(scores - step, targets)) / 2e-6 for step in steps]
    assert_close(gradient, np.reshape(slopes, shape).astype(np.float32))


def test_the_class_axis_can_be_chosen():
    scores, targets = normal(*PIXELS), classes(2, 4, 3)
    loss = tenon.Trainer(passing_through(PIXELS), class_axis=-1).step(scores, targets)
    assert loss == pytest.approx(cross_entropy(scores, targets), rel=1e-5)


def test_a_closing_softmax_does_not_lose_a_confident_mistake():
    scores = np.array([[200, 0, 0, 0]], np.float32)
    assert tenon.Trainer(passing_through((1, 4), "Softmax")).step(scores, [1]) == pytest.approx(200)
