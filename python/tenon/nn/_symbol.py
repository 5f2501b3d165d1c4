"""Symbolic values."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tenon import _native
from tenon._arrays import dtype_of
from tenon._errors import Error, guarded

Axes: TypeAlias = int | Sequence[int] | None
Operand: TypeAlias = "Symbol | ArrayLike"
_Index: TypeAlias = int | slice | EllipsisType | None

_FAR = 2**63 - 1


class Symbol:
    """A tensor of a model that is being built, from `nn.input` or from a layer.

    Arithmetic, comparisons, `@` and plain indexing work as in NumPy. Axes count the batch.
    """

    __module__ = "tenon.nn"
    # NumPy leaves `array * symbol` to this class.
    __array_ufunc__ = None

    def __init__(self, native: _native.Symbol, /) -> None:
        if not isinstance(native, _native.Symbol):
            raise Error("a Symbol is not made directly\n  help: call nn.input or nn.constant")
        self._native = native

    @property
    def shape(self) -> list[int | str | None]:
        """For each axis, a size, the name of a free size, or `None` for another that is free."""
        return self._native.shape()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return dtype_of(self._native.dtype())

    def named(self, name: str) -> Symbol:
        """The same value under a name, at which the model can be cut or read later."""
        return apply(self, "named", name)

    @guarded
    def astype(self, dtype: DTypeLike) -> Symbol:
        """The same values in another type."""
        return apply(self, "cast", np.dtype(dtype).name)

    def reshape(self, *shape: int | Sequence[int]) -> Symbol:
        """A 0 keeps that axis's size, free or not, and one -1 takes what is left."""
        return apply(self, "reshape", _spread(shape))

    def flatten(self) -> Symbol:
        """`[batch, everything else]`."""
        return apply(self, "flatten")

    def transpose(self, *order: int | Sequence[int]) -> Symbol:
        """Axis `i` of the result is axis `order[i]` of this."""
        return apply(self, "transpose", _spread(order))

    def unsqueeze(self, axis: int) -> Symbol:
        """Inserts an axis of size 1."""
        return apply(self, "unsqueeze", axis)

    def squeeze(self, axis: int) -> Symbol:
        """Removes an axis of size 1."""
        return apply(self, "squeeze", axis)

    def repeat_for(self, sequence: Symbol) -> Symbol:
        """From `[batch, ...]` to `[batch, time, ...]`: the same at each step of `sequence`."""
        return apply(self, "repeat_for", native(sequence))

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Symbol:
        """The sum along some axes; by default, all."""
        return apply(self, "sum", listed(axis), keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Symbol:
        """The mean along some axes; by default, all."""
        return apply(self, "mean", listed(axis), keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Symbol:
        """The largest along some axes; by default, all."""
        return apply(self, "max", listed(axis), keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Symbol:
        """The smallest along some axes; by default, all."""
        return apply(self, "min", listed(axis), keepdims)

    def argmax(self, axis: int = -1) -> Symbol:
        """The position of the largest along an axis."""
        return apply(self, "argmax", axis)

    @guarded
    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> Symbol:
        parts = index if isinstance(index, tuple) else (index,)
        result, axis = self, 0
        for part in parts:
            if part is ...:
                axis += len(self.shape) - sum(other is not None and other is not ... for other in parts)
            elif part is None:
                result, axis = result.unsqueeze(axis), axis + 1
            elif isinstance(part, slice):
                result, axis = _sliced(result, axis, part), axis + 1
            else:
                result = apply(result, "select", axis, operator.index(part))
        return result

    @guarded
    def _with(self, method: str, other: Operand, *, swapped: bool = False) -> Symbol:
        if isinstance(other, int | float) and not swapped:
            return apply(self, method, other)
        if not isinstance(other, Symbol):
            other = Symbol(_native.Symbol.constant(np.asarray(other).tolist(), self._native.dtype()))
        return apply(other, method, self._native) if swapped else apply(self, method, other._native)

    def __add__(self, other: Operand) -> Symbol:
        return self._with("add", other)

    def __sub__(self, other: Operand) -> Symbol:
        return self._with("sub", other)

    def __mul__(self, other: Operand) -> Symbol:
        return self._with("mul", other)

    def __truediv__(self, other: Operand) -> Symbol:
        return self._with("div", other)

    def __pow__(self, other: Operand) -> Symbol:
        return self._with("pow", other)

    def __matmul__(self, other: Operand) -> Symbol:
        return self._with("matmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Symbol:
        return self._with("sub", other, swapped=True)

    def __rtruediv__(self, other: Operand) -> Symbol:
        return self._with("div", other, swapped=True)

    def __rmatmul__(self, other: Operand) -> Symbol:
        return self._with("matmul", other, swapped=True)

    def __neg__(self) -> Symbol:
        return apply(self, "neg")

    def __invert__(self) -> Symbol:
        return apply(self, "not")

    def __lt__(self, other: Operand) -> Symbol:
        return self._with("less", other)

    def __gt__(self, other: Operand) -> Symbol:
        return self._with("greater", other)

    def __le__(self, other: Operand) -> Symbol:
        return self._with("less_or_equal", other)

    def __ge__(self, other: Operand) -> Symbol:
        return self._with("greater_or_equal", other)

    def __eq__(self, other: Operand) -> Symbol:  # type: ignore[override]
        return self._with("equal", other)

    def __ne__(self, other: Operand) -> Symbol:  # type: ignore[override]
        return ~(self == other)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise Error('a symbol has no value yet, so it is neither true nor false\n  help: use nn.op("Where")')

    def __iter__(self) -> NoReturn:
        raise Error(f"{self!r} is one value, not several\n  help: index it, as in x[:, 0]")

    def __repr__(self) -> str:
        return f"<tenon.nn.Symbol {self._native}>"


def native(x: object, who: str = "it") -> _native.Symbol:
    """What is behind an argument that must be one symbol."""
    if isinstance(x, Symbol):
        return x._native
    if isinstance(x, tuple) and len(x) == 2 and isinstance(x[1], tuple):
        raise Error(
            f"{who} got a recurrent layer's output with its state\n  help: unpack them: y, state = lstm(x)"
        )
    if isinstance(x, list | tuple):
        raise Error(f"{who} takes one input, but got {len(x)}\n  help: join them with nn.concat first")
    raise Error(
        f"{who} takes a symbol, but got a {type(x).__name__}\n  help: start from nn.input or nn.constant"
    )


@guarded
def apply(x: Symbol, method: str, *arguments: object) -> Symbol:
    """Calls a method of the Rust symbol."""
    return Symbol(native(x, method).apply(method, *arguments))


def listed(values: Axes) -> list[int]:
    """One number or several, as a list."""
    if values is None:
        return []
    return list(values) if isinstance(values, Sequence) else [values]


def _spread(values: tuple[int | Sequence[int], ...]) -> list[int]:
    return [number for value in values for number in listed(value)]


def _sliced(x: Symbol, axis: int, part: slice) -> Symbol:
    if part == slice(None):
        return x
    step = 1 if part.step is None else part.step
    start, stop = (0, _FAR) if step > 0 else (-1, -_FAR)
    return apply(
        x,
        "slice",
        axis,
        start if part.start is None else part.start,
        stop if part.stop is None else part.stop,
        step,
    )
