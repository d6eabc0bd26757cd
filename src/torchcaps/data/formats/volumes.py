"""One volume or mask, from a medical format, a TIFF of several pages, an array or a picture."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from torchcaps.data.formats import itk
from torchcaps.data.formats.arrays import list_arrays
from torchcaps.data.formats.grids import Grid, Volume, onto, placed, sides
from torchcaps.data.formats.images import decode_image, open_image, quiet_pillow
from torchcaps.data.formats.suffixes import ITK, NIFTI, SCANS, TIFF
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, reporting

MAX_VOXELS = 2**29
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # By NIfTI's codes for metres and micrometres.


class Mask(NamedTuple):
    """A whole number for each pixel or voxel.

    Attributes:
        colours: Whether each is 0xRRGGBB.
        palette: The file's, if they are places in one.
        lossy: Whether the file is a JPEG.
    """

    values: np.ndarray
    colours: bool = False
    palette: list[int] | None = None
    lossy: bool = False

    def in_colour(self) -> "Mask":
        """Grey levels as colours."""
        return self if self.colours else Mask(self.values * 0x10101, True, lossy=self.lossy)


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


def grid_of(raw: Any) -> Grid:
    """Of whatever `read_volume` takes, from its header alone."""
    if are_channel_files(raw):
        return grid_of(raw[0])
    if _is_for_itk(raw):
        return itk.read_grid(Path(raw))
    if not has_suffix(raw, NIFTI):
        return raw.grid if isinstance(raw, Volume) else Grid()
    scan = open_nifti(Path(raw))
    grid = Grid.of(scan.affine, _MILLIMETRES.get(scan.header["xyzt_units"] % 8, 1.0))
    if scan.header["sform_code"] or scan.header["qform_code"]:
        return grid
    # Then nibabel makes an affine up, and sides of 1 are a writer's default.
    return Grid(spacing=grid.spacing if grid.spacing != (1, 1, 1) else None)


def are_channel_files(raw: Any) -> bool:
    paths = isinstance(raw, tuple | list) and all(isinstance(x, str | os.PathLike) for x in raw)
    return paths and len(raw) > 0


def _is_for_itk(raw: Any) -> bool:
    if not isinstance(raw, str | os.PathLike) or has_suffix(raw, (".npy", ".npz", *NIFTI, *TIFF)):
        return False
    return has_suffix(raw, ITK) or itk.is_dicom(os.fspath(raw)) or itk.is_series(os.fspath(raw))


def page_count(path: Path) -> int:
    """Of a TIFF whose pages have one size, as previews do not. Otherwise 1."""
    try:
        with quiet_pillow(), Image.open(path) as image:
            size, pages = image.size, getattr(image, "n_frames", 1)
            image.seek(pages - 1)
            return pages if image.size == size else 1
    except Exception:  # Its reader will name the damage.
        return 1


def read_volume(raw: Any, channels: int | None = None) -> Volume:
    """A path, an array or a tensor as (channels, depth, height, width).

    Of an array's four axes, the channels are the shorter end, unless their number is given.
    Several paths are the channels of one scan, and are brought onto the first.
    """
    if not are_channel_files(raw):
        return placed(_channels_first(raw, channels), grid_of(raw))
    first = read_volume(raw[0])
    planes = list(first)
    for file in raw[1:]:
        other = read_volume(file)
        planes += [onto(one, other.grid, first, file, raw[0], order=1) for one in other]
        if planes[-1].shape != first.shape[1:]:
            raise TorchcapsError(
                f"{file} is {sides(planes[-1].shape)}, but {raw[0]} is {sides(first.shape[1:])}. "
                "The channels of a scan must have one size."
            )
    return placed(np.stack(planes), first.grid)


def _channels_first(raw: Any, channels: int | None) -> np.ndarray:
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
    if isinstance(raw, Volume) or (first and not has_suffix(raw, SCANS + TIFF)):
        return values
    return np.moveaxis(values, 3, 0)


def read_mask(raw: Any, axes: int) -> Mask:
    """With so many axes. A further one may hold colours, or a 0 or 1 for each class."""
    return _mask(raw, axes)._replace(lossy=has_suffix(raw, (".jpg", ".jpeg", ".jpe", ".jfif")))


def _mask(raw: Any, axes: int) -> Mask:
    name, palette = raw if isinstance(raw, str | os.PathLike) else "A mask", None
    picture = isinstance(raw, str | os.PathLike) and not has_suffix(raw, (".npy", *SCANS))
    if isinstance(raw, Image.Image):
        values, palette = _from_picture(raw)
    elif picture and axes == 2:
        with quiet_pillow(), open_image(Path(raw)) as image:
            values, palette = _from_picture(image)
    else:
        values = _values(raw)
    while values.ndim > axes and 1 in (values.shape[0], values.shape[-1]):
        values = values[..., 0] if values.shape[-1] == 1 else values[0]
    if values.dtype.kind == "f":
        values = _whole(values, name)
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


def _whole(values: np.ndarray, name: object) -> np.ndarray:
    """NIfTI's slope leaves them a little off, and pictures are often scaled from 0 to 1."""
    errors = np.abs(values - values.round())
    if errors.max() < (0.05 if values.max() > 1.001 else 0.001):
        return values.round()
    levels = values * 255
    if values.min() < 0 or values.max() > 1 or np.abs(levels - levels.round()).max() > 0.01:
        raise TorchcapsError(
            f"{name} holds fractions, such as {values.flat[errors.argmax()]:g}. A mask has a whole "
            "number for each class. Was it resized with interpolation?"
        )
    return levels.round()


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
    if _is_for_itk(path) and path.exists():
        _check_size(itk.shape_of(path), path)
        return itk.read_values(path)
    if has_suffix(path, (".npy", ".npz")) and len(arrays := list_arrays(path)) == 1:
        return arrays[0].read()
    if not has_suffix(path, TIFF):
        problem = "is no volume" if path.exists() else "does not exist"
        raise TorchcapsError(
            f"{path} {problem}. Give NIfTI, NRRD, MHA, a folder of DICOM slices, a TIFF of several "
            "pages, or .npy."
        )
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
