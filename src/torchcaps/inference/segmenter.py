"""A trained model that predicts a mask."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import Tensor
from tqdm import tqdm

from torchcaps.data import Dataset, Item
from torchcaps.data.formats.grids import Grid
from torchcaps.data.formats.volumes import are_channel_files
from torchcaps.data.paths import as_path
from torchcaps.data.scans import writing as masks
from torchcaps.data.scans.mask_coding import MaskCoding
from torchcaps.errors import TorchcapsError, option
from torchcaps.inference.inputs import read_inputs
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.predictor import Paths, Predictor, Request
from torchcaps.inference.scoring import evaluating
from torchcaps.kinds.scan import windows
from torchcaps.kinds.scan.components import keep_largest
from torchcaps.kinds.scan.patches import overlaps
from torchcaps.kinds.scan.segmented import PatchPreprocessing
from torchcaps.staging import check_replaceable, replacing
from torchcaps.tasks import Segmentation, Task
from torchcaps.tasks.base import needs_classes
from torchcaps.tasks.distances import hd95

_Path = str | os.PathLike[str]


class Segmenter(Predictor):
    """A `Predictor` of a class for each pixel or voxel. Its answers lie on their inputs' grids.

    `predict_files` counts each input's pixels by class. `save_predictions` also writes its mask
    into a folder, with the input's stem and below the same subfolders.
    """

    preprocessing: PatchPreprocessing

    def predict(
        self,
        inputs: Any,
        *,
        threshold: float | None = None,
        min_probability: float | None = None,
        min_familiarity: float | None = None,
    ) -> list[Any]:
        """Each input's mask as an array, in the values of the training masks."""
        self._check(Request(threshold, None, min_probability, min_familiarity))
        return [masks.coded(self.classes(scan), self._coding) for scan in self._scans(inputs)]

    def probabilities(self, inputs: Any) -> Any:
        """For each input, a tensor (classes, *space) that sums to one. It is not calibrated."""
        return [self._whole(windows.probabilities, scan) for scan in self._scans(inputs)]

    @property
    def _coding(self) -> MaskCoding:
        assert self.run.config.reading.mask_coding is not None
        return self.run.config.reading.mask_coding

    def save_predictions(
        self, inputs: Iterable[str | Item], out: _Path, *, named: Sequence[str] = (), **options: Any
    ) -> Iterator[Prediction]:
        folder = as_path(out, option("out"))
        if folder.is_file() or folder.suffix.lower() in (".csv", ".jsonl", ".png"):
            raise TorchcapsError(f"{option('out')} must be a folder, for a mask of each input.")
        return (answer for _, answer in self._answer_files(inputs, Request(**options), folder))

    def _answer_files(
        self, paths: Paths, request: Request, folder: Path | None = None
    ) -> Iterator[tuple[Item, Prediction]]:
        self._check(request)
        written: set[Path] = set()
        return (
            (item, self._prediction(item, scan, folder and folder / _place(item, path), written))
            for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
            if not (isinstance(path, Item) and not path.name)
            for item, scan in read_inputs(self.run, self.preprocessing, [path], request.reading)
        )

    def _prediction(
        self, item: Item, scan: Any, file: Path | None, written: set[Path]
    ) -> Prediction:
        if item.error is not None:
            return Prediction.of(item)
        try:
            if file in written:
                raise TorchcapsError(
                    f"{file} is the mask of another input. Choose another {option('out')}."
                )
            if file:
                check_replaceable(file, "predict")
        except TorchcapsError as error:
            return Prediction.of(item._replace(error=f"{item.place()} got no mask. {error}"))
        classes, coding = self.classes(scan), self._coding
        if file:
            mask = masks.coded(classes, coding)
            with replacing(file, "predict") as scratch:
                masks.write_mask(scratch, mask, classes.ndim, _source(item), coding.palette)
            written.add(file)
        counts = np.bincount(classes.ravel(), minlength=len(self.labels)).tolist()
        pixels = dict(zip(self.labels, counts, strict=True))
        return Prediction.of(item, mask=str(file) if file else None, pixels=pixels)

    def _apply(self, inputs: Any, output: str) -> list[Tensor]:
        raise needs_classes(self.run.task, f"The method {output}")

    def task(self, threshold: float | None = None) -> Segmentation:
        return cast(Segmentation, super().task(threshold))

    def export_metadata(self) -> dict[str, Any]:
        coding = self.run.config.reading.mask_coding
        assert coding is not None
        return {"mask_values": list(coding.values), "largest_component": self.task().largest}

    def _fitted(self) -> dict[str, Any]:
        return {"thresholds": None, "calibration": self.task().stored_calibration()}

    def _measure(
        self, task: Task, dataset: Dataset, indices: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, dict[str, Any], dict[str, list[Any]]]:
        """Of the masks that `predict` gives. Lengths are in pixels unless all have a spacing."""
        grids, usual = getattr(dataset.inputs, "grids", {}), self.preprocessing.usual_spacing
        spacings = [grids.get(index, Grid()).spacing or usual for index in indices]
        unit = "mm" if all(spacings) else "pixels"
        sides = np.array(spacings) if all(spacings) else np.ones_like(dataset.inputs.sizes[indices])
        scans, counts, distances = self.preprocessing.all_converted(dataset, indices), [], []
        bar = tqdm(indices, unit="ex", leave=False, disable=None, delay=1)
        for scan, index, spacing in zip(scans, bar, sides, strict=True):
            predicted, true = self.classes(scan, alone=False), dataset.masks[index]
            counts.append(overlaps(predicted, true, len(self.labels)).numpy())
            predicted[true < 0] = 0
            distances.append(
                [hd95(predicted == n, true == n, spacing) for n in range(1, len(self.labels))]
            )
        scores = np.stack(counts)
        report = {**task.report(scores, targets, self.calibration), "unit": unit}
        lengths = self.task().with_lengths(report, scores, np.array(distances), sides.prod(1))
        return scores, report, task.per_example(scores, targets, self.calibration) | lengths

    def _scans(self, inputs: Any) -> Iterator[windows.Scan]:
        return map(self.preprocessing.encode, self.preprocessing.separate(inputs))

    def _whole(self, method: Callable[..., Any], scan: windows.Scan, alone: bool = True) -> Any:
        with evaluating(self.model, "scores", few=alone and scan.values[0].size < 2**17) as run:
            return method(run, scan, self.preprocessing.tiling())

    def classes(self, scan: windows.Scan, *, alone: bool = True) -> np.ndarray:
        """The number of each pixel's class, for what `preprocessing.encode` gave.

        A small scan that comes `alone` is not worth loading the kernels for.
        """
        return keep_largest(self._whole(windows.segment, scan, alone), self.task().largest)


def _source(item: Item) -> Path:
    """The file whose stem and form the mask takes. An array's row is told by its number."""
    if item.file or isinstance(item.raw, Path):
        return item.file or item.raw
    if are_channel_files(item.raw):
        return Path(item.raw[0])
    name = Path(item.name).name.replace(".npz[", "_").rstrip("]")
    stem = name.removesuffix(".npy").removesuffix(".npz")
    return Path(f"{stem}.npy" if item.row is None else f"{stem}_{int(item.row)}.npy")


def _place(item: Item, given: _Path | Item) -> Path:
    source = Path(item.name) if item.file and item.row is None else _source(item)
    home = None if isinstance(given, Item) else as_path(given, "INPUT")
    home = home and (home.absolute() if source.is_absolute() else home)
    within = home and home.is_dir() and home in source.parents
    return (source.parent.relative_to(home) if within and home else Path()) / masks.mask_name(
        source
    )
