"""Generated pictures of coloured shapes, which the other examples learn from."""

import numpy as np
from numpy.typing import NDArray

COLOURS = {"red": (1.0, 0.1, 0.1), "green": (0.1, 1.0, 0.1), "blue": (0.2, 0.3, 1.0)}
SHAPES = ("square", "circle", "triangle")


def draw(
    picture: NDArray[np.float32], colour: str, shape: str, centre: tuple[float, float], radius: float
) -> NDArray[np.bool_]:
    """Paints a shape on `[3, size, size]`, and gives its mask. Places and lengths are shares of the size."""
    size = picture.shape[-1]
    rows, columns = (np.mgrid[:size, :size] + 0.5) / size
    x, y = (columns - centre[0]) / radius, (rows - centre[1]) / radius
    masks = {
        "square": np.maximum(abs(x), abs(y)) < 1,
        "circle": x * x + y * y < 1,
        "triangle": (y < 1) & (2 * abs(x) < y + 1),
    }
    mask: NDArray[np.bool_] = masks[shape]
    picture[:, mask] = np.array(COLOURS[colour])[:, None]
    return mask


def scene(rng: np.random.Generator, size: int) -> tuple[NDArray[np.float32], str, NDArray[np.int64]]:
    """Two shapes side by side on noise: the picture, its caption, and each pixel's shape (0 for none)."""
    picture = rng.uniform(0, 0.2, (3, size, size)).astype(np.float32)
    labels, names = np.zeros((size, size), np.int64), []
    for middle in (0.25, 0.75):
        colour, shape = str(rng.choice(list(COLOURS))), str(rng.choice(SHAPES))
        centre = (middle + rng.uniform(-0.04, 0.04), rng.uniform(0.3, 0.7))
        labels[draw(picture, colour, shape, centre, rng.uniform(0.14, 0.2))] = 1 + SHAPES.index(shape)
        names.append(f"{colour} {shape}")
    return picture, " left of ".join(names), labels
