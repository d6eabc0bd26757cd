"""Makes a workbook safe to give to calamine, which believes what a file says of itself.

Calamine fills the rectangle around a sheet's cells, copies a shared string for each use, and
reserves room by declared counts. Where Rust cannot allocate, it ends the process. So the parts are
unpacked within the limits and measured here, and calamine gets a new archive of just those bytes.
"""

import codecs
import io
import re
import zipfile
from collections import Counter
from pathlib import Path
from xml.parsers import expat

from torchcaps.data.formats import limits
from torchcaps.data.formats.packing import check_packing
from torchcaps.errors import TorchcapsError

_NEEDED = re.compile(r"\[content_types\]\.xml|_rels/\.rels|xl/.*\.(?:xml|rels)")
_NEEDED_OF_ODS = re.compile(r"mimetype|meta-inf/manifest\.xml|content\.xml")
_MAX_PARTS = 10_000
_MAX_DEPTH = 100
_REFERENCE = re.compile(r"([A-Za-z]{1,8})([0-9]{1,12})")
# Calamine lets through characters and entities that XML forbids. Neither changes a size.
_HARMLESS = bytes.maketrans(bytes(range(32)) + b"&", b" " * 32 + b"_")


def repack(path: Path) -> tuple[io.BytesIO, bool]:
    """A workbook's parts that hold cells, unpacked, and whether it is xlsx. Damage: ValueError."""
    copy, size = io.BytesIO(), 0
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as safe:
        parts = {one.filename.lower().replace("\\", "/"): one for one in archive.infolist()}
        is_xlsx = "xl/workbook.xml" in parts
        if not (is_xlsx or "content.xml" in parts):
            raise TorchcapsError(
                f"{path} is an archive, but no workbook. Unpack it, or save it as xlsx or CSV."
            )
        sizes, names = (_Sizes(path), _NEEDED) if is_xlsx else (_OdsSizes(path), _NEEDED_OF_ODS)
        needed = [parts[name] for name in parts if names.fullmatch(name)]
        needed = [part for part in needed if part.file_size]
        if len(needed) > _MAX_PARTS:
            raise ValueError(f"it has over {_MAX_PARTS:,} parts")
        for part in needed:
            # Python unpacks the other methods without any bound, and no spreadsheet uses them.
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is packed by an unusual method")
            size += part.file_size
            check_size(path, size)
            with archive.open(part) as stream:
                content = stream.read(part.file_size)  # Without a size it would unpack any surplus.
            if part.filename != "mimetype":
                sizes.measure(content)
            safe.writestr(part.filename, content)
    check_size(path, sizes.copied_bytes())
    copy.seek(0)
    return copy, is_xlsx


def check_size(path: Path, size: int) -> None:
    """Raise if a workbook may not grow to so many bytes."""
    if size > limits.MAX_WORKBOOK_BYTES:
        raise TorchcapsError(
            f"{path} unpacks to more than the limit of {limits.MAX_WORKBOOK_BYTES // 2**20} MiB "
            "for a workbook. Save the sheet as CSV."
        )
    check_packing(path, size, "Save the sheet as CSV.")


class _Sizes:
    """Follows the XML as calamine will, and counts what it would allocate."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._strings: list[int] = []
        self._uses: Counter[str] = Counter()

    def measure(self, content: bytes) -> None:
        self._open: list[str] = []
        self._row = self._column = self._height = self._width = self._filled = 0
        self._shared = self._in_string = False
        self._index: list[str] = []
        self._bytes = len(content)
        parser = expat.ParserCreate("latin-1")
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = self._text, _refuse_doctype
        try:
            parser.Parse(content.removeprefix(codecs.BOM_UTF8).translate(_HARMLESS).strip(), True)
        except expat.ExpatError as error:
            raise ValueError(f"its XML is damaged: {error}") from error
        check_extent(self._path, self._width, self._height, self._filled)

    def copied_bytes(self) -> int:
        """An index that is not plainly one of a string is taken for the longest."""
        known, longest = self._strings, max(self._strings, default=0)
        by_index = {str(index): size for index, size in enumerate(known)}
        return sum(by_index.get(index, longest) * count for index, count in self._uses.items())

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        name = name.rpartition(":")[2]
        if name == "c":
            self._shared = attributes.get("t") == "s"
            if "r" not in attributes:
                self._column += 1
            elif reference := _REFERENCE.fullmatch(attributes["r"]):
                self._column, self._row = _column_number(reference[1]), int(reference[2])
            else:
                raise ValueError(f"{attributes['r'][:20]!r} is not the place of a cell")
        elif name in ("v", "is"):
            self._index = []
            self._filled += 1
            self._height, self._width = max(self._height, self._row), max(self._width, self._column)
        elif name == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0
        elif name == "si":
            self._in_string = True
            self._strings.append(0)
        elif name in ("sst", "mergeCells"):
            declared = attributes.get("uniqueCount" if name == "sst" else "count", "")
            if declared.isdecimal() and int(declared) > max(self._bytes, 2**20):
                raise ValueError(f"it declares {declared:.20} entries that it does not hold")
        self._open.append(name)
        if len(self._open) > _MAX_DEPTH:
            raise ValueError("its XML is nested too deeply")

    def _text(self, text: str) -> None:
        if self._in_string:
            self._strings[-1] += len(text)
        elif self._shared and self._open[-1] == "v":
            self._index.append(text)

    def _end(self, name: str) -> None:
        name = self._open.pop()
        if name == "si":
            self._in_string = "si" in self._open
        elif name == "v" and self._shared:
            self._uses[" ".join(self._index)] += 1


class _OdsSizes(_Sizes):
    """In OpenDocument, a row or a cell says how often it repeats. All sheets are loaded at once."""

    _rows = _columns = 1
    _copied = 0

    def copied_bytes(self) -> int:
        return self._copied

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        def count(key: str) -> int:
            return max(1, int(attributes.get(key, 1)))

        if name == "table:table":
            self._row = self._height
        elif name == "table:table-row":
            self._rows = count("table:number-rows-repeated")
            self._row, self._column = self._row + self._rows, 0
        elif name in ("table:table-cell", "table:covered-table-cell"):
            self._columns = count("table:number-columns-repeated")
            self._column += self._columns
            if any(key.startswith("office:") or key == "table:formula" for key in attributes):
                self._filled += 1
                self._height, self._width = self._row, max(self._width, self._column)
                self._text("".join(attributes.values()))
        elif name == "text:s":
            self._copied += count("text:c") * self._rows * self._columns

    def _text(self, text: str) -> None:
        self._copied += len(text) * self._rows * self._columns

    def _end(self, name: str) -> None:
        if name == "table:table-row":
            self._rows = 1
        if name.endswith("table-cell"):
            self._columns = 1


def check_extent(path: Path, width: int, height: int, filled: int) -> None:
    """Raise if the rectangle from A1 to a sheet's last cell is too large to fill."""
    room = min(limits.MAX_CELLS, max(limits.SPARSE_CELLS, 100 * filled))
    if width > limits.MAX_COLUMNS or height > limits.MAX_LINES or width * height > room:
        raise TorchcapsError(
            f"{path} has a sheet that reaches to column {_letters(min(width, 10**12))} and row "
            f"{height}, beyond the limit of {limits.MAX_COLUMNS:,} columns or {room:,} cells. "
            "Delete stray cells far from the table."
        )


def _refuse_doctype(*_: object) -> None:
    raise ValueError("its XML has a document type")


def _column_number(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - 64
    return number


def _letters(number: int) -> str:
    return _letters((number - 1) // 26) + chr(65 + (number - 1) % 26) if number else ""
