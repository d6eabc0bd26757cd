"""A saved run names no path of the machine. Where its data lies is noted in the state folder."""

import hashlib
import os
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec

from torchcaps.data.reading import Reading
from torchcaps.errors import warn
from torchcaps.runs.config import RunConfig
from torchcaps.user_folders import state_folder

_HERE = "./"  # Without it, a folder called mnist would be taken for the named data set.


def without_paths(config: RunConfig) -> RunConfig:
    """Each path is cut down to its last part, or to what lies below the data."""
    if Path(config.source).is_absolute():
        with suppress(OSError):
            _note(config).parent.mkdir(parents=True, exist_ok=True)
            _note(config).write_bytes(os.fsencode(config.source))
    for key, value in config.arguments.items():
        if isinstance(value, str) and Path(value).is_absolute():
            warn(f"The model's argument {key} is a path of this machine, and stays in the run.")
    named = config.training.keys() & {"vectors", "backbone", "init"}
    cut = replace(
        config,
        source=_last_part(config.source),
        training=config.training | {key: _last_part(config.training[key]) for key in named},
        data_options=_below(config.source, config.data_options),
        reading=msgspec.convert(_below(config.source, asdict(config.reading)), Reading),
    )
    return config if cut == config else cut


def source_of(config: RunConfig) -> str:
    """The run's data; for a saved run, where it lay if that was on this machine."""
    if config.source.startswith(_HERE):
        with suppress(OSError):
            if Path(noted := os.fsdecode(_note(config).read_bytes())).exists():
                return noted
    return config.source


def _note(config: RunConfig) -> Path:
    return (
        state_folder()
        / "data"
        / hashlib.sha256(config.fingerprint.encode(errors="replace")).hexdigest()
    )


def _last_part(value: Any) -> Any:
    is_path = isinstance(value, str) and Path(value).is_absolute()
    return _HERE + Path(value).name if is_path else value


def _below(source: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _below(source, one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_below(source, one) for one in value)
    if isinstance(value, str) and Path(source).is_absolute():
        return value.removeprefix(f"{Path(source).as_posix()}/")
    return value
