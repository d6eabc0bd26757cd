"""Fetch a file from the first mirror that has the right content."""

import hashlib
import tempfile
import time
import urllib.request
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from ssl import SSLError
from urllib.error import HTTPError, URLError

from tqdm import tqdm

from torchcaps.data.packing import open_unpacked
from torchcaps.errors import TorchcapsError, logger

MAX_BYTES = 2**30
_TIMEOUT_SECONDS = 20
_ATTEMPTS = 3  # In a row that bring nothing new.
_PAUSE_SECONDS = 1
_Hash = Callable[[Path], str]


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
    """Save one of `urls` as `target`, which appears whole and checked or not at all.

    A transfer that is cut goes on where it stopped, in this call or in a later one.
    """
    failures = []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for url in urls:
            logger.info("Downloading %s", url)
            # Mirrors may pack the same content differently, so each has its own.
            waiting = target.with_name(f".{target.name}.{zlib.crc32(url.encode()):08x}.part")
            with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch:
                # Moved out of the way, so that no two processes append to it.
                partial = Path(scratch) / target.name
                with suppress(FileNotFoundError):
                    waiting.replace(partial)
                failure: str | None = "interrupted"
                try:
                    failure = _fetch(url, partial)
                finally:
                    if failure and partial.exists():
                        partial.replace(waiting)
                if not (failure := failure or _mismatch(partial, md5, checksum)):
                    partial.replace(target)
                    for left in target.parent.glob(f".{target.name}.*.part"):
                        left.unlink(missing_ok=True)
                    return
            failures.append(f"{url}: {failure}")
    except OSError as error:
        failures.append(f"cannot write to {target.parent}: {error.strerror or error}")
    raise TorchcapsError(f"Could not download {target.name} ({'; '.join(failures)}).{advice}")


def _mismatch(path: Path, md5: str, checksum: _Hash) -> str | None:
    try:
        if path.stat().st_size > MAX_BYTES:
            return "far larger than expected"
        return None if checksum(path) == md5 else "wrong checksum"
    except TorchcapsError:
        return "truncated or damaged"


def _fetch(url: str, path: Path) -> str | None:
    """Complete `path`. Returns what went wrong, if anything."""
    stalls, furthest = 0, _size(path)
    while True:
        try:
            _append(url, path)
            return None
        except HTTPError as error:
            problem = f"{error.code} {error.reason}"
            if error.code == 416:  # What was kept is no start of this file.
                path.unlink(missing_ok=True)
            elif error.code < 500 and error.code not in (408, 429):
                return problem
        except URLError as error:  # No connection: rather try the next mirror.
            return str(error.reason)
        except (ConnectionError, TimeoutError, SSLError, HTTPException):
            problem = f"the transfer was cut after {_size(path):,} bytes; run again to resume it"
        stalls, furthest = (0, _size(path)) if _size(path) > furthest else (stalls + 1, furthest)
        if stalls >= _ATTEMPTS:
            return problem
        time.sleep(_PAUSE_SECONDS * stalls)


def _append(url: str, path: Path) -> None:
    have = _size(path)
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        have = have if response.status == 206 else 0
        total = response.length and have + response.length
        with (
            path.open("ab" if have else "wb") as file,
            tqdm(
                total=total, initial=have, unit="B", unit_scale=True, leave=False, disable=None
            ) as bar,
        ):
            while file.tell() <= MAX_BYTES and (piece := response.read1(2**16)):
                file.write(piece)
                bar.update(len(piece))
        # A connection that closes early reads as the end of the file.
        if response.length and _size(path) <= MAX_BYTES:
            raise IncompleteRead(b"", response.length)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
