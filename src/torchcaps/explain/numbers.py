"""The page of a regression: predictions against the truth, and what moved them."""

from time import monotonic
from typing import Any

import numpy as np

from torchcaps.explain import cards
from torchcaps.explain.evidence import weigh
from torchcaps.explain.hiding import parts_of
from torchcaps.explain.scored import Examples
from torchcaps.report.canvas import ACCENT, MUTED, canvas, figure_uri

_TYPICAL, _WORST = 8, 12
_ALWAYS_WEIGHED = 2
_ASPECTS: dict[str | None, float] = {"signal": 4, "volume": 3}


def sections(given: Examples | None, measured: Examples | None, seconds: float) -> dict[str, Any]:
    """Without `given` ones, examples from the lowest number to the highest are shown."""
    found: dict[str, Any] = {"figures": None, "scatter": None, "galleries": {}}
    found |= {"noun": None, "aspect": 1}
    groups = {"given": given}
    if measured and measured.values is not None:
        task, true = measured.classifier.run.task, measured.values
        predicted = task.decide(measured.scores)
        found["figures"] = {"examples": len(true), **task.judge(predicted, true)}
        found["scatter"] = _scatter(true, predicted)
        spread = np.unique(np.linspace(0, len(true) - 1, _TYPICAL, dtype=int))
        groups["typical"] = None if given else measured[true.argsort()[spread]]
        groups["worst"] = measured[np.argsort(-np.abs(predicted - true))[:_WORST]]
    if shown := given or measured:
        noun, shape = shown.classifier.preprocessing.drawn_as, shown[0].inputs().shape
        found |= {"noun": noun, "aspect": _ASPECTS.get(noun, shape[-1] / shape[-2])}
    deadline = monotonic() + seconds
    for name, group in groups.items():
        if group:
            found["galleries"][name] = [
                _card(group[row], weighed=row < _ALWAYS_WEIGHED or monotonic() < deadline)
                for row in range(len(group))
            ]
    return found


def _card(example: Examples, *, weighed: bool) -> cards.Card:
    task: Any = example.classifier.run.task
    card = {
        "name": example.captions[0],
        "true": None if example.values is None else float(example.values[0]),
        "predicted": task.answers(example.scores)[0],
    }
    if style := cards.STYLES.get(example.classifier.preprocessing.drawn_as):
        parts = parts_of(example)
        card |= style.content(parts)
        if weighed:  # Colours are full once the parts move the number by a tenth of its reach.
            card |= style.evidence(parts, 5 * weigh(parts, [0])[0].values / task.spread)
    return card


def _scatter(true: np.ndarray, predicted: np.ndarray) -> str:
    with canvas(4.3, 4.0) as figure:
        axes = figure.subplots()
        axes.axline((true[0], true[0]), slope=1, color=MUTED, linewidth=1)
        axes.scatter(true, predicted, s=10, color=ACCENT, alpha=0.5, linewidths=0)
        axes.set(xlabel="true", ylabel="predicted")
    return figure_uri(figure)
