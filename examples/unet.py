"""Builds a U-Net that takes pictures of any size, and trains it to say which shape each pixel belongs to."""

import argparse

import numpy as np
from numpy.typing import NDArray

import tenon
from shapes import SHAPES, scene
from tenon import nn


def block(x: nn.Symbol, filters: int) -> nn.Symbol:
    for _ in range(2):
        x = nn.relu(nn.BatchNorm()(nn.Conv(filters, 3, bias=False)(x)))
    return x


def unet(classes: int, widths: tuple[int, ...] = (8, 16, 32)) -> tenon.Model:
    x = image = nn.input("image", ["batch", 3, "height", "width"])
    skips = []
    for filters in widths[:-1]:
        skips.append(block(x, filters))
        x = nn.max_pool(skips[-1])
    x = block(x, widths[-1])
    for filters in reversed(widths[:-1]):
        x = block(nn.concat([nn.ConvTranspose(filters, 2, stride=2)(x), skips.pop()], axis=1), filters)
    return nn.model(image, {"scores": nn.Conv(classes, 1)(x)})


def batch(rng: np.random.Generator, count: int, size: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    pictures, _, labels = zip(*(scene(rng, size) for _ in range(count)), strict=True)
    return np.stack(pictures), np.stack(labels)


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=32, help="a multiple of 4")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", default="unet.onnx")
    options = parser.parse_args(arguments)

    rng, classes = np.random.default_rng(0), 1 + len(SHAPES)
    trainer = tenon.Trainer(unet(classes), optimizer=tenon.optim.Adam(5e-3))
    for step in range(options.steps):
        loss = trainer.step(*batch(rng, 16, options.size))
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.3f}")
    trainer.model.save(options.out)

    pictures, labels = batch(rng, 100, options.size)
    found = tenon.Session(trainer.model).run(None, pictures)[0].argmax(axis=1)
    overlaps = [
        np.sum((found == c) & (labels == c)) / np.sum((found == c) | (labels == c)) for c in range(classes)
    ]
    print(f"mean IoU on unseen pictures: {np.mean(overlaps):.3f}")
    return float(np.mean(overlaps))


if __name__ == "__main__":
    main()
