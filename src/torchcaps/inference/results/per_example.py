"""The tables of `evaluate --per-example` and `audit --out`."""

import csv
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, option
from torchcaps.report import spreadsheet
from torchcaps.staging import check_replaceable, replacing

Columns = Mapping[str, Sequence[Any]]


def checked_path(
    given: str | os.PathLike[str], data: Any, command: str = "evaluate", flag: str = "per_example"
) -> Path:
    """Even an earlier table must stay, if it is the `data` that is being read."""
    path = as_path(given, option(flag))
    if path.suffix.lower() != ".csv":
        raise TorchcapsError(f"{option(flag)} must end in .csv; got {path}.")
    if isinstance(data, str | os.PathLike) and as_path(data, "DATA").resolve() == path.resolve():
        raise TorchcapsError(f"{path} is the data. Choose another {option(flag)}.")
    check_replaceable(path, command, flag=flag)
    return path


def write_table(
    path: Path, columns: Columns, command: str = "evaluate", flag: str = "per_example"
) -> None:
    """NaN becomes a blank."""
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    with (
        replacing(path, command, flag=flag) as scratch,
        scratch.open("w", -1, spreadsheet.ENCODING, "backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet.inert(value)
    return "" if math.isnan(value) else value
