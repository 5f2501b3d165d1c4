"""A small job for `tenon train`, with batch norm, Dropout and augmentation, and ways to stop it."""

import subprocess
import time

import numpy as np
from PIL import Image

from support import Graph, command_line


def network(has_norm=True, width=8):
    g = Graph()
    x = g("Conv", g.input("x", ["batch", 3, 8, 8]), g.weight(width, 3, 3, 3, name="conv", scale=0.2))
    if has_norm:
        scale, variance = (g.constant(np.ones(width, "f")) for _ in range(2))
        x = g("Dropout", g("BatchNormalization", x, scale, g.weight(width), g.weight(width), variance), 0.2)
    else:
        # A convolution beside layer norm gets no batch norm restored.
        x = g("LayerNormalization", x, g.constant(np.ones(6, "f")))
    x = g("Flatten", g("Relu", x))
    g("Gemm", x, g.weight(36 * width, 3, name="fc", scale=0.05), g.weight(3, name="bias"), out="y")
    return g.model()


def write_job(folder, has_norm=True, counts=(40, 40, 40)):
    """It gives the words that start the command."""
    rng = np.random.default_rng(0)
    for label, count in enumerate(counts):
        (folder / f"data/{label}").mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(0, 240, (8, 8, 3), np.uint8) + np.uint8(15 * np.eye(3)[label])
            Image.fromarray(pixels).save(folder / f"data/{label}/{index}.png")
    network(has_norm).save(folder / "model.onnx")
    return ["train", folder / "model.onnx", "--data", folder / "data", "--threads", 1]


def start(*words, launcher=(), **options):
    line = [*launcher, *command_line(*words)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, status=0):
    """What it printed to standard error."""
    try:
        _, complaints = process.communicate(timeout=300)
    finally:
        process.kill()
    assert status is None or process.returncode == status, complaints
    return complaints


def await_change(path, process):
    """Waits until `path` has been written anew, or the process has ended."""

    def stamp():
        return path.stat().st_mtime_ns if path.exists() else None

    before = stamp()
    while stamp() == before and process.poll() is None:
        time.sleep(0.001)
