"""From data and options to the object that `torchcaps compare --json` prints."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from torchcaps.comparison import recommendation, summary, verdict
from torchcaps.comparison.budget import settle_budgets
from torchcaps.comparison.entrants import CAPSULE, UNIFORM, check_model, plan_networks
from torchcaps.comparison.folds import draw_splits
from torchcaps.comparison.noise import LEVEL, Sample
from torchcaps.comparison.rounds import Results, distinct, run_rounds
from torchcaps.data import Split, read_dataset
from torchcaps.data.messages import counted
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, TorchcapsWarning, logger, option, warn
from torchcaps.inference.device import choose_device, choose_precision
from torchcaps.inference.selection import Data
from torchcaps.kinds.image.preprocessing import DISTORTIONS
from torchcaps.report import comparison
from torchcaps.report.machine import machine
from torchcaps.report.page import check_writable
from torchcaps.tasks.splits import group_numbers
from torchcaps.training import TrainOptions
from torchcaps.training.distributed.launch import under_torchrun
from torchcaps.training.plan import Plan
from torchcaps.validation import Count, check_option

# With three, the seeds' part of an interval would be more than twice as wide.
SEEDS = 5
_Folds = Annotated[int, Meta(ge=2, description="a whole number from 2 up")]


def compare(
    data: Data,
    *,
    folds: int | None = None,
    seeds: int | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Measure a capsule model against itself with uniform couplings, and against the baselines.

    Args:
        data: A path, a name or data in memory, as for `torchcaps.train`.
        folds: Cross-validate. Default: one split, as `train` draws it.
        seeds: How often each network is trained on each split. Default: 5.
        out: Where to write an HTML page. Default: none is written.
        **options: Those of `torchcaps.train`. `minutes` or `epochs` is the budget of each
            training. `set`, `recipe`, `lr` and `routing` leave the baselines alone, except that
            under `recipe="best"` each model takes its own best.

    Returns:
        What `torchcaps compare --json` prints.
    """
    asked = _checked(options)
    folds = check_option("folds", folds, _Folds)
    seeds = check_option("seeds", seeds, Count) or SEEDS
    page = None if out is None else as_path(out, option("out"))
    if page is not None:
        check_writable(page, comparison.PAGE)
    first_seed, notes = asked.seed or 0, list[str]()
    with _noting(notes):
        dataset = read_dataset(data, asked.data)
        splits = draw_splits(dataset, asked.data, folds, asked.seed_of_split())
        plans = plan_networks(dataset, splits[0], asked)
        tested = np.concatenate([split["test"] for split in splits])
        groups = group_numbers(dataset, asked.data)
        targets = dataset.targets[tested]
        sample = Sample(targets, plans[CAPSULE].task, None if groups is None else groups[tested])
        obstacles = verdict.design_obstacles(sample, seeds, folded=folds is not None)
        verdict.announce(obstacles)
        _warn_of_inequalities(asked)

    seed_list = list(range(first_seed, first_seed + seeds))
    logger.info("Warming up, outside every model's budget. The first time, this compiles kernels.")
    minutes, budgets = settle_budgets(distinct(plans), asked)
    _log_budget(minutes, asked.epochs, len(budgets) * len(splits) * seeds)
    results = run_rounds(plans, splits, seed_list, budgets, asked)

    amounts = {"degrees": DISTORTIONS["rotated"].rotate, "scale": DISTORTIONS["scaled"].scale}
    result = {
        "data": dataset.source,
        "task": dataset.task,
        "labels": list(dataset.labels),
        "examples": _sizes(splits),
        "groups": None if groups is None else sample.units,
        "folds": folds,
        "seeds": seed_list,
        "budget": {"minutes": minutes, "epochs": asked.epochs},
        "distortions": amounts if plans[CAPSULE].preprocessing.distortions() else None,
        "confidence": LEVEL,
        "machine": {**machine(), "device": str(choose_device(asked.device))},
    }
    with _noting(notes):
        result |= _findings(results, plans, sample, targets, obstacles, data, asked)
    result |= {"warnings": notes, "page": None if page is None else str(page)}
    if page is not None:
        try:
            comparison.write_page(page, result)
        except TorchcapsError as error:  # The figures took long, and are worth having without it.
            with _noting(notes):
                warn(f"No page was written. {error}")
            result["page"] = None
    return result


def _checked(keywords: dict[str, Any]) -> TrainOptions:
    for name in ("resume", "overwrite", "init", "callbacks"):
        if name in keywords:
            raise TorchcapsError(f"compare has no option {name!r}: it keeps no run folders.")
    options = TrainOptions.from_keywords(keywords, "compare")
    if under_torchrun():
        raise TorchcapsError(
            "compare starts its own processes. Run it without torchrun, and give "
            f"{option('devices')}."
        )
    check_model(options.model)
    choose_precision(options.precision, choose_device(options.device))
    return options


@contextmanager
def _noting(notes: list[str]) -> Iterator[None]:
    """Keep our warnings for the result, whatever the caller's filters; then give each once."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TorchcapsWarning)
            yield
    finally:
        for one in caught:
            if not issubclass(one.category, TorchcapsWarning):
                warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
            elif str(one.message) not in notes:
                notes.append(str(one.message))
                warnings.warn(one.message, stacklevel=4)


def _warn_of_inequalities(options: TrainOptions) -> None:
    if options.epochs:
        warn(
            f"With {option('epochs')} the time differs between models. {option('minutes')} gives "
            "each the same."
        )
    if options.finetune:
        warn(
            "The linear probe's encoder stays frozen, so a gap to it may come from "
            f"{option('finetune', True)} and not from capsules. The uniform control is fine-tuned "
            "too."
        )


def _log_budget(minutes: float | None, epochs: int | None, trainings: int) -> None:
    message = f"{counted(trainings, 'training')} of {comparison.budget_text(minutes, epochs)} each"
    if minutes:
        message += f", about {counted(max(1, round(trainings * minutes)), 'minute')} in all"
    logger.info(f"{message}; {option('minutes')} and {option('seeds')} change that.")


def _findings(
    results: Results,
    plans: dict[str, Plan],
    sample: Sample,
    targets: np.ndarray,
    obstacles: list[verdict.Obstacle],
    data: Data,
    options: TrainOptions,
) -> dict[str, Any]:
    if "routing" not in plans[CAPSULE].config.arguments:  # A user's model, which has no control.
        results = {name: folds for name, folds in results.items() if name != UNIFORM}
    metric = plans[CAPSULE].criterion
    models = {
        name: {
            "model": plans[name].config.model if name in plans else sample.task.linear_name,
            "routing": plans[name].config.arguments.get("routing") if name in plans else None,
            **summary.quality(folds, sample),
            **summary.costs(folds),
        }
        for name, folds in results.items()
    }
    figures = {name: entry[metric] for name, entry in models.items()}
    guessing = sample.estimates([sample.task.constant_answer(targets)])[metric].value
    flag = option("epochs") if options.epochs else option("minutes")
    late = verdict.budget_obstacles(results, figures, guessing, flag)
    verdict.announce(late)
    obstacles = obstacles + late

    estimates = {
        name: sample.estimates(summary.decisions(one))[metric] for name, one in results.items()
    }
    others = {name: one for name, one in estimates.items() if name != CAPSULE}
    differences = summary.differences(estimates[CAPSULE], others, sample, judged=not obstacles)
    best = max((name for name in others if name != UNIFORM), key=figures.__getitem__)
    identical = UNIFORM in results and plans[UNIFORM] is plans[CAPSULE]
    trainable = list(distinct(plans))
    chosen, reason = recommendation.choose(models, trainable, metric, estimates, sample, obstacles)
    command = recommendation.command(chosen, models[chosen]["model"], data, options)
    return {
        "recommendation": {"model": chosen, "reason": reason, "command": command},
        "metric": metric,
        "models": models,
        "differences": differences,
        "best_baseline": best,
        "verdict": verdict.sentence(differences, best, metric, obstacles, identical=identical),
    }


def _sizes(splits: Sequence[Split]) -> dict[str, int]:
    """The examples that one training has, and those tested over all folds."""
    sizes = {name: sum(len(split[name]) for split in splits) for name in splits[0]}
    return {
        name: size if name == "test" else round(size / len(splits)) for name, size in sizes.items()
    }
