"""A data set as a table with a row for each example, which `train` reads without any option."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import Dataset
from torchcaps.data.features import as_record
from torchcaps.data.file_kinds import kind_of_example, kind_of_shape
from torchcaps.data.formats.cells import as_list
from torchcaps.data.formats.numbers import as_number
from torchcaps.data.formats.sound import sound_suffix
from torchcaps.data.groups import group_names
from torchcaps.data.messages import held_back
from torchcaps.data.options import DataOptions
from torchcaps.data.regression import are_measurements


class Manifest:
    """The rows for a file at `path`, from a data set whose files are not yet decoded.

    An example without a file of its own gets one, in a folder beside the manifest. The columns
    `kind` and `task` are added only where the files and labels alone would suggest another, and
    `window` where one was given.
    """

    def __init__(self, dataset: Dataset, options: DataOptions, path: Path) -> None:
        self.dataset, self.options, self.home = dataset, options, path.absolute().parent
        self.folder = f"{path.stem}_files"

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Those to write, by their paths from the manifest's folder."""
        for role, values in (("input", self.dataset.inputs), ("mask", self.dataset.masks)):
            for number in range(len(self.dataset) if values is not None else 0):
                if isinstance(value := values[number], bytes):
                    yield self._cell(role, number, value), value
                elif isinstance(value, np.ndarray):
                    np.save(content := io.BytesIO(), self._saved(role, value))
                    yield self._cell(role, number, value), content.getvalue()

    def rows(self) -> Iterator[list[str]]:
        dataset, stated = self.dataset, self._stated()
        splits = {number: name for name, rows in dataset.splits.items() for number in rows.tolist()}
        with held_back():
            groups = group_names(dataset, self.options) or [""] * len(dataset)
        yield ["input", "label" if dataset.masks is None else "mask", "split", "group", *stated]
        for n, group in enumerate(groups):
            target = (
                self._label(n) if dataset.masks is None else self._cell("mask", n, dataset.masks[n])
            )
            yield [
                self._cell("input", n, dataset.inputs[n]),
                target,
                splits[n],
                group,
                *stated.values(),
            ]

    def _cell(self, role: str, number: int, value: Any) -> str:
        if isinstance(value, np.ndarray | bytes):
            suffix = ".npy" if isinstance(value, np.ndarray) else sound_suffix(value) or ".png"
            return f"{self.folder}/{role}_{number}{suffix}"
        if isinstance(value, np.void):
            return json.dumps(as_record(value), ensure_ascii=False)
        if not self.dataset.lists_files:
            return value
        paths = [Path(one) for one in (value if isinstance(value, tuple) else [value])]
        return "|".join(
            (one.relative_to(self.home) if one.is_relative_to(self.home) else one).as_posix()
            for one in paths
        )

    def _saved(self, role: str, values: np.ndarray) -> np.ndarray:
        if role == "input":
            return np.moveaxis(values, 0, 2) if self.dataset.kind == "image" else values
        coding = self.dataset.reading.mask_coding
        assert coding is not None
        return np.array([*coding.values, -1], np.int32)[values]

    def _label(self, number: int) -> str:
        dataset, target = self.dataset, self.dataset.targets[number]
        if dataset.task == "regress":
            return repr(float(target))
        labels = [
            dataset.labels[one]
            for one in (np.flatnonzero(target) if dataset.multi_label else [target])
        ]
        plain = labels and not any("|" in one or as_list(one) is not None for one in labels)
        return "|".join(labels) if plain else json.dumps(labels, ensure_ascii=False)

    def _stated(self) -> dict[str, str]:
        dataset, first, stated = self.dataset, self.dataset.inputs[0], {}
        with held_back():
            if isinstance(first, np.ndarray) and dataset.masks is None:
                kind = kind_of_shape(self._saved("input", first).shape, None)
            else:
                kind = (
                    kind_of_example(first, dataset.masks[0] if dataset.masks else None, None)
                    if dataset.lists_files
                    else dataset.kind
                )
        if kind != dataset.kind or kind == "features":
            stated["kind"] = dataset.kind
        values: Any = (
            {*dataset.targets.tolist()}
            if dataset.task == "regress"
            else {*map(as_number, dataset.labels)}
        )
        numbers = (
            dataset.masks is None and None not in values and are_measurements(values, len(dataset))
        )
        if numbers != (dataset.task == "regress"):
            stated["task"] = dataset.task
        if dataset.reading.window:
            stated["window"] = str(dataset.reading.window)
        return stated
