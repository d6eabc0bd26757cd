"""Decoding the files of a data set on several threads, and leaving out the unreadable ones."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from torchcaps.data.dataset import Dataset
from torchcaps.data.formats.images import (
    decode_file,
    open_image,
    quiet_pillow,
    reduce,
    warn_of_frames,
)
from torchcaps.data.formats.suffixes import is_npy, refuse_medical
from torchcaps.data.load.cases import stacked
from torchcaps.data.messages import counted
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import TorchcapsError, logger, warn

_T = TypeVar("_T")
_R = TypeVar("_R")
_MAX_THREADS = 8
_MAX_NAMED = 100


def in_threads(decode: Callable[[_T], _R], values: Sequence[_T]) -> Iterator[_R]:
    """`map` with a progress bar. Unlike `Executor.map`, it keeps only a few results waiting."""
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    waiting: deque[Future[_R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for value in tqdm(values, unit="image", leave=False, disable=None, delay=1):
            waiting.append(pool.submit(decode, value))
            if len(waiting) > 4 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def load_images(listed: Dataset) -> Dataset:
    """Decode a data set whose inputs are paths, or the bytes of files.

    Unreadable files go before anything is split or fingerprinted, so that to every later step
    they were never there.
    """
    paths: list[Any] = listed.inputs
    images, problems = StoredArrays(), {}
    stacks: list[Path] = []
    with quiet_pillow():
        load = partial(_load, listed, stacks.append)
        for index, loaded in enumerate(in_threads(load, range(len(paths)))):
            if isinstance(loaded, str):
                problems[index] = loaded
            else:
                images.append(*loaded)
    dataset = _readable(listed, problems)
    kept = dataset.inputs
    arrays = any(isinstance(one, tuple) or (isinstance(one, str) and is_npy(one)) for one in kept)
    images.has_alpha = not arrays
    if not arrays and all(isinstance(path, str) for path in kept):
        images.files = list(map(str, kept))
    if stacks:
        warn_of_frames(sorted(stacks))
    logger.info(
        "Read %s with %s.", counted(len(dataset), "image"), counted(len(dataset.labels), "label")
    )
    return replace(dataset, inputs=images)


def glance_at_images(listed: Dataset) -> Dataset:
    """`load_images` by the files' headers alone. The inputs stay paths, and get their digests."""
    problems, sizes = {}, []
    with quiet_pillow():
        for index, source in enumerate(map(_first, listed.inputs)):
            try:
                if not (isinstance(source, bytes) or is_npy(source)):
                    open_image(Path(source)).close()
                sizes.append(
                    len(source) if isinstance(source, bytes) else Path(source).stat().st_size
                )
            except (TorchcapsError, OSError) as error:
                refuse_medical(source)
                problems[index] = str(error)
    dataset = _readable(listed, problems)
    # They serve to find copies across splits, and a file of a size of its own is no copy.
    counts = Counter(sizes)
    digests = (
        file_digest(source) if counts[size] > 1 and len(dataset.splits) > 1 else index.to_bytes(8)
        for index, (source, size) in enumerate(zip(map(_first, dataset.inputs), sizes, strict=True))
    )
    vars(dataset)["digests"] = np.frombuffer(b"".join(digests), dtype="<u8")
    return dataset


def _first(source: Any) -> Any:
    return source[0] if isinstance(source, tuple) else source


def _readable(listed: Dataset, problems: Mapping[int, str]) -> Dataset:
    """Without the examples that have a problem, which a warning names."""
    if not problems:
        return listed
    shown = [
        problem if listed.inputs[index] else f"{listed.name(index)} has no path."
        for index, problem in islice(problems.items(), _MAX_NAMED)
    ]
    if len(problems) == len(listed):
        raise TorchcapsError(f"None of the images of {listed.source} can be read. {shown[0]}")
    if len(problems) > _MAX_NAMED:
        shown.append(f"And {len(problems) - _MAX_NAMED:,} more.")
    heading = f"Skipping {counted(len(problems), 'unreadable image')} of {len(listed):,}:"
    warn("\n  ".join([heading, *shown]))
    return listed.only(~np.isin(np.arange(len(listed)), list(problems)))


def _load(
    listed: Dataset, on_frames: Callable[[Path], None], index: int
) -> tuple[np.ndarray, tuple[int, ...], bytes] | str:
    """The arguments of `StoredArrays.append`, or what is wrong with the file."""
    source = listed.inputs[index]
    if isinstance(source, tuple):
        pixels = stacked(source, "image")
        return pixels, pixels.shape[1:], file_digest(b"".join(map(file_digest, source)))
    content = source if isinstance(source, bytes) else None
    path = Path(listed.name(index) if content else source)
    try:
        pixels = decode_file(path, on_frames, content)
        digest = file_digest(source)
    except (TorchcapsError, OSError) as error:
        refuse_medical(path)
        return str(error)
    return pixels if is_npy(path) else reduce(pixels), pixels.shape[1:], digest


def file_digest(source: str | bytes) -> bytes:
    """The file's hash, because another version of a JPEG decoder may give other pixels."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()[:8]
    with Path(source).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:8]
