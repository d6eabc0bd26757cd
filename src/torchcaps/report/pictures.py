"""Arrays as pictures that a page can hold."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

# Below, at and above a neutral value. Blue and orange stay apart in every colour blindness.
DIVERGING = ("#2f6fb5", "#f7f6f3", "#d9590b")
_LOSSLESS_BYTES, _SMALL_LOSSLESS_BYTES = 200_000, 6000


def displayable(image: np.ndarray) -> np.ndarray:
    """(channels, height, width) in 0–1 as bytes: RGB if it has three channels, else their mean."""
    pixels = np.moveaxis(image, 0, -1) if len(image) == 3 else image.mean(0)
    return (np.nan_to_num(pixels).clip(0, 1) * 255).round().astype(np.uint8)


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    """The picture, scaled down if it is longer than `side`."""
    picture = Image.fromarray(pixels)
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    return np.asarray(picture)


def sheet(images: np.ndarray, side: int) -> np.ndarray:
    """(rows, columns, channels, height, width) as one picture, in tiles of at most `side`."""
    return np.vstack([np.hstack([shrink(displayable(one), side) for one in row]) for row in images])


def fullest_slices(present: np.ndarray) -> list[tuple[slice | int, ...]]:
    """Along each axis of a volume, the index of the slice that has most, or of the middle one."""
    views: list[Any] = []
    for axis, side in enumerate(present.shape):
        counts = np.moveaxis(present, axis, 0).sum((1, 2)) - np.abs(np.arange(side) / side - 0.5)
        views.append((*[slice(None)] * axis, int(counts.argmax())))
    return views


def outline(image: np.ndarray) -> np.ndarray:
    """A translucent black RGBA picture of what stands out from an image's background."""
    grey = image.mean(0)
    ink = np.abs(grey - np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])))
    pixels = np.zeros((*grey.shape, 4), dtype=np.uint8)
    pixels[..., 3] = 80 * ink / max(ink.max(), 1e-6)
    return pixels


def heat(values: np.ndarray) -> np.ndarray:
    """Values from -1 to 1 as RGB bytes, in the colours of `DIVERGING`."""
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in DIVERGING])
    channels = [np.interp(np.nan_to_num(values), (-1, 0, 1), stop) for stop in stops.T]
    return np.stack(channels, -1).round().astype(np.uint8)


def tint(values: np.ndarray) -> np.ndarray:
    """Values from -1 to 1 as RGBA bytes to lay over a picture: blue, clear, and orange."""
    return np.dstack([heat(np.sign(values)), (240 * np.abs(values)).astype(np.uint8)])


def picture_uri(pixels: np.ndarray, *, small: bool = False) -> str:
    """Grey, RGB or RGBA bytes as a data URI: PNG, or JPEG where that would be large.

    Args:
        small: A page holds hundreds of its like.
    """
    picture = Image.fromarray(pixels)
    picture.save(content := io.BytesIO(), "png")
    limit = _SMALL_LOSSLESS_BYTES if small else _LOSSLESS_BYTES
    if content.tell() <= limit or picture.mode == "RGBA":
        return data_uri(content.getvalue(), "image/png")
    picture.save(content := io.BytesIO(), "jpeg", quality=75 if small else 92, subsampling=0)
    return data_uri(content.getvalue(), "image/jpeg")


def classes_uri(classes: np.ndarray, colours: np.ndarray) -> str:
    """Small whole numbers (height, width) as a data URI, with a row of RGBA `colours` for each."""
    picture = Image.fromarray(classes.astype(np.uint8))
    picture.putpalette(colours.tobytes(), "RGBA")
    picture.save(content := io.BytesIO(), "png")
    return data_uri(content.getvalue(), "image/png")


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
