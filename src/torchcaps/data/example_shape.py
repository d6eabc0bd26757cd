"""Whether the examples in an array are features, signals, images or volumes, and their axes."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from torchcaps.data.features import are_features, by_position
from torchcaps.data.file_kinds import is_narrow, kind_of_shape
from torchcaps.data.formats.arrays import has_channels_last
from torchcaps.errors import TorchcapsError


@dataclass(frozen=True)
class ExampleShape:
    """How the examples of an `X` are read. Pickled estimators hold one.

    Attributes:
        kind: As in `Dataset`.
        given: The shape of one example in `X`.
        shape: What it is reshaped to.
        channels_last: Whether the channels are the last axis of `shape`, and not the first.
    """

    kind: str
    given: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    channels_last: bool = False

    @classmethod
    def of(
        cls, examples: np.ndarray | list[str], input_shape: Any = None, kind: str | None = None
    ) -> Self:
        """`kind` is that of the run that will take them, which settles what two axes are."""
        if isinstance(examples, list):
            if input_shape is not None:
                raise TorchcapsError("input_shape is for numbers, but X holds texts. Leave it out.")
            return cls("text")
        if names := examples.dtype.names:
            return cls("features", (len(names),))
        given = examples.shape[1:]
        if examples.size == 0 or not 1 <= len(given) <= 4:
            raise TorchcapsError(
                "Each example of X must be a row, a signal, an image or a volume, with one to four "
                f"axes and at least one value; got X of shape {examples.shape}."
            )
        shape = given if input_shape is None else _checked_shape(input_shape, given)
        if len(shape) == 1 and input_shape is None and are_features(examples, kind):
            return cls("features", given)
        if len(shape) == 1:
            return cls("signal", given, (1, *shape))
        narrow = is_narrow(shape)
        if len(shape) == 2 and (kind == "signal" if kind else narrow):
            return cls("signal", given, shape, narrow and shape[1] < shape[0])
        if len(shape) == 2:
            return cls("image", given, (1, *shape))
        if len(shape) == 4:
            return cls("volume", given, shape, shape[3] < shape[0])
        if input_shape is None and kind_of_shape(shape, kind) == "volume":
            return cls("volume", given, (1, *shape))
        if shape[1] == 1:
            return cls("signal", given, shape[::2])
        return cls("image", given, shape, has_channels_last(shape))

    def arrange(self, examples: np.ndarray | list[str]) -> Any:
        """The examples as `Dataset.inputs`."""
        if isinstance(examples, list) != (self.kind == "text"):
            found, fitted = ("numbers", "texts") if self.kind == "text" else ("texts", "numbers")
            raise TorchcapsError(f"X holds {found}, but the model was fitted to {fitted}.")
        if isinstance(examples, list) or examples.dtype.names:
            return examples
        if examples.shape[1:] != self.given:
            raise TorchcapsError(
                f"The examples of X have the shape {examples.shape[1:]}, but the model was fitted "
                f"to {self.given}."
            )
        if self.kind == "features":
            return by_position(examples)
        values = examples.reshape(len(examples), *self.shape)
        if self.channels_last:
            values = np.moveaxis(values, -1, 1)
        if self.kind == "image" and values.dtype != np.uint8:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32, copy=False)
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            raise TorchcapsError(
                f"X[{finite.reshape(len(values), -1).all(1).argmin()}] holds NaN, infinity or a "
                "value that is too large. Replace such values."
            )
        return values


def _checked_shape(input_shape: Any, given: tuple[int, ...]) -> tuple[int, ...]:
    sides = list(input_shape) if np.iterable(input_shape) else [input_shape]
    if not (1 <= len(sides) <= 3 and all(isinstance(s, Integral) and int(s) > 0 for s in sides)):
        raise TorchcapsError(
            "input_shape must be (length,), (channels, length), (height, width) or "
            f"(channels, height, width); got {input_shape!r}."
        )
    shape = tuple(map(int, sides))
    own, wanted = ([side for side in one if side > 1] for one in (given, shape))
    # Reshaping (length, channels) to (channels, length) would succeed, and scramble it.
    if math.prod(shape) != math.prod(given) or (len(own) > 1 and own != wanted):
        raise TorchcapsError(
            f"input_shape {shape} does not fit the examples of X, of shape {given}. It must "
            "have their axes in their order or, if they are flat, as many values."
        )
    return shape
