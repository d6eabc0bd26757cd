"""What is kept of a trial, and under which name.

A file is named after everything that determines it and nothing of the machine. So results of other
settings are never mixed in, and files from several machines can be reported together.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from torchcaps.comparison.runner import Arrays, Facts, digest, read
from torchcaps.experiments.experiment import Record, Trial
from torchcaps.models import list_models, model_class
from torchcaps.models.arguments import parameters_of
from torchcaps.report.machine import machine
from torchcaps.report.results import Cell
from torchcaps.training import Outcome
from torchcaps.version import __version__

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
    return f"{slug(trial.row)}-{slug(trial.part)}-{digest(*key)[:8]}"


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
        recipes = {name: asdict(recipe) for name, recipe in model.recipes.items()}
        arguments = {key: one.default for key, one in parameters_of(model).items()}
        found.append([arguments, model.presets, recipes])
    return found


def facts(seed: int, outcome: Outcome, cells: Mapping[Cell, float]) -> Facts:
    return {
        "seed": seed,
        "cells": [[*cell, value] for cell, value in cells.items()],
        "validation": outcome.figures.get("validation"),
        "best_epoch": outcome.state.best_epoch,
        "history": outcome.state.history,
        "seconds": outcome.state.seconds,
        "hardware": _hardware(next(outcome.classifier.model.parameters()).device),
    }


def restore(trial: Trial, kept: Facts, arrays: Arrays) -> Record:
    cells = {(row, column): float(value) for row, column, value in kept["cells"]}
    rest = (kept["seconds"], kept["hardware"], kept["history"])
    return Record(trial, kept["seed"], cells, *rest, arrays)


def read_all(trials: Sequence[Trial], folder: Path) -> list[Record]:
    """All that the folder holds of these trials, in their order and then by seed."""
    found: list[Record] = []
    for trial in trials:
        paths = folder.glob(f"{stem(trial)}-seed*.json")
        each = (read(path, partial(restore, trial)) for path in paths)
        found += sorted(filter(None, each), key=lambda record: record.seed)
    return found


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    cpu, threads = machine()["cpu"], machine()["threads"]
    return f"{cpu}, {threads} thread{'' if threads == 1 else 's'}"
