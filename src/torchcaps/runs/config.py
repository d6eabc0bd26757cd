"""config.json: all that is settled before the first step of a run."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from torchcaps.errors import TorchcapsError
from torchcaps.runs.errors import damaged, too_new
from torchcaps.runs.schema import check_fields, check_values, parse
from torchcaps.validation import conforms

FORMAT = "torchcaps-run"
FORMAT_VERSION = 1
_FRAME = ("format", "format_version", "checksum")
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_READING: dict[str, Any] = {
    **dict.fromkeys(("columns", "text_columns", "label_columns"), list[str]),
    **dict.fromkeys(("label_separators", "whole_labels", "cased_labels"), list[str]),
    "sheet": str | None,
    "encodings": dict[str, str],
    "dialects": dict[str, Any],
    **dict.fromkeys(("kind", "task"), str),
    "window": int,
    "scale": tuple[float, float],
    **dict.fromkeys(("masks", "recordings"), dict[str, Any]),
    **dict.fromkeys(("folders", "missing_label"), str | None),
}
_MASKS = {"colours": bool, "palette": list[int] | None, "values": list[int], "void": int | None}
_RECORDINGS = {"rate": float | None, "names": list[str], "audio": bool}


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The content of config.json.

    The checksums of stored runs cover exactly these fields. A new setting goes inside one of the
    dicts, with a default that means what runs did without it.

    Attributes:
        model: The model's name in the registry.
        arguments: Every argument of the model, defaults included.
        labels: The class names, in the order of the model's scores.
        multi_label: Whether an example may have any number of labels.
        kind: The kind of input.
        preprocessing: The fitted preprocessing's settings.
        files: The SHA-256 of each further file that the preprocessing needs, by name.
        source: The data's absolute path, or its name.
        fingerprint: A hash of the data's content.
        data_options: How the data was read and split.
        reading: What the data's reader chose, such as a table's columns; and the task, with its
            settings.
        seed: Of the split, the initial weights, the order of examples and the augmentation.
        training: The budget and the recipe, with the user's changes.
    """

    model: str
    arguments: dict[str, Any]
    labels: list[str]
    multi_label: bool
    kind: str
    preprocessing: dict[str, Any]
    files: dict[str, str]
    source: str
    fingerprint: str
    data_options: dict[str, Any]
    reading: dict[str, Any]
    seed: int
    training: dict[str, Any]

    @cached_property
    def checksum(self) -> str:
        """Shows edits, and ties the run's other files to it. The data is free to move."""
        return _checksum(asdict(self))

    @property
    def task(self) -> str:
        return self.reading.get("task", "classify")

    @property
    def split_seed(self) -> int:
        seed = self.training.get("split_seed")
        return self.seed if seed is None else seed

    def to_json(self) -> bytes:
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(self)}
        text = json.dumps({**content, "checksum": self.checksum}, indent=2, ensure_ascii=False)
        # A file name that is not UTF-8 holds surrogates, which JSON can only take escaped.
        return f"{text}\n".encode(errors="backslashreplace")

    @classmethod
    def from_json(cls, text: bytes, path: Path) -> Self:
        """Parse and check the content of the file `path`."""
        try:
            content = parse(text)
        except ValueError as error:
            raise damaged(path, f"it is not JSON: {error}") from error
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise TorchcapsError(f"{path} is not the config of a torchcaps run, or is damaged.")
        version = content.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise TorchcapsError(
                f"{path} has format version {version!s:.20}, and this torchcaps reads up to "
                f"{FORMAT_VERSION}. Upgrade torchcaps."
            )
        if version != FORMAT_VERSION:
            raise damaged(path, f"its format version is {version!r}")
        known = {field.name for field in fields(cls)}
        stored = {key: content[key] for key in content if key in known}
        unknown = content.keys() - known - set(_FRAME)
        if unknown and content.get("checksum") == _checksum(content):
            raise too_new(path, f"the setting {min(unknown)!r}")
        check_fields(stored, cls, path, seed=Integral)  # NumPy advises seeds of 128 bits.
        config = cls(**stored)
        if content.get("checksum") != config.checksum:
            raise damaged(path, "it was edited, and only 'source' may be")
        config._check(path)
        return config

    def _check(self, path: Path) -> None:
        if not all(_PLAIN_NAME.fullmatch(name) for name in self.files):
            raise damaged(path, "it names files outside the run")
        if not self.labels or len(set(self.labels)) < len(self.labels):
            raise damaged(path, "its labels are missing or repeated")
        if not conforms(self.split_seed, Integral) or min(self.seed, self.split_seed) < 0:
            raise damaged(path, "its seed is negative, or no whole number")
        try:
            nameable = b"\0" not in os.fsencode(self.source)
        except UnicodeError:
            nameable = False
        if not nameable:
            raise damaged(path, "its source is neither a name nor a path")
        check_values(self.reading, {k: _READING[k] for k in _READING if k in self.reading}, path)
        if self.task == "segment":
            check_values(self.reading.get("masks", {}), _MASKS, path)
            if len(self.reading["masks"]["values"]) != len(self.labels):
                raise damaged(path, "its masks' values do not fit its labels")
        if "recordings" in self.reading:
            check_values(self.reading["recordings"], _RECORDINGS, path)
        if self.reading.get("window", 1) < 1:
            raise damaged(path, "its window is empty")
        if "" in self.reading.get("label_separators", ()):
            raise damaged(path, "it has an empty label separator")


def _checksum(content: Mapping[str, Any]) -> str:
    covered = {key: content[key] for key in content if key not in (*_FRAME, "source")}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()
