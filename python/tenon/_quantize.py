"""The job behind `tenon quantize`."""

from __future__ import annotations

import logging
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tenon import _native
from tenon._arrays import Feeds
from tenon._errors import Error, expect, guarded, names
from tenon._model import Model, native
from tenon._recipes import Data
from tenon._sources import ImageOptions, Path, image_options, source, target_options
from tenon.data import Dataset

if TYPE_CHECKING:
    from typing_extensions import Unpack


@guarded
def quantize(
    model: Model,
    samples: Data | Iterable[Feeds] | Feeds,
    *,
    task: str | None = None,
    columns: str | Iterable[str] = (),
    ignore: int | str | None = None,
    count: int | None = None,
    calibration: str = "mse",
    max_drop: float | None = None,
    epochs: int = 0,
    keep_float: str | Iterable[str] = (),
    full_range: bool = False,
    seed: int = 0,
    report: Path | None = None,
    threads: int | None = None,
    device: str = "cpu",
    **image: Unpack[ImageOptions],
) -> Model:
    """Quantises a model to int8 QDQ, as `tenon quantize` does. What has no good integer form stays in float.

    A summary goes to the logger `tenon` as INFO, and is worked out only if that level is enabled.

    Args:
        model: The float model. It is not changed.
        samples: Batches of feeds or of `(feeds, targets)`, a `tenon.data.Dataset`, a path, or arrays with
            a row for each sample. What an iterator gives is kept in a temporary file, to be read again.
        task: As for `evaluate`, and so are `columns` and `ignore`.
        count: How many to calibrate on: by default 500 of a dataset, and all of your own batches.
        calibration: How an activation's range is chosen: `mse`, `minmax`, `percentile` or `kl`.
        max_drop: Leaves the fewest layers in float that keep the fall of top-1 within so many points;
            for labels or masks, of the mean AUROC or IoU.
        epochs: Fine-tunes through the quantisers. It needs targets, as `max_drop` does.
        keep_float: The layers that stay in float, by their names in the report.
        full_range: Lets weights reach ±127, not ±64. Other runtimes may then saturate on x86 without VNNI.
        seed: Decides which samples are drawn, and their order.
        report: An HTML file to write, with the error of each layer.
        threads: By default, one for each core.
        device: Where to compute: `cpu`, `gpu` or `gpu:N`.
        image: As for `finetune`.
    """
    logger = logging.getLogger("tenon")
    options = image_options(image) | {
        "count": count,
        "calibration": calibration,
        "max_drop": max_drop,
        "epochs": epochs,
        "keep_float": names(keep_float, "keep_float"),
        "full_range": full_range,
        "report": report,
        "measure": report is not None or logger.isEnabledFor(logging.INFO),
        "seed": seed,
        "threads": threads,
        "device": device,
    }
    options |= target_options(task, columns, None, ignore)
    with ExitStack() as files:
        quantized, summary = _native.quantize(native(model), *native_samples(samples, files), options)
    logger.info("%s", summary)
    return Model(quantized)


def native_samples(samples: Any, files: ExitStack) -> tuple[object, bool]:
    """The samples as the native module takes them, and whether they come with targets."""
    if isinstance(samples, str | os.PathLike | Dataset):
        return source(samples), True
    if isinstance(samples, np.ndarray | Mapping):
        return ({"x": samples} if isinstance(samples, np.ndarray) else dict(samples)), False
    expect(samples, Iterable, "samples", "batches of feeds, a dataset or a path")
    if isinstance(samples, Iterator):
        samples = _Replay(samples, files.enter_context(tempfile.TemporaryFile()))
    for first in samples:
        # A list is a pair, as PyTorch's loaders give them, unless it is an array that is spelt out.
        is_pair = isinstance(first, tuple | list) and len(first) == 2
        return samples, is_pair and (isinstance(first[0], Mapping) or hasattr(first[0], "shape"))
    raise Error("there are no samples to calibrate on\n  help: give a few hundred")


class _Replay:
    """Gives an iterator's items again and again, without holding them in memory."""

    def __init__(self, items: Iterator[object], file: IO[bytes]) -> None:
        self._items, self._file = items, file

    def __iter__(self) -> Iterator[object]:
        position, end = 0, object()
        while True:
            if position == self._file.seek(0, os.SEEK_END):
                if (item := next(self._items, end)) is end:
                    return
                pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.seek(position)
            item, position = pickle.load(self._file), self._file.tell()
            yield item
