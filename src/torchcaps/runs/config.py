"""config.json: all that is settled before the first step of a run."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import msgspec

from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError
from torchcaps.runs.errors import damaged
from torchcaps.runs.migrate import FORMAT_VERSION, lift
from torchcaps.runs.schema import check_fields, parse
from torchcaps.tasks.target_scale import TargetScale
from torchcaps.validation import conforms

FORMAT = "torchcaps-run"
_FRAME = ("format", "format_version", "checksum")
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The content of config.json.

    A new field needs a default that means what runs did without it, or else a step in `migrate`.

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
        reading: How the data was read.
        task: What is predicted: `classify`, `regress` or `segment`.
        task_settings: What the task fitted to the training targets, such as a regression's scale.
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
    reading: Reading
    task: str
    task_settings: dict[str, Any]
    seed: int
    training: dict[str, Any]

    @cached_property
    def stored(self) -> dict[str, Any]:
        """The JSON. For a config that was read, it is that of its file, in whatever format."""
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(self)}
        return {**content, "checksum": _checksum(content)}

    @property
    def checksum(self) -> str:
        """Shows edits, and ties the run's other files to it. The data is free to move."""
        return self.stored["checksum"]

    @property
    def split_seed(self) -> int:
        seed = self.training.get("split_seed")
        return self.seed if seed is None else seed

    def to_json(self) -> bytes:
        text = json.dumps(self.stored, indent=2, ensure_ascii=False)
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
        if type(version) is not int or version < 1:
            raise damaged(path, f"its format version is {version!r:.20}")
        if content.get("checksum") != _checksum(content):
            raise damaged(path, "it was edited, and only 'source' may be")
        try:
            lifted = lift({key: content[key] for key in content if key not in _FRAME}, version)
        except ValueError as error:
            raise damaged(path, error) from error
        check_fields(lifted, cls, path, seed=Integral)  # NumPy advises seeds of 128 bits.
        try:
            config = cls(**{**lifted, "reading": msgspec.convert(lifted["reading"], Reading)})
        except msgspec.ValidationError as error:
            raise damaged(path, f"in its reading: {error}") from error
        vars(config)["stored"] = content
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
        if self.task == "regress":
            check_fields(self.task_settings, TargetScale, path)
            scale = TargetScale(**self.task_settings)
            if not min(scale.spread, scale.knee) > 0:
                raise damaged(path, "its targets' scale is out of range")
        coding, roles = self.reading.mask_coding, self.reading.roles
        if self.task == "segment" and len(coding.values if coding else ()) != len(self.labels):
            raise damaged(path, "its masks' values do not fit its labels")
        if (roles and not roles.are_columns()) or (
            self.reading.form == "tables" and not (roles and self.reading.tables)
        ):
            raise damaged(path, "its reading lacks a table or a column")


def _checksum(content: Mapping[str, Any]) -> str:
    covered = {key: content[key] for key in content if key not in (*_FRAME, "source")}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()
