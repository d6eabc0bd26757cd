"""Fetch a file from the first mirror that has the right content."""

import hashlib
import logging
import tempfile
import urllib.request
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path

from tqdm import tqdm

from torchcaps.data.packing import open_unpacked
from torchcaps.errors import TorchcapsError

logger = logging.getLogger("torchcaps")

MAX_BYTES = 2**30
_TIMEOUT_SECONDS = 20


def content_md5(path: Path) -> str:
    """The MD5 of a file's unpacked content, so that recompressed copies pass too."""
    digest, size = hashlib.md5(usedforsecurity=False), 0
    with open_unpacked(path) as file:
        while size <= MAX_BYTES and (piece := file.read(2**20)):
            digest.update(piece)
            size += len(piece)
    return digest.hexdigest()


def download(
    urls: Sequence[str], target: Path, md5: str, *, checksum: Callable[[Path], str] = content_md5
) -> None:
    """Save one of `urls` as `target`, which appears whole and checked or not at all."""
    failures = []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
            partial = Path(scratch) / target.name
            for url in urls:
                failure = _fetch(url, partial, md5, checksum)
                if failure is None:
                    partial.replace(target)
                    return
                failures.append(f"{url}: {failure}")
    except OSError as error:
        failures.append(f"cannot write to {target.parent}: {error.strerror or error}")
    raise TorchcapsError(f"Could not download {target.name} ({'; '.join(failures)}).")


def _fetch(url: str, path: Path, md5: str, checksum: Callable[[Path], str]) -> str | None:
    """Returns what went wrong, if anything."""
    logger.info("Downloading %s", url)
    try:
        with (
            urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            path.open("wb") as file,
            tqdm(
                total=response.length, unit="B", unit_scale=True, leave=False, disable=None
            ) as bar,
        ):
            while piece := response.read(2**16):
                file.write(piece)
                bar.update(len(piece))
                if file.tell() > MAX_BYTES:
                    return "far larger than expected"
        return None if checksum(path) == md5 else "wrong checksum"
    except TorchcapsError:
        return "truncated or damaged"
    except (OSError, HTTPException) as error:
        return str(getattr(error, "reason", error))
