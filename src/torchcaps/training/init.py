"""Starting from another run's weights: the option `init`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchcaps.data import DataOptions, Dataset, Split
from torchcaps.data.messages import some
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.kinds import Fitted
from torchcaps.models import Model, ModelSpec
from torchcaps.models.memory import outline
from torchcaps.models.pretrained import ENCODER_FILE
from torchcaps.runs import Run
from torchcaps.training.options import TrainOptions


class EarlierRun(NamedTuple):
    """A run that a new one starts from, with its best weights and its `Run.seen`."""

    run: Run
    weights: dict[str, Tensor]
    seen: np.ndarray

    @classmethod
    def open(cls, path: Any) -> "EarlierRun":
        run = Run(path)
        weights = run.published().weights
        run.model(weights)  # Refuses a run that could not be loaded.
        return cls(run, weights, run.seen())

    def knows_more_than(self, dataset: Dataset) -> bool:
        """Whether it has learned from other data, itself or through a run that it started from."""
        config = self.run.config
        return config.fingerprint != dataset.fingerprint or bool(config.training.get("init"))

    def reading_for(self, data: Any) -> Reading | None:
        """What the inputs must share with those that `predict` prepares. Labels are read anew."""
        own = self.run.config.reading
        like = Reading(kind=own.kind, given_shape=own.given_shape, input_shape=own.input_shape)
        if self.run.kind.by_columns:
            return replace(like, recordings=own.recordings, window=own.window, roles=own.roles)
        return None if isinstance(data, str | os.PathLike) else like  # An array tells no kind.

    def split(self, dataset: Dataset, options: TrainOptions) -> Split | None:
        """The run's own, if the data is the same and the user asks for no other."""
        asked = [options.split_seed, *(getattr(options.data, key) for key in DataOptions.SPLITTING)]
        if dataset.fingerprint != self.run.config.fingerprint or any(x is not None for x in asked):
            return None
        logger.info(f"Keeping the split of {self.run.path}, whose data this is.")
        return self.run.split(len(dataset))

    def learned(self, dataset: Dataset) -> np.ndarray:
        """Which examples its weights were trained on."""
        found = np.isin(dataset.digests, self.seen)
        if not self.knows_more_than(dataset):  # Its last fit, if it had one, is done anew.
            found[self.run.split(len(dataset))["validation"]] = False
        return found

    def check_labels(self, labels: Sequence[str], source: str) -> None:
        """Raise if a run on these labels would go on with some classes, and forget the others."""
        old = self.run.task.outputs
        missing = [label for label in old if label not in labels]
        if 0 < len(missing) < len(old):
            raise TorchcapsError(
                f"{source} lacks {len(missing):,} of the {len(old):,} classes of {self.run.path}: "
                f"{some(missing)}. The new run could no longer predict them. To keep them, add "
                f"examples of them to the data, such as those that the run was trained on. To drop "
                f"them, add {option('forget', True)}."
            )

    def fit(self, dataset: Dataset, split: Split, arguments: Mapping[str, Any]) -> Fitted:
        """With the run's preprocessing, and its model's arguments but for `arguments`."""
        run = self.run
        kept = dict(run.model_spec.arguments)
        kept.pop("multi_label", None)  # It follows from the new data.
        model = ModelSpec.resolve(run.config.model, arguments, kept)
        preprocessing = run.preprocessing().extended(dataset, split["train"])
        fitted = Fitted.encode(preprocessing, dataset, split["train"], model)
        files = {name: run.file(name) for name in run.config.files if name == ENCODER_FILE}
        return replace(fitted, files=files)

    def copy_weights(self, model: Model, fitted: Fitted, labels: Sequence[str]) -> None:
        """Overwrite all of a fresh model's weights that fit. Classes and words go by name."""
        run, state = self.run, model.state_dict()
        old = {"num_classes": run.task.outputs, **run.preprocessing().counted_names()}
        new = {"num_classes": labels, **fitted.preprocessing.counted_names()}
        # For each tensor, by axis: the positions in the old one and in the new one.
        moves: dict[str, dict[int, tuple[list[int], list[int]]]] = {name: {} for name in state}
        for argument in old.keys() & fitted.model.arguments.keys():
            if list(old[argument]) == list(new[argument]):
                continue
            larger = fitted.model.with_arguments(**{argument: len(new[argument]) + 1})
            probe = outline(larger.name, larger.model_class, larger.arguments).state_dict()
            for name in state.keys() & probe.keys():
                sizes = zip(state[name].shape, probe[name].shape, strict=True)
                for axis, (size, grown) in enumerate(sizes):
                    if grown > size:
                        moves[name][axis] = _moves(old[argument], new[argument], size, grown - size)
        copied = 0
        for name in state.keys() & self.weights.keys():
            copied += _copy(self.weights[name], state[name], moves[name])
        if not copied:
            raise TorchcapsError(f"No weight of {run.path} fits. Check {option('set')}.")
        share = copied / sum(tensor.numel() for tensor in state.values())
        logger.info(f"Starting from {run.path}, which gives {share:.1%} of the stored weights.")


def _moves(
    old: Sequence[str], new: Sequence[str], size: int, block: int
) -> tuple[list[int], list[int]]:
    """Old and new positions on an axis of the new `size`, on which each name has `block`.

    The axis may end with further places, such as an orphan class's, or stop before the last names,
    as that of the trained words does.

    Example:
        >>> _moves("ab", "bcd", size=7, block=2)
        ([2, 3, 4], [0, 1, 6])
    """
    further = size - block * len(new)
    old_size, place = block * len(old) + further, {name: row for row, name in enumerate(old)}
    pairs = [
        (block * place[name] + offset, block * row + offset)
        for row, name in enumerate(new)
        if name in place
        for offset in range(block)
    ]
    pairs += [(old_size - back, size - back) for back in range(1, further + 1)]
    pairs = [(source, target) for source, target in pairs if source < old_size and target < size]
    return [source for source, _ in pairs], [target for _, target in pairs]


def _copy(old: Tensor, new: Tensor, moves: Mapping[int, tuple[list[int], list[int]]]) -> int:
    """How many values were copied: none, if another axis has changed its size."""
    if old.ndim != new.ndim:
        return 0
    for axis, size in enumerate(old.shape):
        if (max(moves[axis][0], default=0) >= size) if axis in moves else size != new.shape[axis]:
            return 0
    if not moves:
        return new.copy_(old).numel()
    axes = [moves.get(axis, (range(size), range(size))) for axis, size in enumerate(old.shape)]
    sources, targets = (np.ix_(*(axis[side] for axis in axes)) for side in (0, 1))
    values = old[sources].to(new.dtype)
    new[targets] = values
    return values.numel()
