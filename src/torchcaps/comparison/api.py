"""From data and options to the object that `torchcaps compare --json` prints."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from torchcaps.comparison import recommendation, summary, verdict
from torchcaps.comparison.budget import Budgets, settle_budgets
from torchcaps.comparison.entrants import CAPSULE, UNIFORM, Entrants, check_model
from torchcaps.comparison.folds import draw_splits
from torchcaps.comparison.kept import results_folder
from torchcaps.comparison.noise import LEVEL, Sample
from torchcaps.comparison.rounds import Results, run_rounds
from torchcaps.comparison.variants import NOT_FOR_COMPARE, variant_options
from torchcaps.data import Split, read_dataset
from torchcaps.data.groups import group_numbers
from torchcaps.data.messages import counted
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, TorchcapsWarning, logger, option, warn
from torchcaps.inference.device import choose_device, choose_precision
from torchcaps.inference.selection import Data
from torchcaps.kinds.image.preprocessing import DISTORTIONS
from torchcaps.report import comparison, paper_table
from torchcaps.report.machine import machine
from torchcaps.report.page import check_writable
from torchcaps.training import TrainOptions
from torchcaps.training.distributed.launch import under_torchrun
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
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    table: str | os.PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Measure a capsule model against itself with uniform couplings, and against the baselines.

    Each finished training is kept, so the same call goes on after an interruption.

    Args:
        data: A path, a name or data in memory, as for `torchcaps.train`.
        folds: Cross-validate. Default: one split, as `train` draws it.
        seeds: How often each network is trained on each split. Default: 5.
        out: Where to write an HTML page. Default: none is written.
        variants: Compare these instead, each with the first. The values are options of `train`,
            which add to `options`. By default each trains for its recipe's epochs.
        table: A .csv, .md or .tex file to write, with each model's mean and deviation.
        **options: Those of `torchcaps.train`. `minutes` or `epochs` is the budget of each
            training. `set`, `recipe`, `lr` and `routing` leave the baselines alone, except that
            under `recipe="best"` each model takes its own best.

    Returns:
        What `torchcaps compare --json` prints.
    """
    asked = _checked(options)
    own = {} if variants is None else variant_options(variants, options)
    if not own:
        check_model(asked.model)
    folds = check_option("folds", folds, _Folds)
    seeds = check_option("seeds", seeds, Count) or SEEDS
    page = None if out is None else as_path(out, option("out"))
    if page is not None:
        check_writable(page, comparison.PAGE)
    table = None if table is None else as_path(table, option("table"))
    if table is not None:
        paper_table.check_path(table)
    first_seed, notes = asked.seed or 0, list[str]()
    with _noting(notes):
        dataset = read_dataset(data, asked.data)
        splits = draw_splits(dataset, asked.data, folds, asked.seed_of_split())
        entrants = Entrants.plan(dataset, splits[0], asked, own)
        tested = np.concatenate([split["test"] for split in splits])
        groups = group_numbers(dataset, asked.data)
        targets = dataset.targets[tested]
        sizes = [len(split["test"]) for split in splits]
        units = None if groups is None else groups[tested]
        sample = Sample(targets, entrants.first.task, units, sizes)
        obstacles = verdict.design_obstacles(sample, seeds, folded=folds is not None)
        verdict.announce(obstacles)
        if not own:
            _warn_of_inequalities(asked)

    seed_list = list(range(first_seed, first_seed + seeds))
    logger.info("Warming up, outside every model's budget. The first time, this compiles kernels.")
    with results_folder() as folder:
        minutes, budgets = settle_budgets(entrants, folder)
        _log_budget(entrants, budgets, len(splits) * seeds)
        results = run_rounds(entrants, splits, seed_list, budgets, folder)

    distorted = all(plan.preprocessing.distortions() for plan in entrants.plans.values())
    amounts = {"degrees": DISTORTIONS["rotated"].rotate, "scale": DISTORTIONS["scaled"].scale}
    result = {
        "data": dataset.source,
        "task": dataset.task,
        "labels": list(dataset.labels),
        "examples": _sizes(splits),
        "groups": None if groups is None else sample.units,
        "folds": folds,
        "seeds": seed_list,
        "variants": list(own) or None,
        "budget": {"minutes": minutes, "epochs": asked.epochs},
        "distortions": amounts if distorted else None,
        "confidence": LEVEL,
        "machine": {**machine(), "device": str(choose_device(asked.device))},
    }
    with _noting(notes):
        result |= _findings(results, entrants, sample, targets, obstacles, data)
    result |= {"warnings": notes}
    writers = {"table": (table, paper_table.write), "page": (page, comparison.write_page)}
    for name, (path, write) in writers.items():
        result[name] = None
        try:
            if path is not None:
                write(path, result)
                result[name] = str(path)
        except TorchcapsError as error:  # The figures took long, and are worth having without it.
            with _noting(notes):
                warn(f"No {name} was written. {error}")
    return result


def _checked(keywords: dict[str, Any]) -> TrainOptions:
    for name in NOT_FOR_COMPARE:
        if name in keywords:
            raise TorchcapsError(f"compare has no option {name!r}: it keeps no run folders.")
    options = TrainOptions.from_keywords(keywords, "compare")
    if under_torchrun():
        raise TorchcapsError(
            "compare starts its own processes. Run it without torchrun, and give "
            f"{option('devices')}."
        )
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


def _log_budget(entrants: Entrants, budgets: Budgets, repeats: int) -> None:
    distinct = {(entrants.identities[name], tuple(parts)) for name, parts in budgets.items()}
    times = [round(sum(one.minutes or 0 for one in parts), 6) for _, parts in distinct]
    lengths = {
        comparison.budget_text(minutes or None, parts[0].epochs)
        for minutes, (_, parts) in zip(times, distinct, strict=True)
    }
    message = (
        f"{counted(len(distinct) * repeats, 'training')} of {' or '.join(sorted(lengths))} each"
    )
    if all(times):
        message += f", about {counted(max(1, round(repeats * sum(times))), 'minute')} in all"
    logger.info(f"{message}; {option('minutes')} and {option('seeds')} change that.")


def _findings(
    results: Results,
    entrants: Entrants,
    sample: Sample,
    targets: np.ndarray,
    obstacles: list[verdict.Obstacle],
    data: Data,
) -> dict[str, Any]:
    plans, titles, metric = entrants.plans, entrants.titles, entrants.first.criterion
    models = {
        name: {
            "title": titles[name],
            "model": entrants.models[name],
            "routing": plans[name].config.arguments.get("routing") if name in plans else None,
            **summary.quality(folds, sample),
            **summary.costs(folds),
        }
        for name, folds in results.items()
    }
    said = {name: f"“{one}”" if entrants.variants else one for name, one in titles.items()}
    late = verdict.budget_obstacles(
        {said[name]: folds for name, folds in results.items()},
        {said[name]: entry[metric] for name, entry in models.items()},
        sample.estimates([sample.task.constant_answer(targets)])[metric].value,
        option("epochs") if entrants.shared.epochs else option("minutes"),
    )
    verdict.announce(late)
    obstacles = obstacles + late

    estimates = {
        name: sample.estimates(summary.decisions(one))[metric] for name, one in results.items()
    }
    (first, ours), *others = estimates.items()
    pairs = {name: (one, ours) if entrants.variants else (ours, one) for name, one in others}
    differences = summary.differences(pairs, sample, judged=not obstacles)
    trainable, best = list(plans), None
    if entrants.variants:
        sentence = verdict.of_variants(differences, first, metric, obstacles)
    else:
        best = max((name for name in pairs if name != UNIFORM), key=lambda n: models[n][metric])
        if identical := plans.get(UNIFORM) is plans[CAPSULE]:
            trainable.remove(UNIFORM)
        sentence = verdict.sentence(
            differences, best, titles, metric, obstacles, identical=identical
        )
    chosen, reason = recommendation.choose(models, trainable, metric, estimates, sample, obstacles)
    options = entrants.options(chosen)
    if verdict.shortfall(results[chosen]):
        options = replace(options, epochs=None, minutes=None)
    command = recommendation.command(models[chosen]["model"], data, options)
    return {
        "recommendation": {"model": chosen, "reason": reason, "command": command},
        "conclusive": not obstacles,
        "metric": metric,
        "models": models,
        "differences": differences,
        "best_baseline": best,
        "verdict": sentence,
    }


def _sizes(splits: Sequence[Split]) -> dict[str, int]:
    """The examples that one training has, and those tested over all folds."""
    sizes = {name: sum(len(split[name]) for split in splits) for name in splits[0]}
    return {
        name: size if name == "test" else round(size / len(splits)) for name, size in sizes.items()
    }
