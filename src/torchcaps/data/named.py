"""Data sets that go by a name, and where their files are kept."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from torchcaps.data.dataset import Dataset
from torchcaps.data.images.cifar import read_cifar10
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.layouts.tables import proposal_for
from torchcaps.data.load.idx import read_idx_files
from torchcaps.data.load.tables import list_tables
from torchcaps.data.messages import how_to_provide
from torchcaps.data.named_texts import TEXT_SETS
from torchcaps.data.options import DataOptions
from torchcaps.data.reading import Reading, TableFile
from torchcaps.errors import TorchcapsError, warn
from torchcaps.user_folders import cache_folder

_IDX_FILES = {
    "train-images-idx3-ubyte": ("train", "images"),
    "train-labels-idx1-ubyte": ("train", "labels"),
    "t10k-images-idx3-ubyte": ("test", "images"),
    "t10k-labels-idx1-ubyte": ("test", "labels"),
}


def data_home() -> Path:
    """The folder of named data sets: `TORCHCAPS_DATA`, or the user's cache."""
    return Path(os.environ.get("TORCHCAPS_DATA") or cache_folder()).expanduser()


@dataclass(frozen=True, kw_only=True)
class PublishedIdx:
    """A data set that is published as MNIST's four files.

    Attributes:
        mirrors: URLs of folders that hold the gzipped files.
        md5s: Of the unpacked content: training images and labels, then test images and labels.
        class_names: By the number in the label files. Others keep their number.
        system_folder: Where a package of the operating system puts the files.
    """

    name: str
    mirrors: tuple[str, ...]
    md5s: tuple[str, str, str, str]
    class_names: tuple[str, ...] = ()
    system_folder: Path | None = None

    def __call__(self) -> Dataset:
        from torchcaps.data.download import content_md5

        md5s = dict(zip(_IDX_FILES, self.md5s, strict=True))
        paths = self._locate(md5s)
        files: dict[str, dict[str, Path]] = defaultdict(dict)
        for name, (split, role) in _IDX_FILES.items():
            files[split][role] = paths[name]
        dataset = read_idx_files(files, source=self.name)
        if altered := [str(paths[name]) for name in md5s if content_md5(paths[name]) != md5s[name]]:
            warn(
                f"Not the published {self.name}: {', '.join(altered)}. "
                "Delete such files to have the originals downloaded."
            )
        names = {str(number): name for number, name in enumerate(self.class_names)}
        return replace(dataset, labels=tuple(names.get(label, label) for label in dataset.labels))

    def _locate(self, md5s: Mapping[str, str]) -> dict[str, Path]:
        from torchcaps.data.download import download

        home = data_home() / self.name
        for folder in (home, self.system_folder):
            if folder and len(found := _present(folder)) == len(_IDX_FILES):
                return found
        missing = {f"{name}.gz": md5 for name, md5 in md5s.items() if name not in _present(home)}
        for name, md5 in missing.items():
            wanted = ", ".join(name for name in missing if not (home / name).exists())
            advice = how_to_provide(wanted, home, self.name)
            download([mirror + name for mirror in self.mirrors], home / name, md5, advice)
        return _present(home)


def _present(folder: Path) -> dict[str, Path]:
    candidates = ((name, folder / f"{name}{end}") for name in _IDX_FILES for end in (".gz", ""))
    return {name: path for name, path in candidates if path.is_file()}


def text_set_folder(name: str) -> Path:
    """The folder of a named text set, with the tables of its splits downloaded if need be."""
    if name not in TEXT_SETS:
        raise TorchcapsError(f"There is no text set {name!r}. Choose from: {', '.join(TEXT_SETS)}.")
    folder = data_home() / "text" / name
    TEXT_SETS[name].locate(folder)
    return folder


def read_named(name: str, options: DataOptions, like: Reading | None) -> Dataset:
    """Read one of `NAMED`. Only text sets have anything to choose."""
    if name not in TEXT_SETS:
        return NAMED[name]()
    files = TEXT_SETS[name].locate(text_set_folder(name))
    scan = Scan(text_set_folder(name), options, like)
    tables = [TableFile(split, path.name) for split, path in files.items()]  # type: ignore[arg-type]
    proposal = proposal_for(scan, tables)
    if proposal.doubt:
        raise proposal.doubt
    return replace(list_tables(scan, replace(proposal.reading, task=scan.task)), source=name)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Dataset(
        kind="image",
        source="digits",
        # Left at 0 to 16, so that the run learns that scale and takes scikit-learn's own arrays.
        inputs=digits.images[:, None].astype(np.float32),
        targets=digits.target.astype(np.int64),
        labels=tuple(str(name) for name in digits.target_names),
        splits={"train": np.arange(len(digits.target))},
    )


NAMED: dict[str, Callable[[], Dataset]] = {
    "digits": _digits,
    "mnist": PublishedIdx(
        name="mnist",
        mirrors=(
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
        ),
        md5s=(
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
    ),
    "fashion-mnist": PublishedIdx(
        name="fashion-mnist",
        mirrors=(
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        md5s=(
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
        class_names=(
            "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
            "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
        ),
        system_folder=Path("/usr/share/datasets/fashion-mnist"),
    ),
    "cifar10": lambda: read_cifar10(data_home() / "cifar10"),
    **{name: partial(read_named, name, DataOptions(), None) for name in TEXT_SETS},
}  # fmt: skip
