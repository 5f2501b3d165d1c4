"""The readers behind the command's `--data`, with their augmentation and class names."""

from __future__ import annotations

import os as _os
import typing as _typing
from collections.abc import Iterable, Iterator

from tenon import _native
from tenon._arrays import Array
from tenon._errors import expect, guarded
from tenon._model import Model, native
from tenon._sources import ImageOptions, Path, image_options, target_options

if _typing.TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Dataset"]


class Dataset:
    """Pictures, texts or arrays, with a target for each. Pictures are decoded only as batches need them.

    Args:
        path: A folder of class folders, a folder with `images` and `masks`, a folder of `train`, `val` and
            `test` folders, a CSV of paths or texts and labels, an `.npz`, or CIFAR's or MNIST's files.
        part: `train`, `val` or `test`. It is needed only where the data has several.
        task: As for `tenon.finetune`, and so are `columns`, `group_by` and `ignore`.
    """

    @guarded
    def __init__(
        self,
        path: Path,
        part: str | None = None,
        *,
        task: str | None = None,
        columns: str | Iterable[str] = (),
        group_by: str | None = None,
        ignore: int | str | None = None,
    ) -> None:
        expect(path, (str, _os.PathLike), "path", "a path")
        self._native = _native.Dataset(
            _os.fsdecode(path), part, target_options(task, columns, group_by, ignore)
        )

    @classmethod
    def _of(cls, dataset: _native.Dataset) -> Dataset:
        made = cls.__new__(cls)
        made._native = dataset
        return made

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of their labels; none when the targets are not classes."""
        return self._native.classes()

    @property
    def names(self) -> list[str]:
        """The names of its classes, labels or numbers, in the order that its targets have."""
        return self._native.names()

    @property
    def task(self) -> str | None:
        """What its targets are. That of bare arrays depends on the model."""
        return self._native.task()

    @property
    def labels(self) -> list[int]:
        """Each sample's class, as a position in `classes`."""
        return self._native.labels()

    @guarded
    def split(self, fraction: float, seed: int = 0) -> tuple[Dataset, Dataset]:
        """Holds out about `fraction` of each class, in whole groups. It gives the rest, then that part."""
        rest, held = self._native.split(fraction, seed)
        return self._of(rest), self._of(held)

    @guarded
    def sample(self, count: int, seed: int = 0) -> Dataset:
        """At most `count` samples, drawn evenly across the classes."""
        return self._of(self._native.sample(count, seed))

    @guarded
    def batches(
        self,
        model: Model,
        batch_size: int = 32,
        *,
        shuffle: bool = False,
        augment: str = "none",
        drop_last: bool = False,
        seed: int = 0,
        **image: Unpack[ImageOptions],
    ) -> _Batches:
        """`(feeds, targets)` for a loop of your own, with pictures or texts prepared for `model`.

        Each pass over the result is a new epoch, with its own order and augmentation. `augment` is `none`,
        `flip`, `crop` or `flip,crop`. `image` takes the picture options of `tenon.finetune`.
        """
        options = {"batch_size": batch_size, "shuffle": shuffle, "augment": augment, "drop_last": drop_last}
        return _Batches(self._native.loader(native(model), image_options(image) | options | {"seed": seed}))

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        targets = f"in {len(self.classes)} classes" if self.classes else f"for {self.task or 'any task'}"
        return f"<tenon.data.Dataset of {len(self)} samples {targets}>"


class _Batches:
    """A dataset's batches, made ahead of time on other threads."""

    def __init__(self, loader: _native.Loader) -> None:
        self._loader, self._epochs = loader, 0

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[tuple[Array | dict[str, Array], Array]]:
        self._epochs += 1
        return iter(guarded(self._loader.epoch(self._epochs - 1).next), None)
