"""Loops written with `forward`, `backward` and `update`: micro-batches, a GAN and a recurrent network."""

import numpy as np
import pytest

import tenon
from support import Graph, assert_close, dense, initializers, normal, run, small_cnn
from tenon import Trainer
from tenon.optim import SGD, Adam


def test_micro_batches_add_up_before_they_are_clipped():
    x, y, weights = normal(12, 4), normal(12, 3, seed=2), dense().initializers
    trainer = Trainer(dense().model(), "mse", SGD(1.0), loss_weights={"y": 1 / 3}, clip_norm=0.5)
    error = x @ weights["w"] + weights["b"] - y
    for rows in np.split(np.arange(12), 3):
        trainer.forward(x[rows])
        trainer.backward(y[rows])
        assert trainer.losses == pytest.approx({"y": np.mean(error[rows] ** 2)}, rel=1e-5)
    trainer.update()
    gradients = {"w": 2 * x.T @ error / error.size, "b": 2 * error.sum(0) / error.size}
    norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))
    assert norm > 0.5
    for name, weight in trainer.model.parameters().items():
        assert_close(weight, (weights[name] - 0.5 * gradients[name] / norm).astype("f"), 1e-5)


def test_a_backward_pass_can_leave_the_gradients_alone():
    x, y, weights = normal(5, 4), normal(5, 3, seed=2), dense().initializers
    probed, plain = (Trainer(dense().model(), "mse", SGD(1.0)) for _ in range(2))
    plain.step(x, y)
    probed.forward(x)
    probed.backward(y)
    found = probed.backward(-y, wrt=["x", "b"], accumulate=False)
    dy = 2 * (x @ weights["w"] + weights["b"] + y) / y.size
    assert_close(found["x"], dy @ weights["w"].T)
    assert_close(found["b"], dy.sum(0))
    assert probed.backward(-y, accumulate=False) == {}
    assert probed.losses["y"] == pytest.approx(np.mean((dy * y.size / 2) ** 2), rel=1e-5)
    probed.update()
    for name, weight in plain.model.parameters().items():
        assert_close(probed.model.parameters()[name], weight, 1e-5)


def test_a_gan_learns_where_its_data_lies():
    g, d, rng = Graph(), Graph(), np.random.default_rng(0)
    g("Gemm", g.input("z", ["batch", 2]), g.weight(2, 2), g.weight(2), out="fake")
    hidden = d("Relu", d("Gemm", d.input("x", ["batch", 2]), d.weight(2, 16), d.weight(16)))
    d("Sigmoid", d("Gemm", hidden, d.weight(16, 1), d.weight(1)))
    settings = {"optimizer": Adam(0.02, (0.5, 0.9)), "schedule": tenon.optim.Linear(600), "threads": 1}
    generator, critic = (
        Trainer(g.model(), None, **settings),
        Trainer(d.model(), "binary_cross_entropy", **settings),
    )
    centre, real = np.array([3, -2], "f"), np.ones(64, "f")
    for _ in range(600):
        [fake] = generator.forward(rng.standard_normal((64, 2), "f"))
        critic.forward(centre + 0.5 * rng.standard_normal((64, 2), "f"))
        critic.backward(real)
        critic.forward(fake)
        critic.backward(1 - real)
        generator.backward(output_grads={"fake": critic.backward(real, wrt=["x"], accumulate=False)["x"]})
        for trainer in (generator, critic):
            trainer.update()
            trainer.zero_grad()
    [made] = run(generator.model, normal(2000, 2))
    np.testing.assert_allclose(made.mean(0), centre, atol=0.3)


def test_a_loop_that_repeats_its_passes_gets_the_gradients_through_time():
    g = Graph()
    drive = g("MatMul", g.input("x", ["batch", 3]), g.weight(3, 6, name="w"))
    memory = g("MatMul", g.input("h", ["batch", 6]), g.weight(6, 6, name="u"))
    g("Dropout", g("Tanh", g("Add", drive, memory)), 0.5, out="next")
    trainer, (w, u) = Trainer(g.model("next"), None, SGD(1.0)), (g.initializers[name] for name in "wu")
    xs, states, passes = normal(4, 5, 3), [np.zeros((5, 6), "f")], []
    for x in xs:
        states += trainer.forward({"x": x, "h": states[-1]})
        passes.append(trainer.passes)
    assert not np.array_equal(states[1] == 0, states[2] == 0)

    # The loss is half the sum of the squares of all states.
    carried, expected, dw, du = 0, 0, 0, 0
    for t in reversed(range(4)):
        [again] = trainer.forward({"x": xs[t], "h": states[t]}, repeat=passes[t])
        assert_close(again, states[t + 1], 1e-6)
        carried = trainer.backward(output_grads={"next": again + carried}, wrt=["h"])["h"]
        inner = (
            (states[t + 1] + expected)
            * 2
            * (states[t + 1] != 0)
            * (1 - np.tanh(xs[t] @ w + states[t] @ u) ** 2)
        )
        expected, dw, du = inner @ u.T, dw + xs[t].T @ inner, du + states[t].T @ inner
    trainer.update()
    assert trainer.passes == 4
    assert_close(carried, expected)
    assert_close(trainer.model.parameters()["w"], w - dw)
    assert_close(trainer.model.parameters()["u"], u - du)


def test_a_repeat_does_not_count_its_batch_again():
    trainer, pictures = Trainer(small_cnn().model()), normal(4, 3, 8, 8)
    trainer.forward(pictures)
    counted = initializers(trainer.model)
    for _ in range(2):
        trainer.forward(pictures, repeat=1)
        trainer.backward([0, 1, 2, 0])
    for name in ("bn.mean", "bn.var"):
        assert not np.array_equal(counted[name], small_cnn().initializers[name])
        np.testing.assert_array_equal(initializers(trainer.model)[name], counted[name])


@pytest.mark.parametrize(
    ("repeat", "message"), [(0, "no pass 0"), (2, "no pass 2"), (True, "number of a pass")]
)
def test_only_a_pass_that_ran_can_be_repeated(repeat, message):
    trainer = Trainer(dense().model())
    trainer.forward(normal(2, 4))
    with pytest.raises(tenon.Error, match=message):
        trainer.forward(normal(2, 4), repeat=repeat)
