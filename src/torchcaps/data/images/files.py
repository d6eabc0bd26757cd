"""Which files are images, and which are medical files that must be converted first."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from torchcaps.errors import TorchcapsError

logger = logging.getLogger("torchcaps")

_DICOM = (".dcm", ".dicom", ".ima")
_NIFTI = (".nii", ".nii.gz")
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".gif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".ico"),
    # Pillow may not read these, but they are images: better an error than to pass them over.
    *(".heic", ".heif", ".jxl", ".dng", *_DICOM, *_NIFTI),
)
_STRAYS = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_RECIPES = {
    "DICOM": "Convert it to 16-bit PNG: `dcm2pnm +on2 in.dcm out.png` (DCMTK), or with pydicom",
    "NIfTI": "Save the slices that you need as 16-bit PNG or .npz, from nibabel's "
    "`load(path).get_fdata()`",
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
        f"{path} is {kind}, which torchcaps does not read. {_RECIPES[kind]}. "
        "docs/guides/images.md has a script for whole folders."
    )


def walk(folder: str | Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The files under a folder in order of name, without those that systems leave there."""
    if (real := os.path.realpath(folder)) in above:  # A link that leads back up.
        return
    try:
        with os.scandir(folder) as entries:
            files: list[str] = []
            folders: list[str] = []
            for one in entries:
                if not is_stray(one.name):
                    (folders if one.is_dir() else files).append(one.name)
    except OSError as error:
        raise TorchcapsError(f"Cannot list {error.filename}: {error.strerror}.") from error
    # Bare names, as one folder may hold millions.
    yield from (os.path.join(folder, name) for name in sorted(files))  # noqa: PTH118
    for name in sorted(folders):
        yield from walk(os.path.join(folder, name), above | {real})  # noqa: PTH118


def find_images(folder: Path) -> Iterator[str]:
    """The image files under a folder, in order of name. Other files are counted in the log."""
    others, first = 0, ""
    for path in walk(folder):
        if is_image(path):
            yield path
        else:
            others, first = others + 1, first or path
    if others:
        logger.info("Files left out as not named like images: %d (%s).", others, first)


def is_stray(name: str) -> bool:
    return name.startswith(".") or name.lower() in _STRAYS


def _head(path: str | Path) -> bytes:
    try:
        if not Path(path).is_file():  # Opening a named pipe would wait for ever.
            return b""
        with Path(path).open("rb") as file:
            return file.read(132)
    except OSError:
        return b""
