"""Finding image files, and decoding files, PIL images, arrays and tensors to one layout."""

import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError

logger = logging.getLogger("torchcaps")

MAX_PIXELS = 64_000_000
_STRAYS = {"thumbs.db", "desktop.ini", "__macosx"}
# Pillow hands EPS to Ghostscript, an interpreter that a stranger's file should not reach.
_REFUSED_FORMATS = {"EPS"}
_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".gif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".ico"),
    # Pillow may not read these, but they are images: better an error than to pass them over.
    *(".heic", ".heif", ".dcm", ".nii"),
}


def find_images(folder: Path) -> Iterator[Path]:
    """The image files under a folder, in order of name. Other files are counted in the log."""
    others = []
    for parent, folders, names in os.walk(folder, onerror=_cannot_list):
        folders[:] = sorted(name for name in folders if not _is_stray(name))
        for path in (Path(parent, name) for name in sorted(names) if not _is_stray(name)):
            if path.suffix.lower() in _SUFFIXES:
                yield path
            else:
                others.append(path)
    if others:
        logger.info("Files left out as not named like images: %d (%s).", len(others), others[0])


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name.lower() in _STRAYS


def _cannot_list(error: OSError) -> None:
    raise TorchcapsError(f"Cannot list {error.filename}: {error.strerror}.") from error


def decode_image(image: Any, channels: int) -> np.ndarray:
    """An image as (channels, height, width), with its own size, channels and type.

    Args:
        image: A path, a PIL image, an array or a tensor.
        channels: How many are expected, which settles an array's ambiguous layout.
    """
    if isinstance(image, str | os.PathLike):
        return _from_file(as_path(image, "An image"))
    if isinstance(image, Image.Image):
        return _from_pil(image, getattr(image, "filename", "") or "The image")
    return _from_array(image, channels)


def _from_file(path: Path) -> np.ndarray:
    if path.is_dir():
        raise TorchcapsError(f"{path} is a folder. Give its files, or use predict_files.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our limit is lower.
            image = Image.open(path)
    except UnidentifiedImageError as error:
        raise TorchcapsError(f"{path} is not a readable image. Save it as PNG or JPEG.") from error
    except Image.DecompressionBombError as error:
        raise _too_large(str(path)) from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        reason = getattr(error, "strerror", None) or error
        raise TorchcapsError(f"Cannot read {path}: {reason}.") from error
    with image:
        if image.format in _REFUSED_FORMATS:
            raise TorchcapsError(f"{path} is {image.format}. Save it as PNG or JPEG.")
        return _from_pil(image, str(path))


def _from_pil(image: Image.Image, name: str) -> np.ndarray:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(name)
    try:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):
            # Pillow opens some 16-bit formats as 32-bit, and its own conversion clips at 255.
            pixels = np.array(image)
            if image.mode != "I" or 255 < pixels.max() <= 65535:
                pixels = pixels.astype(np.float32) / 65535
        elif image.mode == "F":
            pixels = np.array(image)
        else:
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            pixels = np.array(image.convert(mode + "A" * image.has_transparency_data))
    except Exception as error:
        raise TorchcapsError(f"{name} is truncated or damaged: {error}.") from error
    return _checked(pixels[None] if pixels.ndim == 2 else np.moveaxis(pixels, 2, 0), name)


def _from_array(image: Any, channels: int) -> np.ndarray:
    is_tensor = isinstance(image, torch.Tensor)
    if is_tensor:
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    try:
        pixels = np.asarray(image)
    except ValueError as error:
        raise TorchcapsError(f"An image must be a rectangular array: {error}") from error
    if pixels.dtype.kind not in "buif":
        raise TorchcapsError(
            "An image must be a path, a PIL image, or an array or tensor of numbers; "
            f"got {type(image).__name__}."
        )
    if pixels.ndim == 2:
        return _checked(pixels[None], "The image")
    if pixels.ndim == 3:
        # Where both ends could be the channels, follow torch's and NumPy's own habits.
        axes = (0, 2) if is_tensor else (2, 0)
        for counts in ((channels,), (1, 2, 3, 4)):
            for axis in axes:
                if pixels.shape[axis] in counts:
                    return _checked(np.moveaxis(pixels, axis, 0), "The image")
    raise TorchcapsError(
        "An image must be (height, width), (height, width, channels) or "
        f"(channels, height, width); got {pixels.shape}."
    )


def _checked(pixels: np.ndarray, name: str) -> np.ndarray:
    if pixels.size == 0:
        raise TorchcapsError(f"{name} has no pixels: its shape is {pixels.shape}.")
    if pixels[0].size > MAX_PIXELS:
        raise _too_large(name)
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise TorchcapsError(f"{name} holds NaN or infinity. Replace such values.")
    return pixels


def _too_large(name: str) -> TorchcapsError:
    return TorchcapsError(f"{name} is beyond the limit of {MAX_PIXELS:,} pixels. Scale it down.")
