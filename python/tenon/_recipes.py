"""The jobs behind `tenon train` and `tenon eval`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tenon import _native
from tenon._arrays import Feeds, Targets
from tenon._errors import expect, guarded, names
from tenon._model import Model, native
from tenon._ranks import rank_options
from tenon._sources import ImageOptions, Path, image_options, source, target_options
from tenon.data import Dataset
from tenon.losses import CrossEntropy

if TYPE_CHECKING:
    from typing_extensions import Unpack

Data: TypeAlias = Path | Dataset | Iterable[tuple[Feeds, Targets]]


@guarded
def finetune(
    model: Model,
    data: Data,
    *,
    task: str | None = None,
    columns: str | Iterable[str] = (),
    group_by: str | None = None,
    ignore: int | str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    optimizer: str | None = None,
    loss: str | CrossEntropy | None = None,
    freeze: str | Iterable[str] = (),
    augment: str | None = None,
    val_split: float | None = None,
    memory: str = "full",
    seed: int = 0,
    checkpoint: Path | None = None,
    resume: bool = False,
    report: Path | None = None,
    comm: object = None,
    half_gradients: bool = False,
    threads: int | None = None,
    device: str = "cpu",
    **image: Unpack[ImageOptions],
) -> Model:
    """Fine-tunes a model as `tenon train` does. Whatever is left out is chosen from the model and the data.

    It replaces the head if the targets differ and fits it on frozen features, restores batch norm, trains
    with a warm-up and cosine decay, and keeps the epoch that does best on the validation set. The result
    holds its preprocessing, task and class names. The plan and each epoch go to the logger `tenon`, as INFO.

    Args:
        model: What to start from. It is not changed.
        data: A path, a `tenon.data.Dataset`, or anything that gives `(feeds, targets)` again and again.
        task: `classify`, `multilabel`, `segment` or `regress`, where the data could mean several.
        columns: The titles of a CSV's columns that hold the targets.
        group_by: A CSV's column or an `.npz`'s array whose samples stay on one side of the split.
        ignore: The value of masks that counts for nothing: a number, `#rrggbb` or `none`.
        epochs: With 0, only the head is fitted.
        batch_size: The samples in a step. Your own batches stay as they come.
        lr: The learning rate at the end of the warm-up.
        optimizer: `sgd`, `adam` or `adamw`.
        loss: As for `Trainer`.
        freeze: As for `Trainer`.
        augment: `none`, `flip`, `crop` or `flip,crop`.
        val_split: The share of each class to validate on, if the data has no validation part.
        memory: As for `Trainer`.
        seed: Decides the split, the order, the augmentation and Dropout.
        checkpoint: A file that the run is saved to after each epoch, every three minutes, and on Ctrl-C.
            It stays, for you to remove once the model is safe.
        resume: Goes on from `checkpoint`, if that exists, to the same result as a run that never stopped.
        report: An HTML file to write, with the curves, the confusion matrix and the worst mistakes.
        comm: As for `Trainer`, and so is `half_gradients`. Every rank gives the same arguments.
        threads: By default, one for each core.
        device: Where to compute: `cpu`, `gpu` or `gpu:N`.
        image: `size` (a number, or height and width), `preprocess` (`imagenet`, `unit`, `raw`, `signed` or
            `caffe`) or `mean` and `std`, `bgr`, and `resize` (`crop`, `pad` or `stretch`).
    """
    options = {
        **image_options(image),
        **target_options(task, columns, group_by, ignore),
        **({} if loss is None else loss_options(loss)),
        **rank_options(comm, half_gradients),
        "checkpoint": checkpoint,
        "resume": resume,
        "report": report,
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "optimizer": optimizer,
        "freeze": names(freeze, "freeze"),
        "augment": augment,
        "val_split": val_split,
        "memory": memory,
        "seed": seed,
        "threads": threads,
        "device": device,
    }
    return Model(_native.finetune(native(model), source(data), options))


@guarded
def evaluate(
    model: Model,
    data: Data,
    *,
    task: str | None = None,
    columns: str | Iterable[str] = (),
    ignore: int | str | None = None,
    batch_size: int | None = None,
    loss: str | CrossEntropy | None = None,
    class_axis: int | None = None,
    report: Path | None = None,
    threads: int | None = None,
    device: str = "cpu",
    **image: Unpack[ImageOptions],
) -> dict[str, Any]:
    """Measures a model on the test part of `data`, or else on its validation part, or else on all of it.

    It gives what `tenon eval --json` prints: `samples`, `top1`, `top5`, `balanced`, `classes`, `confusion`,
    `per_class` and `skipped`; for labels `auroc` and `f1`, for masks `miou` and `dice`, for numbers `mae`
    and `rmse`; and `loss` if one is named. The task is the model's own, unless one is named. The other
    arguments are those of `finetune` and `Trainer`.
    """
    options = image_options(image) | ({} if loss is None else loss_options(loss))
    options |= target_options(task, columns, None, ignore) | {"report": report}
    options |= {"batch_size": batch_size, "class_axis": class_axis, "threads": threads, "device": device}
    return dict(json.loads(_native.evaluate(native(model), source(data), options)))


def loss_options(loss: str | CrossEntropy) -> dict[str, object]:
    """A loss as the native module takes it."""
    expect(loss, (str, CrossEntropy), "loss", "a name or an object of tenon.losses")
    if isinstance(loss, str):
        return vars(CrossEntropy()) | {"loss": loss}
    weight = None if loss.weight is None else np.asarray(loss.weight).tolist()
    return vars(loss) | {"loss": "cross_entropy", "weight": weight}
