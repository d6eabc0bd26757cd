"""CSV and its kin: finding the delimiter and the quoting, and reading the rows.

A sniffer looks at a sample, and takes a stray quote mark for the start of a cell that swallows the
rows after it. CleverCSV also cuts at the | within lists of labels. Here each way of quoting is
tried on the whole file, and the one that gives the most even rows wins.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise, product, starmap
from typing import Any

from torchcaps.data.formats import limits
from torchcaps.data.formats.cells import Row
from torchcaps.data.formats.text import TextFile
from torchcaps.data.formats.words import KNOWN, TEXT, name_key
from torchcaps.errors import TorchcapsError, warn

# Two code points that Unicode keeps out of texts.
_NO_DELIMITER, _OWN_QUOTE = "\ufdd0", "\ufdd1"
_DELIMITERS = "\t;,|"
_DECLARABLE = _DELIMITERS + ":~^"
_QUOTES = ('""', "''", "“”", "‘’", "«»", "„“")
_SAMPLE_LINES = 300
_DECLARATION = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_NUMBER = r"[-+]?(?:(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d+)?(?<!,)|nan|inf)"
_SPACED = re.compile(rf" *{_NUMBER}(?: +{_NUMBER})++\s*", re.IGNORECASE)
_CELL_BORDER = re.compile(r'[\t;|]|,(?! )|", |, "')


@dataclass(frozen=True)
class Dialect:
    """How cells are written.

    Attributes:
        quotes: The opening and the closing mark. Empty if marks are ordinary characters.
        loose: Marks count only where they enclose a whole cell within one line.
        padded: Spaces may stand before an opening mark.
    """

    delimiter: str
    quotes: str = ""
    loose: bool = False
    padded: bool = False
    escape: str | None = None

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[list[str]]:
        if self.delimiter == " ":
            return starmap(_spaced_cells, pairwise(chain(lines, [""])))
        if not self.quotes:
            return csv.reader(lines, delimiter=self.delimiter, quoting=csv.QUOTE_NONE)
        if self.loose:
            cell = self.quoted_cell()
            lines = (cell.sub(self._requote, line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=_OWN_QUOTE if self.loose else self.quotes[0],
            escapechar=self.escape,
            skipinitialspace=self.padded,
            strict=strict,
        )

    def quoted_cell(self) -> re.Pattern[str]:
        """An unclosed cell matches too, without the third group, which keeps the search linear."""
        edge, opening, closing = re.escape(self.delimiter), self.quotes[0], self.quotes[1]
        return re.compile(rf"(^|{edge}) *{opening}(.*?)(?:({closing}) *(?={edge}|$)|$)")

    def _requote(self, match: re.Match[str]) -> str:
        if not match[3]:
            return match[0]
        return match[1] + _OWN_QUOTE + match[2].replace(2 * match[3], match[3]) + _OWN_QUOTE


@dataclass
class _Trial:
    """How a dialect fared on the whole file. Row numbers are of the first such row, or 0."""

    dialect: Dialect
    uneven: int = 0
    failed_row: int = 0
    joined_row: int = 0
    unclosed_row: int = 0
    long_row: int = 0


def find_dialect(file: TextFile, stored: Mapping[str, Any] | None = None) -> Dialect:
    """`stored` is what an earlier reading found in the same content."""
    # Room to find the end of a cell that is too long, and so to tell it from a stray mark.
    csv.field_size_limit(max(csv.field_size_limit(), 32 * limits.MAX_ROW_CHARACTERS))
    if stored is not None:
        return _restored(stored, file)
    sample = _sample(file)
    if is_spaced(sample):
        return Dialect(" ")
    declared = _DECLARATION.fullmatch(next(file.lines(), ""))
    if declared and declared[1] in _DECLARABLE:
        delimiter = declared[1]
    else:
        delimiter = _find_delimiter(sample, tabs_expected=".tsv" in file.path.suffixes)

    trials = []
    for dialect in _candidates(delimiter, sample):
        trials.append(_try(file, dialect))
        if not trials[-1].failed_row and not trials[-1].uneven:
            break
    failed = next((trial.failed_row for trial in trials if trial.failed_row), 0)
    best = min(trials, key=lambda trial: (trial.failed_row > 0, trial.uneven))
    long_row = next((trial.long_row for trial in trials if trial.long_row), 0)
    if long_row and (best.long_row or best.uneven):
        raise TorchcapsError(
            f"{file.path} row {long_row} has a quoted cell beyond the limit of "
            f"{limits.MAX_ROW_CHARACTERS:,} characters. Shorten it, or mend its quote marks."
        )
    if best.failed_row or (failed and best.unclosed_row):
        raise TorchcapsError(
            f"{file.path} row {failed} has a quote mark that is not closed at the end of its "
            f"cell, or a cell of over {limits.MAX_ROW_CHARACTERS:,} characters. Close the "
            "quotes, and double the marks inside them."
        )
    if best.joined_row and delimiter != _NO_DELIMITER:
        plain = _try(file, Dialect(delimiter))
        if not plain.uneven and not plain.failed_row:
            if delimiter == "\t" or best.dialect.quotes != '""':
                return plain.dialect
            warn(
                f"{file.path} row {best.joined_row} has a quoted cell of several lines, each of "
                "which would also pass for a row. If they are rows, remove the quote marks."
            )
    return best.dialect


def is_spaced(lines: list[str]) -> bool:
    """Whether these first lines are numbers parted by spaces, below any title or header."""
    body = lines[len(lines) // 2 :]
    found = [(len(line.split()), line.count(",")) for line in body if _SPACED.fullmatch(line)]
    # A comma is a decimal mark only if most numbers have one: not in 1 234,5, nor in 3,70 80 82.
    widths = Counter(width for width, commas in found if not commas or 2 * commas > width)
    return max(widths.values(), default=0) > 0.8 * len(body)


def delimited_rows(file: TextFile, dialect: Dialect) -> Iterator[Row]:
    """Numbered as in a spreadsheet, where a cell with line breaks takes one row."""
    return enumerate(dialect.reader(_lines(file)), 1)


def _spaced_cells(line: str, following: str) -> list[str]:
    """Lines after # are comments, as np.savetxt writes them. The last may name the columns."""
    cells = line.removeprefix("#").split()
    names = not following.startswith("#") and len(cells) == len(following.split())
    return cells if names or not line.startswith("#") else []


def _restored(stored: Mapping[str, Any], file: TextFile) -> Dialect:
    switch = (False, True)
    values = product(f" {_DECLARABLE}{_NO_DELIMITER}", ("", *_QUOTES), switch, switch, (None, "\\"))
    for dialect in starmap(Dialect, values):
        if vars(dialect) == stored and (dialect.quotes or not dialect.loose):
            return dialect
    raise TorchcapsError(f"The run has an unknown dialect for {file.path}. Upgrade torchcaps.")


def _lines(file: TextFile) -> Iterator[str]:
    lines = file.lines()
    if not _DECLARATION.fullmatch(first := next(lines, "")):
        yield first
    yield from lines


def _sample(file: TextFile) -> list[str]:
    sample, size = [], 0
    for line in islice(filter(str.strip, _lines(file)), _SAMPLE_LINES):
        sample.append(line)
        size += len(line)
        if size > limits.MAX_ROW_CHARACTERS:
            break
    return sample


def _find_delimiter(sample: list[str], *, tabs_expected: bool) -> str:
    named = bool(sample) and name_key(sample[0]) in TEXT
    if named and _is_prose(sample):
        return _NO_DELIMITER

    def evenness(dialect: Dialect) -> float:
        widths: list[int] = []
        with suppress(csv.Error):
            widths.extend(map(len, dialect.reader(sample, strict=False)))
        split = [width for width in widths if width > 1]
        if not split:
            return 0
        # A title of a few lines need not have the delimiter.
        title = min(widths.index(split[0]), len(split) - 1, 10)
        even = Counter(split).most_common(1)[0][1] / (len(widths) - title)
        share = len(split) / (len(widths) - title)
        if named and title and even < 0.9:  # One column under its name, with commas in texts.
            return 0
        if even < 0.75 and share < 0.9:
            return 0
        return even + share - 0.05 * bool(title)

    def score(delimiter: str) -> float:
        best = max(evenness(Dialect(delimiter, quotes, padded=True)) for quotes in ('""', "''"))
        return max(best, evenness(Dialect(delimiter, '""', loose=True)))

    scores = {delimiter: score(delimiter) for delimiter in _DELIMITERS}
    if tabs_expected and scores["\t"]:
        return "\t"
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else _NO_DELIMITER


def _is_prose(lines: list[str]) -> bool:
    """Whether the lines are a column's name and then sentences, whose commas divide no cells.

    Counting cells cannot tell, as a few sentences may well have one comma each.
    """
    if _CELL_BORDER.search("".join(lines)):
        return False
    # Under a title, a header may have spaces after its commas too.
    return not any(name_key(cell) in KNOWN for line in lines[1:2] for cell in line.split(","))


def _candidates(delimiter: str, sample: list[str]) -> list[Dialect]:
    """The likeliest first."""
    usual, plain = Dialect(delimiter, '""'), Dialect(delimiter)
    text = "".join(sample)
    candidates = [usual, replace(usual, padded=True), plain, replace(usual, loose=True)]
    if f'{delimiter} "' in text:
        candidates[:2] = candidates[1::-1]
    if '\\"' in text:
        candidates.insert(2, replace(usual, escape="\\"))

    def lines_quoted(quotes: str) -> int:
        cell = Dialect(delimiter, quotes).quoted_cell()
        return sum(any(match[3] for match in cell.finditer(line)) for line in sample)

    doubles = lines_quoted('""')
    for quotes in _QUOTES[1:]:
        if count := lines_quoted(quotes):
            loose = Dialect(delimiter, quotes, loose=True)
            candidates.insert(0 if count > 0.8 * len(sample) else len(candidates), loose)
            if quotes == "''":
                first = count > doubles
                candidates.insert(0 if first else len(candidates), Dialect(delimiter, quotes))
    return candidates


def _try(file: TextFile, dialect: Dialect) -> _Trial:
    trial = _Trial(dialect)
    widths: Counter[int] = Counter()
    unclosed: dict[int, int] = {}
    reader = dialect.reader(_lines(file))
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if not trial.joined_row and reader.line_num > number:  # type: ignore[attr-defined]
                trial.joined_row = number
            text = "".join(cells)
            if len(text) > limits.MAX_ROW_CHARACTERS and not trial.long_row:
                trial.long_row = number
            # Lines of one cell above the table are its title.
            if text.strip() and (widths or len(cells) > 1):
                widths[len(cells)] += 1
                if text.count('"') % 2:
                    unclosed.setdefault(len(cells), number)
    except csv.Error:
        trial.failed_row = number + 1
        return trial
    if widths:
        width, even = widths.most_common(1)[0]
        trial.uneven = widths.total() - even
        trial.unclosed_row = min((row for size, row in unclosed.items() if size < width), default=0)
    return trial
