"""Runs the trials that an experiment's folder lacks, and has the report written.

Running again skips what is done and resumes the trial that was cut off. Several processes may
share a folder if they run different trials.
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from filelock import FileLock

from torchcaps.comparison.runner import Arrays, Facts, Job, continuing, run_jobs
from torchcaps.errors import TorchcapsError, option
from torchcaps.experiments import records
from torchcaps.experiments.experiment import BudgetName, Experiment, Setup, Trial
from torchcaps.experiments.records import slug
from torchcaps.experiments.write_up import check_report, write_report
from torchcaps.training import TrainOptions, run_training
from torchcaps.training.distributed.launch import under_torchrun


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
    if under_torchrun():
        raise TorchcapsError(
            "reproduce runs in one process. Start it without torchrun; several may share one "
            f"{option('out')} if each has its own {option('only')}."
        )
    if vectors is not None and not experiment.takes_vectors:
        raise TorchcapsError(
            f"{experiment.name} uses no word vectors, so {option('vectors')} means nothing to "
            "it. Leave it out."
        )
    folder = Path(out or Path("results", f"{experiment.name}-{budget}"))
    setup = Setup(budget, None if vectors is None else Path(vectors).resolve())
    trials = list(experiment.trials(setup))
    chosen = _select(trials, only)
    pairs = [(t, seed) for seed in range(seeds or experiment.budgets[budget].seeds) for t in chosen]
    jobs = [
        Job(
            f"\nTrial {number} of {len(pairs)}: {trial.row}, {trial.part}, seed {seed}",
            stem := records.stem(trial),
            folder / "trials" / f"{stem}-seed{seed}.json",
            partial(_run, trial, seed, device),
            partial(records.restore, trial),
        )
        for number, (trial, seed) in enumerate(pairs, 1)
    ]
    check_report(folder)
    try:
        (folder / "trials").mkdir(parents=True, exist_ok=True)
        run_jobs(jobs)
        with FileLock(folder / ".report.lock"):
            found = records.read_all(trials, folder / "trials")
            return write_report(experiment, budget, found, folder)
    except OSError as error:
        raise TorchcapsError(f"Cannot write to {folder}: {error.strerror or error}.") from error


def _select(trials: Sequence[Trial], only: Sequence[str]) -> list[Trial]:
    """Trials in one of the rows named, if any is, and likewise on one of the parts."""
    rows, parts = (dict.fromkeys(getattr(t, axis) for t in trials) for axis in ("row", "part"))
    known = {slug(name): name for name in (*rows, *parts)}
    if unknown := [name for name in only if slug(name) not in known]:
        raise TorchcapsError(
            f"{option('only')} does not know {unknown[0]!r}. Choose from: {', '.join(known)}."
        )
    named = {known[slug(name)] for name in only}
    wanted_rows, wanted_parts = (named & names.keys() or names.keys() for names in (rows, parts))
    return [trial for trial in trials if trial.row in wanted_rows and trial.part in wanted_parts]


def _run(trial: Trial, seed: int, device: str | None, run: Path) -> tuple[Facts, Arrays]:
    data = trial.data()
    if trial.sample:
        data = trial.sample(data, seed)
    options = {**trial.options, **continuing(run), "seed": seed, "device": device}
    outcome = run_training(data, TrainOptions.from_keywords(options), objective=trial.objective)
    arrays = trial.keep(outcome, data) if trial.keep else {}
    return records.facts(seed, outcome, trial.measure(outcome, data)), arrays
