"""config.json: all that is settled before the first step of a run."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_origin

from torchcaps.errors import TorchcapsError

FORMAT = "torchcaps-run"
FORMAT_VERSION = 1
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The content of config.json.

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
        reading: What the data's reader chose, such as a table's columns.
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
        content = {key: value for key, value in asdict(self).items() if key != "source"}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def to_json(self) -> bytes:
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(self)}
        text = json.dumps({**content, "checksum": self.checksum}, indent=2, ensure_ascii=False)
        # A file name that is not UTF-8 holds surrogates, which JSON can only take escaped.
        return f"{text}\n".encode(errors="backslashreplace")

    @classmethod
    def from_json(cls, text: bytes, path: Path) -> Self:
        """Parse and check the content of the file `path`."""
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise damaged(path, f"it is not JSON: {error}") from error
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise TorchcapsError(f"{path} is not the config of a torchcaps run, or is damaged.")
        version = content.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise TorchcapsError(
                f"{path} has format version {version}, and this torchcaps reads up to "
                f"{FORMAT_VERSION}. Upgrade torchcaps."
            )
        if version != FORMAT_VERSION:
            raise damaged(path, f"its format version is {version!r}")
        for field in fields(cls):
            expected: Any = get_origin(field.type) or field.type
            if not isinstance(content.get(field.name), expected):
                raise damaged(path, f"{field.name!r} is missing or of the wrong type")
        config = cls(**{field.name: content[field.name] for field in fields(cls)})
        if content.get("checksum") != config.checksum:
            raise damaged(path, "it was edited, and only 'source' may be")
        if not all(_PLAIN_NAME.fullmatch(name) for name in config.files):
            raise damaged(path, "it names files outside the run")
        if not all(isinstance(label, str) for label in config.labels):
            raise damaged(path, "its labels are not all strings")
        return config


def damaged(path: Path, reason: object) -> TorchcapsError:
    """The error for a file of a run that cannot be trusted."""
    return TorchcapsError(
        f"{path} is damaged ({reason}). Restore it from a copy, or train again with --overwrite."
    )
