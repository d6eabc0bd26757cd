"""A trained model that predicts a mask."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from torchcaps.data import Item
from torchcaps.data.paths import as_path
from torchcaps.data.scans import writing as masks
from torchcaps.errors import TorchcapsError, option
from torchcaps.inference.classifier import Classifier
from torchcaps.inference.inputs import read_inputs
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.scoring import evaluating
from torchcaps.kinds.scan import patches
from torchcaps.kinds.scan.segmented import PatchPreprocessing
from torchcaps.kinds.scan.volume import resized
from torchcaps.staging import staged, writing

_Path = str | os.PathLike[str]


class Segmenter(Classifier):
    """A `Classifier` of each pixel or voxel. Its answers have the sizes of their inputs."""

    preprocessing: PatchPreprocessing

    def predict(
        self, inputs: Any, *, threshold: float | None = None, min_probability: float | None = None
    ) -> list[Any]:
        """Each input's mask as an array, in the values of the training masks."""
        self._settle(threshold, None, min_probability)
        coding = self.run.config.reading["masks"]
        return [masks.coded(self.classes(scan), coding) for scan in self._scans(inputs)]

    def probabilities(self, inputs: Any) -> Any:
        """For each input, a tensor (classes, *space) that sums to one. It is not calibrated."""
        return [resized(self._shares(scan), scan.size) for scan in self._scans(inputs)]

    def predict_files(
        self,
        paths: _Path | Iterable[_Path | Item],
        *,
        threshold: float | None = None,
        top_k: int | None = None,
        min_probability: float | None = None,
        out: _Path | None = None,
        **options: Any,
    ) -> Iterator[Prediction]:
        """Count each input's pixels by class, and write its mask into the folder `out`, if given.

        A mask has its input's stem, below the same subfolders. Only earlier predictions are
        replaced.
        """
        self._settle(threshold, top_k, min_probability)
        folder = None if out is None else as_path(out, option("out"))
        if folder and (folder.is_file() or folder.suffix.lower() in (".csv", ".jsonl", ".png")):
            raise TorchcapsError(f"{option('out')} must be a folder, for a mask of each input.")
        written: set[Path] = set()
        return (
            self._prediction(item, scan, folder and folder / _place(item, path), written)
            for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
            if not (isinstance(path, Item) and not path.name)
            for item, scan in read_inputs(self.run, self.preprocessing, [path], options)
        )

    def save_predictions(
        self, inputs: Iterable[str | Item], out: _Path, *, named: Any = (), **options: Any
    ) -> Iterator[Prediction]:
        return self.predict_files(inputs, out=out, **options)

    def _prediction(
        self, item: Item, scan: Any, file: Path | None, written: set[Path]
    ) -> Prediction:
        row = None if item.row is None else int(item.row)
        if item.error is not None:
            return Prediction(item.name, error=item.error, row=row)
        if file and (file in written or (os.path.lexists(file) and not masks.is_ours(file))):
            held = "the mask of another input" if file in written else "no mask of ours"
            error = f"{file} is {held}, so that of {item.place()} was not written there."
            return Prediction(item.name, error=f"{error} Choose another {option('out')}.", row=row)
        classes, coding = self.classes(scan), self.run.config.reading["masks"]
        if file:
            content = masks.mask_bytes(
                masks.coded(classes, coding), classes.ndim, _source(item), coding["palette"]
            )
            with writing(file), staged(file) as scratch:
                scratch.write_bytes(content)
            written.add(file)
        counts = np.bincount(classes.ravel(), minlength=len(self.labels)).tolist()
        pixels = dict(zip(self.labels, counts, strict=True))
        return Prediction(item.name, row=row, mask=str(file) if file else None, pixels=pixels)

    def _apply(self, inputs: Any, output: str) -> list[Tensor]:
        self.run.task.refuse(f"The method {output}")

    def _scans(self, inputs: Any) -> Iterator[patches.Scan]:
        return map(self.preprocessing.encode, self.preprocessing.separate(inputs))

    def _shares(self, scan: patches.Scan) -> Tensor:
        patch = self.preprocessing.patch
        with evaluating(self.model, "scores", few=scan.values[0].size < 2**17) as run:
            return patches.probabilities(run, scan, patch)

    def classes(self, scan: patches.Scan) -> np.ndarray:
        """The number of each pixel's class, for what `preprocessing.encode` gave."""
        return patches.decide(self._shares(scan), scan.size)


def _source(item: Item) -> Path:
    """The file whose stem and form the mask takes. An array's row is told by its number."""
    if isinstance(item.raw, Path):
        return item.raw
    name = Path(item.name).name.replace(".npz[", "_").rstrip("]")
    stem = name.removesuffix(".npy").removesuffix(".npz")
    return Path(f"{stem}.npy" if item.row is None else f"{stem}_{int(item.row)}.npy")


def _place(item: Item, given: _Path | Item) -> Path:
    source = _source(item)
    home = None if isinstance(given, Item) else as_path(given, "INPUT")
    within = home and home.is_dir() and source.is_relative_to(home)
    return (source.parent.relative_to(home) if within and home else Path()) / masks.mask_name(
        source
    )
