"""The published affNIST test set, if the user has it: MATLAB files with a struct `affNISTdata`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from torchcaps.data.named import data_home
from torchcaps.errors import TorchcapsError

SIDE = 40
ADVICE = (
    "Unpack the transformed test set of affNIST (www.cs.toronto.edu/~tijmen/affNIST) so that the "
    "data folder has affnist/test.mat, or affnist/test_batches/1.mat and so on."
)


def find_files() -> list[Path]:
    """Empty if there are none. Training files are never taken: they hold the training digits."""
    folder = data_home() / "affnist"
    if (folder / "test.mat").is_file():
        return [folder / "test.mat"]
    batches = sorted(folder.glob("test_batches/[!.]*.mat"))
    if not batches and any(folder.rglob("*.mat*")):
        raise TorchcapsError(f"{folder} holds no unpacked test files. {ADVICE}")
    return batches


def read_files(paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Images (count, 1, 40, 40) in bytes, and their digits."""
    images, digits = zip(*map(_read, paths), strict=True)
    return np.concatenate(images), np.concatenate(digits)


def _read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from scipy.io import loadmat

    try:
        content = loadmat(path)["affNISTdata"][0, 0]
        columns, digits = content["image"], content["label_int"].ravel()
    except Exception as error:  # SciPy has a different one for each way in which a file is broken.
        raise TorchcapsError(f"{path} is no readable affNIST file ({error}). {ADVICE}") from error
    if columns.shape != (SIDE**2, len(digits)) or columns.dtype != np.uint8 or not len(digits):
        raise TorchcapsError(
            f"{path} must hold a column of {SIDE**2} bytes for each of its {len(digits)} labels; "
            f"got {columns.dtype} {columns.shape}. {ADVICE}"
        )
    if not np.isin(digits, range(10)).all():
        raise TorchcapsError(f"{path} has labels other than 0 to 9. {ADVICE}")
    return columns.T.reshape(-1, 1, SIDE, SIDE), digits.astype(np.int64)
