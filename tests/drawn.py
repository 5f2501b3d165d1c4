"""Generated pictures whose tags, numbers and masks are known, and a program that has only ONNX Runtime."""

import json

import numpy as np
from PIL import Image, ImageDraw

from support import run_onnxruntime

SHAPES = ["disc", "square", "triangle"]
PALETTE = [0, 0, 0, 200, 30, 30, 30, 200, 30, 30, 30, 200]


def clutter(rng, size):
    """Smooth blotches, crossed by lines of any colour."""
    blotches = Image.fromarray(rng.integers(40, 215, (4, 4, 3), np.uint8))
    picture = blotches.resize((size, size), Image.Resampling.BICUBIC)
    for _ in range(12):
        ends, colour = rng.uniform(0, size, 4).tolist(), tuple(rng.integers(0, 256, 3).tolist())
        ImageDraw.Draw(picture).line(ends, colour, int(rng.integers(1, 3)))
    return picture


def draw(image, shape, x, y, radius, fill):
    pen = ImageDraw.Draw(image)
    if shape == "disc":
        pen.circle((x, y), radius, fill)
    else:
        pen.regular_polygon((x, y, radius), 4 if shape == "square" else 3, fill=fill)


def scene(rng, size, count):
    """A picture of so many shapes in any colours, its palette mask, and the last one's radius."""
    picture, mask = clutter(rng, size), Image.new("P", (size, size))
    mask.putpalette(PALETTE)
    for _ in range(count):
        kind, radius = int(rng.integers(3)), rng.uniform(size / 8, size / 3.5)
        x, y = rng.uniform(radius, size - radius, 2)
        colour = np.where(rng.permutation([0, 1, rng.integers(2)]), 255, 0) ^ rng.integers(0, 50, 3)
        draw(picture, SHAPES[kind], x, y, radius, tuple(colour.tolist()))
        draw(mask, SHAPES[kind], x, y, radius, kind + 1)
    return picture, mask, radius


def outside(model, paths):
    """The first output for pictures of the model's own size, prepared only by what its metadata says."""
    mean, std = (np.float32(json.loads(model.metadata[f"tenon.image.{key}"])) for key in ("mean", "std"))
    pixels = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    feeds = {model.inputs[0].name: ((pixels - mean) / std).transpose(0, 3, 1, 2)}
    return run_onnxruntime(model.to_bytes(), feeds)[0]


def auroc(scores, holds):
    """The share of the pairs of a yes and a no that are in the right order."""
    gaps = scores[holds][:, None] - scores[~holds]
    return np.mean((gaps > 0) + (gaps == 0) / 2)


def mean_iou(found, truth):
    kept = truth != 255
    found, truth = found[kept], truth[kept]
    classes = np.union1d(found, truth)
    return np.mean(
        [((found == c) & (truth == c)).sum() / ((found == c) | (truth == c)).sum() for c in classes]
    )
