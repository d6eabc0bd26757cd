"""Pretrained word vectors: GloVe, word2vec as text or binary, and fastText's .vec.

Files run to gigabytes, so they are streamed, and only the numbers of wanted words are parsed.
"""

import codecs
import gzip
import io
import math
import re
import zipfile
import zlib
from array import array
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED

import numpy as np

from torchcaps.data.formats.packing import check_packing
from torchcaps.errors import TorchcapsError, option, reporting, warn
from torchcaps.kinds.text.tokens import normalise

MAX_DIM = 4096
MAX_LINE = 2**18
_MAX_WORD_BYTES = 4096
_MAX_BLANK_LINES = 100_000
_FORMATS = "Word vectors must be a GloVe or word2vec file, or fastText's .vec."
_FASTTEXT_MODEL = (793712314).to_bytes(4, "little")
_HEADER = re.compile(r"\s*([0-9]{1,12})[ \t]+([0-9]{1,12})\s*")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\udc80-\udcff]")
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_vectors(path: Path, wanted: Container[str], *, first: int = 0) -> dict[str, np.ndarray]:
    """The float32 vectors of the `wanted` words and of the `first` so many, in the file's order.

    Words are normalised as tokens are. Of entries that then coincide, the one that needed no
    change wins, then one in lower case, then the earliest.
    """
    vectors: dict[str, np.ndarray] = {}
    ranks: dict[str, int] = {}
    undecoded: str | None = None
    with _open(path) as file:
        for position, (word, record) in enumerate(file):
            if not word.isascii() and _UNDECODED.search(word):
                undecoded = undecoded or file.place()
                continue
            key = normalise(word)
            if position < first or key in wanted or key in ranks:
                rank = 0 if word == key else 1 if word == word.lower() else 2
                if rank < ranks.get(key, 3) and (vector := file.parse(record)) is not None:
                    vectors[key], ranks[key] = vector, rank
        file.report()
    if undecoded:
        warn(f"{undecoded}: passing over words that are not UTF-8. Save the file as UTF-8.")
    return vectors


def list_words(path: Path) -> Iterator[str]:
    """The file's words, normalised. Of a phrase in a text file, only the first word."""
    with _open(path) as file:
        yield from (normalise(word) for word, _ in file)


class _File:
    """Iterates over (word, unparsed record). `parse` applies to the latest record."""

    unit: str

    def __init__(self, path: Path) -> None:
        self.path = path
        self.number = 0
        self.entries = 0
        self.dim = 0
        self.promised: int | None = None

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        raise NotImplementedError

    def parse(self, record: Any) -> np.ndarray | None:
        raise NotImplementedError

    def place(self) -> str:
        return f"{self.path}, {self.unit} {self.number:,}"

    def error(self, problem: str) -> TorchcapsError:
        return TorchcapsError(f"{self.place()}: {problem}. {_FORMATS}")

    def set_dim(self, dim: int) -> None:
        if not 0 < dim <= MAX_DIM:
            raise self.error(f"expected a word and 1 to {MAX_DIM:,} numbers, found {dim:,} numbers")
        self.dim = dim

    def report(self) -> None:
        """Say what was amiss with a file that has been read to its end."""
        if not self.entries:
            raise TorchcapsError(f"{self.path} holds no word vectors. {_FORMATS}")
        if self.entries < (self.promised or 0):
            warn(
                f"{self.path} announces {self.promised:,} words but holds {self.entries:,}. "
                "If you did not shorten it, download it again."
            )


class _TextFile(_File):
    unit = "line"

    def __init__(self, path: Path, lines: IO[str]) -> None:
        super().__init__(path)
        self._lines = lines
        self._doubtful: str | None = None

    def __iter__(self) -> Iterator[tuple[str, str]]:
        size = 0
        while line := self._lines.readline(MAX_LINE):
            self.number += 1
            size += len(line)
            check_packing(self.path, size)
            if self.number - self.entries > _MAX_BLANK_LINES + self.entries:
                raise self.error("nearly all lines up to here are empty")
            if len(line) == MAX_LINE:
                raise self.error(f"longer than {MAX_LINE:,} characters")
            line = line.replace("\t", " ").rstrip(" \n\x1a")
            if not line:
                continue
            if not self.dim:
                if header := _HEADER.fullmatch(line):
                    self.promised = int(header[1])
                    self.set_dim(int(header[2]))
                    continue
                self.set_dim(_count_numbers(_fields(line)[1:]))
            self.entries += 1
            yield line.lstrip(" ").partition(" ")[0], line

    def parse(self, record: str) -> np.ndarray | None:
        fields = _fields(record)
        surplus = len(fields) - 1 - self.dim
        if surplus == -1 and record[0] == " ":  # The word is itself a space.
            return None
        if surplus:
            numbers = _count_numbers(fields[1:])
            if numbers < self.dim or numbers == len(fields) - 1 > self.dim + 1:
                raise self.error(f"expected {self.dim} numbers after the word, found {numbers}")
            if numbers == len(fields) - 1:  # "windows 7", or one number too many.
                self._doubtful = self._doubtful or self.place()
            return None  # A phrase, which no token can equal.
        try:
            values = array("f", map(float, fields[1:]))
        except ValueError:
            field = next(field for field in fields[1:] if not _count_numbers([field]))
            raise self.error(f"{field[:30]!r} is not a number") from None
        if not math.isfinite(sum(values)):
            raise self.error("a value is NaN or infinite")
        return np.frombuffer(values, dtype=np.float32)

    def report(self) -> None:
        super().report()
        if self._doubtful:
            warn(
                f"{self._doubtful}: passing over lines with {self.dim + 1} numbers in place of "
                f"{self.dim}, taken for phrases that end in a number."
            )


class _BinaryFile(_File):
    unit = "entry"

    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        super().__init__(path)
        self._stream = stream
        self.promised, dim = map(int, stream.readline(MAX_LINE).decode().split())
        self.set_dim(dim)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        size, buffer, start = 4 * self.dim, b"", 0
        while True:
            if len(buffer) - start <= _MAX_WORD_BYTES + size:
                buffer, start = buffer[start:] + self._stream.read(2**20), 0
                check_packing(self.path, self._stream.tell())
            if buffer[start : start + 2] in (b"", b"\n"):
                return
            self.number = self.entries = self.entries + 1
            space = buffer.find(b" ", start, start + _MAX_WORD_BYTES)
            end = space + 1 + size
            if space < 0 or end > len(buffer):
                raise self.error("the file is damaged or cut short here")
            word = buffer[start:space].lstrip(b"\n").decode(errors="surrogateescape")
            yield word, buffer[space + 1 : end]
            start = end

    def parse(self, record: bytes) -> np.ndarray:
        vector = np.frombuffer(record, dtype="<f4").astype(np.float32)
        if not np.isfinite(vector).all():
            raise self.error("a value is NaN or infinite")
        return vector


@contextmanager
def _open(path: Path) -> Iterator[_File]:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise TorchcapsError(f"{path} {problem}. {_FORMATS}")
    damage = (OSError, EOFError, UnicodeError, zlib.error, zipfile.BadZipFile)
    with reporting(f"Cannot read {path}", of=damage), ExitStack() as stack:
        stream = _unpack(path, stack)
        head = stream.read(MAX_LINE)
        stream.seek(0)
        if head.startswith(_FASTTEXT_MODEL):
            raise TorchcapsError(f"{path} is a fastText model. Give its .vec file instead.")
        if _is_binary(head):
            yield _BinaryFile(path, stream)
        else:
            wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            encoding = "utf-16" if wide else "utf-8-sig"
            lines = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
            yield _TextFile(path, stack.enter_context(lines))


def _unpack(path: Path, stack: ExitStack) -> Any:
    stream = stack.enter_context(path.open("rb"))
    magic = stream.read(4)
    stream.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return stack.enter_context(gzip.GzipFile(fileobj=stream))
    if magic != b"PK\x03\x04":
        return stream
    # A password, or an unknown compression.
    with reporting(f"Cannot read {path}", "Unpack it first.", of=(RuntimeError, ValueError)):
        archive = stack.enter_context(zipfile.ZipFile(stream))
        names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
        # Python unpacks the other methods without any bound.
        if {one.compress_type for one in archive.infolist()} - {ZIP_STORED, ZIP_DEFLATED}:
            raise ValueError("it is packed by an unusual method")
        member = archive.open(names[0]) if len(names) == 1 else None
    if member is None:
        raise TorchcapsError(
            f"{path} holds {len(names)} files ({', '.join(names[:6])}). Unpack it, and give one "
            f"of them to {option('vectors')}."
        )
    return stack.enter_context(member)


def _is_binary(head: bytes) -> bool:
    """Both forms of word2vec begin with a line of two numbers; what follows tells them apart."""
    first, _, rest = head.decode(errors="surrogateescape").partition("\n")
    header = _HEADER.fullmatch(first)
    if not header:
        return False
    line = rest.lstrip("\r\n").partition("\n")[0]
    return _count_numbers(line.split()[1:]) < int(header[2]) and bool(_CONTROL.search(rest[:4096]))


def _fields(line: str) -> list[str]:
    # Not str.split(): some words are, or hold, a no-break space.
    fields = line.split(" ")
    return [field for field in fields if field] if "" in fields else fields


def _count_numbers(fields: list[str]) -> int:
    """How many fields at the end are numbers."""
    for count, field in enumerate(reversed(fields)):
        try:
            float(field)
        except ValueError:
            return count
    return len(fields)
