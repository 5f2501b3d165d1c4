"""Models: reading, describing, editing and writing them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tenon import _native
from tenon._arrays import Array, dtype_of
from tenon._errors import Error, expect, guarded

Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Port:
    """An input or an output, as the model declares it."""

    name: str
    _type: str
    _dtype: str | None
    shape: list[int | str | None] | None
    """For each axis, a size, a name or `None`. It is `None` itself where not even the rank is declared."""

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of a tensor's elements; `None` for a sequence, a map or an optional."""
        return None if self._dtype is None else dtype_of(self._dtype)

    def __repr__(self) -> str:
        return f"<{self.name}: {self._type}>"


class Model:
    """An ONNX graph with its weights, from `tenon.load`. It never changes: edits return a new one."""

    __module__ = "tenon"

    @guarded
    def __init__(self, native: _native.Model, /) -> None:
        if not isinstance(native, _native.Model):
            raise Error("a Model is not made directly\n  help: call tenon.load")
        self._native = native

    @property
    def inputs(self) -> list[Port]:
        """What has to be fed."""
        return [Port(*fields) for fields in self._native.inputs()]

    @property
    def outputs(self) -> list[Port]:
        """What it gives."""
        return [Port(*fields) for fields in self._native.outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of its `metadata_props`."""
        return dict(self._native.metadata())

    @guarded
    def parameters(self) -> dict[str, Array]:
        """A copy of each weight that training would change, by name."""
        return self._native.parameters()

    @guarded
    def save(self, path: Path) -> None:
        """Writes it atomically. Above 2 GiB, the weights go to `<path>.data`."""
        expect(path, (str, os.PathLike), "path", "a path")
        self._native.save(os.fsdecode(path))

    @guarded
    def to_bytes(self) -> bytes:
        """The contents of its `.onnx` file."""
        return self._native.to_bytes()

    def __reduce__(self) -> tuple[object, ...]:
        return load, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<tenon.Model {self.inputs} -> {self.outputs}>"


@guarded
def load(source: Path | bytes | bytearray | memoryview) -> Model:
    """Reads a model from the path of an `.onnx` file, or from such a file's contents."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_native.Model.from_bytes(bytes(source)))
    expect(source, (str, os.PathLike), "source", "a path or bytes")
    return Model(_native.Model.load(os.fsdecode(source)))


def native(model: Model) -> _native.Model:
    """What is behind an argument that must be a model."""
    expect(model, Model, "model", "a Model from tenon.load")
    return model._native
