"""The inputs that an INPUT of `-` stands for: the lines of standard input."""

import codecs
import io
import os
import select
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchcaps.data import Item


def piped(reads_text: bool, encoding: str | None) -> Iterator["str | Item"]:
    """Texts for a run that reads text, and otherwise paths."""
    return _texts(encoding) if reads_text else _paths()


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


def _paths() -> Iterator[str]:
    # As bytes, because a file's name need not be valid text. Windows may add a BOM.
    for piece in sys.stdin.buffer:
        lines = piece.removeprefix(codecs.BOM_UTF8).splitlines()
        yield from (os.fsdecode(line.strip()) for line in lines if line.strip())


def _texts(encoding: str | None) -> Iterator["Item"]:
    """Empty lines are texts too, so that the output's lines match the input's."""
    from torchcaps.data import Item

    encoding = encoding or "utf-8"
    problem = f"is not {encoding}. Give its --encoding."
    lines = io.TextIOWrapper(sys.stdin.buffer, encoding, errors="surrogateescape")
    try:
        for number, line in enumerate(lines, 1):
            text = line.removeprefix("\ufeff").removesuffix("\n")
            if text.encode(errors="ignore").decode() == text:
                yield Item(text, text)
            else:
                yield Item("-", error=f"Line {number} of standard input {problem}")
    except UnicodeError:
        yield Item("-", error=f"Standard input {problem}")
    finally:
        lines.detach()
