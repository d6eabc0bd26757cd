"""From the bytes of a file, gzipped or not, to lines of text."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchcaps.data.idx import open_unpacked
from torchcaps.data.memory import check_packing
from torchcaps.data.tables import limits
from torchcaps.data.tables.messages import logger, warn
from torchcaps.errors import TorchcapsError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PIECE_BYTES = 2**20
_SAMPLE_BYTES = 2**16
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
# One character of GB18030 beyond ASCII. The group holds those of everyday text: punctuation,
# the 3,755 commonest characters, and the four-byte forms, which no other encoding has.
_GB_CHARACTER = re.compile(
    rb"([\xa1-\xa3\xa8\xb0-\xd7][\xa1-\xfe]|[\x81-\xfe]\d[\x81-\xfe]\d)|[\x81-\xfe].", re.DOTALL
)
# What Western text lacks: long runs beyond ASCII, and symbols in the middle of words.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4,}|[a-z][\xa3\xa5\xaf\xb1\xb3\xb9\xbc-\xbf][a-z]")
_OTHER_ENCODINGS = [
    *("cp1252", "gb18030", "cp950", "cp932", "euc_jp", "cp949", "cp1250", "cp1251", "koi8_r"),
    *("cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
]


class TextFile:
    """A text file within the limits, whose lines can be read any number of times.

    Attributes:
        guessed: Whether the encoding is a guess that the user should hear of.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self.guessed = False
        self._errors = "strict"
        with self._open() as file:
            head = file.read(4096)
        self.encoding = encoding or _wide_encoding(head) or "utf-8"
        self._refuse_binary(head)
        sample = self._scan()
        if encoding is None and self.encoding == "utf-8":
            self._settle_encoding(sample)

    def lines(self) -> Iterator[str]:
        """Each with its end, which is always a line feed."""
        with self._open() as file:
            text = io.TextIOWrapper(file, self.encoding, self._errors)
            number = 0
            try:
                while line := text.readline(limits.MAX_ROW_CHARACTERS + 2):
                    number += 1
                    if len(line) > limits.MAX_ROW_CHARACTERS + 1:
                        raise self._too_long(number)
                    # Files that were joined have byte-order marks further down, too.
                    yield line.lstrip("\ufeff").rstrip("\x1a")
            except UnicodeError as error:
                raise TorchcapsError(
                    f"{self.path} line {self._first_undecodable()} is not {self.encoding} text. "
                    "Name the file's encoding with --encoding, or save it as UTF-8."
                ) from error

    def report_guess(self) -> None:
        if self.guessed:
            logger.info(
                "Reading %s as %s; --encoding overrides that.", self.path.name, self.encoding
            )

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with open_unpacked(self.path) as file:
                yield file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise TorchcapsError(
                f"{self.path} is truncated or damaged ({error}). Copy or download it again."
            ) from error
        except OSError as error:
            raise TorchcapsError(f"Cannot read {self.path}: {error.strerror or error}.") from error

    def _refuse_binary(self, head: bytes) -> None:
        try:
            text = head.decode(self.encoding, "replace")
        except UnicodeError:  # A codec that cannot replace. Reading the lines will tell.
            return
        if head.startswith(b"%PDF-") or len(_CONTROL.findall(text)) > 1 + len(text) / 50:
            raise TorchcapsError(
                f"{self.path} is neither text nor an xlsx workbook: it starts with {head[:8]!r}. "
                "Save it as CSV or xlsx; if it is text, check --encoding."
            )

    def _scan(self) -> bytes:
        """Check the limits. Returns the first stretches that are not UTF-8, if any."""
        size = lines = unbroken = 0
        decoder = codecs.getincrementaldecoder("utf-8")()
        sample = b""
        with self._open() as file:
            while piece := file.read(_PIECE_BYTES):
                size += len(piece)
                breaks = piece.count(b"\n") or piece.count(b"\r")
                lines += breaks
                unbroken = 0 if breaks else unbroken + len(piece)
                if unbroken > 4 * limits.MAX_ROW_CHARACTERS:
                    raise self._too_long(lines + 1)
                if size > limits.MAX_BYTES or lines > limits.MAX_LINES:
                    raise TorchcapsError(
                        f"{self.path} is beyond the limit of {limits.MAX_BYTES // 2**20:,} MiB "
                        f"unpacked or {limits.MAX_LINES:,} lines. Use a part of it."
                    )
                check_packing(self.path, size)
                if len(sample) < _SAMPLE_BYTES:
                    try:
                        decoder.decode(piece, final=len(piece) < _PIECE_BYTES)
                    except UnicodeDecodeError:
                        decoder.reset()
                        sample += _beyond_ascii(piece, first=size == len(piece))
        return sample

    def _settle_encoding(self, sample: bytes) -> None:
        if not sample:
            return
        text = sample.decode("utf-8", "replace")
        broken = text.count("\ufffd")
        sound = len(text) - len(text.encode("ascii", "ignore")) - broken
        if sound > 3 * broken:
            self._errors = "replace"
            warn(
                f"{self.path} is UTF-8 but for some bytes, first in line "
                f"{self._first_undecodable()}, which are read as \ufffd. If it has another "
                "encoding, name it with --encoding."
            )
        else:
            self.encoding, self.guessed = _legacy_encoding(sample), True

    def _first_undecodable(self) -> int:
        number = 1
        with self._open() as file:
            text = io.TextIOWrapper(file, self.encoding, "replace")
            try:
                while (piece := text.read(_PIECE_BYTES)) and "\ufffd" not in piece:
                    number += piece.count("\n")
            except UnicodeError:
                return number
        return number + piece.partition("\ufffd")[0].count("\n")

    def _too_long(self, number: int) -> TorchcapsError:
        return TorchcapsError(
            f"{self.path} line {number} is beyond the limit of {limits.MAX_ROW_CHARACTERS:,} "
            "characters. Shorten it."
        )


def read_document(file: TextFile) -> str:
    """All of a file's text, without white space at its ends."""
    lines, size = [], 0
    for line in file.lines():
        lines.append(line)
        size += len(line)
        if size > limits.MAX_ROW_CHARACTERS:
            raise TorchcapsError(
                f"{file.path} is beyond the limit of {limits.MAX_ROW_CHARACTERS:,} characters "
                "for one text. Shorten it."
            )
    return "".join(lines).strip()


def read_text_file(path: Path, encoding: str | None = None) -> str:
    """One document, such as a .txt file."""
    file = TextFile(path, encoding)
    file.report_guess()
    return read_document(file)


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by the byte-order mark or by the zero bytes beside ASCII characters."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(3 * min(even, odd), len(head) / 100, 2):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _beyond_ascii(piece: bytes, *, first: bool) -> bytes:
    lines = piece.splitlines(keepends=True)
    if len(lines) > 2:  # A line that the piece cuts may be cut within a character.
        lines = lines[0 if first else 1 : -1 if len(piece) == _PIECE_BYTES else None]
    return b"".join(line for line in lines if not line.isascii()) or piece


def _legacy_encoding(sample: bytes) -> str:
    """Chinese and Western text are told by their bytes, since detection fails on short files."""
    western = "cp1252" if _decodes(sample, "cp1252") else "latin-1"
    if _decodes(sample, "gb18030"):
        characters = _GB_CHARACTER.findall(sample)
        common = [character for character in characters if character]
        # Korean looks like common Chinese that never reaches the last 15 rows of the code.
        hangul = [character[0] for character in common if character[0] >= 0xB0]
        korean = len(hangul) > 20 and max(hangul) <= 0xC8
        if len(common) >= 0.75 * len(characters) and not korean:
            return "gb18030"
    beyond_ascii = len(sample) - len(sample.decode("ascii", "ignore"))
    if sum(map(len, _NOT_WESTERN.findall(sample))) <= 0.1 * beyond_ascii:
        return western

    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_OTHER_ENCODINGS).best()
    return best.encoding if best else western


def _decodes(sample: bytes, encoding: str) -> bool:
    try:
        sample.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
