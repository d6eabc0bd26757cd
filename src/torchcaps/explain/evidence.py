"""Which parts of an input speak for a label, found by hiding them and asking the model again.

It needs only the model's scores, so it serves every model alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tqdm import tqdm

from torchcaps.explain.hiding import parts_of
from torchcaps.explain.parts import Parts, top_quarter
from torchcaps.explain.scored import Examples
from torchcaps.report.canvas import short
from torchcaps.tasks import Classification

_RANDOM_QUARTERS = 4


@dataclass(frozen=True, eq=False)
class Importance:
    """How much each part of one input speaks for a label, and a check of that.

    Attributes:
        values: Each part's share in the fall of the label's log-odds when parts are hidden;
            negative where it speaks against the label. The shape is an image's own (height, width)
            or a signal's (length,). A text has one for each of
            `classifier.preprocessing.spans(text)`, and a volume one for each voxel. In regression,
            the number itself takes the place of log-odds and probabilities.
        probability: The label's, for the whole input.
        without_top: The same with the quarter hidden that `values` ranks highest.
        without_random: The same with a random quarter hidden, as the mean of four.
    """

    label: str
    values: np.ndarray
    probability: float
    without_top: float
    without_random: float
    _parts: Parts = field(repr=False)

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Orange speaks for the label, and blue against it."""
        return self._parts.plot(self.values, f"for {short(self.label)}", ax)


def importance(examples: Examples, label: str | None = None) -> list[Importance]:
    """For each example, how much its pixels, tokens or samples speak for a label.

    Each example costs about three hundred passes through the model, a hundred with a pretrained
    encoder, or one for each token of a shorter text.

    Args:
        label: Default: each example's predicted label; of several, that with the highest score.
    """
    asked = None if label is None else examples.label_number(label)
    found = []
    for row in tqdm(range(len(examples)), unit="ex", leave=False, disable=None, delay=1):
        example = examples[row]
        parts = parts_of(example)
        (one,) = weigh(parts, [_leading_label(example) if asked is None else asked])
        found.append(replace(one, values=parts.at_own_size(one.values)))
    return found


def weigh(parts: Parts, classes: Sequence[int]) -> list[Importance]:
    """For each of `classes`. Values are at the size that the model gets."""
    classifier, maps = parts.classifier, parts.values(classes).astype(np.float32)
    rankings = [*maps, *parts.random_values(_RANDOM_QUARTERS)]
    quarters = np.stack([top_quarter(one, parts.present) for one in rankings])
    answers = classifier.calibration(parts.scores(np.concatenate([parts.nothing, quarters])))
    whole, left = answers[0], answers[1:]
    by_chance = left[len(maps) :].mean(0)
    return [
        Importance(
            classifier.labels[label],
            values,
            float(whole[label]),
            float(without_top[label]),
            float(by_chance[label]),
            parts,
        )
        for label, values, without_top in zip(classes, maps, left, strict=False)
    ]


def _leading_label(example: Examples) -> int:
    """The likeliest of the labels that are given. A regression has one only."""
    if not isinstance(task := example.classifier.run.task, Classification):
        return 0
    scores = torch.from_numpy(example.scores)
    merits = task.ranking(scores, example.classifier.calibration(scores))
    return int(np.lexsort((-merits[0].numpy(), ~example.predicted[0]))[0])
