"""Training a graph exactly as it is given."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tenon import _native
from tenon._arrays import Array, Feeds
from tenon._errors import check_device, check_memory, expect, guarded, names
from tenon._model import Model, native
from tenon._recipes import Data, loss_options
from tenon._sources import ImageOptions, image_options, source
from tenon.losses import CrossEntropy
from tenon.optim import SGD, Adam, AdamW

if TYPE_CHECKING:
    from typing_extensions import Unpack

_DEFAULT_OPTIMIZER = SGD(lr=0.01, momentum=0.9)


class Trainer:
    """Owns a copy of a model's weights and trains them.

    Batch norm uses each batch's statistics and Dropout is active. A batch size that the file fixes is freed.
    A trainer serves one thread at a time.

    Args:
        model: What to start from. It is not changed.
        loss: `cross_entropy`, `binary_cross_entropy`, `mse`, `l1`, `dice`, or an object of `tenon.losses`.
            It compares the first output with the targets, and sees through a closing Softmax or Sigmoid.
        optimizer: An object of `tenon.optim`.
        memory: How much to keep for the backward pass: `full`.
        freeze: What stays as it is: `backbone` for all but the head, or patterns for the names of weights or
            of their nodes, such as `layer1` or `*.bias`.
        seed: What Dropout's random numbers follow from.
        threads: By default, one for each core.
        device: Where to compute: `cpu`.
        class_axis: The output's axis of classes: by default the last, or axis 1 after a convolution.
        also_train: Patterns for constants that are to be trained although they don't look like weights.
        freeze_statistics: Makes every batch norm use its stored statistics, and leave them alone.
    """

    __module__ = "tenon"

    @guarded
    def __init__(
        self,
        model: Model,
        loss: str | CrossEntropy = "cross_entropy",
        optimizer: SGD | Adam = _DEFAULT_OPTIMIZER,
        memory: str = "full",
        freeze: str | Iterable[str] = (),
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
        *,
        class_axis: int | None = None,
        also_train: str | Iterable[str] = (),
        freeze_statistics: bool = False,
    ) -> None:
        check_memory(memory)
        check_device(device)
        options = {
            **loss_options(loss),
            **_optimizer_options(optimizer),
            "freeze": names(freeze, "freeze"),
            "also_train": names(also_train, "also_train"),
            "freeze_statistics": freeze_statistics,
            "class_axis": class_axis,
            "seed": seed,
            "threads": threads,
        }
        self._native = _native.Trainer(native(model), options)
        self._description = f"loss={loss!r} optimizer={type(optimizer).__name__}"

    @property
    @guarded
    def model(self) -> Model:
        """The same graph, with a snapshot of the weights."""
        return Model(self._native.model())

    @property
    def lr(self) -> float:
        """The learning rate of the updates to come. It can be set."""
        return self._native.lr()

    @lr.setter
    @guarded
    def lr(self, lr: float) -> None:
        self._native.set_lr(lr)

    @guarded
    def step(self, feeds: Feeds, targets: ArrayLike) -> float:
        """One whole step on one batch, from zero gradients. It gives the mean loss before the update.

        A loss that is not finite is an error, and leaves the weights as they were.
        """
        return self._native.step(feeds, targets)

    @guarded
    def forward(self, feeds: Feeds) -> list[Any]:
        """The model's outputs in training mode. The running statistics follow the batch."""
        return self._native.forward(feeds)

    @guarded
    def backward(
        self,
        targets: ArrayLike | None = None,
        output_grads: Mapping[str, ArrayLike] | None = None,
        wrt: Iterable[str] = (),
    ) -> dict[str, Array]:
        """The backward pass of the latest `forward`, from the loss, the gradients of outputs, or both.

        It adds to the parameters' gradients. It gives, from this pass alone, those of the inputs and
        parameters that `wrt` names.
        """
        return self._native.backward(targets, {} if output_grads is None else output_grads, names(wrt, "wrt"))

    @guarded
    def update(self) -> None:
        """Changes the weights by the gradients so far, which stay until `zero_grad`."""
        self._native.update()

    @guarded
    def zero_grad(self) -> None:
        """Forgets the gradients so far."""
        self._native.zero_grad()

    @guarded
    def fit(
        self,
        data: Data,
        epochs: int = 1,
        *,
        batch_size: int = 32,
        augment: str = "none",
        **image: Unpack[ImageOptions],
    ) -> list[dict[str, Any]]:
        """Takes a `step` for each batch of `data`, at the learning rate as it is. A dataset is shuffled.

        For each epoch it gives `epoch`, `loss`, `seconds`, and `validation` where the data has such a part.
        The arguments are those of `tenon.finetune`.
        """
        options = image_options(image) | {"epochs": epochs, "batch_size": batch_size, "augment": augment}
        return [json.loads(epoch) for epoch in self._native.fit(source(data), options)]

    @guarded
    def evaluate(
        self, data: Data, *, batch_size: int | None = None, **image: Unpack[ImageOptions]
    ) -> dict[str, Any]:
        """`tenon.evaluate` for the weights as they are now, with the trainer's loss."""
        options = image_options(image) | {"batch_size": batch_size}
        return dict(json.loads(self._native.evaluate(source(data), options)))

    def __repr__(self) -> str:
        return f"<tenon.Trainer {self._description}>"


def _optimizer_options(optimizer: SGD | Adam) -> dict[str, object]:
    expect(optimizer, (SGD, Adam), "optimizer", "an object of tenon.optim")
    kind = next(kind for kind in (AdamW, Adam, SGD) if isinstance(optimizer, kind))
    return vars(optimizer) | {"optimizer": kind.__name__.lower()}
