"""From files to raw examples: a reader gives a `Dataset`. Nothing here knows of models."""

from importlib import import_module
from typing import Any

from torchcaps.data.dataset import SPLITS, DataOptions, Dataset, Item, Split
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
# Release 0.1.0 had these here. They are for its users' programs, and never for our own code.
_HOMES = {
    "ImagePreprocessing": "kinds.image.preprocessing",
    "Preprocessing": "kinds",
    "SignalPreprocessing": "kinds.signal.preprocessing",
    "Store": "kinds",
    "TextPreprocessing": "kinds.text.preprocessing",
    "draw_split": "tasks.splits",
}


def __getattr__(name: str) -> Any:
    if name == "PREPROCESSINGS":
        return {
            key: __getattr__(f"{key.title()}Preprocessing") for key in ("image", "signal", "text")
        }
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"torchcaps.{_HOMES[name]}"), name)
