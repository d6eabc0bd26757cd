"""Whether arrays and files hold pictures, signals or volumes."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import DataOptions
from torchcaps.data.images.files import has_image_suffix
from torchcaps.errors import logger, option

NIFTI = (".nii", ".nii.gz")
TIFF = (".tif", ".tiff")
RECORDINGS = (".wav", ".mat")
# From this ratio of its two axes on, an example is taken for channels of a signal, and no image.
_SIGNAL_RATIO = 3
# With fewer slices, an example is taken for an image with channels.
LEAST_SLICES = 16


def wanted_kind(options: DataOptions, hint: Mapping[str, Any]) -> str | None:
    """None leaves it to the data. The first release read every file but texts as an image."""
    return options.kind or hint.get("kind") or ("image" if hint.get("version") else None)


def has_input_suffix(name: str) -> bool:
    """Whether a cell or a string names the file of an example."""
    return has_image_suffix(name) or name.lower().endswith((*RECORDINGS, ".npy"))


def stem_of(name: str | Path) -> str:
    """A file's name without its suffix, of which .nii.gz is one."""
    return Path(Path(name).name.removesuffix(".gz").removesuffix(".GZ")).stem


def is_narrow(shape: Sequence[int]) -> bool:
    return min(shape) == 1 or max(shape) >= _SIGNAL_RATIO * min(shape)


def kind_of_shape(shape: Sequence[int], wanted: str | None, source: object = None) -> str:
    """Of one example. Given a `source`, the log says so where the shape could mean another.

    >>> [kind_of_shape(one, None) for one in ((3, 1024), (28, 28), (28, 28, 28), (64, 64, 3))]
    ['signal', 'image', 'volume', 'image']
    """
    if len(shape) == 1 and source is not None and wanted is None and _is_square(shape[0]):
        logger.info(
            f"Taking the rows of {source} as signals. If they are flattened images, save them as "
            "(images, height, width), with any channels before or after the size."
        )
    if len(shape) not in (2, 3):
        return "signal" if len(shape) < 2 else "volume"
    other = "signal" if len(shape) == 2 else "volume"
    if wanted in ("image", other):
        return wanted
    likely = is_narrow(shape) if len(shape) == 2 else min(shape) >= LEAST_SLICES
    kind, rival = (other, "image") if likely else ("image", other)
    plain = shape[0] == shape[1] if len(shape) == 2 else bool({1, 3} & {*shape[::2]})
    if source is not None and (likely or not plain):
        logger.info(
            f"Taking the examples of {source}, of shape {'x'.join(map(str, shape))}, as {kind}s; "
            f"{option('kind', rival)} reads them as {rival}s."
        )
    return kind


def _is_square(values: int) -> bool:
    """As a grey or a colour picture is, from 8x8."""
    return values >= 64 and any(math.sqrt(values / channels).is_integer() for channels in (1, 3))


def kind_of_file(path: Path, wanted: str | None) -> str:
    """Of a file that holds one example."""
    from torchcaps.data.images.array_files import list_arrays
    from torchcaps.data.scans.files import page_count

    name = path.name.lower()
    if name.endswith((*NIFTI, *RECORDINGS)):
        return "volume" if name.endswith(NIFTI) else "signal"
    if not path.is_file():
        return wanted or "image"
    if name.endswith(".npy") and len(arrays := list_arrays(path)) == 1:
        return kind_of_shape(arrays[0].shape, wanted, path.parent)
    if not name.endswith(TIFF) or wanted == "image" or (pages := page_count(path)) < 2:
        return "image"
    kind, rival = ("volume", "image") if wanted == "volume" or pages > 4 else ("image", "volume")
    if wanted is None:
        logger.info(
            f"{path.name} has {pages} pages. Taking such files as {kind}s; "
            f"{option('kind', rival)} reads them as {rival}s."
        )
    return kind
