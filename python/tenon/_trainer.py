"""Training a graph exactly as it is given."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from tenon import _native
from tenon._arrays import Array, Feeds, Targets
from tenon._errors import Error, expect, guarded, names
from tenon._model import Model, native
from tenon._ranks import rank_options
from tenon._recipes import Data, loss_options
from tenon._sources import ImageOptions, image_options, source
from tenon.losses import CrossEntropy
from tenon.optim import SGD, Adam, AdamW, Adaptive, Cosine, Linear, StepDecay

if TYPE_CHECKING:
    from typing_extensions import Unpack

Loss: TypeAlias = str | CrossEntropy
Callback: TypeAlias = Callable[["Trainer", dict[str, Any]], object]

_DEFAULT_OPTIMIZER = SGD(lr=0.01, momentum=0.9)


class Trainer:
    """Owns a copy of a model's weights and trains them.

    Batch norm uses each batch's statistics and Dropout is active. A batch size that the file fixes is freed.
    A trainer serves one thread at a time.

    Args:
        model: What to start from. It is not changed.
        loss: `cross_entropy`, `binary_cross_entropy`, `mse`, `l1`, `dice`, `cross_entropy+dice`, or an object
            of `tenon.losses`. It compares the first output with the targets, and sees through a closing
            Softmax or Sigmoid. A dict gives a loss to each of some outputs by name, and `None` to none.
        optimizer: An object of `tenon.optim`.
        memory: How much to keep for the backward pass, which computes the rest again: `full`, `mid`, `low`,
            or a size to fit, such as `1.5GB`. All give the same losses and weights.
        freeze: What stays as it is: `backbone` for all but the head, or patterns for the names of weights or
            of their nodes, such as `layer1` or `*.bias`.
        seed: What Dropout's random numbers follow from.
        threads: By default, one for each core.
        device: Where to compute: `cpu`, `gpu` or `gpu:N`.
        class_axis: An output's axis of classes: by default the last, or axis 1 after a convolution. It may be
            a dict by output name.
        also_train: Patterns for constants that are to be trained although they don't look like weights.
        freeze_statistics: Makes every batch norm use its stored statistics, and leave them alone.
        biased_variance: Makes a running variance follow the batch's own, not PyTorch's unbiased one.
        loss_weights: What each output's loss is multiplied by in their sum, if not 1.
        schedule: An object of `tenon.optim` that scales `lr` by the number of updates so far.
        clip_norm: Before an update, the gradients are scaled down together to at most this norm.
        clip_value: Before an update, and before `clip_norm`, each gradient is cut off at this size.
        comm: An `mpi4py` communicator whose ranks train together, from rank 0's weights. Each makes the same
            calls with its own share of every batch, except that `fit` deals out a dataset itself.
        half_gradients: Sends gradients to the other ranks as bfloat16.
    """

    __module__ = "tenon"

    @guarded
    def __init__(
        self,
        model: Model,
        loss: Loss | Mapping[str, Loss] | None = "cross_entropy",
        optimizer: SGD | Adam | Adaptive = _DEFAULT_OPTIMIZER,
        memory: str = "full",
        freeze: str | Iterable[str] = (),
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
        *,
        class_axis: int | Mapping[str, int] | None = None,
        also_train: str | Iterable[str] = (),
        freeze_statistics: bool = False,
        biased_variance: bool = False,
        loss_weights: Mapping[str, float] | None = None,
        schedule: Cosine | Linear | StepDecay | None = None,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        comm: object = None,
        half_gradients: bool = False,
    ) -> None:
        options = {
            **_objective_options(loss, {} if loss_weights is None else loss_weights, class_axis),
            **_optimizer_options(optimizer),
            **({} if schedule is None else _schedule_options(schedule)),
            **rank_options(comm, half_gradients),
            "freeze": names(freeze, "freeze"),
            "also_train": names(also_train, "also_train"),
            "freeze_statistics": freeze_statistics,
            "biased_variance": biased_variance,
            "clip_norm": clip_norm,
            "clip_value": clip_value,
            "memory": memory,
            "seed": seed,
            "threads": threads,
            "device": device,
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
        """The learning rate of the updates to come, before a schedule scales it. It can be set."""
        return self._native.lr()

    @lr.setter
    @guarded
    def lr(self, lr: float) -> None:
        self._native.set_lr(lr)

    @property
    def losses(self) -> dict[str, float]:
        """Each output's loss, before its weight, in the latest step or backward pass."""
        return dict(self._native.losses())

    @property
    def passes(self) -> int:
        """The number of the latest forward pass, from 1. Steps count, and repeats don't."""
        return self._native.passes()

    @guarded
    def set_optimizer(self, optimizer: SGD | Adam | Adaptive) -> None:
        """Gives the optimiser other settings. It must stay of the same kind, since its state carries over."""
        self._native.set_optimizer(_optimizer_options(optimizer))

    @guarded
    def parameter(self, name: str) -> Array:
        """A copy of a weight that is trained, or of a running statistic."""
        return self._native.parameter(name)

    @guarded
    def set_parameter(self, name: str, value: ArrayLike) -> None:
        """Overwrites a weight that is trained, or a running statistic. The optimiser's state stays."""
        self._native.set_parameter(name, value)

    @guarded
    def hold(self, weights: Iterable[str]) -> None:
        """From now on, these weights get no gradients, and any that were held before get them again.

        Unlike a frozen batch norm, one that is held still follows the batches.
        """
        self._native.hold(names(weights, "weights"))

    @guarded
    def step(self, feeds: Feeds, targets: Targets) -> float:
        """One whole step on one batch, from zero gradients. It gives the mean loss before the update.

        With several losses, `targets` is a dict by output name, and the result is their weighted sum. A loss
        that is not finite is an error, and leaves the weights as they were.
        """
        return self._native.step(feeds, targets)

    @guarded
    def planned_bytes(self, feeds: Feeds, targets: Targets) -> int:
        """The most memory that a `step` on a batch like this takes, weights included. Nothing is run."""
        return self._native.planned_bytes(feeds, targets)

    @guarded
    def forward(self, feeds: Feeds, *, repeat: int | None = None, also: Iterable[str] = ()) -> list[Any]:
        """The model's outputs in training mode. The running statistics follow the batch.

        To go back over an earlier pass, give its feeds again, and as `repeat` what `passes` was after it.
        Dropout then has the same masks, and the running statistics stay as they are.

        The values named in `also` follow the outputs. They may be any in the main graph, and `backward` can
        start from their gradients.
        """
        if isinstance(repeat, bool):
            raise Error("`repeat` is the number of a pass\n  help: give what `passes` was after it")
        return self._native.forward(feeds, names(also, "also"), repeat)

    @guarded
    def backward(
        self,
        targets: Targets | None = None,
        output_grads: Mapping[str, ArrayLike] | None = None,
        wrt: Iterable[str] = (),
        *,
        accumulate: bool = True,
    ) -> dict[str, Array]:
        """The backward pass of the latest `forward`, from the loss, the gradients of outputs, or both.

        It adds to the parameters' gradients, unless `accumulate` is false. It gives, from this pass alone,
        those of the inputs and parameters that `wrt` names. An output in `output_grads` needs no targets.
        """
        given = {} if output_grads is None else output_grads
        return self._native.backward(targets, given, names(wrt, "wrt"), accumulate)

    @guarded
    def update(self) -> None:
        """Changes the weights by the gradients so far, which stay, unclipped, until `zero_grad`."""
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
        validation: Data | None = None,
        patience: int | None = None,
        callbacks: Callback | Iterable[Callback] = (),
        step_callbacks: Callback | Iterable[Callback] = (),
        **image: Unpack[ImageOptions],
    ) -> list[dict[str, Any]]:
        """Takes a `step` for each batch of `data`. A dataset is shuffled.

        For each epoch it gives `epoch`, `loss`, `seconds` and `validation`, and `losses` for a dict of them.
        The other arguments are those of `tenon.finetune`.

        Args:
            validation: What to evaluate on after each epoch, in place of the data's own validation part.
            patience: Stops after so many epochs in a row with no new lowest validation loss. However the run
                ends, short of an exception, it leaves the weights of the best epoch.
            callbacks: Each is called after an epoch, with the trainer and the epoch's figures. It may use the
                trainer in any way, and `stop` it.
            step_callbacks: The same after each step, with `epoch`, `step`, `loss`, `losses` and `lr`.
        """
        after_epoch, after_step = _listed(callbacks, "callbacks"), _listed(step_callbacks, "step_callbacks")
        history: list[dict[str, Any]] = []

        def on_epoch(figures: str) -> None:
            history.append(json.loads(figures))
            for callback in after_epoch:
                callback(self, history[-1])

        def on_step(epoch: int, step: int, loss: float, lr: float) -> None:
            figures = {"epoch": epoch, "step": step, "loss": loss, "losses": self.losses, "lr": lr}
            for callback in after_step:
                callback(self, figures)

        options = image_options(image) | {"epochs": epochs, "batch_size": batch_size, "augment": augment}
        options["patience"] = patience
        held_out = None if validation is None else source(validation, "validation")
        self._native.fit(source(data), held_out, options, on_step if after_step else None, on_epoch)
        return history

    def stop(self) -> None:
        """Makes `fit` take no further step. An epoch that is cut short is still validated and reported."""
        self._native.stop()

    @guarded
    def evaluate(
        self, data: Data, *, batch_size: int | None = None, **image: Unpack[ImageOptions]
    ) -> dict[str, Any]:
        """`tenon.evaluate` for the weights as they are now, with the trainer's loss.

        With a dict of losses, `loss` is their weighted sum and `outputs` holds each output's own figures.
        """
        options = image_options(image) | {"batch_size": batch_size}
        return dict(json.loads(self._native.evaluate(source(data), options)))

    def __repr__(self) -> str:
        return f"<tenon.Trainer {self._description}>"


def _optimizer_options(optimizer: SGD | Adam | Adaptive) -> dict[str, object]:
    expect(optimizer, (SGD, Adam, Adaptive), "optimizer", "an object of tenon.optim")
    kind = next(kind for kind in (AdamW, Adam, SGD, Adaptive) if isinstance(optimizer, kind))
    return vars(optimizer) | {"optimizer": kind.__name__.lower()}


def _schedule_options(schedule: Cosine | Linear | StepDecay) -> dict[str, object]:
    kinds = (Cosine, Linear, StepDecay)
    expect(schedule, kinds, "schedule", "Cosine, Linear or StepDecay of tenon.optim")
    return vars(schedule) | {"schedule": next(kind.__name__ for kind in kinds if isinstance(schedule, kind))}


def _objective_options(
    loss: Loss | Mapping[str, Loss] | None, weights: Mapping[str, float], axis: int | Mapping[str, int] | None
) -> dict[str, object]:
    expect(weights, Mapping, "loss_weights", "a dict by output name")
    options: dict[str, object] = {"loss_weights": list(weights.items())}
    options |= {"class_axes": list(axis.items())} if isinstance(axis, Mapping) else {"class_axis": axis}
    if loss is None or isinstance(loss, Mapping):
        return options | {"losses": [(output, loss_options(own)) for output, own in (loss or {}).items()]}
    return options | loss_options(loss)


def _listed(callbacks: Callback | Iterable[Callback], argument: str) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, listed)):
        raise Error(f"`{argument}` must be functions of the trainer and a dict of figures")
    return listed
