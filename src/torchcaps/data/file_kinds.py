"""Whether arrays and files hold pictures, signals, volumes or texts."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from torchcaps.data.formats.arrays import list_arrays
from torchcaps.data.formats.images import decode_image
from torchcaps.data.formats.itk import holds_slices
from torchcaps.data.formats.recordings import TABLES
from torchcaps.data.formats.sound import OTHER_SOUNDS, sound_suffix
from torchcaps.data.formats.suffixes import RECORDINGS, SCANS, TIFF, is_image, is_npy
from torchcaps.data.formats.table import suffix_of
from torchcaps.data.formats.volumes import page_count, read_volume
from torchcaps.errors import TorchcapsError, logger, option

# From this ratio of its two axes on, an example is taken for channels of a signal, and no image.
_SIGNAL_RATIO = 3
# With fewer slices, an example is taken for an image with channels.
LEAST_SLICES = 16
_SAMPLE_FILES, _SAMPLE_MASKS = 200, 24
_FEW_VALUES = 16
_EXTENSION = re.compile(r"\.(?=\d?[a-z])[a-z0-9]{1,8}$", re.IGNORECASE)


def is_narrow(shape: Sequence[int]) -> bool:
    return min(shape) == 1 or max(shape) >= _SIGNAL_RATIO * min(shape)


def kind_of_shape(shape: Sequence[int], wanted: str | None, source: object = None) -> str:
    """Of one example. Given a `source`, the log says so where the shape could mean another.

    >>> [kind_of_shape(one, None) for one in ((3, 1024), (28, 28), (28, 28, 28), (64, 64, 3))]
    ['signal', 'image', 'volume', 'image']
    """
    if len(shape) == 1 and source is not None and wanted is None and _is_square(shape[0]):
        logger.info(
            f"Taking the rows of {source} as signals. If they are flattened images, save them as "
            "(images, height, width), with any channels before or after the size."
        )
    if len(shape) not in (2, 3):
        return "signal" if len(shape) < 2 else "volume"
    other = "signal" if len(shape) == 2 else "volume"
    if wanted in ("image", other):
        return wanted
    likely = is_narrow(shape) if len(shape) == 2 else min(shape) >= LEAST_SLICES
    kind, rival = (other, "image") if likely else ("image", other)
    plain = shape[0] == shape[1] if len(shape) == 2 else bool({1, 3} & {*shape[::2]})
    if source is not None and (likely or not plain):
        logger.info(
            f"Taking the examples of {source}, of shape {'x'.join(map(str, shape))}, as {kind}s; "
            f"{option('kind', rival)} reads them as {rival}s."
        )
    return kind


def _is_square(values: int) -> bool:
    """As a grey or a colour picture is, from 8x8."""
    return values >= 64 and any(math.sqrt(values / channels).is_integer() for channels in (1, 3))


def kind_of_file(path: Path, wanted: str | None) -> str:
    """Of a file that holds one example."""
    name = path.name.lower()
    if name.endswith(SCANS) or holds_slices(path):
        return "volume"
    if name.endswith((*RECORDINGS, *OTHER_SOUNDS)):
        return "signal"
    if not path.is_file():
        return wanted or "image"
    if not is_image(path) and not is_npy(path):
        return wanted or ("signal" if is_recording(str(path)) else "text")
    if name.endswith(".npy") and len(arrays := list_arrays(path)) == 1:
        return kind_of_shape(arrays[0].shape, wanted, path.parent)
    if not name.endswith(TIFF) or wanted == "image" or (pages := page_count(path)) < 2:
        return "image"
    kind, rival = ("volume", "image") if wanted == "volume" or pages > 4 else ("image", "volume")
    if wanted is None:
        logger.info(
            f"{path.name} has {pages} pages. Taking such files as {kind}s; "
            f"{option('kind', rival)} reads them as {rival}s."
        )
    return kind


def kind_of_mask(shape: tuple[int, ...], wanted: str | None) -> str:
    """Three axes are a volume, unless one end is short enough for colours or classes."""
    sides = [side for side in shape if side > 1]
    if len(sides) == 3 and wanted in ("image", "volume"):
        return wanted
    return "volume" if len(sides) > 3 or (len(sides) == 3 and min(sides[::2]) > 4) else "image"


def kind_of_example(files: object, masks: object, wanted: str | None) -> str:
    """By an entry of `Files`. A mask tells more, as it has no channels."""
    first, mask = (one[0] if isinstance(one, tuple) else one for one in (files, masks))
    if isinstance(first, bytes) and sound_suffix(first):
        return "signal"
    if not (isinstance(mask, str) and Path(mask).is_file()):
        return kind_of_file(Path(first), wanted) if isinstance(first, str) else wanted or "image"
    if is_npy(mask):
        return kind_of_mask(list_arrays(Path(mask))[0].shape, wanted)
    return kind_of_file(Path(mask), wanted or "volume")


def usual_kind(files: Sequence[str]) -> str | None:
    """Whether most are images, recordings or texts. Volumes and .npy files count as images."""
    sample = files[:: len(files) // _SAMPLE_FILES + 1]
    others = [file for file in sample if not is_image(file)]
    recordings = {*filter(is_recording, others)}
    counts = {
        # Each image may have files of notes or boxes.
        "image": 2 * (len(sample) - len(others)) + sum(map(is_npy, others)),
        "signal": len(recordings),
        "text": sum(is_txt(one) or is_bare_text(one) for one in others if one not in recordings),
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def example_test(files: Sequence[str], kind: str | None) -> Callable[[str], bool]:
    """What counts as an example of this kind among these files."""
    sample = files[:: len(files) // _SAMPLE_FILES + 1]
    if kind == "text":  # Other files than .txt count only as the majority, lest a README do.
        bare = sum(map(is_bare_text, sample)) > sum(map(is_txt, sample))
        return lambda file: is_txt(file) or (bare and is_bare_text(file))
    if kind == "signal":  # A table of few numbers may be a damaged recording, but a .txt is notes.
        meant = {suffix_of(Path(one)) for one in sample if is_recording(one)} - {".txt"}
        return lambda file: is_npy(file) or suffix_of(Path(file)) in meant or is_recording(file)
    return is_image if any(map(is_image, files)) else is_npy


def is_recording(file: str) -> bool:
    """By its name; a table also by its start, which is mostly numbers."""
    suffix = suffix_of(Path(file))
    if suffix not in TABLES or suffix == ".xlsx":
        return suffix in (*RECORDINGS, *OTHER_SOUNDS)
    with suppress(OSError), Path(file).open("rb") as stream:
        start = stream.read(4000).replace(b"\0", b"")
        numbers, words = (len(re.findall(one, start)) for one in (rb"\d+", rb"[^\W\d]{2,}"))
        return numbers >= 12 and numbers > 2 * words
    return False


def is_bare_text(file: str) -> bool:
    """Whether it has no extension, as 51060 and 0001.ea7e79d3153e, or is mail or Markdown."""
    extension = _EXTENSION.search(file)
    bare = extension is None or extension[0].lower() in (".text", ".eml", ".md")
    return bare and Path(file).is_file() and not is_image(file)


def is_txt(file: str) -> bool:
    return file.lower().endswith((".txt", ".txt.gz")) and Path(file).is_file()


def looks_like_mask(files: Sequence[str]) -> bool | None:
    """Whether these hold few values, or patches of one value each. None if all tried are blank."""
    verdicts = []
    for file in files[:: len(files) // _SAMPLE_MASKS + 1]:
        try:
            is_volume = kind_of_file(Path(file), "volume") == "volume"
            with warnings.catch_warnings(action="ignore"):
                planes = read_volume(file) if is_volume else decode_image(file, 3)
        except TorchcapsError:
            return False
        values = planes.sum(0, dtype=np.float64)
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) > 1:
            inside = (values != levels[counts.argmax()])[..., 1:]
            flat = (values[..., 1:] == values[..., :-1])[inside].sum() > 0.6 * inside.sum()
            shade = (values - levels[0]) / np.ptp(levels)  # Compression blurs black and white.
            between = ((shade > 0.1) & (shade < 0.9)).sum()
            sharp = 20 * between < values.size and 2 * between < (shade >= 0.9).sum()
            verdicts.append(
                8 * len(levels) <= values.size and (len(levels) <= _FEW_VALUES or flat or sharp)
            )
        if verdicts[:1] == [False] or len(verdicts) == 2:
            break
    return all(verdicts) if verdicts else None
