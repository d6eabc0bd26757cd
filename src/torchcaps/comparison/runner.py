"""Runs many trainings for `compare` and `reproduce`, and keeps the result of each.

A result is a JSON file, with any arrays beside it as .npz. Running again skips what is done, and
resumes the training that was cut off.
"""

import hashlib
import json
import shutil
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import Any, Generic, TypeVar
from zipfile import BadZipFile

import numpy as np
from tqdm import tqdm

from torchcaps.errors import logger, reporting
from torchcaps.runs.folder import CONFIG
from torchcaps.staging import staged

Facts = dict[str, Any]
Arrays = Mapping[str, np.ndarray]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Job(Generic[_Result]):
    """One piece of work.

    Attributes:
        title: What is logged as it begins.
        like: Jobs that share this take about equally long.
        path: Of its JSON file, which is named after all that determines the result.
        work: Given a folder for its runs, which may hold those of an earlier attempt.
        restore: From what `work` gave to the result.
    """

    title: str
    like: str
    path: Path
    work: Callable[[Path], tuple[Facts, Arrays]]
    restore: Callable[[Facts, Arrays], _Result]


def run_jobs(jobs: Sequence[Job[_Result]]) -> dict[Path, _Result]:
    """Do those whose results are missing, in order."""
    missing = [job for job in jobs if read(job.path, job.restore) is None]
    if done := len(jobs) - len(missing):
        logger.info(f"Reusing {done} of {len(jobs)} results, kept in {jobs[0].path.parent}.")
    seconds: dict[str, list[float]] = {}
    for number, job in enumerate(missing):
        if read(job.path, job.restore) is not None:  # Another process has done it meanwhile.
            continue
        logger.info(job.title + _time_left(missing[number:], seconds))
        began, runs = monotonic(), job.path.with_suffix("")
        write(job.path, *job.work(runs))
        shutil.rmtree(runs, ignore_errors=True)  # A hundred of these would take gigabytes.
        seconds.setdefault(job.like, []).append(monotonic() - began)
    found = {job.path: read(job.path, job.restore) for job in jobs}
    return {path: result for path, result in found.items() if result is not None}


def _time_left(jobs: Sequence[Job[Any]], seconds: Mapping[str, Sequence[float]]) -> str:
    if not seconds:
        return ""
    usual = {like: fmean(times) for like, times in seconds.items()}
    left = sum(usual.get(job.like, fmean(usual.values())) for job in jobs)
    return f" (about {tqdm.format_interval(left)} left in all)"


def continuing(run: Path) -> dict[str, Any]:
    """The options of `train` that begin a run in this folder, or go on with the one in it."""
    return {"out": run, "resume" if (run / CONFIG).exists() else "overwrite": True}


def digest(*values: Any) -> str:
    """For the name of a result that these values determine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def write(path: Path, facts: Facts, arrays: Arrays) -> None:
    """The JSON appears last and whole, as it marks the job as done."""
    with reporting(f"Cannot write to {path.parent}"), staged(path) as file:
        if arrays:
            np.savez_compressed(file.with_suffix(".npz"), **dict[str, Any](arrays))
        file.write_text(json.dumps(facts), encoding="utf-8")


def read(path: Path, restore: Callable[[Facts, Arrays], _Result]) -> _Result | None:
    """None if the result is missing or damaged. Without a readable .npz, it has no arrays."""
    try:
        return restore(json.loads(path.read_bytes()), _arrays(path.with_suffix(".npz")))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _arrays(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error):
        return {}
