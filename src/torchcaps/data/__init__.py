"""From files to tensors. Nothing here knows of models.

A reader gives a `Dataset` of raw examples. A `Preprocessing`, fitted on the training split,
turns raw examples into a `Store`, which hands out batches.
"""

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.image_preprocessing import ImagePreprocessing
from torchcaps.data.preprocessing import Item, Preprocessing, Store
from torchcaps.data.recorded import read_again, read_recorded
from torchcaps.data.signals import SignalPreprocessing
from torchcaps.data.sources import read_dataset, source_name
from torchcaps.data.splits import SPLITS, Split, draw_split
from torchcaps.data.text.preprocessing import TextPreprocessing

PREPROCESSINGS: dict[str, type[Preprocessing]] = {
    ImagePreprocessing.kind: ImagePreprocessing,
    SignalPreprocessing.kind: SignalPreprocessing,
    TextPreprocessing.kind: TextPreprocessing,
}

__all__ = [
    "PREPROCESSINGS",
    "SPLITS",
    "DataOptions",
    "Dataset",
    "ImagePreprocessing",
    "Item",
    "Preprocessing",
    "Split",
    "Store",
    "TextPreprocessing",
    "draw_split",
    "read_again",
    "read_dataset",
    "read_recorded",
    "source_name",
]
