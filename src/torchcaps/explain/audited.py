"""The page's doubtful labels among the examples that the run trained on, as `audit` ranks them.

The run itself has learned those labels, right or wrong.
"""

from typing import Any

import numpy as np

from torchcaps.errors import TorchcapsError, logger
from torchcaps.explain import cards
from torchcaps.explain.performance import DOUBTFUL
from torchcaps.explain.scored import Examples, from_selection
from torchcaps.inference.selection import Selection
from torchcaps.training.audit import WEAK, out_of_fold
from torchcaps.training.options import TrainOptions

MOST_EXAMPLES = 15_000  # They take about half a minute.
_MOST_CARDS = 24


def section(selection: Selection, measured: Examples) -> dict[str, Any] | None:
    """None for numbers, for other data than the run's, and where `audit` would be slow or weak."""
    classifier, dataset = measured.classifier, selection.dataset
    config, style = classifier.run.config, cards.STYLES.get(classifier.preprocessing.drawn_as)
    own = dataset.fingerprint == config.fingerprint and measured.targets is not None
    # Without the run's encoder, the quick model would be weak on photos.
    photos = classifier.model.takes_backbone and classifier.preprocessing.drawn_as == "image"
    if not own or photos or style is None or len(dataset) > MOST_EXAMPLES:
        return None
    logger.info("Checking the training labels out of fold.")
    try:
        found = out_of_fold(dataset, TrainOptions(data=classifier.run.data_options(), device="cpu"))
    except TorchcapsError:  # It has too few examples or groups, as the command would say.
        return None
    if found.figure < WEAK:
        return None
    left = np.ones(len(dataset), bool)
    left[selection.indices] = selection.split == "train"
    rows = [
        row
        for row in found.ranking()
        if left[row] and found.doubts[row] >= DOUBTFUL and found.labels[row] != found.suggested[row]
    ]
    chosen, shown = np.array(rows[:_MOST_CARDS], int), []
    if rows:
        examples = from_selection(classifier, selection._replace(indices=chosen), _MOST_CARDS)
        for place, row in enumerate(chosen):
            true, suggested = examples.named(examples.known_targets()[place]), found.suggested[row]
            said = {"true": true, "suggested": np.atleast_1d(suggested).tolist()}
            said["name"] = examples.names[place]
            shown.append(cards.blank(style, examples[place]) | said)
    return {"cards": shown, "count": len(rows), "checked": int(left.sum())}
