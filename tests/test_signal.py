"""Fourier transforms against NumPy, and what goes with them against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

from one_node import Row, one_of_each
from support import normal


def by_numpy(transform, length):
    def oracle(x):
        y = transform(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0], length, axis=1)
        return np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1).astype("f")

    return oracle


def transforms():
    kinds = [
        (np.fft.fft, 1, 0, 0),
        (np.fft.fft, 2, 0, 0),
        (np.fft.ifft, 2, 1, 0),
        (np.fft.rfft, 1, 0, 1),
        (np.fft.irfft, 2, 1, 1),
    ]
    # One product, several, a prime, and twice a prime.
    for (transform, parts, inverse, onesided), length in product(kinds, [1, 7, 12, 1024, 521, 1042]):
        x, oracle = normal(2, max(length - 2, 9), 2, parts), by_numpy(transform, length)
        yield Row("DFT@17", x, length, inverse=inverse, onesided=onesided, oracle=oracle)
    yield Row("DFT@20", normal(3, 5, 2, 2), None, -3, oracle=by_numpy(np.fft.fft, 5))
    for step, length, onesided in [(4, 16, 1), (3, 10, 0), (160, 400, 1), (256, 1024, 1), (9, 4, 1)]:
        yield Row("STFT@17", normal(2, 3 * length + 5, 1), step, normal(length), length, onesided=onesided)
    yield Row("STFT@17", normal(2, 40, 2), 5, None, 8, onesided=0, oracle="reference")


TRANSFORMS = list(transforms())
TABLES = [
    *(
        Row(f"{name}Window@17", 11, periodic=flag)
        for name, flag in product(["Hann", "Hamming", "Blackman"], [0, 1])
    ),
    Row("MelWeightMatrix@17", 80, 400, 16000, 0.0, 8000.0),
    Row("MelWeightMatrix@17", 20, 511, 22050, 60.0, 7600.0, output_datatype=11),
]


@pytest.mark.parametrize("row", TRANSFORMS + TABLES, ids=str)
def test_result(row):
    row.check()


@pytest.mark.parametrize("row", TRANSFORMS[::4] + TRANSFORMS[-3:], ids=str)
def test_gradients(row):
    row.check_gradients()


@pytest.mark.parametrize("row", one_of_each(TRANSFORMS + TABLES), ids=str)
def test_a_damaged_node_never_crashes(row):
    row.check_damaged()


@pytest.mark.parametrize("length", [480_000, 65_537])
def test_a_long_signal_needs_no_square_matrix(length):
    Row("DFT@17", normal(1, length, 1), oracle=by_numpy(np.fft.fft, length)).check(share=1e-5)
