"""What a trained model saw. `write_page` gathers every figure that applies into one page.

`held_out` and `examples` score some inputs. The other functions turn those into data, whose
`plot()` is a matplotlib figure, and whose `plot(ax=...)` draws on axes of yours.
"""

from torchcaps.explain.curves import precision_recall, roc
from torchcaps.explain.evidence import importance
from torchcaps.explain.images import branch_weights, dimension_sweep, reconstructions, votes
from torchcaps.explain.page import write_page
from torchcaps.explain.performance import (
    confusion,
    coverage,
    history,
    mistakes,
    per_class,
    suspect_labels,
)
from torchcaps.explain.scored import Examples, examples, held_out, typical
from torchcaps.explain.texts import connections, strongest_phrases

__all__ = [
    "Examples",
    "branch_weights",
    "confusion",
    "connections",
    "coverage",
    "dimension_sweep",
    "examples",
    "held_out",
    "history",
    "importance",
    "mistakes",
    "per_class",
    "precision_recall",
    "reconstructions",
    "roc",
    "strongest_phrases",
    "suspect_labels",
    "typical",
    "votes",
    "write_page",
]
