"""What an image model saw: its drawings, and where its votes came from."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.explain.routing import Evenness, evenness, lacking, short_lists, trace
from torchcaps.explain.scored import Examples, plain_inference
from torchcaps.report import plots
from torchcaps.report.canvas import short

OFFSETS = np.arange(-5, 6) / 20  # Sabour, Frosst and Hinton's: -0.25 to 0.25 in steps of 0.05.
_BATCH = 8
_MOST_DRAWINGS = 3
# The colours of a map cover at least this part of an even share, so that rounding stays pale.
_LEAST_SPREAD = 0.02


@dataclass(frozen=True, eq=False)
class Reconstructions:
    """Images as the model got them, and as its decoder redraws them.

    Attributes:
        images: Shape (examples, channels, height, width).
        drawings: For each example, by label, the image drawn from that label's capsule alone:
            for the predicted labels and then the true ones, three at most.
    """

    examples: Examples
    images: np.ndarray
    drawings: list[dict[str, np.ndarray]]

    def plot(self, *, ax: Axes | None = None) -> Figure:
        examples, columns = self.examples, []
        for row, predicted in enumerate(examples.predicted):
            named = {} if examples.targets is None else {"label": examples.targets[row]}
            title = "\n".join(
                f"{role} {short(', '.join(examples.named(chosen)) or 'none', 10)}"
                for role, chosen in {**named, "predicted": predicted}.items()
            )
            drawn = [
                (f"drawn as {short(name, 10)}", one) for name, one in self.drawings[row].items()
            ]
            columns.append([(title, self.images[row]), *drawn])
        return plots.image_columns(columns, ax)


@dataclass(frozen=True, eq=False)
class Sweep:
    """What the decoder draws as each component of one capsule is changed.

    Attributes:
        images: Shape (dimensions, offsets, channels, height, width).
        dimensions: Which component each row of `images` changes.
    """

    label: str
    capsule: np.ndarray
    offsets: np.ndarray
    images: np.ndarray
    dimensions: list[int]

    def strongest(self, count: int) -> list[int]:
        """The dimensions that change the drawing most."""
        change = np.abs(self.images[:, -1] - self.images[:, 0]).mean((1, 2, 3))
        return [self.dimensions[row] for row in np.argsort(-change)[:count]]

    def plot(
        self, dimensions: int | Sequence[int] | None = None, *, ax: Axes | None = None
    ) -> Figure:
        chosen = _among(self.dimensions, dimensions, len(self.capsule))
        images = self.images[[self.dimensions.index(one) for one in chosen]]
        columns = [f"{offset:+.2f}" if offset else "0" for offset in self.offsets]
        return plots.image_grid(images, [f"dimension {one}" for one in chosen], columns, ax)


@dataclass(frozen=True, eq=False)
class Votes:
    """The couplings from a grid of capsules over one image to the classes.

    Attributes:
        couplings: As the model used them. Shape (iterations, rows, columns, types, classes).
        listed: The classes that it routed among, if those were a short list.
    """

    labels: Sequence[str]
    image: np.ndarray
    couplings: np.ndarray
    listed: int | None = None

    @property
    def even(self) -> float:
        """A class's share if the couplings were uniform."""
        return 1 / min(len(self.labels), self.listed or len(self.labels))

    @property
    def maps(self) -> np.ndarray:
        """Each class's share of a position's couplings: (iterations, classes, rows, columns)."""
        totals = np.moveaxis(self.couplings.sum(3), -1, 1)
        # Total over sum, in a form that holds where negative couplings cancel the others.
        weight = np.maximum(np.abs(totals).sum(1, keepdims=True), 1e-30)
        return 1 / len(self.labels) + (totals - totals.mean(1, keepdims=True)) / weight

    @property
    def spread(self) -> float:
        """How far from an even share the colours of the maps reach."""
        return max(float(np.abs(self.maps - self.even).max()), _LEAST_SPREAD * self.even)

    @property
    def evenness(self) -> Evenness:
        return evenness([self.couplings[-1]], self.listed)

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The ten classes that end with the largest share."""
        shown, even = as_drawn(self), self.even
        maps, spread = shown.maps, shown.spread
        classes = np.sort(np.argsort(-maps[-1].mean((1, 2)))[:10])
        rows = [f"round {number + 1}" for number in range(len(maps))]
        names, span = [self.labels[c] for c in classes], (even - spread, even + spread)
        return plots.maps_over_image(maps[:, classes], shown.image, rows, names, span, ax)


class Layers(dict[str, Votes]):
    """`Votes` by layer. Whatever the model calls them, `classes` is the last."""

    def __missing__(self, name: str) -> Votes:
        if name != "classes" or not self:
            raise KeyError(f"{name!r} is not among this model's routed layers: {list(self)}")
        return list(self.values())[-1]


def as_drawn(votes: Votes) -> Votes:
    """Capsules that all lie in one place get a cell each, over no image."""
    iterations, rows, columns, types, classes = votes.couplings.shape
    if rows * columns > 1:
        return votes
    rows = max(side for side in range(1, math.isqrt(types) + 1) if types % side == 0)
    cells = votes.couplings.reshape(iterations, rows, -1, 1, classes)
    return Votes(votes.labels, np.zeros_like(votes.image), cells, votes.listed)


@dataclass(frozen=True, eq=False)
class BranchWeights:
    """The weight that the model gave each of its branches. Shape (examples, branches)."""

    examples: Examples
    weights: np.ndarray

    def plot(self, *, ax: Axes | None = None) -> Figure:
        columns = [str(number + 1) for number in range(self.weights.shape[1])]
        return plots.heat_map(self.weights, self.examples.names, columns, ("example", "branch"), ax)


def reconstructions(examples: Examples) -> Reconstructions:
    """Redraw each image from the capsules of its predicted and its true labels."""
    _require_decoder(examples)
    relevant = examples.predicted | (False if examples.targets is None else examples.targets)
    drawings = []
    for row in range(len(examples)):
        classes = examples.leading_classes(row, np.clip(relevant[row].sum(), 1, _MOST_DRAWINGS))
        drawn = _decode(examples, _capsules(examples[row]).repeat(len(classes), 1, 1), classes)
        drawings.append({examples.labels[c]: one for c, one in zip(classes, drawn, strict=True)})
    return Reconstructions(examples, examples.inputs().numpy(force=True), drawings)


def dimension_sweep(
    example: Examples, label: str | None = None, *, dimensions: int | Sequence[int] | None = None
) -> Sweep:
    """Add -0.25 to 0.25 to each component of a capsule in turn, and decode it.

    Args:
        example: Its first example is used.
        label: Whose capsule. Default: the predicted label's.
        dimensions: One component or several, counted from 0. Default: all.
    """
    _require_decoder(example)
    chosen = example.leading_classes(0, 1)[0] if label is None else example.label_number(label)
    capsules, images = _capsules(example[0]), []
    swept = _among(range(capsules.shape[2]), dimensions, capsules.shape[2])
    for dimension in swept:
        changed = capsules.repeat(len(OFFSETS), 1, 1)
        changed[:, chosen, dimension] += (
            torch.from_numpy(OFFSETS).to(changed.dtype).to(changed.device)
        )
        images.append(_decode(example, changed, [chosen] * len(OFFSETS)))
    capsule = capsules[0, chosen].numpy(force=True)
    return Sweep(example.labels[chosen], capsule, OFFSETS.copy(), np.stack(images), swept)


def votes(example: Examples) -> dict[str, Votes]:
    """Where in the first example each class's votes came from, by the name of the routed layer.

    A model with branches has a layer for each, and `classes` stands for the last of them.
    It is empty for a model that does not route from positions in the image to classes.
    """
    found, classes = trace(example[0]), len(example.labels)
    image, layers = example[0].inputs()[0].numpy(force=True), Layers()
    for name, grid in found.grids.items() if found else ():
        assert found is not None
        couplings = torch.cat(found.couplings[name]).float().numpy(force=True)
        if couplings.shape[-1] == classes and len(grid) == 3:
            listed = short_lists(example.classifier.model).get(name)
            layers[name] = Votes(
                example.labels, image, couplings.reshape(-1, *grid, classes), listed
            )
    return layers


def branch_weights(examples: Examples) -> BranchWeights | None:
    """How the model weighed its branches for each example. None if it weighs none."""
    weights = []
    for start in range(0, len(examples), _BATCH):
        found = trace(examples[start : start + _BATCH])
        if found is None or found.branch_weights is None:
            return None
        weights.append(found.branch_weights.numpy(force=True))
    return BranchWeights(examples, np.concatenate(weights)) if weights else None


def _among(offered: Sequence[int], asked: int | Sequence[int] | None, size: int) -> list[int]:
    """The dimensions that were asked for, of a capsule of this `size`. Negative ones count back."""
    if asked is None:
        return list(offered)
    chosen = [asked] if not isinstance(asked, Iterable) else list(asked)
    known = [*offered, *(one - size for one in offered)]
    if not chosen or any(one not in known for one in chosen):
        raise TorchcapsError(f"dimensions must be among {list(offered)}; got {asked!r}.")
    return [int(one) % size for one in chosen]


def _require_decoder(examples: Examples) -> None:
    if not len(examples):
        raise TorchcapsError("There are no examples to draw.")
    if not examples.classifier.model.can_decode():
        raise lacking(examples, "decoder, and so no drawings")


def _capsules(examples: Examples) -> Tensor:
    with plain_inference():
        return examples.classifier.model(examples.inputs()).capsules


def _decode(examples: Examples, capsules: Tensor, classes: Sequence[int]) -> np.ndarray:
    decode = examples.classifier.model.decode
    with plain_inference():
        return decode(capsules, torch.tensor(classes, device=capsules.device)).numpy(force=True)
