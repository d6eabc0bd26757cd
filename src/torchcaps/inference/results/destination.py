"""Where results may go, and how they get there whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, option
from torchcaps.runs import Run
from torchcaps.staging import check_replaceable, replacing

_SUFFIXES = (".csv", ".jsonl")
_STANDARD_INPUT = 0


class Destination:
    """The value of `--out`, checked before any work is done."""

    def __init__(self, out: str | os.PathLike[str], run: Run, inputs: Sequence[str]) -> None:
        self.path, self.run, self.inputs = as_path(out, option("out")), run, inputs
        self._target = Path(os.path.realpath(self.path))
        self.is_csv = self.path.suffix.lower() == ".csv"
        if self.path.suffix.lower() not in _SUFFIXES:
            raise TorchcapsError(f"{option('out')} must end in .csv or .jsonl; got {self.path}.")
        # Even our own earlier results must stay, if they now serve as data.
        if Path(run.config.source).is_absolute():
            self.protect_input(run.config.source, "is the run's training data")
        self.protect_input(_STANDARD_INPUT)
        for path in inputs:
            self.protect_input(path)
        check_replaceable(self.path, "predict")

    def protect_input(self, path: str | Path | int, role: str = "is an input") -> None:
        """Raise if the results would replace this file, under whatever name."""
        name = path if isinstance(path, int) else os.path.expanduser(path)  # noqa: PTH111
        try:
            same = os.path.samestat(self._target.stat(), os.stat(name))  # noqa: PTH116
        except (OSError, ValueError):
            return
        if same:
            raise TorchcapsError(
                f"{self.path} {role}, and would be lost. Choose another {option('out')}."
            )

    def scratch(self) -> IO[str]:
        """A file that even a killed process does not leave behind. /tmp might be in memory."""
        self._target.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=self._target.parent)

    @contextmanager
    def replacing(self, encoding: str) -> Iterator[IO[str]]:
        """A file that takes the destination's place if the block ends well."""
        # A file name that is not UTF-8 holds surrogates, which only an escape can show.
        with (
            replacing(self.path, "predict") as path,
            path.open("x", encoding=encoding, errors="backslashreplace", newline="") as file,
        ):
            yield file
