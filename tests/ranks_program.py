"""What each rank does for `test_ranks.py`. It compares with a trainer of its own that gets whole batches."""

import sys

import numpy as np
import pytest
from mpi4py import MPI

import tenon
from runs import network
from support import Graph, assert_close, normal

COMM = MPI.COMM_WORLD
OWN = slice(COMM.rank, None, COMM.size)


def pair(model, **options):
    """The ranks start from different weights, of which rank 0's count."""
    own = model.with_parameters({name: value + COMM.rank for name, value in model.parameters().items()})
    alone = {key: value for key, value in options.items() if key != "half_gradients"}
    return tenon.Trainer(own, threads=1, comm=COMM, **options), tenon.Trainer(model, threads=1, **alone)


def check(shared, alone, share=1e-4):
    assert len(set(COMM.allgather(shared.model.to_bytes()))) == 1
    weights = shared.model.parameters()
    for name, expected in alone.model.parameters().items():
        assert_close(weights[name], expected, share, what=name)


def batches():
    """The last leaves all ranks but one with nothing."""
    for seed, rows in enumerate([12, 7, 12, 5, 1]):
        yield normal(rows, 3, 8, 8, seed=seed), np.random.default_rng(seed).integers(3, size=rows)


def steps(model=None, share=1e-4, **options):
    shared, alone = pair(model or network(False), **options)
    for x, y in batches():
        assert shared.step(x[OWN], y[OWN]) == pytest.approx(alone.step(x, y), rel=share)
    check(shared, alone, share)


def many_buckets():
    g = Graph()
    x = g("Flatten", g.input("x", ["batch", 3, 8, 8]))
    for shape in [(192, 6000), (6000, 200), (200, 6000), (6000, 3)]:
        x = g("MatMul", g("Tanh", x), g.weight(*shape, scale=shape[0] ** -0.5))
    return g.model()


def by_hand():
    shared, alone = pair(network(False))
    for x, y in list(batches())[:-1]:
        for trainer, rows in [(shared, OWN), (alone, slice(None))]:
            trainer.zero_grad()
            trainer.forward(x[rows])
            trainer.backward(y[rows])
            trainer.update()
    check(shared, alone)


def fit(path):
    shared, alone = pair(network(False), seed=3)
    own, expected = (trainer.fit(path, epochs=2, batch_size=10) for trainer in (shared, alone))
    assert [epoch["loss"] for epoch in own] == pytest.approx([epoch["loss"] for epoch in expected], rel=1e-4)
    check(shared, alone)
    stop = [lambda trainer, step: COMM.rank == 1 and step["step"] == 2 and trainer.stop()]
    before = shared.passes
    shared.fit(path, epochs=2, batch_size=10, step_callbacks=stop)
    assert shared.passes == before + 2


def batch_norm():
    shared, _ = pair(network())
    for x, y in batches():
        shared.step(x[OWN], y[OWN])
    assert len(set(COMM.allgather(shared.model.to_bytes()))) == 1


def failures():
    shared, alone = pair(network(False))
    x, y = next(batches())
    with pytest.raises(tenon.Error, match="a target is 9" if COMM.rank == 1 else "rank 1 has failed"):
        shared.step(x, y * 0 + 9 * (COMM.rank == 1))
    with pytest.raises(tenon.Error, match="the loss is NaN" if COMM.rank == 0 else "rank 0 has failed"):
        shared.step(x * (np.nan if COMM.rank == 0 else 1), y)
    check(shared, alone, 0)
    with pytest.raises(tenon.Error, match="rank 1 has other weights"):
        tenon.Trainer(network(width=4 + COMM.rank), comm=COMM)


if __name__ == "__main__":
    steps()
    steps(many_buckets(), memory="low")
    steps(optimizer=tenon.optim.AdamW(1e-3), clip_norm=0.5, freeze="bias")
    steps(loss=tenon.losses.CrossEntropy(weight=[1, 5, 2], ignore_index=0))
    steps(share=1e-2, half_gradients=True)
    by_hand()
    fit(sys.argv[1])
    batch_norm()
    failures()
    print("rank", COMM.rank, "is done")
