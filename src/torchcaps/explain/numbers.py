"""The page of a regression: predictions against the truth, and what moved them."""

from typing import Any

import numpy as np

from torchcaps.explain import cards
from torchcaps.explain.headline import headline
from torchcaps.explain.scored import Examples
from torchcaps.report.canvas import ACCENT, MUTED, canvas, figure_uri
from torchcaps.tasks.intervals import intervals

_TYPICAL, _WORST = 8, 12
_NOTICEABLE = 0.1  # of the span between a low number and a high one


def sections(
    given: Examples | None, measured: Examples | None, groups: np.ndarray | None, seconds: float
) -> dict[str, Any]:
    """Without `given` ones, examples from the lowest number to the highest are shown.

    Args:
        groups: A number for each of `measured`, which those share that are not independent.
    """
    found: dict[str, Any] = {"headline": None, "numeric": True, "own_inputs": given is not None}
    shown, worst = given, None
    if measured and measured.values is not None and groups is not None:
        task, true = measured.classifier.task(), measured.values
        predicted = task.decide(measured.scores)
        figures = task.report(measured.scores, true, None)
        figures |= intervals(task, measured.scores, true, groups)
        found["headline"] = headline(task, figures, true, measured.available)
        found["scatter"] = _scatter(true, predicted)
        spread = np.unique(np.linspace(0, len(true) - 1, _TYPICAL, dtype=int))
        shown = given or measured[true.argsort()[spread]]
        worst = measured[np.argsort(-np.abs(predicted - true))[:_WORST]]
    if shown is None:
        return found | {"cards": []}
    style = cards.STYLES.get(shown.classifier.preprocessing.drawn_as)
    queues = [
        [(_card(style, group[row]), group[row]) for row in range(len(group))] if group else []
        for group in (shown, worst)
    ]
    found["cards"], found["worst"] = ([card for card, _ in queue] for queue in queues)
    least = _NOTICEABLE * np.ptp(shown.classifier.task().decide(np.array([[0.5, 0], [0, 0.5]])))
    question = cards.Question(lambda example: {0: {"label": example.labels[0]}}, least, least / 4)
    return (
        found
        | cards.layout(shown)
        | (cards.fill(style, question, queues, seconds) if style else {})
    )


def _card(style: cards.Style | None, example: Examples) -> cards.Card:
    return cards.blank(style, example) | {
        "true": None if example.values is None else float(example.values[0]),
        "predicted": float(example.classifier.task().decide(example.scores)[0]),
    }


def _scatter(true: np.ndarray, predicted: np.ndarray) -> str:
    with canvas(4.3, 4.0) as figure:
        axes = figure.subplots()
        axes.axline((true[0], true[0]), slope=1, color=MUTED, linewidth=1)
        look: dict[str, Any] = {"alpha": 0.5, "linewidths": 0, "rasterized": len(true) > 2000}
        axes.scatter(true, predicted, s=14, color=ACCENT, **look)
        axes.set(xlabel="true", ylabel="predicted")
    return figure_uri(figure)
