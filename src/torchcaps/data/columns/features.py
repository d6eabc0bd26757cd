"""Tables of features or signals: which columns hold their values, and which the label."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from torchcaps.data.columns.marks import holds_splits, is_id
from torchcaps.data.columns.series import LEAST_MOMENTS, SERIES, STEP, find_series
from torchcaps.data.columns.table import Columns
from torchcaps.data.features import are_features
from torchcaps.data.file_names import words_of
from torchcaps.data.formats import words
from torchcaps.data.formats.cells import as_signal
from torchcaps.data.formats.numbers import as_number
from torchcaps.data.messages import quoted
from torchcaps.data.options import DataOptions
from torchcaps.errors import TorchcapsError, warn

_SAMPLE_ROWS, _MANY_PHRASES = 200, 20
_ASIDE = words.ASIDE | {"address"}
_NUMERIC = ("signal", "features")
_OUTCOMES = frozenset(("price", "cost", "score", "amount", "value", "sales", "salary", "charges"))


class Numbers(NamedTuple):
    """As in `Roles`."""

    inputs: list[int]
    labels: list[int]
    series: list[int]
    order: int | None
    holds: Literal["numbers", "features"]


def number_columns(
    columns: Columns, options: DataOptions, kind: str | None, *, labelled: bool = True
) -> Numbers | None:
    """None if the table is rather one of texts."""
    earlier, numeric = columns.earlier, columns.numeric
    given = options.input_column or options.text_column
    inputs = columns.find(given, "input_column") if given else []
    lists = [one for one in columns.worded if _holds_signals(columns, one)]
    if (
        given
        and kind not in _NUMERIC
        and (kind or options.text_column or _are_texts(columns, inputs, lists))
    ):
        return None
    if not given and (
        (earlier and earlier.holds not in ("numbers", "features") and kind not in _NUMERIC)
        or kind in ("image", "text")
    ):
        return None
    if not given and earlier and (columns.table.header or earlier.holds == "features"):
        inputs = columns.recalled("inputs")
        missing = [one for one in earlier.inputs if columns.named(one) is None]
        if inputs and missing and columns.table.header:
            raise TorchcapsError(f"{columns.table.path} lacks the column {quoted(missing[0])}.")
    named = columns.present(options.label_column or ())
    lists = [one for one in lists if one not in named]
    texts = [
        one for one in columns.worded if one not in (*lists, *named) and _is_text(columns, one)
    ]
    stated = kind in _NUMERIC or inputs or options.id_column
    if lists and not inputs:
        if texts and not stated:
            return None
        inputs = lists
    if not (stated or inputs) and any(_is_prose(columns, one) for one in texts):
        return None
    labels = _label_columns(columns, options, inputs) if labelled else columns.recalled("labels")
    labels += named if not labelled else []
    series, order = find_series(columns, options, labels)
    marks = columns.present([options.group_column or "", options.split_column or ""])
    free = [
        column
        for column in range(len(columns.names))
        if column not in {*labels, *series, order, *marks, *columns.unjudged}
        and columns.key(column) not in words.LABEL - {"y"} | {"split"}
        and not (series and columns.says(column, STEP))
        and not columns.is_blank(column)
        and not any(_restates(columns, column, one) for one in labels)
    ]
    numbers = [
        column
        for column in free
        if column in numeric
        and not is_id(columns, column)
        and not (columns.says(column, frozenset(("is",))) and holds_splits(columns, column))
    ]
    categories = [one for one in free if one not in numeric and _is_category(columns, one)]
    few = len(numbers) < 3 if texts else len(numbers) < 2 and len(numbers + categories) < 3
    if numbers and not (texts or categories):  # One number will do, unless the texts are missing.
        few &= any(columns.says(one, words.TEXT) for one in range(len(columns.names)))
    if few and not (stated or inputs or series):
        return None
    samples = inputs or numbers
    names = [columns.names[one] for one in samples]
    is_signal = bool(series or {*inputs} & {*lists}) or (
        bool(samples)
        and {*samples} <= {*numeric}
        and not are_features(_sample(columns, samples), kind, names)
    )
    if is_signal or kind == "signal":
        return Numbers(samples, labels, series, order, "numbers") if samples else None
    if not (inputs := inputs or sorted(numbers + categories)):
        return None
    return Numbers(inputs, labels, [], None, "features")


def _sample(columns: Columns, found: Sequence[int]) -> np.ndarray:
    rows = columns.table.at_hand[:: len(columns.table.at_hand) // _SAMPLE_ROWS + 1]
    cells = (columns.picked(row, found) for _, row in rows)
    return np.array([[as_number(one.replace(",", ".")) for one in row] for row in cells], float)


def _are_texts(columns: Columns, given: Sequence[int], lists: Sequence[int]) -> bool:
    """Columns of words are categories beside numbers, and else texts unless all are short."""
    worded = [one for one in given if one not in (*columns.numeric, *lists)]
    return len(worded) == len(given) and (
        not given[1:] or any(_is_text(columns, c) for c in worded)
    )


def _is_category(columns: Columns, column: int) -> bool:
    one = columns.profile(column)
    treatment = columns.key(column) == "group" and one.kind == "words"
    return (
        one.kind in ("words", "code", "number")
        and 2 * one.distinct <= max(one.filled, 4)
        and (treatment or not is_id(columns, column))
        and not holds_splits(columns, column)
    )


def _restates(columns: Columns, column: int, label: int) -> bool:
    """Whether it spells the label in another way, as target_name does, by its name and cells."""
    own = frozenset(words_of(columns.names[label])) | words.LABEL | words.CATEGORY
    return columns.says(column, own) and columns.go_together(column, label)


def check_features(columns: Columns, options: DataOptions, found: Numbers) -> None:
    """Raise if the table could as well have other inputs, or another label."""
    if found.holds == "features" and not columns.earlier:
        if not (options.input_column or options.kind):
            _check_texts(columns, found.inputs, found.labels)
        if not options.label_column:
            _check_label(columns, found.labels[0], found.inputs)
        worded = {*found.inputs} & {*columns.worded} if not options.input_column else ()
        if twins := sorted(one for one in worded if columns.go_together(one, found.labels[0])):
            warn(
                f"The {columns.describe(twins)} has one value for each label. If it only spells "
                "the label in another way, remove it, as it gives the answer away."
            )


def _check_texts(columns: Columns, features: Sequence[int], labels: Sequence[int]) -> None:
    """Short texts, such as titles, are no features."""
    for column in sorted({*columns.worded} - {*labels}):
        one = columns.profile(column)
        if (
            one.kind == "words"
            and one.words >= 2
            and not (one.repeats or columns.says(column, _ASIDE))
        ):
            names = [columns.names[one] for one in features]
            raise columns.ask(
                f"has texts in {columns.describe([column])}, and features that could be the inputs",
                "input_column",
                choices=[{"input_column": ",".join(names)}, {"text_column": columns.names[column]}],
            )


def _check_label(columns: Columns, label: int, features: Sequence[int]) -> None:
    """Any feature could be the target. One that is not named so must be the likelier end."""
    last = features[-1]
    if columns.says(label, words.LABEL) or label in columns.withheld:
        return
    likely = _few(columns.cells(last)) or last in columns.worded
    rivals = [last] if label < last and (label > features[0] or likely) else []
    rivals += [one for one in (last, features[0]) if columns.says(one, _OUTCOMES)]
    if rivals:
        found = list(dict.fromkeys([label, *rivals]))
        raise columns.ask(
            f"has several columns that could be the label, {columns.describe(found)}",
            "label_column",
            choices=[{"label_column": columns.names[one]} for one in found],
        )


def _holds_signals(columns: Columns, column: int) -> bool:
    """Whether each cell is a list of numbers, and no list of labels."""
    signals = (as_signal(cell) for cell in columns.sample(column)[:5])
    long = all(one is not None and one.shape[1] >= LEAST_MOMENTS for one in signals)
    return long and not columns.says(column, words.LABEL | words.CATEGORY)


def _is_text(columns: Columns, column: int) -> bool:
    one = columns.profile(column)
    prose = one.kind == "words" and (one.words >= 3 or not one.repeats)
    named = columns.says(column, words.TEXT)
    return columns.key(column) not in words.LABEL and (one.kind == "file" or prose or named)


def _is_prose(columns: Columns, column: int) -> bool:
    """Whether it outweighs any numbers beside it, as people's names and categories do not."""
    one = columns.profile(column)
    if one.kind == "file" or columns.key(column) == "text":
        return True
    if one.repeats and one.distinct < _MANY_PHRASES:
        return columns.says(column, words.TEXT) and one.words >= 5
    if columns.says(column, words.TEXT):
        return True
    # Beside classes, a few words will do, as headlines have.
    named = (c for c in range(len(columns.names)) if columns.says(c, words.LABEL | words.CATEGORY))
    if not any(columns.profile(other).repeats for other in named):
        return one.words >= 5 and not columns.says(column, _ASIDE)
    return one.words >= (5 if one.repeats or columns.key(column) in ("name", "fullname") else 3)


def _label_columns(columns: Columns, options: DataOptions, inputs: list[int]) -> list[int]:
    """By option or by name, or else the one column of words, or an end that has few values."""
    if options.label_column:
        return columns.find(options.label_column, "label_column")
    every = [column for column in range(len(columns.names)) if column not in inputs]
    if options.task == "regress":
        every = [c for c in every if c in columns.numeric and len({*columns.cells(c)}) > 2]
    labelled = [column for column in every if columns.says(column, words.LABEL)]
    named = [column for column in labelled if columns.key(column) in words.LABEL]
    named = [column for column in named if columns.key(column) != "y"] or named
    withheld = [column for column in every if column in columns.withheld]
    kinds = [column for column in every if columns.says(column, words.LABEL | words.CATEGORY)]
    recalled = columns.recalled("labels")
    if sure := next((one for one in (recalled, named, withheld, kinds) if len(one) == 1), recalled):
        return sure
    if labelled[1:]:
        return labelled if all(columns.profile(one).flags for one in labelled) else []
    free = [c for c in every if not (is_id(columns, c) or columns.says(c, SERIES))]
    free = [c for c in free if c in columns.numeric or columns.profile(c).repeats]
    free = [c for c in free if c in columns.numeric or not holds_splits(columns, c)]
    free = [column for column in free if not columns.is_blank(column)]
    if len(worded := [column for column in free if column not in columns.numeric]) == 1:
        return worded
    ends = [c for c in dict.fromkeys(free[:1] + free[-1:]) if c in worded or _few(columns.cells(c))]
    if len(ends) != 1 or columns.says(ends[0], words.ASIDE):
        return []
    # Among several columns of words, only the last of a table without names stands out.
    return ends if ends[0] not in worded or (ends == free[-1:] and not columns.table.header) else []


def _few(cells: Sequence[str]) -> bool:
    values = {as_number(cell) for cell in {*cells}}
    whole = all(one is not None and one % 1 == 0 for one in values)
    return whole and 1 < len(values) <= len(cells) / 3
