"""Checks `tenon.gradients` against finite differences along seeded directions.

A point counts only where the slopes to its left and right agree. That rules out kinks, jumps, poles and
rounding noise without looking at the gradient under test, so a wrong gradient can't hide behind them.
"""

from dataclasses import dataclass

import numpy as np

import tenon
from precision import is_float

DIRECTIONS = 2


@dataclass(frozen=True)
class Scale:
    step: float
    # How far the two slopes, and then the gradient, may be from the mean slope, as shares of its length.
    roughness: float
    tolerance: float
    # The rounding error of a slope, for outputs of size 1.
    noise: float


FINE = Scale(step=1e-6, roughness=3e-5, tolerance=1e-4, noise=1e-9)
# For a model that can't be made to compute in float64 throughout.
COARSE = Scale(step=3e-3, roughness=1e-2, tolerance=2e-2, noise=1e-5)


class Rough(AssertionError):
    """The model has no derivative at a point, or none that finite differences can see."""


def check_gradient(model, run, feeds, name, movable, scales, rng):
    """Checks the gradient of the input `name` at `feeds` or, failing that, at the first smooth point nearby.

    `run` maps feeds to the float outputs by name. Only the inputs named in `movable` are changed.
    """
    for scale in scales:
        for point in _points(feeds, name, movable, rng):
            try:
                slopes = [_slope(run, point, name, scale, rng) for _ in range(DIRECTIONS)]
            except Rough:
                continue
            return _compare(model, point, name, slopes, scale, rng)
    raise Rough("there is no point at which it is smooth")


def _points(feeds, name, movable, rng):
    def jitter(x):
        return np.where(np.abs(x) < 1e4, x, 1.0) + 0.03 * rng.standard_normal(x.shape)

    def moved(names, move):
        return feeds | {key: np.asarray(move(feeds[key]), feeds[key].dtype) for key in names}

    yield feeds
    yield moved([name], jitter)
    yield moved(movable, jitter)
    # Between them, these lie in the domain of every function.
    yield moved(movable, lambda x: rng.uniform(0.1, 0.9, x.shape))
    yield moved(movable, lambda x: rng.uniform(1.1, 1.9, x.shape))


def _slope(run, point, name, scale, rng):
    """A direction, the slope of each output along it, and the rounding error of their length."""
    x = point[name]
    direction = rng.standard_normal(x.shape) * np.isfinite(x)
    try:
        runs = [run(point | {name: np.asarray(x + t * scale.step * direction, x.dtype)}) for t in (-1, 0, 1)]
    except tenon.Error as error:
        raise Rough from error
    if len({tuple(y.shape for y in outputs.values()) for outputs in runs}) > 1:
        raise Rough
    left, middle, right = (_joined(outputs.values()) for outputs in runs)
    if not np.isfinite([left, middle, right]).all() or np.abs(middle).max(initial=0) > 1e6:
        raise Rough
    slope = (right - left) / (2 * scale.step)
    noise = scale.noise * (1 + np.linalg.norm(middle))
    if (
        np.linalg.norm(right - 2 * middle + left) / scale.step
        > scale.roughness * np.linalg.norm(slope) + noise
    ):
        raise Rough
    return direction, slope, noise, runs[1]


def _compare(model, point, name, slopes, scale, rng):
    outputs = slopes[0][-1]
    seeds = {key: np.asarray(rng.standard_normal(y.shape), y.dtype) for key, y in outputs.items()}
    gradient = tenon.gradients(model, point, seeds, [name])[name]
    assert (gradient.dtype, gradient.shape) == (point[name].dtype, point[name].shape), "it has another type"
    for direction, slope, noise, _ in slopes:
        claimed, measured = np.sum(gradient * direction), _joined(seeds.values()) @ slope
        allowed = scale.tolerance * np.linalg.norm(slope) + 3 * noise
        assert abs(claimed - measured) <= allowed, f"the gradient gives {claimed}, differences {measured}"


def _joined(arrays):
    return np.concatenate([np.ravel(array).astype(np.float64) for array in arrays])


def float_outputs(model, session):
    """A `run` for `check_gradient`. `session` gives the session to use each time."""
    names = [port.name for port in model.outputs]

    def run(feeds):
        return {name: y for name, y in zip(names, session().run(None, feeds), strict=True) if is_float(y)}

    return run
