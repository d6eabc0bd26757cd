"""The files that keep a trial's result: JSON, and beside it any arrays as .npz.

A file is named after everything that determines it and nothing of the machine. So results of other
settings are never mixed in, and files from several machines can be reported together.
"""

import hashlib
import inspect
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch

from torchcaps import __version__
from torchcaps.experiments.experiment import Record, Trial
from torchcaps.models import list_models, model_class
from torchcaps.report.machine import machine
from torchcaps.report.results import Cell
from torchcaps.staging import staged
from torchcaps.training import Outcome

_SAMPLE_BYTES = 2**20


def slug(name: str) -> str:
    """A name as `--only` and file names spell it."""
    return re.sub(r"[^a-z0-9.]+", "-", name.lower().replace("'", "")).strip("-")


def stem(trial: Trial) -> str:
    """How the names of a trial's files begin."""
    options = dict(trial.options)
    for name in ("vectors", "backbone"):
        if name in options and Path(options[name]).is_absolute():
            options[name] = file_identity(Path(options[name]))
    objective = trial.objective and type(trial.objective).__name__
    key = [__version__, options, dict(trial.settings), objective, _defaults(options)]
    digest = hashlib.sha256(json.dumps(key, sort_keys=True, default=str).encode()).hexdigest()
    return f"{slug(trial.row)}-{slug(trial.part)}-{digest[:8]}"


def file_identity(path: Path) -> str:
    """Tells files apart wherever they lie, without reading gigabytes."""
    try:
        with path.open("rb") as file:
            start = hashlib.sha256(file.read(_SAMPLE_BYTES)).hexdigest()[:16]
        return f"{path.name} {path.stat().st_size} {start}"
    except OSError:  # A folder, or a file of which its reader will complain.
        return path.name


def _defaults(options: Mapping[str, Any]) -> list[Any]:
    """The default arguments, presets and recipes that these options may fall back on."""
    names = [options["model"]] if "model" in options else list_models()
    found = []
    for model in map(model_class, names):
        if model.takes_backbone != ("backbone" in options):
            continue
        recipes = {
            name: asdict(recipe)
            for name, recipe in model.recipes.items()
            if name == options.get("recipe", None if name.startswith("paper") else name)
        }
        parameters = inspect.signature(model).parameters
        found.append(
            [{key: one.default for key, one in parameters.items()}, model.presets, recipes]
        )
    return found


def write(
    path: Path,
    seed: int,
    outcome: Outcome,
    cells: Mapping[Cell, float],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """The JSON comes last and whole, as it marks the trial as done."""
    if arrays:
        np.savez_compressed(path.with_suffix(".npz"), **dict[str, Any](arrays))
    record = {
        "seed": seed,
        "cells": [[*cell, value] for cell, value in cells.items()],
        "validation": outcome.figures.get("validation"),
        "best_epoch": outcome.state.best_epoch,
        "history": outcome.state.history,
        "seconds": outcome.state.seconds,
        "hardware": _hardware(next(outcome.classifier.model.parameters()).device),
    }
    with staged(path) as file:
        file.write_text(json.dumps(record), encoding="utf-8")


def read(trial: Trial, path: Path) -> Record | None:
    """None if the file is missing or damaged."""
    try:
        kept = json.loads(path.read_bytes())
        cells = {(row, column): float(value) for row, column, value in kept["cells"]}
        facts = (kept["seconds"], kept["hardware"], kept["history"])
        return Record(trial, kept["seed"], cells, *facts, _arrays(path.with_suffix(".npz")))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def read_all(trials: Sequence[Trial], folder: Path) -> list[Record]:
    """All that the folder holds of these trials, in their order and then by seed."""
    found: list[Record] = []
    for trial in trials:
        each = (read(trial, path) for path in folder.glob(f"{stem(trial)}-seed*.json"))
        found += sorted(filter(None, each), key=lambda record: record.seed)
    return found


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error):
        return {}


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    cpu, threads = machine()["cpu"], machine()["threads"]
    return f"{cpu}, {threads} thread{'' if threads == 1 else 's'}"
