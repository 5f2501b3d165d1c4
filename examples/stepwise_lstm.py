"""Drives an LSTM with attention one step at a time, with explicit states, and trains it by hand.

The model is a single step. The loop is Python's, so it could decide anything between two steps. On the way
back, each step's forward pass is repeated, and the gradients of its states are handed to the step before.
The task is to write a sequence of digits backwards.
"""

import argparse

import numpy as np
from numpy.typing import NDArray

import tenon
from tenon import nn

DIGITS, START, LENGTH, UNITS = 10, 10, 5, 48
STATES = ("h", "c")


def one_step() -> tenon.Model:
    source, previous = (
        nn.input("source", ["batch", LENGTH], "int64"),
        nn.input("previous", ["batch"], "int64"),
    )
    h, c = (nn.input(name, ["batch", UNITS]) for name in STATES)
    places = nn.Embedding(LENGTH, UNITS)(nn.constant(np.arange(LENGTH)))
    context = nn.Attention(heads=2)(h, nn.Embedding(DIGITS, UNITS)(source) + places)
    # An LSTM takes one input, so what it is to see is joined first.
    joined = nn.concat([nn.Embedding(DIGITS + 1, 16)(previous), context])
    output, (next_h, next_c) = nn.LSTM(UNITS)(joined, state=(h, c))
    scores = nn.Dense(DIGITS)(nn.concat([output, context]))
    return nn.model([source, previous, h, c], {"scores": scores, "next_h": next_h, "next_c": next_c})


def train_on(trainer: tenon.Trainer, source: NDArray[np.int64]) -> float:
    """Back-propagation through time on one batch. It gives the share of digits that were right."""
    targets = source[:, ::-1]
    previous = nn.shift_right(targets, START)
    state = {name: np.zeros((len(source), UNITS), np.float32) for name in STATES}
    history, right = [], 0.0
    for step in range(LENGTH):
        history.append({"source": source, "previous": previous[:, step], **state})
        scores, *following = trainer.forward(history[step])
        state = dict(zip(STATES, following, strict=True))
        right += float(np.mean(scores.argmax(-1) == targets[:, step])) / LENGTH

    trainer.zero_grad()
    later = {name: np.zeros_like(value) for name, value in state.items()}
    for step in reversed(range(LENGTH)):
        trainer.forward(history[step])
        later = trainer.backward(
            targets[:, step], {f"next_{name}": later[name] for name in STATES}, wrt=STATES
        )
    trainer.update()
    return right


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args(arguments)

    trainer, rng, right = (
        tenon.Trainer(one_step(), optimizer=tenon.optim.Adam(5e-3)),
        np.random.default_rng(0),
        0.0,
    )
    for step in range(1, options.steps + 1):
        right = train_on(trainer, rng.integers(DIGITS, size=(64, LENGTH)))
        if step % 50 == 0:
            print(f"step {step}: {right:.1%} of the digits are right")
    return right


if __name__ == "__main__":
    main()
