"""NumPy's side of the exchange of tensors: the native module sees only names, shapes and bytes."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tenon._errors import Error

Array: TypeAlias = NDArray[Any]
Feeds: TypeAlias = Mapping[str, Any] | ArrayLike
Targets: TypeAlias = Mapping[str, ArrayLike] | ArrayLike


@functools.cache
def dtype_of(name: str) -> np.dtype[Any]:
    """NumPy's type for one of Tenon's."""
    if name == "string":
        return np.dtype(object)
    if name == "bool" or hasattr(np, name):
        return np.dtype(name)
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), name)
    except (ImportError, AttributeError):
        raise Error(f"NumPy has no {name}\n  help: pip install --upgrade ml_dtypes") from None
    return np.dtype(scalar)


@functools.lru_cache(maxsize=64)
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out afresh each time, which takes longer than running a small model."""
    return "string" if dtype.kind in "OSTU" else dtype.name


def take_apart(value: Any, wanted: str | None) -> tuple[str, tuple[int, ...], Array | list[str]]:
    """The type, shape and row-major elements of anything array-like."""
    array = np.asarray(value)
    if wanted is not None and not hasattr(value, "dtype"):
        array = _adopt(array, dtype_of(wanted))
    name = _name_of(array.dtype)
    if name == "string":
        return name, array.shape, [_as_text(item) for item in array.flat]
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return name, array.shape, _memory(np.ascontiguousarray(array))


def _adopt(array: Array, dtype: np.dtype[Any]) -> Array:
    """Plain numbers in the type that the model wants, unless that would do more than round a float."""
    if array.size == 0:
        return array.astype(dtype)
    if array.dtype.kind not in "biuf" or dtype.kind == "O":
        return array
    converted = array.astype(dtype)
    return converted if "float" in dtype.name or np.array_equal(converted, array) else array


def _as_text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode()
    if isinstance(item, str):
        return item
    raise Error(f"expected an array of numbers or of strings, but it holds a {type(item).__name__}")


def _memory(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def blank(name: str, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """A new array, and its bytes to be filled in."""
    array = np.empty(shape, dtype_of(name))
    return array, _memory(array)


def text(strings: list[str], shape: tuple[int, ...]) -> Array:
    """An array of strings, as ONNX's own tools make them."""
    return np.array(strings, dtype=object).reshape(shape)
