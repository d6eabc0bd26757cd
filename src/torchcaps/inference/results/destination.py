"""Where results may go, and how they get there whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from torchcaps.data.paths import as_path
from torchcaps.data.tables.folder import data_tables
from torchcaps.errors import TorchcapsError, option
from torchcaps.runs import Run
from torchcaps.runs.folder import CONFIG, HISTORY
from torchcaps.staging import staged

_SUFFIXES = (".csv", ".jsonl")
_STANDARD_INPUT = 0


class Destination:
    """The value of `--out`, checked before any work is done."""

    def __init__(self, out: str | os.PathLike[str], run: Run) -> None:
        self.path = as_path(out, option("out"))
        self._target = target = Path(os.path.realpath(self.path))
        self.is_csv = self.path.suffix.lower() == ".csv"
        if target.exists() and not target.is_file():
            raise TorchcapsError(f"{self.path} is no plain file. Try {option('out')} results.csv.")
        # This alone keeps images, texts, workbooks and all of a run but its history safe.
        if not all(path.suffix.lower() in _SUFFIXES for path in (self.path, target)):
            raise TorchcapsError(f"{option('out')} must end in .csv or .jsonl; got {target.name}.")
        if target.name.lower() == HISTORY and target.with_name(CONFIG).exists():
            raise self._taken("belongs to a run")
        for file in _training_files(run) if target.exists() else ():
            self.protect_input(file, "is the run's training data")
        self.protect_input(_STANDARD_INPUT)

    def protect_input(self, path: str | Path | int, role: str = "is an input") -> None:
        """Raise if the results would replace this file, under whatever name."""
        name = path if isinstance(path, int) else os.path.expanduser(path)  # noqa: PTH111
        try:
            same = os.path.samestat(self._target.stat(), os.stat(name))  # noqa: PTH116
        except (OSError, ValueError):
            return
        if same:
            raise self._taken(role)

    def scratch(self) -> IO[str]:
        """A file that even a killed process does not leave behind. /tmp might be in memory."""
        self._target.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=self._target.parent)

    @contextmanager
    def replacing(self, encoding: str) -> Iterator[IO[str]]:
        """A file that takes the destination's place if the block ends well."""
        # A file name that is not UTF-8 holds surrogates, which only an escape can show.
        with (
            staged(self._target) as path,
            path.open("x", encoding=encoding, errors="backslashreplace", newline="") as file,
        ):
            yield file

    def _taken(self, role: str) -> TorchcapsError:
        return TorchcapsError(
            f"{self.path} {role}, and would be lost. Choose another {option('out')}."
        )


def _training_files(run: Run) -> list[Path]:
    source = Path(run.config.source)
    if not source.is_absolute():
        return []
    with suppress(OSError):
        if "columns" in run.config.reading and source.is_dir():
            return data_tables(source)
    return [source]
