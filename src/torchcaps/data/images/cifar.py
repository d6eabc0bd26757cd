"""CIFAR-10 (Krizhevsky 2009), from the publisher's binary archive or from .npz shards."""

import hashlib
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import numpy as np

from torchcaps.data.dataset import Dataset
from torchcaps.data.formats.arrays import DAMAGE
from torchcaps.data.messages import how_to_provide
from torchcaps.errors import reporting, warn

ARCHIVE = "cifar-10-binary.tar.gz"
MIRRORS = (
    "https://www.cs.toronto.edu/~kriz/",
    "https://mindspore-website.obs.cn-north-4.myhuaweicloud.com/notebook/datasets/",
)
MD5 = "c32a1d4ab5d03f1284b67883e8d87530"  # Of the archive as it is packed.
LABELS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
BATCH_IMAGES = 10_000

_SHAPE = (3, 32, 32)
_RECORD = 1 + 3 * 32 * 32  # The label, then the red, green and blue planes.
_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_SHARDS = (*(f"train_{number}.npz" for number in range(1, 6)), "test.npz")


def read_cifar10(folder: Path) -> Dataset:
    """Read what `folder` has of CIFAR-10, after downloading the archive if it has nothing."""
    images = np.empty((len(_BATCHES), BATCH_IMAGES, *_SHAPE), dtype=np.uint8)
    targets = np.empty((len(_BATCHES), BATCH_IMAGES), dtype=np.int64)

    def keep(place: int, pixels: np.ndarray, labels: np.ndarray) -> None:
        if pixels.shape != images.shape[1:] or pixels.dtype != np.uint8:
            raise ValueError(f"a batch is {pixels.dtype} {pixels.shape}")
        if labels.shape != targets.shape[1:] or not np.isin(labels, range(len(LABELS))).all():
            raise ValueError("a batch lacks one label from 0 to 9 for each image")
        images[place], targets[place] = pixels, labels

    def keep_shard(place: int) -> None:
        # Given a path, NumPy leaves a damaged file open.
        with (folder / _SHARDS[place]).open("rb") as file, np.load(file) as shard:
            keep(place, np.moveaxis(shard["images"], -1, 1), shard["labels"])

    problem = f"The CIFAR-10 in {folder} is damaged"
    fix = "Delete its files to have the original downloaded."
    with reporting(problem, fix, of=(*DAMAGE, KeyError, tarfile.TarError)):
        if all((folder / name).is_file() for name in _SHARDS):
            with ThreadPoolExecutor(3) as pool:  # LZMA is slow, and releases the GIL.
                list(pool.map(keep_shard, range(len(_SHARDS))))
        else:
            for name, content in _batches(folder):
                records = np.frombuffer(content, dtype=np.uint8).reshape(-1, _RECORD)
                keep(_BATCHES.index(name), records[:, 1:].reshape(-1, *_SHAPE), records[:, 0])
    indices = np.arange(targets.size)
    return Dataset(
        kind="image",
        source="cifar10",
        inputs=images.reshape(-1, *_SHAPE),
        targets=targets.reshape(-1),
        labels=LABELS,
        splits={"train": indices[:-BATCH_IMAGES], "test": indices[-BATCH_IMAGES:]},
    )


def _batches(folder: Path) -> Iterator[tuple[str, bytes]]:
    for unpacked in (folder / "cifar-10-batches-bin", folder):
        if all((unpacked / name).is_file() for name in _BATCHES):
            yield from ((name, (unpacked / name).read_bytes()) for name in _BATCHES)
            return
    missing = set(_BATCHES)
    with tarfile.open(_archive(folder), "r|*") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in missing and member.isfile() and (file := archive.extractfile(member)):
                missing.remove(name)
                yield name, file.read(BATCH_IMAGES * _RECORD)
    if missing:
        raise ValueError(f"{ARCHIVE} lacks {min(missing)}")


def _archive(folder: Path) -> Path:
    from torchcaps.data.download import download

    path = folder / ARCHIVE
    if not path.is_file():
        wanted = f"{ARCHIVE} (the Python version holds pickles, and is not read)"
        advice = how_to_provide(wanted, folder, "cifar10")
        download([mirror + ARCHIVE for mirror in MIRRORS], path, MD5, advice, _packed_md5)
    elif _packed_md5(path) != MD5:
        warn(f"Not the published cifar10: {path}. Delete it to have the original downloaded.")
    return path


def _packed_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
