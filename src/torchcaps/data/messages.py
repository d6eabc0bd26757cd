"""Wording that the readers share, and a way to hold back what they say."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torchcaps.errors import logger

NOUNS = {"image": "image", "volume": "volume", "signal": "recording", "text": "text"}
"""What a file of each kind is called."""


def some(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and how many more there are.

    >>> some([2, 3, 5, 7], most=2)
    '2, 3 and 2 more'
    """
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def quoted(value: str) -> str:
    """A cell's content, cut short."""
    return repr(value if len(value) <= 40 else value[:39] + "…")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def plural(kind: str) -> str:
    return kind.removesuffix("s") + "s"


def how_to_provide(files: str, folder: object, place: str) -> str:
    """A last line for an error about a named data set whose files cannot be had."""
    elsewhere = f"set TORCHCAPS_DATA to a folder that has them under {place}/"
    return f"\nPut {files} into {folder}, or {elsewhere}."


@contextmanager
def held_back() -> Iterator[Callable[[], None]]:
    """What is logged or warned of within it is only said when the function given is called."""
    records: list[logging.LogRecord] = []

    def say() -> None:
        for record in records:
            logger.handle(record)
        for one in caught:
            warnings.warn(one.message, stacklevel=2)

    def hold(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logger.filters.insert(0, hold)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield say
    finally:
        logger.removeFilter(hold)
