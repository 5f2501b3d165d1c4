"""Clipping, schedules, callbacks and early stopping."""

import numpy as np
import pytest

import tenon
from support import Graph, assert_close, dense, initializers, normal, small_cnn
from tenon import Trainer
from tenon.optim import SGD, Cosine, Linear, StepDecay

X, Y = normal(8, 4), normal(8, 3, seed=2)
BATCHES = [(X[:4], Y[:4]), (X[4:], Y[4:])]


def regressor(rate=0.1, **options):
    return Trainer(dense().model(), "mse", SGD(rate), **options)


def gradients_of(weights):
    error = X @ weights["w"] + weights["b"] - Y
    return {"w": 2 * X.T @ error / error.size, "b": 2 * error.sum(0) / error.size}


def step(trainer, is_whole):
    if is_whole:
        trainer.step(X, Y)
    else:
        trainer.zero_grad()
        trainer.forward(X)
        trainer.backward(Y)
        trainer.update()


def assert_weights(trainer, expected):
    for name, weight in trainer.model.parameters().items():
        assert_close(weight, expected[name].astype(np.float32), 1e-5, what=name)


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize(("norm", "value"), [(0.3, None), (1e3, None), (None, 0.1), (0.2, 0.1)])
def test_clipping_follows_its_formula(norm, value, is_whole):
    trainer = Trainer(
        dense().model(), "mse", SGD(0.1, 0.9, weight_decay=0.1), clip_norm=norm, clip_value=value
    )
    weights, velocity = dense().initializers, {"w": 0, "b": 0}
    for _ in range(4):
        step(trainer, is_whole)
        gradients = {k: np.clip(g, -value, value) if value else g for k, g in gradients_of(weights).items()}
        length = np.sqrt(sum(np.sum(g**2) for g in gradients.values()))
        scale = min(1, norm / (length + 1e-6)) if norm else 1
        velocity = {k: 0.9 * velocity[k] + scale * gradients[k] + 0.1 * weights[k] for k in weights}
        weights = {k: weights[k] - 0.1 * velocity[k] for k in weights}
    assert_weights(trainer, weights)


@pytest.mark.parametrize("limit", ["clip_norm", "clip_value"])
def test_an_update_refuses_a_norm_that_is_not_finite(limit):
    trainer = regressor(**{limit: 1.0})
    trainer.forward(X)
    trainer.backward(output_grads={"y": Y * np.nan})
    with pytest.raises(tenon.Error, match="norm of the gradients is NaN"):
        trainer.update()
    assert_weights(trainer, dense().initializers)


def test_a_step_with_an_infinite_norm_changes_nothing():
    g = small_cnn()
    g("Add", "y", g("Sqrt", g("MatMul", "features", g.weight(8, 3, name="zeros", scale=0))))
    trainer = Trainer(g.model(), clip_norm=1.0)
    with pytest.raises(tenon.Error, match="norm of the gradients is (inf|NaN)"):
        trainer.step(normal(4, 3, 8, 8), [0, 1, 2, 0])
    trainer.update()
    for name, value in initializers(trainer.model).items():
        np.testing.assert_array_equal(value, g.initializers[name], name)


def half_cosine(*gone):
    return (1 + np.cos(np.pi * np.array(gone))) / 2


SCHEDULES = [
    (Cosine(4), half_cosine(0, 1 / 4, 2 / 4, 3 / 4, 1, 1)),
    (Cosine(5, warmup=3, floor=0.1), [1 / 3, 2 / 3, 1, *(0.1 + 0.9 * half_cosine(1 / 3, 2 / 3, 1))]),
    (Linear(4), [1, 0.75, 0.5, 0.25, 0, 0]),
    (Linear(5, 2, 0.2), [0.5, 1, 0.8, 0.6, 0.4, 0.2]),
    (Linear(4, warmup=4, floor=1), [0.25, 0.5, 0.75, 1, 1, 1]),
    (StepDecay(2, 0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
]


@pytest.mark.parametrize(("schedule", "shares"), SCHEDULES, ids=[repr(own) for own, _ in SCHEDULES])
def test_a_schedule_scales_the_rate_of_each_update(schedule, shares):
    trainer, weights, heard = regressor(schedule=schedule), dense().initializers, []
    for number, share in enumerate(shares):
        step(trainer, is_whole=number % 2)
        weights = {k: weights[k] - 0.1 * share * g for k, g in gradients_of(weights).items()}
        assert_weights(trainer, weights)
    assert trainer.lr == 0.1
    regressor(schedule=schedule).fit(
        BATCHES, 3, step_callbacks=lambda _, figures: heard.append(figures["lr"])
    )
    assert heard == pytest.approx(0.1 * np.array(shares))


def test_callbacks_hear_each_step_and_epoch_and_may_use_the_trainer():
    fitted, stepped, steps, epochs = regressor(), regressor(), [], []

    def halve(trainer, figures):
        assert trainer is fitted
        epochs.append((figures, trainer.model, trainer.evaluate([(X, Y)])["loss"]))
        trainer.lr /= 2

    hear = lambda _, figures: steps.append(figures)  # noqa: E731
    history = fitted.fit(BATCHES, 2, validation=[(X, Y)], callbacks=[halve], step_callbacks=[hear])
    assert [figures for figures, _, _ in epochs] == history
    assert [(own["epoch"], own["step"]) for own in steps] == [(1, 1), (1, 2), (2, 3), (2, 4)]
    for (figures, model, evaluated), own in zip(epochs, (steps[:2], steps[2:]), strict=True):
        losses = [stepped.step(*batch) for batch in BATCHES]
        assert [one["loss"] for one in own] == [one["losses"]["y"] for one in own] == losses
        assert figures["loss"] == pytest.approx(np.mean(losses))
        weights = model.parameters()
        assert_weights(stepped, weights)
        expected = pytest.approx(np.mean((X @ weights["w"] + weights["b"] - Y) ** 2), rel=1e-5)
        assert figures["validation"]["loss"] == expected and evaluated == expected
        stepped.lr /= 2


@pytest.mark.parametrize(
    ("kind", "key", "at", "steps"), [("callbacks", "epoch", 2, 4), ("step_callbacks", "step", 3, 3)]
)
def test_a_callback_stops_the_run(kind, key, at, steps):
    trainer = regressor()
    history = trainer.fit(BATCHES, 9, **{kind: lambda own, figures: figures[key] == at and own.stop()})
    assert (len(history), trainer.passes) == (2, steps)
    trainer.stop()
    assert len(trainer.fit(BATCHES, 3)) == 3


def test_an_exception_in_a_callback_ends_the_run_and_spares_the_trainer():
    trainer = regressor()
    with pytest.raises(tenon.Error) as caught:
        trainer.fit(BATCHES, 5, callbacks=[lambda *_: 1 / 0])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert trainer.passes == 2 and len(trainer.fit(BATCHES)) == 1


@pytest.mark.parametrize(("patience", "epochs", "run"), [(1, 20, 4), (3, 20, 6), (9, 5, 5)])
def test_patience_stops_and_restores_the_best_weights(patience, epochs, run):
    g = Graph()
    g("MatMul", g.input("x", ["batch", 1]), g.weight(1, 1, name="w", scale=0))
    trainer, one = Trainer(g.model(), "mse", SGD(0.1)), np.ones((2, 1), "f")
    # After n epochs the weight is 1 - 0.8**n, which passes validation's 0.5 at about n = 3.
    history = trainer.fit([(one, one)], epochs, validation=[(one, one / 2)], patience=patience)
    expected = (0.5 - 0.8 ** np.arange(1, run + 1)) ** 2
    assert [epoch["validation"]["loss"] for epoch in history] == pytest.approx(expected, rel=1e-3)
    assert trainer.model.parameters()["w"].item() == pytest.approx(1 - 0.8**3)


def test_the_best_epoch_comes_back_with_its_running_statistics(tmp_path):
    pictures, labels, models = normal(12, 3, 8, 8), np.arange(12) % 3, []
    np.savez(tmp_path / "train.npz", x=pictures, y=labels)
    np.savez(tmp_path / "val.npz", x=pictures, y=(labels + 1) % 3)
    trainer = Trainer(small_cnn().model(), optimizer=SGD(0.3))
    keep = lambda own, _: models.append(own.model)  # noqa: E731
    history = trainer.fit(
        tmp_path / "train.npz", 200, validation=tmp_path / "val.npz", patience=2, callbacks=keep
    )
    best = np.argmin([epoch["validation"]["loss"] for epoch in history])
    assert len(history) == best + 3
    assert trainer.model.to_bytes() == models[best].to_bytes() != models[-1].to_bytes()


MISTAKES = {
    "no norm": (lambda: regressor(clip_norm=0), "`clip_norm` is 0"),
    "NaN for a limit": (lambda: regressor(clip_value=np.nan), "`clip_value` is NaN"),
    "a name for a schedule": (lambda: regressor(schedule="cosine"), "`schedule` must be"),
    "no steps": (lambda: regressor(schedule=Cosine(0)), "`steps` is 0"),
    "a share for a warm-up": (lambda: regressor(schedule=Cosine(10, 0.1)), "`warmup`"),
    "a long warm-up": (lambda: regressor(schedule=Linear(5, 6)), "warmup is 6 of 5"),
    "no interval": (lambda: regressor(schedule=StepDecay(0)), "`every` is 0"),
    "a rising rate": (lambda: regressor(schedule=StepDecay(1, 2)), "`factor` is 2"),
    "patience alone": (lambda: regressor().fit(BATCHES, patience=1), "nothing to validate on"),
    "a generator to validate on": (lambda: regressor().fit(BATCHES, validation=iter([])), "`validation`"),
    "text for a callback": (lambda: regressor().fit(BATCHES, callbacks=["stop"]), "`callbacks` must be"),
}


@pytest.mark.parametrize(("call", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named(call, message):
    with pytest.raises(tenon.Error, match=message):
        call()
