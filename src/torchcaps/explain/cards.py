"""The page's examples: which it holds, and each with its answers and its importance."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import zip_longest
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from torchcaps.explain import performance
from torchcaps.explain.evidence import Importance, weigh
from torchcaps.explain.hiding import parts_of
from torchcaps.explain.scored import Examples
from torchcaps.report import pictures

Card = dict[str, Any]

SHOWN_CHARACTERS = 3000
_MOST_MISTAKES, _MISTAKE_BYTES = 1000, 3_500_000
_WORST = 12  # So many mistakes come before any other is chosen for its kind.
_MOST_RIGHT, _RIGHT_PER_LABEL, _RIGHT_BYTES = 300, 6, 1_000_000
_ALWAYS_WEIGHED = 2  # of the examples and of the mistakes, however long that takes
_PICTURE_SIDE, _MAP_SIDE, _SIGNAL_MAP_SIDE = 160, 40, 200
# Where hiding everything would move the log-odds by less than this, colours stay pale.
_LEAST_EVIDENCE = 0.5


class Style(NamedTuple):
    """How the cards of one kind of input are filled.

    Attributes:
        content: From an example's `Parts`, what shows the input.
        evidence: From those and one label's values, what colours it.
        most_labels: How many labels of a card get colours.
    """

    content: Callable[[Any], Card]
    evidence: Callable[[Any, np.ndarray], Card]
    most_labels: int


def galleries(
    style: Style, shown: Examples, measured: Examples | None, seconds: float
) -> dict[str, Any]:
    """The cards of `shown` and of the mistakes. They get importance for as long as `seconds`."""
    cards = [_card(style, shown[row]) for row in range(len(shown))]
    queues = [[(card, shown[row]) for row, card in enumerate(cards)]]
    found: dict[str, Any] = {"cards": cards, "mistakes": [], "right": [], "suspects": []}
    if measured is not None:
        ranked, suspects = performance.mistake_rows(measured), performance.suspect_rows(measured)
        wanted = [*ranked[:_WORST], *suspects[:_WORST], *_of_each_kind(measured, ranked)]
        held = _fitting(style, measured, wanted, _MOST_MISTAKES, _MISTAKE_BYTES)
        right = _fitting(style, measured, _right_rows(measured), _MOST_RIGHT, _RIGHT_BYTES)
        found["mistakes"] = [held[row] for row in ranked if row in held]
        found["suspects"] = [held[row] for row in suspects[:_WORST] if row in held]
        found["suspected"], found["right"] = len(suspects), list(right.values())
        queues.append([(card, measured[row]) for row, card in held.items()])

    turns = [pair for turn in zip_longest(*queues) for pair in turn if pair]
    always = sum(len(queue[:_ALWAYS_WEIGHED]) for queue in queues)
    deadline, checks = monotonic() + seconds, list[tuple[float, ...]]()
    for card, example in tqdm(turns, desc="importance", leave=False, disable=None, delay=1):
        if len(checks) >= always and monotonic() > deadline:
            break
        first = _add_importance(style, card, example)
        checks.append((first.probability, first.without_top, first.without_random))
    whole, top, random = np.mean(checks, 0).tolist()
    convincing = whole - top >= max(2 * (whole - random), 0.1)
    check = {"whole": whole, "top": top, "random": random, "convincing": convincing}
    return found | {"check": check, "weighed": len(checks), "unweighed": len(turns) - len(checks)}


def answer(example: Examples, label: int) -> Card:
    """What the page says of one label of one example."""
    return {
        "label": example.labels[label],
        "probability": float(example.probabilities[0, label]),
        "given": bool(example.predicted[0, label]),
        "wrong": example.targets is not None and not example.targets[0, label],
    }


def words_of(text: str, spans: Sequence[tuple[int, int]]) -> tuple[Card, list[int]]:
    """A text as (gap, word) pairs and the rest, and the number of each word's token."""
    words, tokens, end = [], [], 0
    for index, span in enumerate(spans):
        if end < span[1] <= SHOWN_CHARACTERS:  # Special tokens have no text, and some share it.
            start = max(span[0], end)
            words.append((text[end:start], text[start : span[1]]))
            tokens.append(index)
            end = span[1]
    rest, cut = text[end:SHOWN_CHARACTERS], len(text) > SHOWN_CHARACTERS
    return {"words": words, "rest": rest, "cut": cut}, tokens


def image_uri(image: np.ndarray) -> str:
    pixels = pictures.shrink(pictures.displayable(image), _PICTURE_SIDE)
    return pictures.picture_uri(pixels, small=True)


def _card(style: Style, example: Examples) -> Card:
    predicted, true = example.predicted[0], None if example.targets is None else example.targets[0]
    (name,), (raw,) = example.captions, example.raw
    given = example.leading_classes(0, int(predicted.sum()))
    others = [int(c) for c in np.argsort(-example.scores[0], kind="stable") if not predicted[c]]
    return {
        "name": "" if isinstance(raw, str) and name == repr(raw[:40]) else name,  # Its own name.
        "true": None if true is None else example.named(true),
        "predicted": [answer(example, label) for label in given],
        "runner_up": answer(example, others[0]) if others else None,
        "wrong": true is not None and bool((true != predicted).any()),
        "numbers": ([] if true is None else np.flatnonzero(true).tolist(), given),
        "choices": [],
    } | style.content(parts_of(example))


def _add_importance(style: Style, card: Card, example: Examples) -> Importance:
    """For the predicted labels, the true ones and the runner-up. Returns the first's."""
    predicted = example.predicted[0]
    true = np.zeros_like(predicted) if example.targets is None else example.targets[0]
    by_score = np.argsort(-example.scores[0], kind="stable").tolist()
    roles = {
        "predicted": [c for c in by_score if predicted[c]],
        "true label": [c for c in by_score if true[c] and not predicted[c]],
        "runner-up": [c for c in by_score if not predicted[c]][:1],
    }
    # A wrong label and a missing one come before further right ones.
    given = sorted(roles["predicted"], key=true.__getitem__)
    ordered = [*given[:1], *roles["true label"], *given, *roles["runner-up"]]
    classes = list(dict.fromkeys(ordered))[: style.most_labels]
    parts = parts_of(example)
    found = weigh(parts, classes)
    card["choices"] = [
        answer(example, label)
        | {"role": ", ".join(role for role in roles if label in roles[role])}
        | style.evidence(parts, one.values)
        for label, one in zip(classes, found, strict=True)
    ]
    return found[0]


def _fitting(
    style: Style, measured: Examples, rows: Sequence[int], count: int, size: int
) -> dict[int, Card]:
    """The cards of the first `rows`, by row: at most `count`, and about `size` bytes of page."""
    cards = {}
    for row in list(dict.fromkeys(rows))[:count]:
        cards[row] = card = _card(style, measured[row])
        size -= len(repr(card)) + 40 * len(card.get("words", ())) + 500
        if size < 0:
            break
    return cards


def _of_each_kind(measured: Examples, mistakes: Sequence[int]) -> list[int]:
    """The first of each confusion, from the commonest on; then the second of each, and so on."""
    targets, predicted = measured.known_targets(), measured.predicted
    kinds = {row: (targets[row].tobytes(), predicted[row].tobytes()) for row in mistakes}
    sizes, seen, turn = Counter(kinds.values()), Counter[Any](), {}
    for row, kind in kinds.items():
        turn[row] = (seen[kind], -sizes[kind])
        seen[kind] += 1
    return sorted(mistakes, key=turn.__getitem__)


def _right_rows(measured: Examples) -> list[int]:
    """A few rightly answered examples of each label in turn, for the matrix's diagonal."""
    targets = measured.known_targets()
    right = (measured.predicted == targets).all(1)
    by_label = [np.flatnonzero(right & column)[:_RIGHT_PER_LABEL].tolist() for column in targets.T]
    return [row for turn in zip_longest(*by_label) for row in turn if row is not None]


def _shades(values: np.ndarray) -> np.ndarray:
    """From -1 to 1. Each label has its own scale."""
    sizes = np.abs(values)
    return values / max(sizes.max(initial=0), 1e-12) * min(1, sizes.sum() / _LEAST_EVIDENCE)


def _map(shades: np.ndarray, side: int) -> Card:
    return {"map": pictures.picture_uri(pictures.shrink(pictures.tint(shades), side))}


def _word_shades(parts: Any, values: np.ndarray) -> Card:
    shown = values[words_of(parts.text, parts.spans)[1]]
    return {
        "shades": [f"{shade:z.2f}" for shade in _shades(shown)],
        "figures": [f"{value:+z.2f}" for value in shown],
    }


IMAGE = Style(
    lambda parts: {"image": image_uri(parts.picture())},
    lambda parts, values: _map(_shades(values), _MAP_SIDE),
    most_labels=3,
)
SIGNAL = Style(
    lambda parts: {"image": pictures.lines_uri(parts.traces)},
    lambda parts, values: _map(_shades(values)[None], _SIGNAL_MAP_SIDE),
    most_labels=3,
)
TEXT = Style(lambda parts: words_of(parts.text, parts.spans)[0], _word_shades, most_labels=6)
VOLUME = Style(
    IMAGE.content,
    lambda parts, values: _map(parts.sliced(_shades(values)), 3 * _MAP_SIDE),
    most_labels=2,
)
STYLES: dict[str | None, Style] = {"image": IMAGE, "signal": SIGNAL, "text": TEXT, "volume": VOLUME}
