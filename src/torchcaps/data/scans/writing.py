"""A predicted mask as a file, in the form of its input and the coding of the training masks."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from torchcaps.data.formats import itk
from torchcaps.data.formats.suffixes import ITK, NIFTI, TIFF, stem_of
from torchcaps.data.formats.volumes import grid_of, has_suffix, open_nifti
from torchcaps.data.scans.mask_coding import MaskCoding
from torchcaps.data.scans.volumes import compact

# These words tell a prediction from a mask that was drawn by hand, even if their pixels agree.
_MARK = "predicted by torchcaps"
# A header with its voxels beside it becomes one file.
_SUFFIXES = {".npz": ".npy", ".nrrd": ".nrrd", ".nhdr": ".nrrd", ".mha": ".mha", ".mhd": ".mha"}


def mask_name(source: Path) -> str:
    """A picture's mask is a PNG, since other formats may blur it, and a DICOM series' is NIfTI."""
    if itk.holds_slices(source):
        return f"{source.resolve().name if source.is_dir() else stem_of(source)}.nii.gz"
    if source.suffix.lower() in _SUFFIXES:
        return source.stem + _SUFFIXES[source.suffix.lower()]
    return source.name if has_suffix(source, (*NIFTI, *TIFF, ".npy")) else f"{stem_of(source)}.png"


def coded(classes: np.ndarray, coding: MaskCoding) -> np.ndarray:
    """With the training masks' values. Colours take a last axis."""
    values = np.array(coding.values)
    if coding.colours:
        return (values[:, None] >> [16, 8, 0] & 255).astype(np.uint8)[classes]
    return compact(values)[classes]


def write_mask(
    file: Path, mask: np.ndarray, axes: int, source: Path, palette: list[int] | None
) -> None:
    """`file` is named `mask_name(source)`."""
    if has_suffix(file, NIFTI):
        content = _nifti(mask, source).to_bytes()
        file.write_bytes(gzip.compress(content, 6) if has_suffix(file, (".gz",)) else content)
    elif has_suffix(file, ITK):
        itk.write_like(source, mask, file, _MARK)
    elif has_suffix(file, (".npy",)):
        with file.open("wb") as stream:
            np.save(stream, mask)
            stream.write(_MARK.encode())  # NumPy reads no further than the array.
    else:
        _write_picture(file, mask, axes, palette)


def _nifti(mask: np.ndarray, source: Path) -> Any:
    if has_suffix(source, NIFTI):
        scan = open_nifti(source)
        image = type(scan)(mask, scan.affine, scan.header, dtype=mask.dtype)
    else:
        from nibabel import Nifti1Image

        image = Nifti1Image(mask, grid_of(source).affine, dtype=mask.dtype)
        image.header.set_xyzt_units("mm")
    image.header.set_slope_inter(1, 0)
    image.header["descrip"], image.header["cal_min"], image.header["cal_max"] = _MARK, 0, 0
    return image


def _write_picture(file: Path, mask: np.ndarray, axes: int, palette: list[int] | None) -> None:
    first, *others = pages = [Image.fromarray(one) for one in (mask if axes == 3 else [mask])]
    for page in pages if palette else ():
        page.putpalette(palette or [])
    if has_suffix(file, TIFF):
        first.save(file, "tiff", save_all=True, append_images=others, software=_MARK)
    else:
        notes = PngInfo()
        notes.add_text("Software", _MARK)
        first.save(file, "png", pnginfo=notes)
