"""The inputs that a figure is about, with the model's scores for them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Item
from torchcaps.data.targets import multi_hot
from torchcaps.errors import TorchcapsError
from torchcaps.inference import Predictor
from torchcaps.inference.predictor import check_count
from torchcaps.inference.scoring import apply_model
from torchcaps.inference.segmenter import Segmenter
from torchcaps.inference.selection import Data, Selection, select
from torchcaps.kinds import Store
from torchcaps.ops.backend import use_backend
from torchcaps.tasks import Classification
from torchcaps.tasks.base import needs_classes

MAX_EXAMPLES = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Examples:
    """Inputs that a classifier has scored. Index it with a number, a slice or a list for fewer.

    Attributes:
        scores: Shape (examples, classes).
        targets: Bool (examples, classes), or None where the true labels are unknown.
        values: In regression, the true numbers, if they are known.
        split: The split that they come from, or None if they were given.
        available: The examples in that split, of which these may be a sample.
    """

    classifier: Predictor
    scores: np.ndarray
    targets: np.ndarray | None
    split: str | None
    available: int
    _store: Store
    _indices: np.ndarray
    _name: Callable[[int], str]
    _raw: Sequence[Any]
    _source: str = ""
    values: np.ndarray | None = None
    _window: int = 0

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return f"<{len(self):,} {self.split or 'given'} examples for {self.classifier.run.path}>"

    def __getitem__(self, which: int | slice | Sequence[int] | np.ndarray) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[which])
        targets = None if self.targets is None else self.targets[rows]
        values = None if self.values is None else self.values[rows]
        taken: dict[str, Any] = {"scores": self.scores[rows], "_indices": self._indices[rows]}
        return replace(self, targets=targets, values=values, **taken)

    @property
    def labels(self) -> list[str]:
        """The names of the classes."""
        return self.classifier.labels

    @property
    def names(self) -> list[str]:
        """What the user calls each example."""
        return [self._name(index) for index in self._indices]

    @property
    def captions(self) -> list[str]:
        """Where each example comes from: its split, its data and its name."""
        split = "" if self.split in (None, "all") else f"{self.split} split · "
        source = f"{self._source}: " if self._source else ""
        return [split + source + name for name in self.names]

    @property
    def probabilities(self) -> np.ndarray:
        """As `Classifier.probabilities` gives them. Shape (examples, classes)."""
        return self.classifier.calibration(torch.from_numpy(self.scores)).numpy()

    @property
    def raw(self) -> list[Any]:
        """Each example before preprocessing."""
        return [self._raw[index] for index in self._indices]

    @property
    def starts(self) -> list[int]:
        """The sample at which each begins, if it is a window of a longer recording. Else 0."""
        found = []
        for index in self._indices.tolist():
            first = index
            while self._window and first and self._name(first - 1) == self._name(index):
                first -= 1
            found.append((index - first) * self._window)
        return found

    @property
    def thresholds(self) -> np.ndarray | None:
        """The score from which each label is given, if an example may have several."""
        values = self.classifier.task().thresholds
        return np.array(values) if values else None

    @property
    def predicted(self) -> np.ndarray:
        """Bool (examples, classes)."""
        if isinstance(task := self.classifier.task(), Classification):
            return task.chosen(self.scores)
        return np.ones((len(self), 1), bool)

    def named(self, chosen: np.ndarray) -> list[str]:
        """The labels in one row of `targets` or `predicted`."""
        return list(compress(self.labels, chosen))

    def label_number(self, label: str) -> int:
        """A label's column in `scores`."""
        if label not in self.labels:
            raise TorchcapsError(f"The run has no label {label!r}. See classifier.labels.")
        return self.labels.index(label)

    def known_targets(self) -> np.ndarray:
        """`targets`, for a figure that cannot do without."""
        if self.values is not None:
            raise needs_classes(self.classifier.run.task, "This figure")
        if self.targets is None:
            raise TorchcapsError("This figure needs true labels. Take the examples from held_out.")
        return self.targets

    def leading_classes(self, row: int, count: int) -> list[int]:
        """The `count` classes that matter most to an example: given, true, then by score."""
        true = np.zeros(len(self.labels), bool) if self.targets is None else self.targets[row]
        order = np.lexsort((-self.scores[row], ~true, ~self[row].predicted[0]))
        return order[:count].tolist()

    def inputs(self) -> Tensor:
        """One batch of them all, as the model takes it."""
        device = next(self.classifier.model.parameters()).device
        return self._store.batch(self._indices).to(device)

    def batches(self, size: int) -> list[np.ndarray]:
        """The rows in groups of at most `size`, smaller where texts are long."""
        return self._store.arrange(self._indices, size)

    def sample(self, count: int) -> Self:
        """At most `count` of them, in order, and the same ones every time."""
        return self[_sample(len(self), count)]


def as_classifier(model: Any) -> Predictor:
    """Itself, or that of a fitted `CapsuleClassifier`."""
    if not isinstance(model, Predictor) and not hasattr(type(model), "classifier_"):
        raise TorchcapsError(
            "Give what torchcaps.load, train or wrap returns, or a fitted CapsuleClassifier; "
            f"got {type(model).__name__}."
        )
    return model if isinstance(model, Predictor) else model.classifier_


def raw_items(model: Any, inputs: Any) -> list[Item]:
    """Inputs in memory, given as for the `predict` of a classifier or of an estimator."""
    classifier = as_classifier(model)
    if model is not classifier:  # Its rows may be flattened images.
        _, inputs = model._prepare(inputs)
    raws = classifier.preprocessing.separate(inputs)
    return [Item(f"inputs[{index}]", raw) for index, raw in enumerate(raws)]


def examples(classifier: Any, inputs: Any) -> Examples:
    """Score inputs, given as for the `predict` of a `Classifier` or a `CapsuleClassifier`."""
    items, classifier = raw_items(classifier, inputs), as_classifier(classifier)
    return from_items(classifier, items, [classifier.preprocessing.encode(x.raw) for x in items])


def from_items(classifier: Predictor, items: Sequence[Item], encoded: Sequence[Any]) -> Examples:
    """Score inputs that have been read and encoded."""
    _check_one_answer(classifier)
    if not items:
        raise TorchcapsError("There is nothing to explain. Give at least one input.")
    store, indices = classifier.preprocessing.collect(encoded), np.arange(len(items))
    classifier.preprocessing.check_truncation(store, indices, lambda i: items[i].place())
    scores = apply_model(classifier.model, store, indices).numpy()
    raws = [item.raw for item in items]
    return Examples(
        classifier, scores, None, None, len(items), store, indices, lambda i: items[i].place(), raws
    )


def held_out(
    classifier: Any,
    data: Data | None = None,
    *,
    split: str | None = None,
    max_examples: int = MAX_EXAMPLES,
    **options: Any,
) -> Examples:
    """Score labelled examples.

    Args:
        classifier: From `torchcaps.load` or `torchcaps.train`, or a fitted `CapsuleClassifier`.
        data: As for `Classifier.evaluate`. Default: the run's own.
        split: Default: `test`. A run that has none falls back on `validation`, then `train`.
        max_examples: Of a larger split, a fixed random sample of this size.
        **options: How to read `data`, as for `Classifier.evaluate`.
    """
    check_count("max_examples", max_examples)
    classifier = as_classifier(classifier)
    _check_one_answer(classifier)
    return from_selection(classifier, labelled(classifier, data, split, options), max_examples)


def labelled(
    classifier: Predictor, data: Data | None, split: str | None, options: dict[str, Any]
) -> Selection:
    """The examples of `held_out`, once their targets are known to fit the run."""
    selection = select(classifier.run, data, split, options, fall_back=True)
    classifier.task().targets_of(selection.dataset, selection.indices)
    return selection


def sampled(selection: Selection, count: int) -> Selection:
    return selection._replace(indices=selection.indices[_sample(len(selection.indices), count)])


def from_selection(classifier: Predictor, selection: Selection, max_examples: int) -> Examples:
    dataset, split, indices = sampled(selection, max_examples)
    targets = classifier.task().targets_of(dataset, indices)
    store = classifier.preprocessing.encode_dataset(dataset)
    scores = apply_model(classifier.model, store, indices, progress=True).numpy()
    numeric = targets.dtype.kind == "f"
    # Data that brings no splits is all `train` to its reader, whichever split the run drew.
    unsplit = dataset.names is None and len(dataset.splits) == 1
    return Examples(
        classifier,
        scores,
        None if numeric else multi_hot(targets, len(classifier.labels)),
        split,
        len(selection.indices),
        store,
        indices,
        "index {}".format if unsplit else dataset.name,
        dataset.inputs,
        Path(dataset.source).name,
        targets if numeric else None,
        dataset.reading.window or 0,
    )


def _check_one_answer(classifier: Predictor) -> None:
    if isinstance(classifier, Segmenter):
        raise TorchcapsError("A run that segments has no such figures. Use explain.write_page.")


def typical(examples: Examples, count: int = 10) -> Examples:
    """Examples of the commonest classes in turn, rightly classified and of middling score."""
    check_count("count", count)
    targets = examples.known_targets()
    right = (examples.predicted == targets).all(1)
    candidates = []
    for label in np.sort(np.argsort(-targets.sum(0), kind="stable")[:count]):
        members = targets[:, label]
        rows = np.flatnonzero(members & right if (members & right).any() else members)
        if len(rows):
            scores = examples.scores[rows, label]
            candidates.append(rows[np.argsort(np.abs(scores - np.median(scores)))].tolist())
    turns = (rows[turn] for turn in range(count) for rows in candidates if turn < len(rows))
    return examples[list(dict.fromkeys(turns))[:count]] if candidates else examples[:count]


@contextmanager
def plain_inference() -> Iterator[None]:
    """For calls of the model on few inputs: no gradients, and no wait for kernels to compile."""
    with torch.no_grad(), use_backend("reference"):
        yield


def _sample(total: int, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(total)[:count])
