"""A predicted mask as a file, in the form of its input and the coding of the training masks."""

import gzip
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from torchcaps.data.file_kinds import NIFTI, TIFF, stem_of
from torchcaps.data.scans.files import has_suffix, open_nifti
from torchcaps.data.scans.volumes import compact

# Every mask of ours holds these words, and no other file is ever replaced.
_MARK = "predicted by torchcaps"


def mask_name(source: Path) -> str:
    """A picture's mask is a PNG, since other formats may blur it."""
    keeps = has_suffix(source, (*NIFTI, *TIFF, ".npy"))
    return (
        source.name
        if keeps
        else stem_of(source) + (".npy" if has_suffix(source, (".npz",)) else ".png")
    )


def coded(classes: np.ndarray, coding: Mapping[str, Any]) -> np.ndarray:
    """With the training masks' values. Colours take a last axis."""
    values = np.array(coding["values"])
    if coding["colours"]:
        return (values[:, None] >> [16, 8, 0] & 255).astype(np.uint8)[classes]
    return compact(values)[classes]


def mask_bytes(mask: np.ndarray, axes: int, source: Path, palette: list[int] | None) -> bytes:
    """The content of the file `mask_name(source)`."""
    content = io.BytesIO()
    if has_suffix(source, NIFTI):
        scan = open_nifti(source)
        image = type(scan)(mask, scan.affine, scan.header, dtype=mask.dtype)
        image.header.set_slope_inter(1, 0)
        image.header["descrip"], image.header["cal_min"], image.header["cal_max"] = _MARK, 0, 0
        return gzip.compress(image.to_bytes()) if has_suffix(source, (".gz",)) else image.to_bytes()
    if has_suffix(source, (".npy", ".npz")):
        np.save(content, mask)
        return content.getvalue() + _MARK.encode()  # NumPy reads no further than the array.
    first, *others = pages = [Image.fromarray(one) for one in (mask if axes == 3 else [mask])]
    for page in pages if palette else ():
        page.putpalette(palette or [])
    if has_suffix(source, TIFF):
        first.save(content, "tiff", save_all=True, append_images=others, software=_MARK)
    else:
        notes = PngInfo()
        notes.add_text("Software", _MARK)
        first.save(content, "png", pnginfo=notes)
    return content.getvalue()


def is_ours(path: Path) -> bool:
    try:
        with (gzip.open if has_suffix(path, (".gz",)) else open)(path, "rb") as file:
            return _MARK.encode() in file.read()
    except (OSError, EOFError):
        return False
