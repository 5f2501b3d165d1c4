"""Generating sequences."""

from __future__ import annotations

from numpy.typing import ArrayLike

from tenon import _native
from tenon._arrays import Array, Feeds
from tenon._errors import guarded
from tenon._model import Model, native


@guarded
def shift_right(targets: ArrayLike, start: int) -> Array:
    """The decoder's input for teacher forcing: `targets`, `[batch, time]`, one step later, after `start`."""
    return _native.shift_right(targets, start)


class Decoder:
    """Turns a model from tokens, `[batch, time]`, to scores, `[batch, time, words]`, into one that writes.

    `tokens` names that input, and the scores are the first output. What doesn't depend on the tokens runs
    once. Recurrent layers then take one step at a time; a decoder that looks back in another way, as
    self-attention does, is given all tokens so far.
    """

    __module__ = "tenon.nn"

    @guarded
    def __init__(self, model: Model, tokens: str, *, threads: int | None = None) -> None:
        self._native = _native.Decoder(native(model), tokens, threads)

    @property
    def encoder(self) -> Model | None:
        """The part that runs once, if there is any. Its outputs are inputs of `step`."""
        encoder = self._native.encoder()
        return None if encoder is None else Model(encoder)

    @property
    def step(self) -> Model:
        """The model for one step, with the same weights.

        Beside a token, `[batch, 1]`, and the encoder's outputs, it takes `state_0`, `state_1`..., and beside
        the scores it gives `next_state_0`.... A state that the encoder doesn't give starts at zero.
        """
        return Model(self._native.step())

    @guarded
    def generate(
        self,
        feeds: Feeds | None = None,
        *,
        start: int,
        end: int | None = None,
        max_length: int = 50,
        beams: int = 1,
        length_penalty: float = 0.0,
    ) -> list[list[int]]:
        """The likeliest sequence for each sample, without its `start` and `end`.

        `feeds` has the model's other inputs. One beam is greedy search. With more, the candidates are ranked
        by their log-probability over their length to the power of `length_penalty`.
        """
        search = {
            "start": start,
            "end": end,
            "max_length": max_length,
            "beams": beams,
            "length_penalty": length_penalty,
        }
        return self._native.generate({} if feeds is None else feeds, search)
