"""Formats whose rows need no header: JSON, fastText's, and lines of an input and its label."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torchcaps.data.file_names import split_of
from torchcaps.data.formats import limits
from torchcaps.data.formats.cells import Row, Unreadable
from torchcaps.data.formats.suffixes import SUFFIXES, has_input_suffix
from torchcaps.data.formats.text import TextFile
from torchcaps.errors import TorchcapsError

FASTTEXT_COLUMNS = ("label", "text")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?!\S))?\s*")
_PATH = rf"(?P<input>[^\t,;|]{{1,4096}}?(?:{'|'.join(map(re.escape, SUFFIXES))}|\.npy))"
_PATH_FORMS = (
    re.compile(rf"{_PATH} +(?P<label>[^ \t,;|][^\t]*)", re.IGNORECASE),
    re.compile(rf"(?P<label>-?\d+) +{_PATH}", re.IGNORECASE),
)
_TEXT_FORM = re.compile(r"(?P<label>[-+]?\d{1,3})(?: +(?P<input>[^ \t,;|][^\t]*))?")


def is_fasttext(lines: list[str]) -> bool:
    """Judged by a file's first lines. Under a header, such labels are a table's cells."""
    marked = [bool(_FASTTEXT_LABEL.search(line)) for line in lines]
    return bool(marked) and marked[0] and 2 * sum(marked) >= len(marked)


def fasttext_rows(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            labels = [label.rstrip(",") for label in _FASTTEXT_LABEL.findall(line)]
            yield number, [as_cell(labels or None), _FASTTEXT_LABEL.sub("", line)]


def list_form(lines: list[str]) -> re.Pattern[str] | None:
    """The pattern of a file's first lines, if a space parts a path or a text from its label."""
    for form in _PATH_FORMS:
        if sum(bool(form.fullmatch(line.strip())) for line in lines) >= max(1, 0.8 * len(lines)):
            return form
    labels = [
        match and match["label"] for match in map(_TEXT_FORM.fullmatch, map(str.strip, lines))
    ]
    # Numbered lines of a document do not repeat their numbers.
    return _TEXT_FORM if labels and all(labels) and 2 * len({*labels}) <= len(labels) else None


def list_columns(form: re.Pattern[str]) -> list[str]:
    return ["text" if form is _TEXT_FORM else "path", "label"]


def list_rows(file: TextFile, form: re.Pattern[str]) -> Iterator[Row]:
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        if line:
            match = form.fullmatch(line)
            yield number, [match["input"] or "", match["label"]] if match else [line, ""]


def json_document(file: TextFile, lines: list[str]) -> list[Any] | None:
    """The records of a file that is one JSON value. None for JSON Lines. `lines` are its first."""
    with suppress(ValueError, RecursionError):
        first = json.loads(lines[0])
        if len(lines) > 1 and isinstance(first, dict):
            return None
    start = "".join(line[:200].strip() for line in lines[:2])
    if not (start.startswith("[") or len(lines) == 1 or lines[0].rstrip()[-1] in "{[,"):
        return None
    if file.size > limits.MAX_JSON_BYTES:
        raise TorchcapsError(
            f"{file.path} is beyond the limit of {limits.MAX_JSON_BYTES // 2**20} MiB for one JSON "
            "value, which cannot be read in pieces. Save it as JSON Lines."
        )
    content = "".join(file.lines())
    try:
        return _records(json.loads(content))
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deep or long")
        raise TorchcapsError(
            f"{file.path} line {getattr(error, 'lineno', 1)} is not valid JSON ({cause}). Mend it."
        ) from error


def _records(value: Any) -> list[Any]:
    """In any of the forms that pandas writes, or as an object with one list, or one per split."""
    if isinstance(value, list):
        return [dict(enumerate(one, 1)) if isinstance(one, list) else one for one in value]
    if not isinstance(value, dict) or not value:
        return [value]
    names = [*value, *(value["columns"] if isinstance(value.get("columns"), list) else ())]
    if max(len(str(name)) for name in names) > limits.MAX_KEY_CHARACTERS:
        raise ValueError  # Each record would repeat it.
    if all(map(has_input_suffix, value)) and not any(isinstance(v, dict) for v in value.values()):
        return [{"path": path, "label": label} for path, label in value.items()]
    parts = list(value.values())
    lists = [one for one in parts if isinstance(one, list) and one]
    splits = {key: one for key, one in value.items() if split_of(key) and isinstance(one, list)}
    rows = [(key, row) for key, one in splits.items() for row in _records(one)]
    if len({*map(split_of, splits)}) > 1 and rows and all(isinstance(r, dict) for _, r in rows):
        return [row | {"split": key} for key, row in rows]
    if len(nested := [one for one in lists if isinstance(one[0], dict)]) == 1:
        return nested[0]
    with suppress(KeyError, TypeError, ValueError):
        return [dict(zip(value["columns"], row, strict=True)) for row in value["data"]]
    if len(lists) == len(parts) and len({*map(len, lists)}) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
    if all(isinstance(one, dict) and one for one in parts):
        if len({*map(len, parts)}) == 1 and all(key.isdigit() for key in parts[0]):
            return [{name: value[name].get(key) for name in value} for key in parts[0]]
        return parts
    return [value]


def json_rows(
    file: TextFile, records: list[Any] | None, names: list[str], *, lenient: bool = False
) -> Iterator[Row]:
    """Of `json_document`'s records, or else of the lines. Appends each new key to `names`."""
    known: set[str] = set()
    for number, line in enumerate(file.lines() if records is None else records, 1):
        if records is None and not line.strip():
            continue
        try:
            if records is None and len(line) > limits.MAX_ROW_CHARACTERS + 1:
                raise file.too_long(number)
            cells = _flattened(json.loads(line) if records is None else line)
        except TorchcapsError:
            raise
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or long")
            problem = TorchcapsError(
                f"{file.path} line {number} is no JSON object ({cause}). JSON Lines has one on "
                'each line, such as {"text": "too salty", "label": "bad"}.'
            )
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


def json_lines(file: TextFile, records: list[Any] | None) -> Iterator[Row]:
    """Each line, or each record as JSON, as one cell."""
    if records is not None:
        return ((number, [json.dumps(one)]) for number, one in enumerate(records, 1))
    return ((number, [line.rstrip("\n")]) for number, line in enumerate(file.lines(), 1))


def typed_fields(line: str) -> dict[str, str] | None:
    """The cells of a line by name. None if it is no object."""
    try:
        return _flattened(json.loads(line, parse_float=_Spelt))
    except (ValueError, RecursionError):
        return None


class _Spelt(float):
    """A number that remembers its digits, such as 1.50."""

    def __init__(self, text: str) -> None:
        self.text = text


def _flattened(record: Any) -> dict[str, str]:
    if not isinstance(record, dict):
        raise json.JSONDecodeError("it does not start with {", "", 0)
    return dict(_fields(record, ""))


def _fields(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    if len(prefix) > limits.MAX_KEY_CHARACTERS:
        raise ValueError
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield as_cell(f"{prefix}{key}"), as_cell(value)


def as_cell(value: Any) -> str:
    """A value of a record, as a CSV file would hold it."""
    if type(value) is str and value.isascii():
        return value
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
        text = str(value).lower() if isinstance(value, bool) else str(value)
    # An emoji that was cut in half leaves a surrogate, which could not be printed or saved.
    return text if text.isascii() else text.encode(errors="replace").decode()
