"""Fetch a file from the first mirror that has the right content."""

import hashlib
import io
import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torchcaps.data.formats.packing import open_unpacked
from torchcaps.errors import TorchcapsError, logger

MAX_BYTES = 2**30
_RETRIES = 2
_Hash = Callable[[Path], str]


class _LimitedFile(io.BufferedWriter):
    def write(self, piece: Any) -> int:
        if self.tell() + len(piece) > MAX_BYTES:
            raise OverflowError
        return super().write(piece)


def content_md5(path: Path) -> str:
    """The MD5 of a file's unpacked content, so that recompressed copies pass too."""
    digest, size = hashlib.md5(usedforsecurity=False), 0
    with open_unpacked(path) as file:
        while size <= MAX_BYTES and (piece := file.read(2**20)):
            digest.update(piece)
            size += len(piece)
    return digest.hexdigest()


def download(
    urls: Sequence[str], target: Path, md5: str, advice: str = "", checksum: _Hash = content_md5
) -> None:
    """Save one of `urls` as `target`, which appears whole and checked or not at all."""
    failures = []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for url in urls:
            logger.info("Downloading %s", url)
            with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
                if not (failure := _fetch(url, file := Path(scratch, target.name), md5, checksum)):
                    file.replace(target)
                    return
            failures.append(f"{url}: {failure}")
    except OSError as error:
        failures.append(f"cannot write to {target.parent}: {error.strerror or error}")
    raise TorchcapsError(f"Could not download {target.name} ({'; '.join(failures)}).{advice}")


def _fetch(url: str, file: Path, md5: str, checksum: _Hash) -> str | None:
    """Returns what went wrong, if anything."""
    import pooch

    def transfer(url: str, path: str, source: pooch.Pooch) -> None:
        with _LimitedFile(io.FileIO(path, "w")) as limited:
            pooch.HTTPDownloader(sys.stderr.isatty(), 2**16, timeout=20)(url, limited, source)

    pooch.get_logger().setLevel(logging.WARNING)
    source = pooch.Pooch(file.parent, "", {file.name: None}, {file.name: url}, _RETRIES)
    try:
        source.fetch(file.name, downloader=transfer)
        return None if checksum(file) == md5 else "wrong checksum"
    except OSError as error:  # Those of the network too.
        return f"{error!s:.200}"
    except OverflowError:
        return "far larger than expected"
    except TorchcapsError:
        return "truncated or damaged"
