"""Which columns hold the text and the labels: by option, by an earlier table, or by guess."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from torchcaps.data.dataset import DataOptions
from torchcaps.data.file_names import split_of, words_of
from torchcaps.data.messages import quoted, some
from torchcaps.data.numbers import numbers_rows
from torchcaps.data.tables import words
from torchcaps.data.tables.profile import Profile, profile
from torchcaps.data.tables.table import Table
from torchcaps.data.tables.words import name_key, says
from torchcaps.errors import TorchcapsError, option, warn

_NUMBERING = frozenset(("index", "idx", "no", "nr"))  # As in "Class Index".


class Columns:
    """The columns of a table, judged by the rows at hand. Results are indices.

    Attributes:
        unjudged: Columns to leave out of `profiles`, such as hundreds of pixels.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names = table.names
        self.unjudged: set[int] = set()

    def cells(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in self.table.at_hand]

    @cached_property
    def profiles(self) -> dict[int, Profile]:
        """Of the columns that are not empty."""
        judged = (column for column in range(len(self.names)) if column not in self.unjudged)
        profiles = {column: profile(self.cells(column)) for column in judged}
        return {column: one for column, one in profiles.items() if one.filled}

    def choose_text(self, options: DataOptions, hint: Mapping[str, Any]) -> list[int]:
        if options.text_column:
            return self.find(options.text_column, "text_column")
        if found := self.hinted(hint, "text_columns"):
            return found
        labels = {self._find(one) for one in self._listed(options.label_column or ())}
        if self.table.header:
            labels.update(self.hinted(hint, "label_columns", quiet=True))
        free = self._not_stray([column for column in self.profiles if column not in labels])
        text = self._guess_text(free)
        if not hint.get("text_columns"):
            self._check_partners(text[-1], [column for column in free if column not in text])
        return text

    def choose_labels(
        self, options: DataOptions, hint: Mapping[str, Any], text: Sequence[int]
    ) -> list[int]:
        if options.label_column:
            found = self.find(options.label_column, "label_column")
            if both := set(found) & set(text):
                raise TorchcapsError(
                    f"The column {self.names[min(both)]!r} of {self.table.path} cannot be both "
                    f"text and label. Change {option('text_column')} or {option('label_column')}."
                )
            return found
        found = self.hinted(hint, "label_columns")
        if found and not set(found) & set(text):
            return found
        taken = {*text, self._find(options.group_column or "")}
        free = [column for column in self.profiles if column not in taken]
        named = {column for column in free if name_key(self.names[column]) in words.LABEL}
        free = [column for column in free if column in named or not self.holds_splits(column)]
        free = self._not_stray(free)
        numeric = [column for column in free if self.profiles[column].kind == "number"]
        numeric = [column for column in numeric if not says(self.names[column], words.ASIDE)]
        if options.task == "regress":
            named = {column for column in numeric if says(self.names[column], words.LABEL)}
            if len(found := sorted(named or numeric)) != 1:
                problem = "several columns" if found else "no column"
                raise self.ask(f"has {problem} of numbers that could be the target", "label_column")
            return found
        try:
            return self._guess_labels(free)
        except TorchcapsError:  # Measurements do not repeat, as classes do.
            varied = [column for column in free if len({*self.cells(column)}) > 1]
            if len(numeric) != 1 or any(self.profiles[column].repeats for column in varied):
                raise
            if numbers_rows(self.cells(numeric[0])):
                raise
            return numeric

    def holds_splits(self, column: int) -> bool:
        """Whether its cells say train, and test or validation, and little else."""
        one = self.profiles.get(column)
        if one is None or one.distinct > 8:
            return False
        splits = [split_in_cell(cell) for cell in {*self.cells(column)} if cell.strip()]
        return "train" in splits and len({*splits} - {None}) > 1 and splits.count(None) <= 1

    def find(self, wanted: Sequence[str | int], name: str) -> list[int]:
        found = []
        for one in self._listed(wanted):
            if (column := self._find(one)) is None:
                raise self.ask(f"has no column {one!r}", name)
            found.append(column)
        return list(dict.fromkeys(found))

    def lacks(self, wanted: Sequence[str | int]) -> bool:
        return all(self._find(one) is None for one in self._listed(wanted))

    def hinted(self, hint: Mapping[str, Any], key: str, *, quiet: bool = False) -> list[int]:
        """The columns that an earlier table had under `key`, as far as this one has them."""
        wanted = hint.get(key) or []
        if not self.table.header:
            earlier = hint.get("columns") or []
            if len(earlier) != len(self.names) or not set(wanted) <= set(earlier):
                return []
            found = [earlier.index(name) for name in wanted]
            # Equal width proves little: an id and a text are as wide as a text and a label.
            if key == "text_columns" and not all(map(self._could_be_text, found)):
                return []
            return found
        if not hint.get("header"):
            return []
        places = {name: self._named(name) for name in wanted}
        missing = [quoted(name) for name in wanted if places[name] is None]
        if missing and len(missing) < len(wanted) and not quiet:
            warn(f"{self.table.path.name} lacks the column {some(missing)}, which was used before.")
        return [column for column in places.values() if column is not None]

    def joined(self, cells: list[str], columns: Sequence[int]) -> str:
        """The text of a row."""
        return "\n".join(filter(None, (cells[c].strip() for c in columns if c < len(cells))))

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
        if isinstance(wanted, str) and (column := self._named(wanted)) is not None:
            return column
        numbers = [str(number) for number in range(1, len(self.names) + 1)]
        return numbers.index(str(wanted)) if str(wanted) in numbers else None

    def _named(self, name: str) -> int | None:
        if name in self.names:
            return self.names.index(name)
        keys = [name_key(other) for other in self.names]
        return keys.index(name_key(name)) if name_key(name) in keys else None

    def _not_stray(self, free: list[int]) -> list[int]:
        """Without the columns that only a few rows overflow into. A rare flag is no such."""

        def is_stray(column: int) -> bool:
            one, name = self.profiles[column], self.names[column]
            unnamed = name == str(column + 1) or name_key(name).startswith("unnamed")
            meant = says(name, words.LABEL | words.CATEGORY | words.TEXT) or (
                one.flags and not unnamed
            )
            return one.share < (0.2 if unnamed else 0.05) and not meant

        return [column for column in free if not is_stray(column)] or free

    def _check_partners(self, text: int, others: list[int]) -> None:
        """Raise if the text is one of a pair, as a label of how two sentences relate needs both."""
        prose = [
            c for c in others if self.profiles[c].kind == "words" and self.profiles[c].words > 2
        ]
        own, keys = name_key(self.names[text]), {*map(name_key, self.names)}
        # A topic or a sentiment is of one text.
        pairs = words.PAIRS if keys & words.LABEL or not keys & words.CATEGORY else ()
        for column in prose:
            other = name_key(self.names[column])
            stems = {re.sub(r"\d|(?:[ab]|pair|left|right)$", "", key) for key in (own, other)}
            if {own, other} in pairs or (len(stems) == 1 and len(stems.pop()) > 0):
                raise self._ask_between_texts(sorted([text, column]))
        left = [c for c in prose if not (self.table.header or self.profiles[c].repeats)]
        if left:
            both = ",".join(self.names[column] for column in sorted([text, *left]))
            warn(
                f"Leaving out the text in {self.describe(left)} of {self.table.path.name}. "
                f"To read it too, give {option('text_column', both)}."
            )

    def _ask_between_texts(self, columns: list[int]) -> TorchcapsError:
        names = [self.names[column] for column in columns]
        return self.ask(
            f"has several columns that could be the text, {self.describe(columns)}",
            "text_column",
            f": {option('text_column', ','.join(names))} joins them, and "
            f"{option('text_column', names[0])} takes one",
        )

    def _could_be_text(self, column: int) -> bool:
        one = self.profiles.get(column)
        longest = max((other.words for other in self.profiles.values()), default=0)
        return one is not None and one.kind == "words" and 4 * one.words > longest

    def _guess_text(self, free: list[int]) -> list[int]:
        profiles, names = self.profiles, self.names
        exact = [column for column in free if name_key(names[column]) == "text"]
        worded = exact + [c for c in free if profiles[c].kind == "words" and c not in exact]
        worded = [c for c in worded if not says(names[c], words.DERIVED_TEXT)] or worded
        if not worded and len(free) == 1:
            return free
        if not worded:
            raise self.ask("has no column that looks like text", "text_column")

        def size(column: int) -> float:
            """Words in all, with repeated cells counted once."""
            return profiles[column].words * profiles[column].distinct

        unlike_text = words.ASIDE | words.LABEL | words.CATEGORY | words.RATING
        plain = [column for column in worded if not says(names[column], unlike_text)]
        largest = max(map(size, worded))
        named = [
            column
            for column in worded
            if says(names[column], words.TEXT)
            and not says(names[column], words.TITLE)
            and (column in plain or profiles[column].words >= 4)
            and 5 * size(column) >= largest
        ]
        long = [column for column in worded if column in plain or profiles[column].words >= 4]
        # Short texts will do, but not a column of labels in a table that has lost its text.
        varied = [column for column in worded if not profiles[column].repeats]
        long = [column for column in long if profiles[column].words >= 2 or column in varied]
        pool = exact or named or long or varied
        if not pool and len(free) > 1:
            raise self.ask("has no column that looks like text", "text_column")
        pool = pool or worded
        best, *others = sorted(pool, key=size, reverse=True)
        if rivals := [column for column in others if 2 * size(column) > size(best)]:
            raise self._ask_between_texts(sorted([best, *rivals]))
        titles = [
            column
            for column in worded
            if column != best
            and says(names[column], words.TITLE)
            and column in plain
            and profiles[column].words >= 1.5
            and 2 * profiles[column].distinct > profiles[column].filled
        ]
        return [*titles[:1], best]

    def _guess_labels(self, free: list[int]) -> list[int]:
        profiles, names = self.profiles, self.names
        exact = [column for column in free if name_key(names[column]) in words.LABEL]
        blank = [name for column, name in enumerate(names) if column not in profiles]
        if not exact and any(name_key(name) in ("label", "labels") for name in blank):
            raise self.ask("has no labels in its label column", "label_column")
        free = [
            column for column in free if profiles[column].kind not in ("date", "address", "file")
        ]
        flags = [c for c in free if profiles[c].flags and "verified" not in names[c].lower()]
        if len(exact) == 1 and not (exact[0] in flags and name_key(names[exact[0]]) == "y"):
            return exact
        numbered = [c for c in free if re.fullmatch(r"\D+\d+", names[c]) and c not in flags]
        stems = {name_key(re.sub(r"\d", "", names[column])) for column in numbered}
        if len(numbered) > 1 and len(stems) == 1 and stems <= words.LABEL | words.CATEGORY:
            return numbered  # label1, label2, ...

        one_per_label = len(flags) > 1
        single = [column for column in free if not (one_per_label and column in flags)]
        few = len(self.table.at_hand) < 20
        named = [
            column
            for column in single
            if says(names[column], words.LABEL | words.CATEGORY)
            and (profiles[column].repeats or few or _has_twins(profiles[column]))
        ]
        indices = [c for c in named if not says(names[c], words.ASIDE - _NUMBERING)]
        named = [c for c in named if not says(names[c], words.ASIDE - {"id", "name"})]
        varied = [
            column
            for column in single
            if profiles[column].repeats
            and len(profiles[column].parts) > 1
            and not says(names[column], words.ASIDE)
        ]
        ratings = [c for c in varied if says(names[c], words.RATING)]
        worded = [
            column
            for column in varied
            if column not in ratings and (profiles[column].kind != "number" or column in flags)
        ]
        if named and len(flags) <= 2:
            labelled = [column for column in named if says(names[column], words.LABEL)]
            candidates = exact or labelled or named
            if not exact and all(_qualifies(names[column]) for column in candidates):
                candidates = sorted({*candidates, *worded, *ratings})
        elif one_per_label:
            if not named and not worded:
                return flags
            candidates = [*(named or worded), *flags]
        elif worded:
            # Between yes or no and a rating, either may be meant.
            candidates = worded + (ratings if worded == flags else [])
            # Without a header, a number in front is as likely the class as a word is.
            if not self.table.header and 0 in varied and 0 not in candidates:
                candidates.insert(0, 0)
        else:
            candidates = ratings or varied or indices
        if not candidates and len(free) == 1 and not says(names[free[0]], words.ASIDE):
            candidates = free if profiles[free[0]].repeats or few else []
        if not candidates:
            raise self.ask("has no column that looks like labels", "label_column")
        if len(candidates) > 1 and (one_per_label or not self._equivalent(candidates)):
            choices = " or ".join(option("label_column", names[one]) for one in candidates[:3])
            raise self.ask(
                f"has several columns that could be the label, {self.describe(candidates)}",
                "label_column",
                f", such as {choices} (several, with commas between, for one column per label)",
            )
        return [min(candidates, key=lambda column: profiles[column].kind == "number")]

    def _equivalent(self, columns: list[int]) -> bool:
        """Whether they are the numbers and the names of the same classes."""
        if sum(self.profiles[column].kind != "number" for column in columns) != 1:
            return False
        cells = [self.cells(column) for column in columns]
        combinations = len(set(zip(*cells, strict=True)))
        return all(len(set(column)) == combinations for column in cells)

    def ask(self, problem: str, wanted: str, note: str = "") -> TorchcapsError:
        """An error that lists the columns, and asks for the option `wanted`."""
        listing = []
        for column, name in enumerate(self.names):
            example = next(filter(None, map(str.strip, self.cells(column))), "")
            if name != str(column + 1):
                listing.append(f"{column + 1} {quoted(name)}")
            elif example:
                listing.append(f"{name} (such as {quoted(example)})")
        return TorchcapsError(
            f"{self.table.path} {problem}. Give {option(wanted)} a name or number{note}. "
            f"Its columns are: {some(listing, 40)}."
        )


def split_in_cell(cell: str) -> str | None:
    """The split that a cell such as Training, val or PublicTest names."""
    return "validation" if cell.strip().lower() == "eval" else split_of(cell[:40])


def _qualifies(name: str) -> bool:
    """Whether it may only describe something else, as dx_type and product_category may."""
    parts = words_of(name)
    return len(parts) > 1 and parts[-1] in ("type", "category")


def _has_twins(column: Profile) -> bool:
    """Among very many classes, only some come twice."""
    return column.distinct < 0.95 * column.filled
