"""Which columns hold the text."""

import re

from torchcaps.data.columns.table import Columns
from torchcaps.data.formats import words
from torchcaps.data.formats.words import name_key, says
from torchcaps.data.options import DataOptions
from torchcaps.data.questions import Question
from torchcaps.errors import option


def text_columns(columns: Columns, options: DataOptions) -> list[int]:
    if given := options.text_column or options.input_column:
        return columns.find(given, "text_column")
    if found := columns.recalled("inputs", quiet=False):
        return found
    labels = columns.present(options.label_column or ())
    labels += columns.recalled("labels") if columns.table.header else []
    free = columns.not_stray([column for column in columns.profiles if column not in labels])
    text = _guess_text(columns, free)
    others = [] if columns.earlier else [column for column in free if column not in text]
    partners = _partners(columns, text[-1], others)
    return sorted(text + partners) if partners else text


def _guess_text(columns: Columns, free: list[int]) -> list[int]:
    profiles, names = columns.profiles, columns.names
    exact = [column for column in free if name_key(names[column]) == "text"]
    worded = exact + [c for c in free if profiles[c].kind == "words" and c not in exact]
    worded = [c for c in worded if not says(names[c], words.DERIVED_TEXT)] or worded
    if not worded and len(free) == 1:
        return free
    if not worded:
        raise columns.ask("has no column that looks like text", "text_column")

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
        raise columns.ask("has no column that looks like text", "text_column")
    pool = pool or worded
    best, *others = sorted(pool, key=size, reverse=True)
    if rivals := [column for column in others if 2 * size(column) > size(best)]:
        raise _ask_between_texts(columns, sorted([best, *rivals]))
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


def _partners(columns: Columns, text: int, others: list[int]) -> list[int]:
    """The further texts of a table without names. Raises if the text is one of a named pair."""
    prose = [
        c for c in others if columns.profiles[c].kind == "words" and columns.profiles[c].words > 2
    ]
    own, keys = name_key(columns.names[text]), {*map(name_key, columns.names)}
    # A topic or a sentiment is of one text.
    pairs = words.PAIRS if keys & words.LABEL or not keys & words.CATEGORY else ()
    for column in prose:
        other = name_key(columns.names[column])
        stems = {re.sub(r"\d|(?:[ab]|pair|left|right)$", "", key) for key in (own, other)}
        if {own, other} in pairs or (len(stems) == 1 and len(stems.pop()) > 0):
            raise _ask_between_texts(columns, sorted([text, column]))
    return [c for c in prose if not (columns.table.header or columns.profiles[c].repeats)]


def _ask_between_texts(columns: Columns, found: list[int]) -> Question:
    names = [columns.names[column] for column in found]
    return columns.ask(
        f"has several columns that could be the text, {columns.describe(found)}",
        "text_column",
        f": {option('text_column', ','.join(names))} joins them, and "
        f"{option('text_column', names[0])} takes one",
        [{"text_column": one} for one in (names, *names)],
    )
