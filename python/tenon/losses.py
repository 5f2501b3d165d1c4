"""Losses that have settings. The others are chosen by name: see `Trainer`."""

import dataclasses as _dataclasses

import numpy.typing as _typing

from tenon._errors import guarded_init as _guarded_init

__all__ = ["CrossEntropy"]


@_guarded_init
@_dataclasses.dataclass(frozen=True, kw_only=True)
class CrossEntropy:
    """The loss for one class out of several. Its settings mean what PyTorch's do."""

    weight: _typing.ArrayLike | None = None
    """A weight for each class."""
    label_smoothing: float = 0.0
    """The share of each target that is spread over all classes."""
    ignore_index: int | None = -100
    """A target that counts for nothing, such as padding."""
