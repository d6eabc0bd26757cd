"""Which files are images, and which are medical files that must be converted first."""

import os
from pathlib import Path

from torchcaps.data.formats.itk import DICOM, file_head, is_dicom, is_series
from torchcaps.data.formats.sound import SOUNDS
from torchcaps.errors import TorchcapsError

NIFTI = (".nii", ".nii.gz")
ITK = (".nrrd", ".nhdr", ".mha", ".mhd")
SCANS = (*NIFTI, *ITK)
TIFF = (".tif", ".tiff")
RECORDINGS = (*SOUNDS, ".mat")
SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".gif", ".bmp", ".tif", ".tiff",
    ".webp", ".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".ico",
    # Pillow may not read these, but they are images: better an error than to pass them over.
    ".heic", ".heif", ".jxl", ".dng", *DICOM, *SCANS,
)  # fmt: skip


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def has_input_suffix(name: str) -> bool:
    """Whether a cell or a string names the file of an example."""
    return has_image_suffix(name) or name.lower().endswith((*RECORDINGS, ".npy"))


def stem_of(name: str | Path) -> str:
    """A file's name without its suffix, of which .nii.gz is one."""
    name = os.path.basename(name).removesuffix(".gz").removesuffix(".GZ")  # noqa: PTH119
    # A DICOM series is often named by numbers between dots.
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix and not suffix.isdecimal() else name


def is_image(path: str | Path) -> bool:
    """By its name; or by its content for DICOM files and series, and a bare PNG or JPEG."""
    if has_image_suffix(os.fspath(path)):
        return True
    head = file_head(path)
    bare = not Path(path).suffix and head.startswith((b"\x89PNG", b"\xff\xd8\xff"))
    return bare or head[128:132] == b"DICM" or (not head and is_series(path))


def refuse_medical(path: str | Path) -> None:
    if problem := medical_problem(path):
        raise problem


def medical_problem(path: str | Path) -> TorchcapsError | None:
    """If it is a scan, or a DICOM picture, whose window only the user can choose."""
    if os.fspath(path).lower().endswith(SCANS) or is_series(path):
        return TorchcapsError(
            f"{path} is a volume (NIfTI, NRRD, MHA or a DICOM series), and no image. Train on a "
            "folder of such volumes for each class, or on images/ beside masks/."
        )
    if is_dicom(path):
        return TorchcapsError(
            f"{path} is DICOM, which torchcaps does not read as an image. For volumes, give each "
            'series a folder of its own, and run pip install ".[itk]" in your clone of torchcaps. '
            "Convert pictures to 16-bit PNG: `dcm2pnm +on2 in.dcm out.png` (DCMTK), or with "
            "pydicom. docs/guides/images.md has a script for whole folders."
        )
    return None


def is_npy(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(".npy")
