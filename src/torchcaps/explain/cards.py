"""The page's examples: which it holds, and each with its answers and its importance."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import zip_longest
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from torchcaps.explain import performance
from torchcaps.explain.evidence import weigh
from torchcaps.explain.hiding import parts_of
from torchcaps.explain.scored import Examples
from torchcaps.report import pictures, traces

Card = dict[str, Any]

SHOWN_CHARACTERS = 3000
# With the decoder's drawings, and with maps and sounds that show twice, these stay under 10 MB.
_MISTAKE_BYTES, _RIGHT_BYTES, _MAP_BYTES, _SOUND_BYTES = 3_000_000, 600_000, 1_200_000, 1_500_000
_MOST_MISTAKES, _MOST_RIGHT, _RIGHT_PER_LABEL = 1000, 300, 6
_SCREENFUL = 12
_ALWAYS_WEIGHED = 2  # of the examples and of the mistakes, however long that takes
_PICTURE_SIDE, _MAP_SIDE, _SIGNAL_MAP_SIDE = 160, 40, 400


class Style(NamedTuple):
    """How the cards of one kind of input are filled.

    Attributes:
        content: From an example's `Parts`, what shows the input.
        evidence: From those, one label's values and their shades, what colours it.
        most_labels: How many labels of a card get colours.
        sound: From the `Parts` and the bytes that are left, what lets one listen.
    """

    content: Callable[[Any], Card]
    evidence: Callable[[Any, np.ndarray, np.ndarray], Card]
    most_labels: int
    sound: Callable[[Any, int], Card] | None = None


class Question(NamedTuple):
    """What the maps of one task are about.

    Attributes:
        outputs: For an example, what the page says of each output that deserves a map.
        evidence: Where a map's values add up to less than this, its colours stay pale.
        fall: The least fall in the answer that passes the check.
    """

    outputs: Callable[[Examples], dict[int, Card]]
    evidence: float
    fall: float


def layout(shown: Examples) -> dict[str, Any]:
    """What the page calls an input, and the shape of its picture if it has one."""
    noun = shown.classifier.preprocessing.drawn_as
    shapes = {"image": tuple(shown[0].inputs().shape[1:]), "signal": (1, 1, 2), "volume": (1, 1, 3)}
    return {"noun": noun, "shape": shapes.get(noun or "")}


def galleries(
    style: Style, shown: Examples, measured: Examples | None, seconds: float
) -> dict[str, Any]:
    """The cards of `shown` and of the mistakes. They get importance for as long as `seconds`."""
    cards = [_card(style, shown[row]) for row in range(len(shown))]
    queues = [[(card, shown[row]) for row, card in enumerate(cards)]]
    found: dict[str, Any] = {"cards": cards, "mistakes": [], "right": [], "suspects": []}
    if measured is not None:
        ranked, suspects = performance.mistake_rows(measured), performance.suspect_rows(measured)
        kinds = _of_each_kind(measured, ranked)
        first = [*_most_confused(measured, ranked)[:_SCREENFUL], *ranked[:_SCREENFUL]]
        wanted = [*first, *kinds[:_SCREENFUL], *suspects, *kinds]
        held = _fitting(style, measured, wanted, _MOST_MISTAKES, _MISTAKE_BYTES, {*suspects})
        right = _fitting(style, measured, _right_rows(measured), _MOST_RIGHT, _RIGHT_BYTES)
        found["mistakes"] = [held[row] for row in ranked if row in held]
        found["suspects"] = [held[row] for row in suspects if row in held]
        found["suspected"], found["right"] = len(suspects), list(right.values())
        queues.append([(card, measured[row]) for row, card in held.items()])
    return found | fill(style, Question(_labels_in_question, 0.5, 0.1), queues, seconds)


def fill(
    style: Style,
    question: Question,
    queues: Sequence[Sequence[tuple[Card, Examples]]],
    seconds: float,
) -> dict[str, Any]:
    """Give sound and maps to a card of each queue in turn, while time and the page's size last."""
    turns = [pair for turn in zip_longest(*queues) for pair in turn if pair]
    room = _SOUND_BYTES
    for card, example in turns:
        if style.sound:
            card |= style.sound(parts_of(example), room)
            room -= len(card.get("sound", ""))
    always = sum(len(queue[:_ALWAYS_WEIGHED]) for queue in queues)
    deadline, room, checks = monotonic() + seconds, _MAP_BYTES, list[tuple[float, ...]]()
    for card, example in tqdm(turns, desc="importance", leave=False, disable=None, delay=1):
        if len(checks) >= always and (monotonic() > deadline or room < 0):
            break
        checks.append(_add_importance(style, question, card, example))
        room -= len(repr(card["choices"]))
    return {
        "check": _check(question, *np.mean(checks, 0).tolist()),
        "weighed": len(checks),
        "unweighed": len(turns) - len(checks),
        "is_full": room < 0,
        "silent": sum("silent" in card for card, _ in turns),
    }


def blank(style: Style | None, example: Examples) -> Card:
    """A card without its answer."""
    (name,), (raw,) = example.captions, example.raw
    own_name = isinstance(raw, str) and name == repr(raw[:40])
    content = style.content(parts_of(example)) if style else {}
    return {"name": "" if own_name else name, "choices": [], **content}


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
    given = example.leading_classes(0, int(predicted.sum()))
    others = [int(c) for c in np.argsort(-example.scores[0], kind="stable") if not predicted[c]]
    return blank(style, example) | {
        "true": None if true is None else example.named(true),
        "predicted": [answer(example, label) for label in given],
        "runner_up": answer(example, others[0]) if others else None,
        "wrong": true is not None and bool((true != predicted).any()),
        "numbers": ([] if true is None else np.flatnonzero(true).tolist(), given),
    }


def _labels_in_question(example: Examples) -> dict[int, Card]:
    """The predicted labels, the true ones and the runner-up."""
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
    return {
        label: answer(example, label)
        | {"role": ", ".join(role for role in roles if label in roles[role])}
        for label in ordered
    }


def _add_importance(
    style: Style, question: Question, card: Card, example: Examples
) -> tuple[float, float, float]:
    """Returns the first output's answer: whole, without the top quarter, and without any one."""
    outputs, parts = question.outputs(example), parts_of(example)
    found = weigh(parts, list(outputs)[: style.most_labels])
    parts.look_at(found[0].values)
    card |= style.content(parts)
    card["choices"] = [
        said | style.evidence(parts, one.values, _shades(one.values, question.evidence))
        for said, one in zip(outputs.values(), found, strict=False)
    ]
    answers = (found[0].probability, found[0].without_top, found[0].without_random)
    card["check"] = _check(question, *answers)
    return answers


def _check(question: Question, whole: float, top: float, random: float) -> Card:
    convincing = whole - top >= max(2 * (whole - random), question.fall)
    return {"whole": whole, "top": top, "random": random, "convincing": convincing}


def _fitting(
    style: Style,
    measured: Examples,
    rows: Sequence[int],
    count: int,
    size: int,
    twice: Collection[int] = (),
) -> dict[int, Card]:
    """The cards of the first `rows`, by row: at most `count`, and about `size` bytes of page.

    Those of the rows `twice` are shown in two places.
    """
    cards = {}
    for row in list(dict.fromkeys(rows))[:count]:
        cards[row] = card = _card(style, measured[row])
        size -= (len(repr(card)) + 40 * len(card.get("words", ())) + 800) * (1 + (row in twice))
        if size < 0:
            break
    return cards


def _most_confused(measured: Examples, mistakes: Sequence[int]) -> list[int]:
    """Those of the pair of labels with the most errors: in its commoner direction, then back."""
    targets = measured.known_targets()
    wrong = measured.predicted & ~targets
    pair = performance.confusion(measured).pairs()[:1]
    ways = [*pair, *(one[::-1] for one in pair)]
    return [row for i, j in ways for row in mistakes if targets[row, i] and wrong[row, j]]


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


def _shades(values: np.ndarray, least: float) -> np.ndarray:
    """From -1 to 1. Each label has its own scale, and is pale unless its values reach `least`."""
    sizes = np.abs(values)
    return values / max(sizes.max(initial=0), 1e-12) * min(1, sizes.sum() / least)


def _map(shades: np.ndarray, side: int) -> Card:
    return {"map": pictures.picture_uri(pictures.shrink(pictures.tint(shades), side))}


def _word_shades(parts: Any, values: np.ndarray, shades: np.ndarray) -> Card:
    tokens = words_of(parts.text, parts.spans)[1]
    return {
        "shades": [f"{shade:z.2f}" for shade in shades[tokens]],
        "figures": [f"{one:+z.{2 if abs(one) >= 0.1 else 4}f}" for one in values[tokens]],
    }


def _traces(parts: Any) -> Card:
    drawn = traces.traces(parts.own, parts.names, parts.start, parts.step, parts.room)
    return drawn | {"unit": parts.unit, "filled": parts.own.shape[1] / parts.room}


def _band(parts: Any, values: np.ndarray, shades: np.ndarray) -> Card:
    return _map(parts.spread(shades, min(_SIGNAL_MAP_SIDE, parts.own.shape[1]))[None], 1000)


def _sound(parts: Any, room: int) -> Card:
    if not parts.preprocessing.audio:
        return {}
    if parts.own.shape[1] * parts.step * traces.SOUND_BYTES > room:
        return {"silent": True}
    return {"sound": traces.sound_uri(parts.own[0], 1 / parts.step)}


IMAGE = Style(
    lambda parts: {"image": image_uri(parts.picture())},
    lambda parts, values, shades: _map(shades, _MAP_SIDE),
    most_labels=3,
)
SIGNAL = Style(_traces, _band, most_labels=3, sound=_sound)
TEXT = Style(lambda parts: words_of(parts.text, parts.spans)[0], _word_shades, most_labels=6)
VOLUME = Style(
    IMAGE.content,
    lambda parts, values, shades: _map(parts.sliced(shades), 3 * _MAP_SIDE),
    most_labels=2,
)
STYLES: dict[str | None, Style] = {
    "image": IMAGE,
    "row": TEXT,
    "signal": SIGNAL,
    "text": TEXT,
    "volume": VOLUME,
}
