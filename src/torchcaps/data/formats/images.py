"""Files, PIL images, arrays and tensors to one layout, (channels, height, width)."""

import io
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from torchcaps.data.formats.arrays import has_channels_last, list_arrays
from torchcaps.data.formats.limits import MAX_PIXELS, too_large
from torchcaps.data.formats.suffixes import is_npy, refuse_medical
from torchcaps.data.messages import some
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, reporting, warn

REDUCED_SIDE = 256
_MOST_PREVIEWS = 16
# Pillow hands EPS to Ghostscript, an interpreter that a stranger's file should not reach.
_REFUSED_FORMATS = {"EPS"}
_KEYED_MODES = ("1", "L", "I;16", "I", "RGB")


def decode_image(image: Any, channels: int) -> np.ndarray:
    """An image as (channels, height, width), with its own size, channels and type.

    Args:
        image: A path, the bytes of a file, a PIL image, an array or a tensor.
        channels: How many are expected, which settles an array's ambiguous layout.
    """
    if isinstance(image, str | os.PathLike):
        with quiet_pillow():
            return decode_file(as_path(image, "An image"), lambda path: warn_of_frames([path]))
    if isinstance(image, Image.Image):
        name = getattr(image, "filename", "") or "The image"
        if getattr(image, "is_animated", False) and image.format != "MPO" and not image.tell():
            warn_of_frames([name])
        clear = _clear_colour(image)
        return _with_alpha(_from_pil(image, name, shared=True), clear)
    if isinstance(image, bytes):
        with quiet_pillow():
            return decode_file(Path("The image"), content=image)
    return _from_array(image, channels)


def is_one_image(shape: tuple[int, ...], channels: int) -> bool:
    """Whether an array is one image rather than several, to a run that takes `channels`."""
    if len(shape) == 3:  # One image with channels, or several without.
        return shape[2] <= 4 or (channels > 1 and channels in shape[::2])
    return len(shape) != 4


def reduce(pixels: np.ndarray) -> np.ndarray:
    """An image with no side above `REDUCED_SIDE`, of the same type unless that is bool.

    A data set is decoded before the size of training is known, and is kept like this. Every other
    image takes the same step, so that a file gives the same tensor in training and prediction.
    """
    height, width = pixels.shape[1:]
    if max(height, width) <= REDUCED_SIDE:
        return pixels
    size = min(width, REDUCED_SIDE), min(height, REDUCED_SIDE)
    planes = (plane if plane.dtype == np.uint8 else plane.astype(np.float32) for plane in pixels)
    reduced = np.stack(
        [np.asarray(Image.fromarray(one).resize(size, Image.Resampling.BILINEAR)) for one in planes]
    )
    return reduced.round().astype(pixels.dtype) if pixels.dtype.kind in "ui" else reduced


@contextmanager
def quiet_pillow() -> Iterator[None]:
    """Silence its warnings of odd metadata, and of sizes that our own limit refuses anyway.

    Filters are global, so enter this around threads and not in them.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def warn_of_frames(paths: Sequence[object]) -> None:
    """Say that these files hold more images than were read."""
    warn(
        f"Using only the first of the pages or frames in {some(paths, 3)}. "
        "If the others matter, save each as a file of its own."
    )


def decode_file(
    path: Path, on_frames: Callable[[Path], object] | None = None, content: bytes | None = None
) -> np.ndarray:
    """`decode_image` for a file. It may run on several threads.

    Args:
        on_frames: Is given the path, if the file has further pages or frames.
        content: Its bytes, if they lie within another file. `path` then only names it.
    """
    if is_npy(path):
        return _from_npy(path)
    with open_image(path, content) as image:
        clear = _clear_colour(image)
        if _has_deep_colour(image):
            pixels = _deep_colour(image, path, content)
        else:
            pixels = _from_pil(image, str(path))
        if on_frames and _has_more_frames(image):
            on_frames(path)
    return _with_alpha(pixels, clear)


def open_image(path: Path, content: bytes | None = None) -> ImageFile.ImageFile:
    """A file whose header has been read, and found acceptable."""
    # Pillow's decoders raise many types on damaged files.
    with reporting(f"Cannot read {path}", of=Exception):
        if path.is_dir():
            raise TorchcapsError(f"{path} is a folder. Give its files, or use predict_files.")
        if path.is_fifo() and not str(path).startswith("/dev/"):  # It may never be written to.
            raise TorchcapsError(f"{path} is a pipe, and no file.")
        try:
            image = Image.open(io.BytesIO(content) if content else path)
        except UnidentifiedImageError:
            refuse_medical(path)
            raise TorchcapsError(
                f"{path} is not a readable image. Save it as PNG or JPEG."
            ) from None
        except Image.DecompressionBombError as error:
            raise too_large(str(path)) from error
    if image.format in _REFUSED_FORMATS:
        image.close()
        raise TorchcapsError(f"{path} is {image.format}. Save it as PNG or JPEG.")
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise too_large(str(path))
    return image


def _from_npy(path: Path) -> np.ndarray:
    arrays = list_arrays(path)
    array = arrays[0] if len(arrays) == 1 else None
    if not array or len(array.shape) not in (2, 3) or array.dtype.kind not in "buif":
        raise TorchcapsError(
            f"{path} must hold one image: numbers of shape (height, width), with or without "
            "channels before or after the size."
        )
    if array.nbytes > 4 * MAX_PIXELS * array.dtype.itemsize:
        raise too_large(str(path))
    pixels = array.read()
    with np.errstate(over="ignore"):
        pixels = pixels.astype("f4" if pixels.dtype.kind == "f" else pixels.dtype.newbyteorder("="))
    if pixels.ndim == 3 and has_channels_last(pixels.shape):
        pixels = np.moveaxis(pixels, 2, 0)
    return _checked(pixels if pixels.ndim == 3 else pixels[None], str(path))


def _clear_colour(image: Image.Image) -> np.ndarray | None:
    """The one colour that is transparent, if there is such, on the scale of the decoded pixels."""
    if image.mode not in _KEYED_MODES or (colour := image.info.get("transparency")) is None:
        return None
    # Pillow widens grey of 2 and 4 bits to 8, but not this value.
    packed = [tile.args for tile in getattr(image, "tile", ())]
    return np.atleast_1d(colour) * (85 if "L;2" in packed else 17 if "L;4" in packed else 1)


def _with_alpha(pixels: np.ndarray, clear: np.ndarray | None) -> np.ndarray:
    if clear is None or len(clear) != len(pixels) or pixels.dtype.kind != "u":
        return pixels
    opaque = (pixels != clear[:, None, None]).any(0, keepdims=True)
    if opaque.all():
        return pixels
    return np.concatenate([pixels, opaque.astype(pixels.dtype) * np.iinfo(pixels.dtype).max])


def _has_more_frames(image: ImageFile.ImageFile) -> bool:
    """Previews do not count: a camera's in a JPEG, or the reduced copies in a TIFF."""
    try:
        # ImageJ writes a large stack with a directory for its first page alone.
        description = getattr(image, "tag_v2", {}).get(ExifTags.Base.ImageDescription, "")
        if re.search(r"(?s)^ImageJ=.*\nimages=(?!1\n)", str(description)):
            return True
        if image.format == "MPO" or not getattr(image, "is_animated", False):
            return False
        if not isinstance(image, TiffImageFile):
            return True
        pages = islice(ImageSequence.Iterator(image), 1, _MOST_PREVIEWS + 2)
        return any(not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1 for _ in pages)
    except Exception:  # There is a further frame, though a damaged one.
        return True


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether it has colours of 16 bits, of which Pillow would keep only 8."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return False
    packing = str(image.tile[0].args)
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    in_planes = packing.startswith("('R',") and 16 in bits
    return in_planes or bool(re.search(r"\b(?:RGB[AX]?|LA);16[BLN]", packing))


def _deep_colour(image: ImageFile.ImageFile, path: Path, content: bytes | None) -> np.ndarray:
    """With the channels of Pillow's mode, and turned as Pillow would turn it."""
    import imagecodecs
    import tifffile

    with reporting(f"{path} is truncated or damaged", of=Exception):
        if image.format == "PNG":
            pixels = np.moveaxis(imagecodecs.png_decode(content or path.read_bytes()), 2, 0)
        else:
            with tifffile.TiffFile(io.BytesIO(content) if content else path) as file:
                page = file.pages.first
                pixels = np.moveaxis(page.asarray(), page.axes.index("S"), 0)
            if page.axes[0] == "S" and page.compression != tifffile.COMPRESSION.NONE:
                pixels = (pixels >> 8) * 257  # Stored runs learned such planes by their high bytes.
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    pixels = pixels[[0, 0, 0, 1]] if len(pixels) == 2 else pixels[: len(image.mode)]
    pixels = pixels.swapaxes(1, 2) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[:, ::-1] if orientation in (3, 4, 7, 8) else pixels
    return np.ascontiguousarray(pixels[..., ::-1] if orientation in (2, 3, 6, 7) else pixels)


def _from_pil(image: Image.Image, name: str, *, shared: bool = False) -> np.ndarray:
    """An image that is `shared` with the caller stays as it is."""
    if image.width * image.height > MAX_PIXELS:
        raise too_large(name)
    # Pillow opens some 16-bit formats as 32-bit, and its own conversion clips at 255.
    sixteen_bits = image.mode != "I" or image.format in ("PNG", "PPM")
    # A TIFF states its type. Were its values to decide, like files would get different scales.
    typed = image.format == "TIFF"
    # Pillow inverts such a TIFF only up to 8 bits.
    inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    with reporting(f"{name} is truncated or damaged", of=Exception):
        image.load()  # This turns a TIFF, and removes its tag.
        image = image.copy() if shared else image
        # It turns the image first, and may then fail on flaws in the other metadata.
        with suppress(Exception):
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            pixels = np.array(image)
            if sixteen_bits or (not typed and pixels.min() >= 0 and 255 < pixels.max() <= 65535):
                pixels = ~pixels.astype(np.uint16) if inverted else pixels.astype(np.uint16)
        elif image.mode == "F":
            pixels = np.array(image)
        else:
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            if image.has_transparency_data and image.mode not in _KEYED_MODES:
                mode += "A"
            pixels = np.array(image if image.mode == mode else image.convert(mode))
    return _checked(pixels[None] if pixels.ndim == 2 else np.moveaxis(pixels, 2, 0), name)


def _from_array(image: Any, channels: int) -> np.ndarray:
    is_tensor = hasattr(image, "detach")  # Readers load no torch.
    if is_tensor:
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    with reporting("An image must be a rectangular array", of=ValueError):
        pixels = np.asarray(image)
    if pixels.dtype.kind not in "buif":
        raise TorchcapsError(
            "An image must be a path, a PIL image, or an array or tensor of numbers; "
            f"got {type(image).__name__}."
        )
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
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
        raise too_large(name)
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise TorchcapsError(f"{name} holds NaN or infinity. Replace such values.")
    return pixels
