import numpy as np
import pytest
from PIL import Image


def _save(path, pixels=None, **options):
    """Write an image; by default noise that depends on the last parts of its path."""
    if pixels is None:
        rng = np.random.default_rng(list("/".join(path.parts[-3:]).encode()))
        pixels = rng.integers(0, 256, (10, 12, 3), dtype=np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


@pytest.fixture(scope="session")
def save():
    return _save


@pytest.fixture
def tree(tmp_path):
    """Writes images at the given relative paths, and returns the folder that holds them."""

    def write(*names):
        for name in names:
            _save(tmp_path / "photos" / name)
        return tmp_path / "photos"

    return write


@pytest.fixture(scope="session")
def labelled():
    """The label or labels of each example, by its name."""

    def by_name(dataset):
        labels = np.array(dataset.labels)
        return {
            name: labels[t].tolist() for name, t in zip(dataset.names, dataset.targets, strict=True)
        }

    return by_name
