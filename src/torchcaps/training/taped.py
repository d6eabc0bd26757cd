"""Repeats a whole training step on the CPU from a tape, as `graphs` does on a GPU.

Python, autograd and the allocator take a quarter of a default model's step, on one core alone.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from torchcaps.errors import logger
from torchcaps.ops import backend, torch_private
from torchcaps.ops.tape import Tape

# The first creates the optimiser's state. A recording costs what about this many repeats save.
REHEARSALS = 10
_MOST_TAPES = 4  # one per shape of batch, and more if another took their memory


class _Recording(NamedTuple):
    tape: Tape
    arguments: list[Tensor]
    result: Tensor


class Taped:
    """Calls `step`, and once it has often had the same shapes, plays a tape of it instead.

    A step that reads its tensors' values goes on being called, as does one that somebody watches.
    The result is valid until the next call.

    Attributes:
        plays: How many calls have played a tape.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step, self._tapes_left, self.plays = step, _MOST_TAPES, 0
        self._calls: Counter[object] = Counter()
        self._recordings: dict[object, _Recording] = {}

    def __call__(self, *arguments: Tensor) -> Tensor:
        if torch_private.is_training_watched() or backend.resolve() == "reference":
            return self._step(*arguments)
        shapes = tuple((one.shape, one.stride(), one.dtype) for one in arguments)
        if recording := self._recordings.get(shapes):
            for place, argument in zip(recording.arguments, arguments, strict=True):
                place.copy_(argument)
            if recording.tape.play():
                self.plays += 1
                return recording.result
            del self._recordings[shapes]
        self._calls[shapes] += 1
        if self._calls[shapes] <= REHEARSALS or not self._tapes_left:
            return self._step(*arguments)
        tape, places = Tape(), [argument.clone() for argument in arguments]
        result = tape.record(lambda: self._step(*places))
        self._recordings[shapes] = _Recording(tape, places, result)
        self._tapes_left -= 1
        if tape.obstacle:
            logger.debug("Steps run without a tape: %s.", tape.obstacle)
            self._tapes_left = 0
        return result
