"""What a trained model saw. `write_page` gathers every figure that applies into one page.

`held_out` and `examples` score some inputs. The other functions turn those into data, whose
`plot()` is a matplotlib figure.
"""

from torchcaps.explain.images import branch_weights, dimension_sweep, reconstructions, votes
from torchcaps.explain.page import write_page
from torchcaps.explain.performance import confusion, history, mistakes, per_class
from torchcaps.explain.scored import Examples, examples, held_out, typical
from torchcaps.explain.texts import connections, strongest_phrases

__all__ = [
    "Examples",
    "branch_weights",
    "confusion",
    "connections",
    "dimension_sweep",
    "examples",
    "held_out",
    "history",
    "mistakes",
    "per_class",
    "reconstructions",
    "strongest_phrases",
    "typical",
    "votes",
    "write_page",
]
