"""One volume or mask, from NIfTI, a TIFF of several pages, an array or a picture."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from torchcaps.data.file_kinds import NIFTI, TIFF
from torchcaps.data.images.array_files import list_arrays
from torchcaps.data.images.decoding import decode_image, open_image, quiet_pillow
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, reporting, warn

MAX_VOXELS = 2**29


class Mask(NamedTuple):
    """A whole number for each pixel or voxel.

    Attributes:
        colours: Whether each is 0xRRGGBB.
        palette: The file's, if they are places in one.
    """

    values: np.ndarray
    colours: bool = False
    palette: list[int] | None = None


def has_suffix(path: Any, suffixes: tuple[str, ...]) -> bool:
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(suffixes)


def open_nifti(path: Path) -> Any:
    """Its header has been read, and found acceptable."""
    try:
        import nibabel
    except ImportError as error:
        raise TorchcapsError(
            f"{path} is NIfTI, which needs nibabel, of the extra nifti. In your clone of "
            'torchcaps, run: pip install ".[nifti]"'
        ) from error
    with reporting(f"Cannot read {path} as NIfTI", of=Exception):
        scan: Any = nibabel.load(path, mmap=False)
    _check_size(scan.shape, path)
    return scan


def orientation(path: Any) -> str | None:
    """Where a NIfTI file's axes point, such as RAS."""
    if not has_suffix(path, NIFTI):
        return None
    scan = open_nifti(Path(path))
    from nibabel.orientations import aff2axcodes

    return "".join(map(str, aff2axcodes(scan.affine)))


def warn_of_orientations(files: dict[str | None, str]) -> None:
    """Given a file of each orientation."""
    if len(named := [f"{file} is {code}" for code, file in files.items() if code]) > 1:
        warn(
            f"The scans are read as they are stored, and their axes differ: "
            f"{', '.join(named[:3])}. Save all with nibabel's as_closest_canonical."
        )


def page_count(path: Path) -> int:
    """Of a TIFF whose pages have one size, as previews do not. Otherwise 1."""
    try:
        with quiet_pillow(), Image.open(path) as image:
            size, pages = image.size, getattr(image, "n_frames", 1)
            image.seek(pages - 1)
            return pages if image.size == size else 1
    except Exception:  # Its reader will name the damage.
        return 1


def read_volume(raw: Any, channels: int | None = None) -> np.ndarray:
    """A path, an array or a tensor as (channels, depth, height, width).

    Of four axes, the channels are the shorter end, unless their number is given.
    """
    values, name = _values(raw), raw if isinstance(raw, str | os.PathLike) else "A volume"
    while values.ndim > 4 and 1 in values.shape[3:]:  # NIfTI keeps its fourth axis for time.
        values = values.squeeze(3 + values.shape[3:].index(1))
    if values.ndim not in (3, 4) or not values.size:
        raise TorchcapsError(
            f"{name} must have three axes, with or without channels before or after them; got "
            f"{values.shape}."
        )
    if values.ndim == 3:
        return values[None]
    first = values.shape[0] == channels or (
        values.shape[3] != channels and values.shape[0] <= values.shape[3]
    )
    return values if first and not has_suffix(raw, NIFTI + TIFF) else np.moveaxis(values, 3, 0)


def read_mask(raw: Any, axes: int) -> Mask:
    """With so many axes. A further one may hold colours, or a 0 or 1 for each class."""
    name, palette = raw if isinstance(raw, str | os.PathLike) else "A mask", None
    picture = isinstance(raw, str | os.PathLike) and not has_suffix(raw, (".npy", *NIFTI))
    if isinstance(raw, Image.Image):
        values, palette = _from_picture(raw)
    elif picture and axes == 2:
        with quiet_pillow(), open_image(Path(raw)) as image:
            values, palette = _from_picture(image)
    else:
        values = _values(raw)
    while values.ndim > axes and 1 in (values.shape[0], values.shape[-1]):
        values = values[..., 0] if values.shape[-1] == 1 else values[0]
    if values.dtype.kind == "f" and (values != values.round()).any():
        levels = values * 255  # Grey levels, scaled as pictures are.
        if values.min() < 0 or values.max() > 1 or np.abs(levels - levels.round()).max() > 0.01:
            raise TorchcapsError(
                f"{name} holds fractions, such as {values[values != values.round()][0]:g}. A mask "
                "has a whole number for each class. Was it resized with interpolation?"
            )
        values = levels.round()
    if values.ndim == axes:
        return Mask(values.astype(np.int32), palette=palette)
    if values.ndim == axes + 1:
        planes = values if values.shape[0] < values.shape[-1] else np.moveaxis(values, -1, 0)
        if len(planes) in (3, 4) and (planes[0] == planes[1:3]).all():
            return Mask(planes[0].astype(np.int32))
        if planes.max() <= 1 and (planes.sum(0) == 1).all():
            return Mask(planes.argmax(0).astype(np.int32))
        if len(planes) in (3, 4) and planes.min() >= 0 and planes.max() <= 255:
            red, green, blue = planes[:3].astype(np.int32)
            return Mask(red << 16 | green << 8 | blue, colours=True)
    raise TorchcapsError(f"{name} must have {axes} axes, as its input has; got {values.shape}.")


def _from_picture(image: Image.Image) -> tuple[np.ndarray, list[int] | None]:
    with reporting(f"{getattr(image, 'filename', 'A mask')} is truncated or damaged", of=Exception):
        values = np.asarray(image)
    if image.mode in ("LA", "RGBA"):  # What is clear is background, whatever its colour.
        colour, alpha = values[..., :-1], values[..., -1:]
        values = np.where(alpha > 0, colour, 0) if colour.any() else alpha * (alpha.min() < 255)
    return values, image.getpalette() if image.mode == "P" else None


def _values(raw: Any) -> np.ndarray:
    """Finite numbers in the machine's byte order, of at most 32 bits if they are fractions."""
    name: Any = "The array"
    if isinstance(raw, str | os.PathLike):
        name = as_path(raw, "A volume")
        raw = _from_file(name)
    elif hasattr(raw, "detach"):
        raw = (raw.float() if raw.is_floating_point() else raw).numpy(force=True)
    with reporting(f"{name} must be rectangular", of=ValueError):
        values = np.asarray(raw)
    if values.dtype.kind not in "buif":
        raise TorchcapsError(f"{name} must hold numbers; got {values.dtype}.")
    with np.errstate(over="ignore"):
        dtype = np.float32 if values.dtype.kind == "f" else values.dtype.newbyteorder("=")
        values = values.astype(dtype, copy=False)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise TorchcapsError(f"{name} holds NaN or infinity. Replace them, as np.nan_to_num does.")
    return values


def _from_file(path: Path) -> np.ndarray:
    if has_suffix(path, NIFTI):
        scan = open_nifti(path)
        with reporting(f"{path} is truncated or damaged", of=Exception):
            return np.asarray(scan.dataobj)
    if has_suffix(path, (".npy", ".npz")) and len(arrays := list_arrays(path)) == 1:
        return arrays[0].read()
    if not has_suffix(path, TIFF):
        problem = "is no volume" if path.exists() else "does not exist"
        raise TorchcapsError(f"{path} {problem}. Give NIfTI, a TIFF of several pages, or .npy.")
    with quiet_pillow(), open_image(path) as image:
        with reporting(f"{path} is truncated or damaged", of=Exception):
            _check_size((getattr(image, "n_frames", 1), *image.size), path)
            pages = ImageSequence.all_frames(image)
        slices = [
            np.asarray(page)[None] if page.mode == "P" else decode_image(page, 1) for page in pages
        ]
    if len({one.shape for one in slices}) > 1:
        raise TorchcapsError(f"The pages of {path} differ in size or colour, and are no volume.")
    volume = np.moveaxis(np.stack(slices), 1, 3)
    return volume[..., 0] if volume.shape[3] == 1 else volume


def _check_size(shape: tuple[int, ...], path: Path) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise TorchcapsError(f"{path} is beyond the limit of {MAX_VOXELS:,} voxels. Crop it.")
