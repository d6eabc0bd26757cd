"""Runs an experiment's trials, keeps each result, and writes the table.

A result is a file named after everything that determines it. So running again skips what is done,
resumes the trial that was cut off, and never mixes in results of other settings.
"""

import hashlib
import json
import logging
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import torch

from torchcaps import __version__
from torchcaps.errors import TorchcapsError
from torchcaps.experiments.experiment import BudgetName, Experiment, Setup, Trial
from torchcaps.report.machine import machine
from torchcaps.report.results import Cell, Results
from torchcaps.training import TrainOptions, run_training

logger = logging.getLogger("torchcaps")


def reproduce(
    experiment: Experiment,
    budget: BudgetName = "cpu",
    *,
    out: str | os.PathLike[str] | None = None,
    seeds: int | None = None,
    only: Sequence[str] = (),
    vectors: str | os.PathLike[str] | None = None,
    device: str | None = None,
) -> Path:
    """Run what is missing, and return the path of `results.md`.

    Args:
        out: Default: results/<experiment>-<budget>.
        seeds: Default: the budget's.
        only: Rows or data sets to run. The table still shows all that the folder holds.
    """
    folder = Path(out or Path("results", f"{experiment.name}-{budget}"))
    setup = Setup(budget, None if vectors is None else Path(vectors).resolve())
    trials = list(experiment.trials(setup))
    chosen = _select(trials, only)
    jobs = [(t, seed) for seed in range(seeds or experiment.budgets[budget].seeds) for t in chosen]
    try:
        (folder / "trials").mkdir(parents=True, exist_ok=True)
        for number, (trial, seed) in enumerate(jobs, 1):
            path = folder / "trials" / f"{_stem(trial)}-seed{seed}.json"
            if _read(path) is None:
                logger.info(
                    f"\nTrial {number} of {len(jobs)}: {trial.row}, {trial.part}, seed {seed}"
                )
                _run(trial, seed, path, device)
        return _write_report(experiment, budget, trials, folder)
    except OSError as error:
        raise TorchcapsError(f"Cannot write to {folder}: {error.strerror or error}.") from error


def _select(trials: Sequence[Trial], only: Sequence[str]) -> list[Trial]:
    """Trials in one of the rows named, if any is, and likewise on one of the parts."""
    rows, parts = (dict.fromkeys(getattr(t, axis) for t in trials) for axis in ("row", "part"))
    known = {_slug(name): name for name in (*rows, *parts)}
    if unknown := [name for name in only if _slug(name) not in known]:
        raise TorchcapsError(
            f"--only does not know {unknown[0]!r}. Choose from: {', '.join(known)}."
        )
    named = {known[_slug(name)] for name in only}
    wanted_rows, wanted_parts = (named & names.keys() or names.keys() for names in (rows, parts))
    return [trial for trial in trials if trial.row in wanted_rows and trial.part in wanted_parts]


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", name.lower().replace("'", "")).strip("-")


def _stem(trial: Trial) -> str:
    settings = json.dumps([__version__, trial.options], sort_keys=True, default=str)
    digest = hashlib.sha256(settings.encode()).hexdigest()[:8]
    return f"{_slug(trial.row)}-{_slug(trial.part)}-{digest}"


def _run(trial: Trial, seed: int, path: Path, device: str | None) -> None:
    run, data = path.with_suffix(""), trial.data()
    options = {**trial.options, "out": run, "seed": seed, "device": device}
    again = {"resume": True} if (run / "config.json").exists() else {"overwrite": True}
    outcome = run_training(data, TrainOptions.from_keywords(options | again))
    record = {
        "seed": seed,
        "cells": [[*cell, value] for cell, value in trial.measure(outcome, data).items()],
        "validation": outcome.figures.get("validation"),
        "best_epoch": outcome.state.best_epoch,
        "seconds": outcome.state.seconds,
        "hardware": _hardware(next(outcome.classifier.model.parameters()).device),
    }
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(record), encoding="utf-8")
    partial.replace(path)
    shutil.rmtree(run)  # a hundred of these would take gigabytes


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    cpu, threads = machine()["cpu"], machine()["threads"]
    return f"{cpu}, {threads} thread{'s' * (threads > 1)}"


def _read(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    complete = isinstance(record, dict) and record.keys() >= {
        "seed",
        "cells",
        "seconds",
        "hardware",
    }
    return record if complete else None


def _write_report(
    experiment: Experiment, budget: str, trials: Sequence[Trial], folder: Path
) -> Path:
    paths = [p for t in trials for p in sorted((folder / "trials").glob(f"{_stem(t)}-seed*.json"))]
    records = [record for record in map(_read, paths) if record]
    ours: dict[Cell, list[float]] = defaultdict(list)
    for record in records:
        for row, column, value in record["cells"]:
            ours[row, column].append(value)
    rows, columns = (list(dict.fromkeys(cell[axis] for cell in ours)) for axis in range(2))
    published = dict(experiment.published)
    if experiment.average and len(columns) > 1:
        for row in rows:
            cells = [(row, column) for column in columns]
            if all(cell in ours for cell in cells):
                ours[row, experiment.average] = [mean(mean(ours[cell]) for cell in cells)]
                if all(cell in published for cell in cells):
                    published[row, experiment.average] = mean(published[cell] for cell in cells)
        columns.append(experiment.average)
    results = Results(rows, columns, dict(ours), published)
    results.draw(experiment.summary, folder / "results.png")
    table = [
        {"row": row, "column": column, "ours": values, "paper": published.get((row, column))}
        for (row, column), values in ours.items()
    ]
    summary = {"experiment": experiment.name, "budget": budget, "cells": table}
    (folder / "results.json").write_text(json.dumps(summary, indent=1), encoding="utf-8")
    notes = list(experiment.differences)
    if budget == "smoke":
        notes.insert(0, "This budget trains tiny models on made-up data. Its figures mean nothing.")
    paragraphs = [
        f"# {experiment.summary}",
        results.markdown(),
        "A cell reads: mean ± standard deviation [seeds] (the paper's figure). "
        "Without a deviation there was one seed.",
        f"Budget `{budget}`; seeds {', '.join(map(str, sorted({r['seed'] for r in records})))}; "
        f"{len(records)} trainings in {sum(r['seconds'] for r in records) / 60:.1f} minutes on "
        f"{' and '.join(sorted({r['hardware'] for r in records}))}; torchcaps {__version__}.",
        "\n".join(f"- {note}" for note in notes),
        "![The table as a picture](results.png)",
    ]
    (folder / "results.md").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
    return folder / "results.md"
