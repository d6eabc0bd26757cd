"""Formats whose lines name their own fields: JSON Lines and fastText's."""

import json
import re
from collections.abc import Iterator
from typing import Any

from torchcaps.data.tables import limits
from torchcaps.data.tables.cells import Row, Unreadable
from torchcaps.data.tables.decoding import TextFile
from torchcaps.errors import TorchcapsError

FASTTEXT_COLUMNS = ("label", "text")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?!\S))?\s*")


def is_fasttext(lines: list[str]) -> bool:
    """Judged by a file's first lines. Under a header, such labels are a table's cells."""
    marked = [bool(_FASTTEXT_LABEL.search(line)) for line in lines]
    return bool(marked) and marked[0] and 2 * sum(marked) >= len(marked)


def fasttext_rows(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            labels = [label.rstrip(",") for label in _FASTTEXT_LABEL.findall(line)]
            yield number, [as_cell(labels or None), _FASTTEXT_LABEL.sub("", line)]


def json_rows(file: TextFile, names: list[str], *, lenient: bool = False) -> Iterator[Row]:
    """Appends each key to `names` when it first occurs."""
    known: set[str] = set()
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        try:
            cells = _parse(line)
        except (ValueError, RecursionError) as error:
            problem = _no_object(file, number, getattr(error, "msg", "too deep or long"))
            if not lenient:
                raise problem from error
            yield number, Unreadable(len(names), problem)
            continue
        if not known.issuperset(cells):
            names.extend(name for name in cells if name not in known)
            known.update(cells)
            if len(names) > limits.MAX_COLUMNS:
                raise TorchcapsError(
                    f"{file.path} line {number} passes the limit of {limits.MAX_COLUMNS:,} keys. "
                    "Remove those that hold neither text nor labels."
                )
        if cells:
            yield number, [cells.get(name, "") for name in names]


def json_lines(file: TextFile) -> Iterator[Row]:
    """Each line as one cell."""
    return ((number, [line.rstrip("\n")]) for number, line in enumerate(file.lines(), 1))


def typed_fields(line: str) -> dict[str, str] | None:
    """The cells of a line by name. None if it is no object."""
    try:
        return _parse(line, parse_float=_Spelt)
    except (ValueError, RecursionError):
        return None


class _Spelt(float):
    """A number that remembers its digits, such as 1.50."""

    def __init__(self, text: str) -> None:
        self.text = text


def _parse(line: str, **options: Any) -> dict[str, str]:
    record = json.loads(line, **options)
    if not isinstance(record, dict):
        raise json.JSONDecodeError("it does not start with {", line, 0)
    return dict(_fields(record, ""))


def _fields(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    if len(prefix) > limits.MAX_KEY_CHARACTERS:
        raise ValueError
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield as_cell(prefix + key), as_cell(value)


def as_cell(value: Any) -> str:
    """A value of a record, as a CSV file would hold it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    # Python writes a missing value as NaN, and pandas has two more.
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return ""
    if isinstance(value, _Spelt):
        return value.text
    if isinstance(value, list | tuple | set):
        text = json.dumps([*value], ensure_ascii=False, default=str)
    else:
        text = json.dumps(value) if isinstance(value, bool) else str(value)
    # An emoji that was cut in half leaves a surrogate, which could not be printed or saved.
    return text if text.isascii() else text.encode(errors="replace").decode()


def _no_object(file: TextFile, number: int, cause: str) -> TorchcapsError:
    return TorchcapsError(
        f"{file.path} line {number} is no JSON object ({cause}). JSON Lines has one on each "
        'line, such as {"text": "too salty", "label": "bad"}.'
    )
