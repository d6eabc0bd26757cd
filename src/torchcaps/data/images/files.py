"""Which files are images, and which are medical files that must be converted first."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from torchcaps.data.file_names import walk
from torchcaps.errors import TorchcapsError, logger

_DICOM = (".dcm", ".dicom", ".ima")
_NIFTI = (".nii", ".nii.gz")
SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".gif", ".bmp", ".tif", ".tiff",
    ".webp", ".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".ico",
    # Pillow may not read these, but they are images: better an error than to pass them over.
    ".heic", ".heif", ".jxl", ".dng", *_DICOM, *_NIFTI,
)  # fmt: skip
_RECIPES = {
    "DICOM": "Convert it to 16-bit PNG: `dcm2pnm +on2 in.dcm out.png` (DCMTK), or with pydicom",
    "NIfTI": "Train on a folder of such volumes for each class, or on images/ beside masks/",
}


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_image(path: str | Path) -> bool:
    """By its name; or by its content for DICOM, and for a PNG or JPEG without an extension."""
    if has_image_suffix(os.fspath(path)):
        return True
    head = _head(path)
    bare = not Path(path).suffix and head.startswith((b"\x89PNG", b"\xff\xd8\xff"))
    return bare or head[128:132] == b"DICM"


def refuse_medical(path: str | Path) -> None:
    """Raise if it is DICOM or NIfTI, whose windows and slices only the user can choose."""
    name, head = os.fspath(path).lower(), _head(path)
    # A file may be both DICOM and TIFF, and then Pillow reads it.
    if name.endswith(_DICOM) or (head[128:132] == b"DICM" and not head.startswith((b"II", b"MM"))):
        kind = "DICOM"
    elif name.endswith(_NIFTI):
        kind = "NIfTI"
    else:
        return
    raise TorchcapsError(
        f"{path} is {kind}, which torchcaps does not read as an image. {_RECIPES[kind]}. "
        "docs/guides/images.md has a script for whole folders."
    )


def find_images(folder: Path) -> Iterator[str]:
    """The image files under a folder, in order of name. Other files are counted in the log.

    Where there are no others, .npy files are taken to hold an image each.
    """
    arrays: list[str] | None = []
    others, first = 0, ""
    for path in walk(folder):
        if is_image(path):
            arrays = None
            yield path
        else:
            others, first = others + 1, first or path
            if arrays is not None and is_npy(path):
                arrays.append(path)
    if arrays:
        yield from arrays
    elif others:
        logger.info("Files left out as not named like images: %d (%s).", others, first)


def is_npy(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(".npy")


def mostly_images(folder: Path) -> bool:
    """Rather than texts, judged by its first files. Each image may have a .txt file of notes."""
    files = list(islice(walk(folder), 200))
    texts = sum(file.lower().endswith((".txt", ".txt.gz")) for file in files)
    if files and 2 * sum(map(is_npy, files)) > len(files):
        return True
    return sum(map(is_image, files)) >= max(1, texts / 2)


def _head(path: str | Path) -> bytes:
    try:
        if not Path(path).is_file():  # Opening a named pipe would wait for ever.
            return b""
        with Path(path).open("rb") as file:
            return file.read(132)
    except OSError:
        return b""
