"""The layers that have weights. A layer that is called twice shares them.

A layer's weights are `<name>.weight`, `<name>.bias` and so on. Nameless ones are numbered in each model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tenon import _native
from tenon._arrays import Array
from tenon._errors import Error, guarded, guarded_init
from tenon.nn._functions import Padding, Sizes, amounts
from tenon.nn._symbol import Symbol, listed, native


@guarded_init
@dataclass(frozen=True)
class Normal:
    """Starts a weight from a normal distribution."""

    mean: float = 0.0
    std: float = 1.0


@guarded_init
@dataclass(frozen=True)
class Uniform:
    """Starts a weight from a uniform distribution."""

    low: float = 0.0
    high: float = 1.0


Init: TypeAlias = "str | Normal | Uniform | float | Array | None"
"""`glorot_uniform`, `glorot_normal`, `he_uniform`, `he_normal`, a distribution, one value, or all of them."""


def _init(init: Init) -> object:
    if isinstance(init, Normal | Uniform):
        return (type(init).__name__.lower(), *vars(init).values())
    if isinstance(init, str):
        return (init, 0.0, 1.0)
    return ("constant", init, 0.0) if isinstance(init, int | float) else init


class _Layer:
    def __init__(self, kind: str, name: str | None, init: Init = None, **options: object) -> None:
        self._native = _native.Layer(kind, options | {"name": name, "init": _init(init)})
        self._label = f"layer {kind}" if name is None else f"layer `{name}` ({kind})"

    def _call(
        self, inputs: Sequence[object], others: Sequence[Symbol] = (), mask: Symbol | None = None
    ) -> list[Symbol]:
        x = native(inputs[0] if len(inputs) == 1 else list(inputs), self._label)
        rest = [native(other, self._label) for other in others]
        made = self._native.call(x, rest, None if mask is None else native(mask, self._label))
        return [Symbol(output) for output in made]

    def __repr__(self) -> str:
        return f"<tenon.nn {self._label}>"


class _Simple(_Layer):
    @guarded
    def __call__(self, x: Symbol, *extra: Symbol) -> Symbol:
        return self._call((x, *extra))[0]


class Dense(_Simple):
    """`x @ weight.T + bias` along the last axis. The weight starts from Glorot's uniform."""

    @guarded
    def __init__(self, units: int, *, bias: bool = True, init: Init = None, name: str | None = None) -> None:
        super().__init__("Dense", name, init, size=units, bias=bias)


class Embedding(_Simple):
    """A vector of `width` for each of `count` indices. The index `padding` gives zeros and never learns."""

    @guarded
    def __init__(
        self,
        count: int,
        width: int,
        *,
        padding: int | None = None,
        init: Init = None,
        name: str | None = None,
    ) -> None:
        super().__init__("Embedding", name, init, size=count, width=width, padding=padding)


class Conv(_Simple):
    """A convolution of `[batch, channels, ...]`, over as many axes as follow. One number stands for all axes.

    With `"same"` padding, the output is the input over the stride, rounded up. The weight starts from He's
    normal.
    """

    _kind = "Conv"

    @guarded
    def __init__(
        self,
        filters: int,
        kernel: Sizes,
        *,
        stride: Sizes = 1,
        padding: Padding = "same",
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        init: Init = None,
        name: str | None = None,
    ) -> None:
        window = {"kernel": listed(kernel), "stride": listed(stride), "dilation": listed(dilation)}
        super().__init__(
            self._kind, name, init, size=filters, padding=amounts(padding), groups=groups, bias=bias, **window
        )


class ConvTranspose(Conv):
    """A transposed convolution. With `"same"` padding, the output is the input times the stride."""

    _kind = "ConvTranspose"


class BatchNorm(_Simple):
    """Normalises each channel of `[batch, channels, ...]`. `momentum` is the old share kept."""

    @guarded
    def __init__(self, *, momentum: float = 0.9, epsilon: float = 1e-5, name: str | None = None) -> None:
        super().__init__("BatchNorm", name, momentum=momentum, epsilon=epsilon)


class LayerNorm(_Simple):
    """Normalises along the last axis."""

    @guarded
    def __init__(self, *, epsilon: float = 1e-5, name: str | None = None) -> None:
        super().__init__("LayerNorm", name, epsilon=epsilon)


class GroupNorm(_Simple):
    """Normalises each group of channels of each sample. With one for each channel, it is instance norm."""

    @guarded
    def __init__(self, groups: int, *, epsilon: float = 1e-5, name: str | None = None) -> None:
        super().__init__("GroupNorm", name, size=groups, epsilon=epsilon)


class Attention(_Layer):
    """Multi-head attention. `width` is that of all heads together; by default, that of the queries."""

    @guarded
    def __init__(
        self,
        heads: int,
        *,
        width: int | None = None,
        causal: bool = False,
        init: Init = None,
        name: str | None = None,
    ) -> None:
        super().__init__("Attention", name, init, size=heads, width=width, causal=causal)

    @guarded
    def __call__(self, x: Symbol, memory: Symbol | None = None, *, mask: Symbol | None = None) -> Symbol:
        """Lets `x`, a sequence or one step, look at `memory`, which is `x` itself by default.

        `mask` is `[batch, length]`, and false where the memory is padding.
        """
        return self._call([x], [] if memory is None else [memory], mask)[0]


class _Recurrent(_Layer):
    _kind: str

    @guarded
    def __init__(
        self,
        units: int,
        *,
        layers: int = 1,
        bidirectional: bool = False,
        init: Init = None,
        name: str | None = None,
    ) -> None:
        super().__init__(self._kind, name, init, size=units, layers=layers, bidirectional=bidirectional)

    @guarded
    def __call__(
        self,
        x: Symbol,
        *extra: Symbol,
        state: Symbol | Sequence[Symbol] | None = None,
        mask: Symbol | None = None,
    ) -> tuple[Symbol, tuple[Symbol, ...]]:
        """Runs over `[batch, time, features]`, or takes one step on `[batch, features]`.

        It gives the output of each step, and the last state. A state is a tuple of `[batch, units]`: `h`, and
        `c` for an LSTM, for each direction of each layer in turn. Where `mask`, `[batch, time]`, is false,
        the step is skipped: state and output stay as they were.
        """
        if extra or isinstance(x, list):
            count = len(extra) + (len(x) if isinstance(x, list) else 1)
            advice = "join the inputs with nn.concat, and give the state as state=(h, c)"
            raise Error(f"{self._label} takes one input, but got {count}\n  help: {advice}")
        output, *last = self._call([x], [state] if isinstance(state, Symbol) else state or (), mask)
        return output, tuple(last)


class RNN(_Recurrent):
    """A plain recurrent layer with `tanh`, or a stack of them. Both directions' outputs are joined."""

    _kind = "RNN"


class GRU(_Recurrent):
    """A GRU that applies its reset gate after the recurrent weights, as PyTorch's does, or a stack."""

    _kind = "GRU"


class LSTM(_Recurrent):
    """An LSTM, whose forget gate starts open, or a stack of them."""

    _kind = "LSTM"
