"""From all trainings to the figures of each model, and the differences between models."""

from collections.abc import Mapping, Sequence
from statistics import mean, median
from typing import Any

import numpy as np

from torchcaps.comparison.measure import PLAIN, Measured
from torchcaps.comparison.noise import Estimate, Sample

Folds = Sequence[Sequence[Measured]]


def decisions(folds: Folds, condition: str = PLAIN) -> list[np.ndarray]:
    """For each seed, those on the test examples of all folds in turn."""
    by_seed = zip(*folds, strict=True)
    return [np.concatenate([one.decisions[condition] for one in seed]) for seed in by_seed]


def quality(folds: Folds, sample: Sample) -> dict[str, Any]:
    """The part of a model's entry that says how often it is right."""
    plain = decisions(folds)
    estimates = sample.estimates(plain)
    shown: dict[str, Estimate] = dict(estimates)
    main = sample.task.criterion()
    for condition in folds[0][0].decisions:
        if condition != PLAIN:
            shown[f"{condition}_{main}"] = sample.estimates(decisions(folds, condition))[main]
    entry: dict[str, Any] = {}
    for name, estimate in shown.items():
        entry |= {name: estimate.value, f"{name}_interval": sample.interval(estimate)}
    by_class, trainings = sample.by_class(plain).items(), sample.by_training(plain)
    return entry | {
        "too_few_trainings": [
            name for name, estimate in shown.items() if estimate.too_few_trainings()
        ],
        "per_fold": {name: list(map(mean, folds)) for name, folds in trainings.items()},
        "per_training": trainings,
        "per_seed": {name: estimate.seeds.tolist() for name, estimate in estimates.items()},
        "per_class": {label: {sample.task.class_figure: one} for label, one in by_class},
    }


def costs(folds: Folds) -> dict[str, Any]:
    """The rest of the entry, each figure for one training."""
    runs = [one for fold in folds for one in fold]
    epochs = [one.epochs for one in runs if one.epochs is not None]
    entropies = [one.entropy for one in runs if one.entropy is not None]
    # The history gives seconds to two places, so a very brief training may show none.
    rates = [
        one.epochs * one.train_examples / max(one.train_seconds, 0.01) for one in runs if one.epochs
    ]
    return {
        "parameters": round(mean(one.parameters for one in runs)),
        "train_seconds": mean(one.train_seconds for one in runs),
        "epochs": mean(epochs) if epochs else None,
        "train_examples_per_second": median(rates) if rates else None,
        "predict_examples_per_second": median(
            len(one.decisions[PLAIN]) / one.predict_seconds for one in runs
        ),
        "coupling_entropy": mean(entropies) if entropies else None,
        "tuned": [fold[0].settings for fold in folds] if runs[0].settings else None,
    }


def differences(
    pairs: Mapping[str, tuple[Estimate, Estimate]], sample: Sample, *, judged: bool
) -> dict[str, dict[str, Any]]:
    """The first of each pair less the second. The intervals hold together."""
    found = {}
    for name, (ours, theirs) in pairs.items():
        value, (low, high) = sample.difference(ours, theirs, len(pairs))
        outcome = "better" if low > 0 else "worse" if high < 0 else "within-noise"
        found[name] = {
            "difference": value,
            "interval": [low, high],
            "too_few_trainings": low <= 0 <= high and ours.less(theirs).too_few_trainings(),
            "outcome": outcome if judged else None,
        }
    return found
