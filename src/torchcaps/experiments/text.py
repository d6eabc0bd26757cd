"""What the text experiments share: the seven models, their options, and the data."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data import Dataset, read_dataset
from torchcaps.data.named import data_home
from torchcaps.errors import TorchcapsError, option
from torchcaps.experiments.experiment import Setup, Trial
from torchcaps.models import resolve_arguments
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

# By the paper's name: ours, and its arguments.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "LSTM": ("lstm", {}),
    "BiLSTM": ("bilstm", {}),
    "CNN-rand": ("text-cnn", {"embeddings": "random"}),
    "CNN-static": ("text-cnn", {"embeddings": "frozen"}),
    "CNN-non-static": ("text-cnn", {"embeddings": "tuned"}),
    "Capsule-A": ("capsule-a", {}),
    "Capsule-B": ("capsule-b", {}),
}
SETS = {
    "MR": "mr",
    "SST-2": "sst2",
    "Subj": "subj",
    "TREC": "trec",
    "CR": "cr",
    "AG's": "agnews",
}
FOLDS = 5
VECTORS_NOTE = (
    "The paper has 300-d word2vec vectors. Unless `--vectors` names others, these are the first "
    "file in the data folder's `vectors` with `300d` in its name, or else with `50d`."
)
DIFFERENCES = (
    VECTORS_NOTE,
    "The `cpu` budget trains each model with `--recipe best`, whose capsule models are narrower "
    "than the paper's. The `paper` budget uses `--recipe paper`.",
    f"MR, Subj and CR bring no test split. Each seed tests on another of {FOLDS} folds, so {FOLDS} "
    "seeds are a cross-validation, and their deviation is mostly that of the folds.",
)
_TINY = {"embedding_dim": 8, "filters": 4, "hidden": 4, "dim": 4, "primary_types": 2}


def options(
    setup: Setup, model: str, arguments: Mapping[str, Any], recipe: str | None = None
) -> dict[str, Any]:
    """Options of `train` for a model with word vectors, under the budget."""
    if setup.budget == "smoke":
        takes = resolve_arguments(model, {"vocab_size": 2})
        tiny = {name: value for name, value in _TINY.items() if name in takes}
        return {"model": model, "set": {**arguments, **tiny}, "epochs": 1, "progress": False}
    chosen = {"model": model, "set": dict(arguments)}
    if arguments.get("embeddings") != "random":
        chosen["vectors"] = str(setup.vectors or _default_vectors())
    return chosen | {"recipe": recipe or ("paper" if setup.budget == "paper" else "best")}


def fold(data: Dataset, seed: int) -> Dataset:
    """The data with a test split: its own, or the seed's fold, which has every class's share."""
    if "test" in data.splits:
        return data
    order = np.lexsort((np.random.default_rng(0).random(len(data)), data.targets))
    test = np.sort(order[seed % FOLDS :: FOLDS])
    return replace(data, splits={"train": np.setdiff1d(order, test), "test": test})


def accuracy_trial(
    setup: Setup, row: str, column: str, model: str, arguments: Mapping[str, Any]
) -> Trial:
    """Test accuracy on one of `SETS`."""

    def measure(outcome: Outcome, data: Dataset) -> dict[Cell, float]:
        return {(row, column): 100 * outcome.figures["test"]["accuracy"]}

    chosen = options(setup, model, arguments)
    data = made_up if setup.budget == "smoke" else functools.partial(read, SETS[column])
    return Trial(row, column, data, chosen, measure, sample=fold)


read = functools.cache(read_dataset)


def made_up(*, several: bool = False) -> Dataset:
    """A few texts for the `smoke` budget, in which each topic has words of its own."""
    rng = np.random.default_rng(int(several))
    labels = ("first", "second", "third")
    topics = np.eye(3, dtype=bool)[np.arange(60) % 3]
    topics = ~topics if several else topics
    texts = [
        " ".join(f"{labels[t]}{rng.integers(9)}" for t in rng.choice(np.flatnonzero(row), 6))
        for row in topics
    ]
    return Dataset(
        kind="text",
        source="made-up",
        inputs=texts,
        targets=topics if several else topics.argmax(1),
        labels=labels,
        splits={"train": np.arange(len(texts))},
    )


def _default_vectors() -> Path:
    folder = data_home() / "vectors"
    found = [path for size in ("300d", "50d") for path in sorted(folder.glob(f"*{size}*"))]
    if not found:
        raise TorchcapsError(
            f"This experiment needs word vectors. Name a file with {option('vectors')}, or put "
            f"glove.6B.300d.txt into {folder}. It is in glove.6B.zip, "
            "at nlp.stanford.edu/projects/glove."
        )
    return found[0].resolve()
