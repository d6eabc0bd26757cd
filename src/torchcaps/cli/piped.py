"""Answering the lines of standard input while their sender waits."""

import select
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchcaps.data import Item


def with_pauses(lines: Iterator["str | Item"]) -> Iterator["str | Item"]:
    """Mark where the sender is silent. It may be waiting for the answers."""
    from torchcaps.inference.chunks import PAUSE

    for line in lines:
        yield line
        if not _has_more():
            yield PAUSE


def _has_more() -> bool:
    try:
        return bool(select.select([sys.stdin], [], [], 0)[0])
    except (OSError, ValueError):  # Windows can only ask this of sockets.
        return not sys.stdin.isatty()
