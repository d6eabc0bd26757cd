"""From files to raw examples: a reader gives a `Dataset`. Nothing here knows of models.

The readers load when one is first asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchcaps.data.dataset import SPLITS, DataOptions, Dataset, Split
from torchcaps.data.item import Item

if TYPE_CHECKING:
    from torchcaps.data.recorded import read_again, read_recorded
    from torchcaps.data.sources import read_dataset, source_name

__all__ = [
    "SPLITS",
    "DataOptions",
    "Dataset",
    "Item",
    "Split",
    "read_again",
    "read_dataset",
    "read_recorded",
    "source_name",
]
_HOMES = {
    "read_again": "recorded",
    "read_recorded": "recorded",
    "read_dataset": "sources",
    "source_name": "sources",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
