"""Optimisers. Each has the settings and defaults of PyTorch's of the same name, and computes what it does.

They hold settings only. Their state belongs to the trainer, and `trainer.lr` changes the rate as it trains.
"""

import dataclasses as _dataclasses

from tenon._errors import guarded_init as _guarded_init

__all__ = ["SGD", "Adam", "AdamW"]


@_guarded_init
@_dataclasses.dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent."""

    lr: float = 1e-3
    momentum: float = 0.0
    _: _dataclasses.KW_ONLY
    weight_decay: float = 0.0
    nesterov: bool = False


@_guarded_init
@_dataclasses.dataclass(frozen=True)
class Adam:
    """Adam, whose weight decay joins the gradient."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0


@_guarded_init
@_dataclasses.dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay."""

    weight_decay: float = 1e-2
