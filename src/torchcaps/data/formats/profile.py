"""What the cells of a column say of it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from torchcaps.data.formats.cells import SEPARATORS, as_list, kind_of
from torchcaps.data.formats.suffixes import has_input_suffix
from torchcaps.data.labels import as_flag, label_key

_SAMPLE_CELLS = 2000
_CELL_CHARACTERS = 300
_SEPARATOR = re.compile(f"[{SEPARATORS}]")
# In scripts without spaces, such as Thai and Chinese, two characters count as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")


@dataclass(frozen=True)
class Profile:
    """Of the filled cells in a sample that is spread over the column.

    Attributes:
        kind: The `kind_of` most cells, or "empty".
        share: Of all cells, how many are filled.
        words: Per cell.
        parts: How often each label would occur, if the cells were lists of labels.
        flags: Whether it is a column of yes and no.
    """

    kind: str
    filled: int
    share: float
    distinct: int
    words: float
    parts: Counter[str]
    flags: bool

    @property
    def repeats(self) -> bool:
        """Whether values come again, as labels do."""
        share = 0.5 if self.filled >= 30 else 0.8
        return self.filled > 0 and len(self.parts) <= share * self.parts.total()


def profile(cells: Sequence[str]) -> Profile:
    filled = [cell for cell in cells if cell.strip()]
    # A step that is no whole number cannot fall in with labels that take turns.
    step = max(1, len(filled) / _SAMPLE_CELLS * 1.0007)
    sample = [filled[int(place * step)] for place in range(int(len(filled) / step))]
    values = Counter(cell.strip()[:_CELL_CHARACTERS] for cell in sample)
    kinds: Counter[str] = Counter()
    parts: Counter[str] = Counter()
    flags: Counter[bool | None] = Counter()
    words = 0
    for value, count in values.items():
        kinds[kind_of(value)] += count
        flags[as_flag(value)] += count
        words += count * count_words(value)
        for part in parts_of(value):
            parts[part] += count
    kind, most = kinds.most_common(1)[0] if kinds else ("empty", 0)
    always_yes = flags[True] == len(sample) and len(filled) == len(cells)
    return Profile(
        kind=kind if most >= 0.8 * len(sample) else "words",
        filled=len(sample),
        share=len(filled) / max(len(cells), 1),
        distinct=len(values),
        words=words / max(len(sample), 1),
        parts=parts,
        flags=bool(sample) and flags[None] <= 0.1 * len(sample) and not always_yes,
    )


def count_words(cell: str) -> int:
    return len(_WORD.findall(cell))


def parts_of(cell: str) -> list[str]:
    """The keys of the labels that a cell might list. A sentence or a path is one part."""
    cell = cell.strip()[:_CELL_CHARACTERS]
    parts = as_list(cell)
    if parts is None:
        parts = _SEPARATOR.split(cell)
        if any(count_words(part) > 3 for part in parts) or has_input_suffix(cell):
            parts = [cell]
    return [key for key in map(label_key, parts) if key]
