"""What `fit`, `finetune` and `evaluate` share: their data, its targets and their picture options."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

import numpy as np

from tenon import _native
from tenon._errors import Error, expect, names

Path: TypeAlias = str | os.PathLike[str]


class ImageOptions(TypedDict, total=False):
    """How pictures are prepared. What is given overrides the model's metadata."""

    size: int | tuple[int, int] | str | None
    preprocess: str | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    bgr: bool
    resize: str | None


def image_options(given: ImageOptions) -> dict[str, object]:
    """The options as the native module takes them."""
    options: dict[str, Any] = dict(given)
    for name in options.keys() - ImageOptions.__annotations__.keys():
        raise Error(f"there is no option `{name}`")
    if (size := options.get("size")) is not None:
        is_pair = not isinstance(size, str | numbers.Integral) and isinstance(size, Iterable)
        options["size"] = "x".join(map(str, size)) if is_pair else str(size)
    for name in ("mean", "std"):
        if options.get(name) is not None:
            options[name] = np.ravel(options[name]).tolist()
    return options


def target_options(
    task: str | None, columns: str | Iterable[str], group_by: str | None, ignore: int | str | None
) -> dict[str, object]:
    """How targets are read, as the native module takes it."""
    value = None if ignore is None else str(ignore)
    return {"task": task, "columns": names(columns, "columns"), "group_by": group_by, "ignore": value}


def source(data: object, argument: str = "data") -> object:
    """A path, a native dataset, or batches that can be iterated again and again."""
    if isinstance(data, str | os.PathLike):
        return os.fsdecode(data)
    if isinstance(dataset := getattr(data, "_native", None), _native.Dataset):
        return dataset
    expect(data, Iterable, argument, "a path, a dataset or batches")
    if isinstance(data, Iterator | Mapping | np.ndarray):
        raise Error(
            f"`{argument}` is of type {type(data).__name__}, which can't give batches again and again\n"
            "  help: give a list of (feeds, targets), or an object whose __iter__ starts afresh"
        )
    return data
