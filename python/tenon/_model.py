"""Models: reading, describing, editing and writing them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from tenon import _native
from tenon._arrays import Array, Feeds, dtype_of
from tenon._errors import Error, expect, guarded, names
from tenon._sources import ImageOptions, Path, image_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from tenon.data import Dataset
    from tenon.nn import Symbol

# Enough for a batch norm's statistics, and few enough at a time for any model's memory.
_STATISTICS_SAMPLES, _STATISTICS_BATCH = 256, 16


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


@dataclass(frozen=True)
class Node:
    """A node of a model's main graph. An empty name among its inputs is an absent one."""

    name: str
    op: str
    """The operator, after its domain and a dot if that is not the standard one."""
    opset: int | None
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    """As `nn.op` takes them. One that holds a graph or a type is `None`."""


class _Verbatim(str):
    """Text that an interactive prompt shows without quotes and escapes."""

    __repr__ = str.__str__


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

    @property
    @guarded
    def classes(self) -> list[str] | None:
        """The names of its classes or labels in its metadata, in the order of its output."""
        return self._native.classes()

    @property
    @guarded
    def task(self) -> str | None:
        """What it was trained for, if its metadata says: `classify`, `multilabel`, `segment` or `regress`."""
        return self._native.task()

    @guarded
    def parameters(self) -> dict[str, Array]:
        """A copy of each weight that training would change, by name."""
        return self._native.parameters()

    @guarded
    def constants(self) -> dict[str, Array]:
        """A copy of every tensor that its main graph stores, by name, whether it is trained or not."""
        return self._native.constants()

    @guarded
    def nodes(self) -> list[Node]:
        """The nodes of its main graph, in an order that they can run in."""
        return [Node(*fields) for fields in self._native.nodes()]

    @guarded
    def with_parameters(self, values: Mapping[str, ArrayLike]) -> Model:
        """The model with other values for some of its stored weights or statistics, by name."""
        return Model(self._native.with_parameters(values))

    @guarded
    def __call__(self, *inputs: Symbol, **named: Symbol) -> Any:
        """Calls the model as a layer of `tenon.nn`. It gives a symbol, or a tuple for several outputs.

        Its nodes, weights and their names become part of the new model. A batch size that it fixes is freed.
        """
        from tenon.nn import _symbol

        rest = [port.name for port in self.inputs[len(inputs) :]]
        if named and set(named) != set(rest):
            raise Error(f"the model's other inputs are {rest}, not {list(named)}")
        given = [_symbol.native(x, "a model") for x in (*inputs, *(named[name] for name in rest if named))]
        outputs = tuple(_symbol.Symbol(output) for output in _native.Symbol.graft(self._native, given))
        return outputs[0] if len(outputs) == 1 else outputs

    @guarded
    def summary(self) -> str:
        """What `tenon inspect` prints: layers, shapes, parameters, work, and what Tenon can't do with it."""
        return _Verbatim(self._native.summary())

    @guarded
    def cut(self, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None) -> Model:
        """The part from `inputs` to `outputs`; a side that is `None` stays as it is.

        A name is a value's or, failing that, a node's.
        """
        sides = names(inputs or (), "inputs"), names(outputs or (), "outputs")
        return Model(self._native.cut(*sides))

    @guarded
    def replace_head(self, classes: int) -> Model:
        """The model with a new, untrained head. The head is found by the graph's structure."""
        return Model(self._native.replace_head(classes))

    @guarded
    def with_input_shape(self, shapes: Mapping[str, Sequence[int | str | None]]) -> Model:
        """The model with other shapes for some inputs. A name or `None` for a size frees that axis."""
        expect(shapes, Mapping, "shapes", "a dict of shapes by input name")
        return Model(self._native.with_input_shape(list(shapes.items())))

    @guarded
    def restore_batch_norm(self, samples: Iterable[Feeds] | Feeds | Dataset | Path) -> Model:
        """A model that computes the same, with a batch norm after each convolution that had one folded in.

        Such a model stands ordinary learning rates. The statistics come from `samples`, of which a few
        hundred will do: batches of feeds or of `(feeds, targets)`, one array, a dataset or its path.
        """
        from tenon.data import Dataset

        batches: Any = Dataset(samples) if isinstance(samples, str | os.PathLike) else samples
        if isinstance(batches, Dataset):
            batches = batches.sample(_STATISTICS_SAMPLES).batches(self, _STATISTICS_BATCH, shuffle=True)
        elif isinstance(batches, np.ndarray):
            batches = np.split(batches, range(_STATISTICS_BATCH, len(batches), _STATISTICS_BATCH))
        elif isinstance(batches, Mapping):
            batches = [batches]
        feeds = (batch[0] if isinstance(batch, tuple) else batch for batch in batches)
        return Model(self._native.restore_batch_norm(feeds))

    @guarded
    def fold_batch_norm(self) -> Model:
        """The model with each batch norm merged into the layer before it, wherever that is exact."""
        return Model(self._native.fold_batch_norm())

    @guarded
    def simplify(self) -> Model:
        """A model that computes the same with fewer nodes. Its inputs, outputs and free sizes stay."""
        return Model(self._native.simplify())

    @guarded
    def embed_preprocessing(self, **image: Unpack[ImageOptions]) -> Model:
        """The model with its resizing and normalising in the graph, for runtimes that know nothing of them.

        It takes `picture`: uint8 RGB, `[batch, height, width, 3]`, of any height and width. `image` takes the
        picture options of `tenon.finetune`, which override the metadata.
        """
        return Model(self._native.embed_preprocessing(image_options(image)))

    @guarded
    def with_tokenizer(self, source: Path | None = None, max_tokens: int | None = None) -> Model:
        """The model with a tokenizer in its metadata, which cuts texts to `max_tokens`.

        `source` is a `tokenizer.json`, its folder or `hf:OWNER/REPO`. Without one, it is the tokenizer that
        the model stores, or else the one by the file that it was loaded from, which training finds by itself.
        """
        expect(source, (str, os.PathLike, type(None)), "source", "a path")
        return Model(self._native.with_tokenizer(None if source is None else os.fsdecode(source), max_tokens))

    @guarded
    def tokenize(self, texts: str | Iterable[str]) -> dict[str, Array]:
        """Feeds with a row for each of `texts`, prepared as in training."""
        expect(texts, Iterable, "texts", "a text or a list of them")
        return self._tokenizer.feeds([texts] if isinstance(texts, str) else list(texts))

    @cached_property
    def _tokenizer(self) -> _native.Tokenizer:
        return self._native.tokenizer()

    @guarded
    def with_opset(self, version: int) -> Model:
        """The same model in a later version of ONNX's standard operators."""
        return Model(self._native.with_opset(version))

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
def load(
    source: Path | bytes | bytearray | memoryview,
    *,
    params: Path | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
) -> Model:
    """Reads a model from an `.onnx` file's path or contents, from `zoo:NAME` or from `hf:OWNER/REPO/FILE`.

    The path of either file of an MXNet checkpoint will do too. Only a checkpoint takes `params`, by default
    the latest beside the symbol, and `input_shapes`, by default what its first layers tell.
    """
    if params is not None or input_shapes is not None:
        expect(source, (str, os.PathLike), "source", "the path of an MXNet checkpoint")
        expect(input_shapes or {}, Mapping, "input_shapes", "a dict of shapes by input name")
        weights = None if params is None else os.fsdecode(params)
        checkpoint = _native.MxnetCheckpoint.open(os.fsdecode(cast(Path, source)), weights)
        return Model(checkpoint.to_model(list((input_shapes or {}).items()), [], False))
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_native.Model.from_bytes(bytes(source)))
    expect(source, (str, os.PathLike), "source", "a path or bytes")
    return Model(_native.Model.load(os.fsdecode(source)))


def native(model: Model) -> _native.Model:
    """What is behind an argument that must be a model."""
    expect(model, Model, "model", "a Model from tenon.load")
    return model._native
