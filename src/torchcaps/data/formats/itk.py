"""DICOM series, NRRD and MetaImage, through SimpleITK. Axes come as x, y, z, like NIfTI's."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.formats.grids import Grid
from torchcaps.errors import TorchcapsError, reporting

DICOM = (".dcm", ".dicom", ".ima")
_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # ITK's world runs to the left and the back.
_SERIES = "0020|000e"
_MOST_SCOUTS = 3  # A series of no more slices, beside a longer one, only served to plan that.
_PROBED = 8


def is_dicom(file: str | Path) -> bool:
    """By its name or its content. A file may be TIFF as well, and then counts as that."""
    if os.fspath(file).lower().endswith(DICOM):
        return True
    head = file_head(file)
    return head[128:132] == b"DICM" and not head.startswith((b"II", b"MM"))


def file_head(path: str | Path) -> bytes:
    try:
        if not Path(path).is_file():  # Opening a named pipe would wait for ever.
            return b""
        with Path(path).open("rb") as file:
            return file.read(132)
    except OSError:
        return b""


def is_series(folder: str | Path) -> bool:
    """Whether it is a folder of DICOM slices, and not of scans or radiographs of a file each."""
    try:
        with os.scandir(folder) as found:
            files = [one.path for one in islice(found, _PROBED) if is_dicom(one.path)]
    except OSError:
        return False
    series = []
    for file in files:
        try:
            header = _header(file)
        except TorchcapsError:  # Reading it will name the damage, or the missing library.
            continue
        if header.HasMetaDataKey(_SERIES) and header.GetSize()[2] == 1:
            series.append(header.GetMetaData(_SERIES))
    return len(series) > 1 and 2 * len({*series}) <= len(series)


def holds_slices(path: Path) -> bool:
    """Whether it is a DICOM series, as a folder or as one file of several frames."""
    with suppress(TorchcapsError):
        return _header(path).GetSize()[2] > 1 if is_dicom(path) else is_series(path)
    return False


def shape_of(path: Path) -> tuple[int, ...]:
    """With the channels last."""
    files = _slices(path) if path.is_dir() else [path]
    header = _header(files[0])
    return *header.GetSize(), len(files), header.GetNumberOfComponents()


def read_grid(path: Path) -> Grid:
    if path.is_dir():
        return _series_grid(path)
    header = _header(path)
    if header.GetDimension() < 3:
        return Grid()
    grid = Grid.of(_affine(header))
    if path.suffix.lower() in (".nrrd", ".nhdr") and not header.HasMetaDataKey("NRRD_space"):
        return Grid(spacing=grid.spacing if grid.spacing != (1, 1, 1) else None)
    return grid


def read_values(path: Path) -> np.ndarray:
    """With any channels last."""
    sitk = _library(path)
    with reporting(f"{path} is truncated or damaged", of=RuntimeError):
        if path.is_dir():  # Each slice may have a scale of its own.
            image = sitk.ReadImage(_slices(path), sitk.sitkFloat32)
        else:
            image = sitk.ReadImage(_name(path))
    values, axes = sitk.GetArrayFromImage(image), image.GetDimension()
    return values.transpose(*reversed(range(axes)), *range(axes, values.ndim))


def write_like(source: Path, values: np.ndarray, file: Path, description: str) -> None:
    """Values (x, y, z) on the grid of the file `source`, in the format of the file's suffix."""
    sitk, affine = _library(source), _TO_RAS @ _affine(_header(source))
    image, spacing = sitk.GetImageFromArray(values.T), np.linalg.norm(affine[:3, :3], axis=0)
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetMetaData("Description", description)
    with reporting(f"Cannot write {file.name}", of=RuntimeError):
        sitk.WriteImage(image, _name(file), useCompression=True)


def _library(path: str | Path) -> Any:
    try:
        import SimpleITK
    except ImportError as error:
        raise TorchcapsError(
            f"{path} needs SimpleITK, of the extra itk. In your clone of torchcaps, run: "
            'pip install ".[itk]"'
        ) from error
    return SimpleITK


def _name(path: str | Path) -> str:
    """ITK ends the process on a name that is no valid text."""
    with reporting(f"Rename {path}, which SimpleITK cannot open", of=UnicodeError):
        return os.fspath(path).encode().decode()


def _header(file: str | Path) -> Any:
    reader = _library(file).ImageFileReader()
    reader.SetFileName(_name(file))
    with reporting(f"Cannot read {file} as a scan", of=RuntimeError):
        reader.ReadImageInformation()
    return reader


def _affine(header: Any) -> np.ndarray:
    affine, axes = np.eye(4), header.GetDimension()
    affine[:3, :3] = (np.reshape(header.GetDirection(), (axes, axes)) * header.GetSpacing())[:3, :3]
    affine[:3, 3] = header.GetOrigin()[:3]
    return _TO_RAS @ affine


def _slices(folder: Path) -> list[str]:
    """The files of its series, in order of their places."""
    reader, name = _library(folder).ImageSeriesReader, _name(folder)
    series = [reader.GetGDCMSeriesFileNames(name, one) for one in reader.GetGDCMSeriesIDs(name)]
    series = [files for files in series if len(files) > _MOST_SCOUTS] or series
    if len(series) != 1 or len(series[0]) < 2:
        raise TorchcapsError(
            f"{folder} holds {len(series)} DICOM series. Give each series a folder of its own."
        )
    return list(series[0])


def _series_grid(folder: Path) -> Grid:
    """From the slices' places, which also show a tilted gantry and a missing slice."""
    affines = np.array([_affine(_header(file)) for file in _slices(folder)])
    affine, steps = affines[0], np.diff(affines[:, :3, 3], axis=0)
    affine[:3, 2], gaps = steps.mean(0), np.linalg.norm(steps, axis=1)
    if np.ptp(gaps) >= 0.25 * np.median(gaps):
        raise TorchcapsError(
            f"The slices in {folder} lie from {gaps.min():.3g} to {gaps.max():.3g} mm apart, so "
            "some are missing or repeated. Complete the series, or convert it with dcm2niix."
        )
    return Grid.of(affine)
