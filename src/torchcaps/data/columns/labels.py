"""Which columns hold the labels, or the number to predict."""

import re
from collections.abc import Collection, Sequence

from torchcaps.data.columns.marks import holds_splits
from torchcaps.data.columns.table import Columns
from torchcaps.data.file_names import words_of
from torchcaps.data.formats import words
from torchcaps.data.formats.numbers import numbers_rows
from torchcaps.data.formats.profile import Profile
from torchcaps.data.formats.words import name_key, says
from torchcaps.data.options import DataOptions
from torchcaps.errors import TorchcapsError, option

_NUMBERING = frozenset(("index", "idx", "no", "nr"))  # As in "Class Index".
_SEX = frozenset(("sex", "gender"))
_COUNTS = frozenset(("n", "num", "len", "words", "chars", "likes"))
_MANY_VALUES = 10


def label_columns(columns: Columns, options: DataOptions, inputs: Collection[int]) -> list[int]:
    if options.label_column:
        found = columns.find(options.label_column, "label_column")
        if both := {*found} & {*inputs}:
            raise TorchcapsError(
                f"The column {columns.names[min(both)]!r} of {columns.table.path} cannot be both "
                f"text and label. Change {option('text_column')} or {option('label_column')}."
            )
        return found
    found = columns.recalled("labels", quiet=False)
    if found and {*found}.isdisjoint(inputs):
        return found
    profiles = columns.profiles
    taken = {*inputs, *columns.present([options.group_column or "", options.split_column or ""])}
    free = [column for column in profiles if column not in taken]
    unsplit = [c for c in free if columns.key(c) in words.LABEL or not holds_splits(columns, c)]
    free = columns.not_stray(unsplit or [column for column in free if profiles[column].flags])
    numeric = [c for c in free if profiles[c].kind == "number" and not columns.says(c, words.ASIDE)]
    if options.task == "regress":
        numeric = [column for column in numeric if not profiles[column].flags]
        named = [column for column in numeric if columns.says(column, words.LABEL)]
        if len(found := named or numeric) != 1:
            problem = f"has {'several columns' if found else 'no column'} of numbers"
            choices = [{"label_column": columns.names[column]} for column in found]
            raise columns.ask(f"{problem} that could be the target", "label_column", "", choices)
        return found
    try:
        found = _guess_labels(columns, free)
    except TorchcapsError:  # Measurements do not repeat, as classes do.
        varied = [column for column in free if profiles[column].distinct > 1]
        if len(numeric) != 1 or any(profiles[column].repeats for column in varied):
            raise
        if numbers_rows(columns.cells(numeric[0])):
            raise
        return numeric
    if not (options.task or {*found} <= {*columns.withheld}):
        _check_measurements(columns, found, [c for c in numeric if not columns.says(c, _COUNTS)])
    return found


def _check_measurements(columns: Columns, found: list[int], numeric: list[int]) -> None:
    """Raise if yes and no were taken for want of a name, and a number stands beside them."""
    flags = all(columns.profile(one).flags or columns.says(one, _SEX) for one in found)
    if not flags or any(columns.says(one, words.LABEL | words.CATEGORY) for one in found):
        return
    many = [one for one in numeric if columns.profile(one).distinct > _MANY_VALUES]
    if numbers := [one for one in many if not numbers_rows(columns.cells(one))]:
        choices = [{"label_column": [columns.names[one]], "task": "regress"} for one in numbers]
        raise columns.ask(
            f"has a number to predict in {columns.describe(numbers)}, and classes in "
            f"{columns.describe(found)}",
            "label_column",
            choices=[*choices, {"label_column": [columns.names[one] for one in found]}],
        )


def _guess_labels(columns: Columns, free: list[int]) -> list[int]:
    profiles, names = columns.profiles, columns.names
    exact = [column for column in free if name_key(names[column]) in words.LABEL]
    blank = [name for column, name in enumerate(names) if column not in profiles]
    if not exact and any(name_key(name) in ("label", "labels") for name in blank):
        raise columns.ask("has no labels in its label column", "label_column")
    free = [column for column in free if profiles[column].kind not in ("date", "address", "file")]
    flags = [c for c in free if profiles[c].flags and "verified" not in names[c].lower()]
    if len(exact) == 1 and not (exact[0] in flags and name_key(names[exact[0]]) == "y"):
        return exact
    numbered = [c for c in free if re.fullmatch(r"\D+\d+", names[c]) and c not in flags]
    stems = {name_key(re.sub(r"\d", "", names[column])) for column in numbered}
    if len(numbered) > 1 and len(stems) == 1 and stems <= words.LABEL | words.CATEGORY:
        return numbered  # label1, label2, ...

    one_per_label = len(flags) > 1
    single = [column for column in free if not (one_per_label and column in flags)]
    few = len(columns.table.at_hand) < 20
    named = [
        column
        for column in single
        if columns.says(column, words.LABEL | words.CATEGORY)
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
        labelled = [column for column in named if columns.says(column, words.LABEL)]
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
        if not columns.table.header and 0 in varied and 0 not in candidates:
            candidates.insert(0, 0)
    else:
        candidates = ratings or varied or indices
    if not candidates and len(free) == 1 and not says(names[free[0]], words.ASIDE):
        candidates = free if profiles[free[0]].repeats or few else []
    candidates = [column for column in candidates if column in columns.withheld] or candidates
    if not candidates:
        raise columns.ask("has no column that looks like labels", "label_column")
    if len(candidates) > 1 and (one_per_label or not _equivalent(columns, candidates)):
        choices = " or ".join(option("label_column", names[one]) for one in candidates[:3])
        raise columns.ask(
            f"has several columns that could be the label, {columns.describe(candidates)}",
            "label_column",
            f", such as {choices} (several, with commas between, for one column per label)",
            [
                {"label_column": [names[one] for one in some]}
                for some in (*[flags] * one_per_label, *([one] for one in candidates))
            ],
        )
    return [min(candidates, key=lambda column: profiles[column].kind == "number")]


def _equivalent(columns: Columns, found: Sequence[int]) -> bool:
    """Whether they are the numbers and the names of the same classes."""
    worded = sum(columns.profiles[column].kind != "number" for column in found)
    return worded == 1 and all(columns.go_together(found[0], one) for one in found[1:])


def _qualifies(name: str) -> bool:
    """Whether it may only describe something else, as dx_type and product_category may."""
    parts = words_of(name)
    return len(parts) > 1 and parts[-1] in ("type", "category")


def _has_twins(column: Profile) -> bool:
    """Among very many classes, only some come twice."""
    return column.distinct < 0.95 * column.filled
