"""Which phrases of a text are connected to which label.

Zhao et al. (2018) read connection strengths off a model whose phrases route straight to the
classes. Where a convolutional capsule layer lies between, we follow each phrase through both
layers: its coupling to a capsule in the middle, times that capsule's coupling to the class, summed
over the capsules of a window and averaged over the windows that hold the phrase.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchcaps.errors import TorchcapsError
from torchcaps.explain.routing import Evenness, evenness, lacking, trace
from torchcaps.explain.scored import Examples
from torchcaps.inference.predictor import check_count
from torchcaps.models.base import PhraseRoute, Trace
from torchcaps.report import plots

ORPHAN = "(orphan)"
_BATCH = 16
_PLOTTED_TOKENS = 60


@dataclass(frozen=True, eq=False)
class Connections:
    """The connection strengths of one text.

    The last axis of each array runs over the labels, and then the orphan if there is one.

    Attributes:
        tokens: The (start, end) of each token in `text`. A special token has (0, 0).
        phrases: The first token of each phrase, and the one after its last. Shape (phrases, 2).
        whole: Which phrases are not cut short by an end of the text. Shape (phrases,).
        strengths: Shape (phrases, parents).
        couplings: For each branch, the last couplings of its class layer, as the model used them.
            Shape (positions, types, parents), and zero where a position is padding.
    """

    text: str
    labels: Sequence[str]
    tokens: list[tuple[int, int]]
    phrases: np.ndarray
    whole: np.ndarray
    strengths: np.ndarray
    couplings: list[np.ndarray]

    @property
    def has_orphan(self) -> bool:
        return self.strengths.shape[1] > len(self.labels)

    @property
    def evenness(self) -> Evenness:
        return evenness(self.couplings)

    @property
    def token_strengths(self) -> np.ndarray:
        """The mean over the phrases that hold each token. Shape (tokens, parents)."""
        total = np.zeros((len(self.tokens), self.strengths.shape[1]))
        count = np.zeros((len(self.tokens), 1))
        for (first, end), strength in zip(self.phrases, self.strengths, strict=True):
            total[first:end] += strength
            count[first:end] += 1
        return total / np.maximum(count, 1)

    def phrase(self, index: int) -> str:
        """A phrase as it was written."""
        spans = [span for span in self.tokens[slice(*self.phrases[index])] if span[1] > span[0]]
        return " ".join(self.text[spans[0][0] : spans[-1][1]].split())

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The first 60 tokens, against the twelve parents that they are connected to most."""
        shown = [i for i, (start, end) in enumerate(self.tokens) if end > start][:_PLOTTED_TOKENS]
        if not shown:
            raise TorchcapsError("The text has no tokens to plot.")
        strengths, names = self.token_strengths[shown].T, [*self.labels, ORPHAN]
        rows = np.sort(np.argsort(-strengths.max(1))[:12])
        words = [self.text[slice(*self.tokens[index])] for index in shown]
        return plots.heat_map(strengths[rows], [names[row] for row in rows], words, ("", ""), ax)


class Phrase(NamedTuple):
    text: str
    strength: float


@dataclass(frozen=True)
class StrongestPhrases:
    """The phrases that many texts connect most strongly to each parent.

    Attributes:
        orphan: What the orphan capsule absorbed most. None if the model has none.
        orphan_share: The orphan's part of all connection strength.
    """

    by_label: dict[str, list[Phrase]]
    orphan: list[Phrase] | None
    orphan_share: float | None

    def plot(self, *, ax: Axes | None = None) -> Figure:
        return plots.bars(
            self.by_label | ({} if self.orphan is None else {ORPHAN: self.orphan}), ax
        )


def has_connections(examples: Examples) -> bool:
    """Whether the model routes the tokens of a text."""
    return _text_trace(examples[0]) is not None


def connections(examples: Examples) -> list[Connections]:
    """The connection strengths of each text."""
    return [one for _, one in sorted(_each(examples), key=lambda pair: pair[0])]


def strongest_phrases(examples: Examples, count: int = 8) -> StrongestPhrases:
    """The whole phrases with the most strength above an even share.

    A text offers its best one to each label that the model gave it, and to the orphan.
    """
    check_count("count", count)
    labels = examples.labels
    best: list[dict[str, tuple[float, Phrase]]] = [{} for _ in range(len(labels) + 1)]
    totals, has_orphan = np.zeros(len(best)), False
    predicted = examples.predicted
    for row, one in _each(examples):
        has_orphan, gains = one.has_orphan, excess(one.strengths) * one.whole[:, None]
        totals[: gains.shape[1]] += one.strengths.sum(0)
        for parent in np.flatnonzero([*predicted[row], has_orphan]) if len(gains) else ():
            index = gains[:, parent].argmax()
            gain, text = float(gains[index, parent]), one.phrase(index)
            if gain > best[parent].get(text.casefold(), (1e-6,))[0]:
                phrase = Phrase(text, float(one.strengths[index, parent]))
                best[parent][text.casefold()] = (gain, phrase)
    *ranked, orphan = ([p for _, p in sorted(b.values(), reverse=True)[:count]] for b in best)
    by_label = dict(zip(labels, ranked, strict=True))
    if not has_orphan:
        return StrongestPhrases(by_label, None, None)
    return StrongestPhrases(by_label, orphan, float(totals[-1] / max(totals.sum(), 1e-30)))


def excess(strengths: np.ndarray) -> np.ndarray:
    """What routing added to an even share. A leak or an amendment gives each row its own."""
    return strengths - strengths.mean(-1, keepdims=True)


def routes(batch: Examples, found: Trace | None = None) -> list[PhraseRoute]:
    """How phrases reach the classes. `found` is the batch's trace, if that is at hand."""
    if described := batch.classifier.model.phrase_routes():
        return described
    # Otherwise there is one layer, with the same number of children for every token.
    found = found or trace(batch)
    assert found is not None
    ((name, couplings),) = found.couplings.items()
    if batch.classifier.model.takes_backbone:  # Its inputs hold n-grams beside the tokens.
        return [PhraseRoute(name, types=batch.classifier.run.config.arguments["types"])]
    return [PhraseRoute(name, types=couplings[-1].shape[1] // batch.inputs().shape[1])]


def _text_trace(batch: Examples) -> Trace | None:
    return trace(batch) if batch.classifier.preprocessing.has_tokens else None


def _each(examples: Examples) -> Iterator[tuple[int, Connections]]:
    preprocessing: Any = examples.classifier.preprocessing
    for rows in examples.batches(_BATCH):
        batch = examples[rows]
        found = _text_trace(batch)
        if found is None:
            raise lacking(examples, "routing of text, and so no connection strengths")
        paths = routes(batch, found)
        last = {name: each[-1].float().numpy(force=True) for name, each in found.couplings.items()}
        for position, (row, text) in enumerate(zip(rows, batch.raw, strict=True)):
            own = {name: couplings[position] for name, couplings in last.items()}
            yield row, _connect(text, preprocessing.spans(text), examples.labels, paths, own)


def _connect(
    text: str,
    tokens: list[tuple[int, int]],
    labels: Sequence[str],
    paths: Sequence[PhraseRoute],
    last: dict[str, np.ndarray],
) -> Connections:
    written = np.cumsum([0, *(end > start for start, end in tokens)])
    found, couplings = [], []
    for route in paths:
        parents = last[route.classes].shape[-1]
        upper = last[route.classes].reshape(-1, route.types, parents)
        upper = np.roll(upper, len(labels) - parents, -1)  # In the model the orphan comes first.
        strength, heard = _follow(upper, last[route.conv] if route.conv else None, route.window)
        starts = route.first + route.stride * np.arange(len(strength))
        bounds = np.stack([starts, starts + route.size], 1).clip(0, len(tokens))
        kept = heard & (written[bounds[:, 1]] > written[bounds[:, 0]])
        whole = bounds[:, 1] - bounds[:, 0] == min(route.size, len(tokens))
        found.append((bounds[kept], whole[kept], strength[kept]))
        couplings.append(upper)
    phrases, whole, strengths = map(np.concatenate, zip(*found, strict=True))
    return Connections(text, labels, tokens, phrases, whole, strengths, couplings)


def _follow(
    upper: np.ndarray, lower: np.ndarray | None, window: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each phrase's strengths, and whether it reaches the classes at all.

    Args:
        upper: To the classes: (positions, types, parents).
        lower: To those types: (positions, window * phrase types, types).
    """
    real = np.abs(upper).sum((1, 2)) > 0  # Couplings may be negative.
    if lower is None:
        return upper.mean(1), real
    positions, types, parents = upper.shape
    through = lower.reshape(positions, window, -1, types).mean(2) @ upper  # (.., window, parents)
    total, count = np.zeros((positions + window - 1, parents)), np.zeros(positions + window - 1)
    for offset in range(window):
        total[offset : offset + positions] += through[:, offset]
        count[offset : offset + positions] += real
    return total / np.maximum(count, 1)[:, None], count > 0
