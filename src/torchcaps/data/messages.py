"""Wording that the readers share."""

from collections.abc import Sequence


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


def how_to_provide(files: str, folder: object, place: str) -> str:
    """A last line for an error about a named data set whose files cannot be had."""
    elsewhere = f"set TORCHCAPS_DATA to a folder that has them under {place}/"
    return f"\nPut {files} into {folder}, or {elsewhere}."
