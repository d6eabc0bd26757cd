"""From files to raw examples: a reader gives a `Dataset`. Nothing here knows of models."""

from torchcaps.data.dataset import SPLITS, Dataset, Item, Split
from torchcaps.data.options import DataOptions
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
