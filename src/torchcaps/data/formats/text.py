"""From the bytes of a file, gzipped or not, to lines of text."""

import codecs
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path

from torchcaps.data.formats import limits
from torchcaps.data.formats.packing import check_packing, open_unpacked
from torchcaps.data.options import DataOptions
from torchcaps.errors import TorchcapsError, logger, option

ENCODINGS = (
    "cp1252", "gb18030", "cp950", "cp932", "euc_jp", "cp949", "cp1250", "cp1251",
    "koi8_r", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "utf-8", "utf-8-sig",
    "utf-16", "utf-16-le", "utf-16-be", "utf-32",
)  # fmt: skip
"""Those that are detected. Rarer ones would win by chance on files with few accents."""
_PIECE_BYTES = 2**20


class TextFile:
    """A text file within the limits, whose lines can be gone through any number of times.

    Args:
        known: The encodings of files that were read before, by checksum.
        long_lines: The limit on a line does not hold, as JSON may all be in one.
        stream: Keep no more than a piece in memory, and read the file again for each pass.

    Attributes:
        size: In bytes, unpacked.
        checksum: Of the unpacked bytes. A run stores under it how the file was read.
    """

    def __init__(
        self,
        path: Path,
        encoding: str | None = None,
        known: Mapping[str, str] | None = None,
        *,
        stream: bool = False,
        long_lines: bool = False,
    ) -> None:
        self.path = path
        self.size = 0
        self._longest = limits.MAX_JSON_BYTES if long_lines else limits.MAX_ROW_CHARACTERS
        self._content, self.checksum, sample = self._scan(stream)
        stored = DataOptions(encoding=(known or {}).get(self.checksum)).encoding
        self.encoding = encoding or stored or (self._detect(sample) if sample else "utf-8")
        # A run may have learned from this very content, with some bytes that are no text.
        self._errors = "replace" if stored and not encoding else "strict"

    def lines(self, errors: str | None = None) -> Iterator[str]:
        """Each with its end, which is always a line feed."""
        kept = self._content
        with open_unpacked(self.path) if kept is None else nullcontext(io.BytesIO(kept)) as file:
            text = io.TextIOWrapper(file, self.encoding, errors or self._errors)  # type: ignore[type-var]
            number = 0
            try:
                while line := text.readline(self._longest + 2):
                    number += 1
                    if len(line) > self._longest + 1:
                        raise self.too_long(number)
                    # Files that were joined have byte-order marks further down, too.
                    yield line.lstrip("\ufeff").rstrip("\x1a")
            except UnicodeError as error:
                raise TorchcapsError(
                    f"{self.path} line {1 if errors else self._first_undecodable()} is not "
                    f"{self.encoding} text. Name the file's encoding with {option('encoding')}, "
                    "or save it as UTF-8."
                ) from error

    def document(self) -> str:
        """All of the text, without white space at its ends."""
        lines, size = [], 0
        for line in self.lines():
            lines.append(line)
            size += len(line)
            if size > limits.MAX_ROW_CHARACTERS:
                raise TorchcapsError(
                    f"{self.path} is beyond the limit of {limits.MAX_ROW_CHARACTERS:,} characters "
                    "for one text. Shorten it."
                )
        return "".join(lines).strip()

    def _scan(self, stream: bool) -> tuple[bytes | None, str, bytes]:
        """Check the limits. Returns the content if kept, its checksum, and a sample to detect by.

        The sample is the first lines with more than ASCII text, which plain ones would outweigh.
        """
        size = lines = unbroken = checksum = 0
        content, sample = io.BytesIO(), b""
        with open_unpacked(self.path) as file:
            while piece := file.read(_PIECE_BYTES):
                size += len(piece)
                breaks = piece.count(b"\n") or piece.count(b"\r")
                lines += breaks
                unbroken = 0 if breaks else unbroken + len(piece)
                if unbroken > 4 * self._longest:
                    raise self.too_long(lines + 1)
                if size > limits.MAX_BYTES or lines > limits.MAX_LINES:
                    raise TorchcapsError(
                        f"{self.path} is beyond the limit of {limits.MAX_BYTES // 2**20:,} MiB "
                        f"unpacked or {limits.MAX_LINES:,} lines. Use a part of it."
                    )
                check_packing(self.path, size)
                checksum = zlib.crc32(piece, checksum)
                if size == len(piece) or not stream:
                    content.write(piece)
                if not sample and (b"\0" in piece or not piece.isascii()):
                    telling = (one for one in piece.splitlines(True) if not one.isascii())
                    sample = piece if b"\0" in piece else b"".join(telling)
        self.size = size
        return content.getvalue() if content.tell() == size else None, f"{checksum:08x}", sample

    def _detect(self, sample: bytes) -> str:
        import chardet

        found = chardet.detect(
            sample, max_bytes=len(sample), include_encodings=ENCODINGS, prefer_superset=True
        )
        if not found["encoding"]:
            raise TorchcapsError(
                f"{self.path} is neither text nor a workbook: it starts with {sample[:8]!r}. "
                f"Save it as CSV or xlsx; if it is text, check {option('encoding')}."
            )
        return codecs.lookup(found["encoding"]).name

    def _first_undecodable(self) -> int:
        numbered = enumerate(self.lines("replace"), 1)
        return next((number for number, line in numbered if "\ufffd" in line), 1)

    def too_long(self, number: int) -> TorchcapsError:
        return TorchcapsError(
            f"{self.path} line {number} is beyond the limit of {limits.MAX_ROW_CHARACTERS:,} "
            "characters. Shorten it."
        )


def report_encoding(what: str, encoding: str) -> None:
    """Say what was detected, unless it is Unicode, which leaves no doubt."""
    if not encoding.startswith("utf"):
        logger.info("Reading %s as %s; %s overrides that.", what, encoding, option("encoding"))


def read_text_file(path: Path, encoding: str | None = None) -> str:
    """One document, such as a .txt file."""
    file = TextFile(path, encoding, stream=True)
    if not encoding:
        report_encoding(path.name, file.encoding)
    return file.document()
