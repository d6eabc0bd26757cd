"""How a stream of inputs is cut into pieces that are scored together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torchcaps.data import Item

PAUSE = Item("", error="")
"""Among the inputs, says that more may be long in coming, so those before it are answered now."""

_CHARACTERS = 2**22
_VALUES = 2**26  # of images or signals, which a whole batch of large ones would far exceed


def chunks(encoded: Iterator[tuple[Item, Any]], size: int) -> Iterator[list[tuple[Item, Any]]]:
    """Pieces of at most `size` inputs and of bounded memory, in order."""
    chunk: list[tuple[Item, Any]] = []
    characters = values = 0
    for item, one in encoded:
        if item is not PAUSE:
            chunk.append((item, one))
            characters += len(item.raw) if isinstance(item.raw, str) else 0
            values += one.size if isinstance(one, np.ndarray) else 0
        large = characters >= _CHARACTERS or values >= _VALUES
        full = large or len(chunk) >= size
        if chunk and (full or item is PAUSE):
            yield chunk
            chunk, characters, values = [], 0, 0
    if chunk:
        yield chunk
