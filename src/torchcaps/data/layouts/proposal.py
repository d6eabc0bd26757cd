"""What a recogniser is given, and what it gives."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from torchcaps.data.formats.table import Table
from torchcaps.data.options import DataOptions
from torchcaps.data.patterns import Folder
from torchcaps.data.reading import Reading, TableFile
from torchcaps.errors import TorchcapsError


class Scan:
    """DATA, with what is known of how to read it.

    Attributes:
        root: DATA, or the folder of that file. Patterns start there.
        like: The reading of a run that the data is for. It decides what `options` leave open.
        tables: Those that have been read.
    """

    def __init__(self, path: Path, options: DataOptions, like: Reading | None = None) -> None:
        self.path, self.options, self.like = path, options, like
        self.is_folder = path.is_dir()
        home = path.resolve() if self.is_folder else path.absolute().parent
        self.root = Folder(home, options.ignore or ())
        self.kind = options.kind or (like and like.kind) or None
        self.task = options.task or (like and like.task) or None
        self.folders = options.folders or (like and like.folders) or None
        self.tables: dict[TableFile, Table] = {}

    @cached_property
    def files(self) -> list[str]:
        """All below DATA, if that is a folder."""
        return list(self.root.walk()) if self.is_folder else []

    def own_files(self) -> list[Path]:
        """DATA, or the files directly in it."""
        return [self.path / name for name in self.root.files] if self.is_folder else [self.path]

    def path_of(self, name: str) -> Path:
        """For messages, it starts as the user gave DATA."""
        return (self.path if self.is_folder else self.path.parent) / name if name else self.path


class Evidence(IntEnum):
    """What speaks for a proposal. Of two that claim the same files, the stronger is taken."""

    NONE = 0
    """It yields to any other, and mostly serves to say why the data cannot be read."""
    FAINT = 1
    """As for a table of notes. It yields to any stronger one, whatever files that explains."""
    PLAIN = 2
    """The files are laid out in a usual way."""
    NAMING = 3
    """A table names the files."""
    PAIRING = 4
    """Files pair by name, and one side holds masks."""
    STATED = 5
    """The data or the user says so."""


@dataclass(eq=False)
class Proposal:
    """One way to read the data.

    Attributes:
        meaning: Completes "DATA can be read as".
        files: Those that it explains.
        doubt: What to raise if it is taken, as it leaves something open or cannot work.
        reasons: Why it leaves out a file, or all files in a folder.
        answer: The options that choose it, if not those of the reading.
        segments: Whether it has masks. None if that only shows later.
    """

    reading: Reading
    evidence: Evidence
    meaning: str
    files: Collection[str] = ()
    doubt: TorchcapsError | None = None
    reasons: Mapping[str, str] = field(default_factory=dict)
    answer: Mapping[str, Any] | None = None
    segments: bool | None = False
