"""Which model to train for use, why, and by what command."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from torchcaps.comparison.entrants import UNIFORM
from torchcaps.comparison.noise import Estimate, Sample
from torchcaps.comparison.verdict import Obstacle, points
from torchcaps.models import model_class
from torchcaps.models.user import is_built_in
from torchcaps.report.comparison import METRICS
from torchcaps.runs.command import train_command
from torchcaps.training import TrainOptions

Entries = Mapping[str, Mapping[str, Any]]

# A cheaper model may trail by this much, provided that the gap is also within the noise.
_AFFORDABLE_GAP = 0.01
# Timings vary by a quarter or so between runs, so smaller ratios count as equal.
_FASTER, _SLOWER, _SMALLER = 1.5, 0.8, 2
_SPEED = "predict_examples_per_second"
_NOT_REPEATED = ("model", "data", "progress", "callbacks")


def choose(
    models: Entries,
    trainable: Sequence[str],
    metric: str,
    estimates: Mapping[str, Estimate],
    sample: Sample,
    obstacles: Sequence[Obstacle],
) -> tuple[str, str]:
    """One of the `trainable` models, and the reason for it.

    It is the most accurate one, unless another is about as good and clearly faster or smaller.
    """

    def beats(first: str, second: str) -> bool:
        _, (low, _) = sample.difference(estimates[first], estimates[second], len(models) - 1)
        return low > 0

    def gap(first: str, second: str) -> float:
        return estimates[first].value - estimates[second].value

    def shown(name: str) -> str:
        return f"{models[name]['title']} ({estimates[name].value:.1%})"

    ranked = sorted(trainable, key=lambda name: -estimates[name].value)
    leader = ranked[0]
    if obstacles:
        reason, fix = obstacles[0]
        return leader, (
            f"This comparison cannot tell the models apart, as {reason}. {fix} The highest "
            f"{METRICS[metric]} of a network so far is that of {shown(leader)}."
        )
    cheaper = [
        name
        for name in ranked[1:]
        if gap(leader, name) <= _AFFORDABLE_GAP
        and not beats(leader, name)
        and _saves(models[name], models[leader])
    ]
    chosen = max(cheaper, key=lambda n: models[n][_SPEED] / models[n]["parameters"], default=leader)

    figure = f"{estimates[chosen].value:.1%} {METRICS[metric]}"
    if chosen == leader:
        said = [f"With {figure}, no network here does better."]
    else:
        said = [f"With {figure}, it is within a point of the best network, {shown(leader)}."]
    others = [name for name in ranked if name != chosen]
    tied = [name for name in others if not beats(chosen, name)]
    if tied:
        said.append(f"The data cannot tell it apart from {' or '.join(map(shown, tied))}.")
    if beaten := [name for name in others if name not in tied]:
        said.append(f"It beats {' and '.join(map(shown, beaten))} by more than chance explains.")
    # Costs are weighed against the model that one would otherwise take.
    if rival := next((name for name in others if name != UNIFORM or name == leader), None):
        costs = _costs(models[chosen], models[rival])
        said.append(f"Beside {models[rival]['title']}, it {costs}.")
    for name in models:
        if name not in trainable and name != UNIFORM and gap(name, chosen) > 0:
            doubt = "more than chance explains" if beats(name, chosen) else "which may be chance"
            said.append(
                f"{shown(name).capitalize()} is ahead by {points(gap(name, chosen))} points, "
                f"{doubt}; torchcaps does not save such a model, but scikit-learn builds it."
            )
    return chosen, " ".join(said)


def command(model: str, data: object, options: TrainOptions) -> str:
    """What trains a network: a shell command if one can, and otherwise a Python call."""
    given = {f.name: getattr(options, f.name) for f in fields(options)} | asdict(options.data)
    keywords = {"model": model} | {
        key: value
        for key, value in given.items()
        if key not in _NOT_REPEATED and value is not None and value is not False and value != {}
    }
    if "device" in keywords:
        keywords["device"] = str(options.device)
    imports = _import_flags(model)
    path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    if path is None or imports is None:
        listed = ", ".join(f"{key}={value!r}" for key, value in keywords.items())
        return f"torchcaps.train({'data' if path is None else repr(path)}, {listed})"
    return train_command([path, *imports], keywords)


def _ratios(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> tuple[float, float]:
    """How many times faster, and how many times smaller, `ours` is."""
    return ours[_SPEED] / theirs[_SPEED], theirs["parameters"] / ours["parameters"]


def _saves(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    faster, smaller = _ratios(ours, theirs)
    return faster >= _FASTER or (smaller >= _SMALLER and faster >= _SLOWER)


def _costs(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    def compared(ratio: float, above: str, below: str, level: str) -> str:
        if _SLOWER <= ratio <= 1 / _SLOWER:
            return level
        return f"{max(ratio, 1 / ratio):,.1f} times {above if ratio > 1 else below}"

    faster, smaller = _ratios(ours, theirs)
    speed = compared(faster, "faster", "slower", "about as fast")
    return f"predicts {speed} and is {compared(smaller, 'smaller', 'larger', 'about as large')}"


def _import_flags(model: str) -> list[str] | None:
    """None for a user's model that no command can import, such as one from a notebook."""
    built = model_class(model)
    if is_built_in(built):
        return []
    module = built.__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or module == "__main__":
        return None
    return ["--import", module if "." in module or file.endswith("__init__.py") else file]
