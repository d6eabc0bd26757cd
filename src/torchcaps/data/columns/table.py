"""The columns of a table: their cells, and how to find one by its name or number."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from torchcaps.data.file_names import words_of
from torchcaps.data.formats import words
from torchcaps.data.formats.numbers import as_number, is_number
from torchcaps.data.formats.profile import Profile, profile
from torchcaps.data.formats.table import Table
from torchcaps.data.formats.words import name_key, says
from torchcaps.data.messages import quoted, some
from torchcaps.data.questions import Question
from torchcaps.data.reading import Roles
from torchcaps.errors import option, warn

_SAMPLE_ROWS = 30


class Columns:
    """The columns of a table, judged by the rows at hand. Results are indices.

    Attributes:
        earlier: The roles in a table that a run was trained on.
        unjudged: Columns to leave out of `profiles`, such as hundreds of pixels.
        withheld: Those that the table of the test split lacks, as it may the labels.
    """

    def __init__(self, table: Table, earlier: Roles | None = None) -> None:
        self.table, self.names, self.earlier = table, table.names, earlier
        self.unjudged: set[int] = set()
        self.withheld: list[int] = []
        self._profiles: dict[int, Profile] = {}

    def cells(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in self.table.at_hand]

    def is_blank(self, column: int) -> bool:
        return not any(column < len(row) and row[column].strip() for _, row in self.table.at_hand)

    def go_together(self, one: int, other: int) -> bool:
        """Whether each of the few values of one goes with just one of the other."""
        if self.profile(one).repeats != self.profile(other).repeats:
            return False
        pairs = {*zip(self.cells(one), self.cells(other), strict=True)}
        counts = {len({*side}) for side in zip(*pairs, strict=True)}
        return counts == {len(pairs)} and 1 < len(pairs) < len(self.table.at_hand)

    def sample(self, column: int) -> list[str]:
        """A few cells from all over."""
        rows = self.table.at_hand[:: len(self.table.at_hand) // _SAMPLE_ROWS + 1]
        return [cells[column].strip() for _, cells in rows if column < len(cells)]

    def profile(self, column: int) -> Profile:
        if column not in self._profiles:
            self._profiles[column] = profile(self.cells(column))
        return self._profiles[column]

    @property
    def profiles(self) -> dict[int, Profile]:
        """Of the columns that are not empty."""
        judged = (column for column in range(len(self.names)) if column not in self.unjudged)
        return {column: self.profile(column) for column in judged if self.profile(column).filled}

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that hold numbers or nothing."""

        def is_numeric(cells: list[str]) -> bool:
            return 5 * sum(as_number(c) is None and not is_number(c) for c in cells) <= len(cells)

        return [column for column in range(len(self.names)) if is_numeric(self.sample(column))]

    @property
    def worded(self) -> list[int]:
        return sorted({*range(len(self.names))} - {*self.numeric} - self.unjudged)

    def says(self, column: int, vocabulary: frozenset[str]) -> bool:
        name = self.names[column]
        return says(name, vocabulary) and (
            says(name, vocabulary - {"y"}) or not self._is_axis(column)
        )

    def _is_axis(self, column: int) -> bool:
        """As acc_y is beside acc_x. With x alone, or with few values, a bare y is the label."""
        keys = [name_key(name) for name in self.names]
        if keys[column] == "y":
            return "x" in keys and (
                "z" in keys or not (len(keys) < 3 or self.profile(column).repeats)
            )
        twin = ["x" if word == "y" else word for word in words_of(self.names[column])]
        return twin in map(words_of, self.names)

    def key(self, column: int) -> str:
        return name_key(self.names[column])

    def find(self, wanted: Sequence[str | int], name: str) -> list[int]:
        found = []
        for one in self._listed(wanted):
            if (column := self._find(one)) is None:
                raise self.ask(f"has no column {one!r}", name)
            found.append(column)
        return list(dict.fromkeys(found))

    def present(self, wanted: Sequence[str | int]) -> list[int]:
        return [column for one in self._listed(wanted) if (column := self._find(one)) is not None]

    def recalled(
        self, role: Literal["inputs", "labels", "series"], *, quiet: bool = True
    ) -> list[int]:
        """The columns that had this role in the earlier table, as far as this one has them."""
        if not (earlier := self.earlier):
            return []
        wanted = getattr(earlier, role)
        if not self.table.header:
            if len(earlier.names) != len(self.names) or not {*wanted} <= {*earlier.names}:
                return []
            found = [earlier.names.index(name) for name in wanted]
            # Equal width proves little: an id and a text are as wide as a text and a label.
            is_text = role == "inputs" and earlier.holds == "text"
            return [] if is_text and not all(map(self._could_be_text, found)) else found
        places = {name: self.named(name) for name in wanted if earlier.header}
        missing = [quoted(name) for name, column in places.items() if column is None]
        if missing and len(missing) < len(wanted) and not quiet:
            warn(f"{self.table.path.name} lacks the column {some(missing)}, which was used before.")
        return [column for column in places.values() if column is not None]

    def placed(self, roles: Roles, names: Sequence[str]) -> list[int]:
        """Where the columns of these roles are, as far as the table has them."""
        if roles.header and self.table.header:
            return [column for name in names if (column := self.named(name)) is not None]
        return [*map(roles.names.index, names)] if len(roles.names) == len(self.names) else []

    def joined(self, cells: list[str], columns: Sequence[int]) -> str:
        """The text of a row."""
        return "\n".join(filter(None, [cells[c].strip() for c in columns if c < len(cells)]))

    def picked(self, cells: list[str], columns: Sequence[int]) -> list[str]:
        return [cells[column] if column < len(cells) else "" for column in columns]

    def describe(self, columns: Sequence[int]) -> str:
        names = [self.names[column] for column in columns]
        shown = some([quoted(name) if self.table.header else name for name in names], 12)
        return f"column{'s' if len(names) > 1 else ''} {shown}"

    def _listed(self, wanted: Sequence[str | int]) -> list[str | int]:
        listed: list[str | int] = []
        for one in wanted:
            whole = isinstance(one, int) or " ".join(one.casefold().split()) in (
                name.casefold() for name in self.names
            )
            listed.extend([one] if whole else filter(None, map(str.strip, str(one).split(","))))
        return listed or list(wanted)

    def _find(self, wanted: str | int) -> int | None:
        if isinstance(wanted, str) and (column := self.named(wanted)) is not None:
            return column
        numbers = [str(number) for number in range(1, len(self.names) + 1)]
        return numbers.index(str(wanted)) if str(wanted) in numbers else None

    def named(self, name: str) -> int | None:
        if name in self.names:
            return self.names.index(name)
        keys = [name_key(other) for other in self.names]
        return keys.index(name_key(name)) if name_key(name) in keys else None

    def _could_be_text(self, column: int) -> bool:
        one = self.profiles.get(column)
        longest = max((other.words for other in self.profiles.values()), default=0)
        return one is not None and one.kind == "words" and 4 * one.words > longest

    def not_stray(self, free: list[int]) -> list[int]:
        """Without the columns that only a few rows overflow into. A rare flag is no such."""

        def is_stray(column: int) -> bool:
            one, name = self.profile(column), self.names[column]
            unnamed = name == str(column + 1) or name_key(name).startswith("unnamed")
            meant = says(name, words.LABEL | words.CATEGORY | words.TEXT) or (
                one.flags and not unnamed
            )
            return one.share < (0.2 if unnamed else 0.05) and not meant

        return [column for column in free if not is_stray(column)] or free

    def ask(
        self, problem: str, wanted: str, note: str = "", choices: Sequence[Mapping[str, Any]] = ()
    ) -> Question:
        """An error that lists the columns, and asks for the option `wanted`."""
        listing = []
        for column, name in enumerate(self.names):
            example = next(filter(None, map(str.strip, self.cells(column))), "")
            if name != str(column + 1):
                listing.append(f"{column + 1} {quoted(name)}")
            elif example:
                listing.append(f"{name} (such as {quoted(example)})")
        return Question(
            f"{self.table.path} {problem}. Give {option(wanted)} a name or number{note}. "
            f"Its columns are: {some(listing, 40)}.",
            choices,
        )
