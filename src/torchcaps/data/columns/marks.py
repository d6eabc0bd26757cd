"""Which column gives each row's split, and which says whose row it is."""

from collections.abc import Collection

from torchcaps.data.columns.table import Columns
from torchcaps.data.file_names import split_of, words_of
from torchcaps.data.formats import words
from torchcaps.data.formats.numbers import numbers_rows
from torchcaps.data.labels import as_flag
from torchcaps.data.options import DataOptions
from torchcaps.data.unicode import normal_form

_FILLERS = {"is", "in", "for", "set", "image", "img", "split"}
ID_WORDS = frozenset(("id", "ids", "no", "nr", "number", "code", "name"))
_COUNTING = ID_WORDS | {"row", "serial", "sample", "index"}
_OTHER_SPLITS = {"eval": "validation", "validate": "validation", "holdout": "test"}
_PRECEDENCE = ("patient", "subject", "participant", "person", "speaker", "actor", "fold")
_LEAST_GROUPS = 3


def split_in_cell(cell: str, column: str = "") -> str | None:
    """The split that a cell such as Training, val or PublicTest names; or True under is_valid."""
    if (marked := split_of(column)) and (flag := as_flag(cell)) is not None:
        return marked if flag else "test" if marked == "train" else "train"
    return _OTHER_SPLITS.get(words.name_key(cell[:40])) or split_of(normal_form("NFKC", cell[:40]))


def holds_splits(columns: Columns, column: int) -> bool:
    """Whether its cells say train, and test or validation, and little else."""
    name, cells = columns.names[column], {*columns.cells(column)}
    if len(cells) > 8:
        return False
    name = name if len({*words_of(name)} - _FILLERS) == 1 else ""
    splits = [split_in_cell(cell, name) for cell in cells if cell.strip()]
    return "train" in splits and len({*splits} - {None}) > 1 and splits.count(None) <= 1


def split_column(
    columns: Columns, options: DataOptions, taken: Collection[int], *, paths: bool
) -> int | None:
    if options.split_column is not None:
        none = options.split_column == "none"
        return None if none else columns.find([options.split_column], "split_column")[0]
    free = [column for column in range(len(columns.names)) if column not in taken]
    for column in sorted(free, key=lambda column: columns.key(column) != "split"):
        name, cells = columns.names[column], {cell.strip() for cell in columns.cells(column)}
        if len(cells) > 50:
            continue
        splits = [split_in_cell(cell, name) for cell in cells]
        # A table of texts that says test throughout is one split of a set, and all there is.
        if columns.key(column) == "split" and len({*splits} - {None}) > (not paths):
            return column
        if all(splits) and holds_splits(columns, column):
            marks = [split_in_cell(cell, name) for cell in columns.cells(column)]
            if split_of(name) and 2 * marks.count("train") < len(marks):
                raise columns.ask(
                    f"has a column {name!r} that would hold most rows out",
                    "split_column",
                    ", or none",
                    [{"split_column": "none"}, {"split_column": name}],
                )
            return column
        if columns.key(column) == "split" and 1 < len(cells - {""}) <= 3 and not columns.earlier:
            raise columns.ask(
                f"has a column {name!r} that does not say which rows are train, val and test",
                "split_column",
                " of one that does, or none to draw the splits",
                [{"split_column": "none"}],
            )
    return None


def names_subjects(name: str) -> bool:
    """As patient and Subject ID do, and patient_age does not."""
    own = {*words_of(name.removesuffix("id").removesuffix("ID"))} - ID_WORDS
    return len(own) == 1 and own <= words.SUBJECT


def is_id(columns: Columns, column: int) -> bool:
    """By all of its name, as body_mass_index is a feature; or if it numbers the rows."""
    name = columns.names[column]
    own = words_of(name)
    if name == "1" and not column and columns.table.header:  # As pandas writes an index.
        cells = columns.cells(column)
        return all(cell.strip().isdecimal() for cell in cells) and len({*cells}) == len(cells)
    if columns.says(column, _COUNTING) or name == "1":
        cells, earlier = columns.cells(column), columns.earlier
        new = name not in (*earlier.inputs, *earlier.labels) if earlier else len(cells) > 8
        if new and numbers_rows(cells) and int(cells[-1]) - int(cells[0]) < len(cells):
            return True
    plain = {*own} <= {"row", "index", "idx", "unnamed"} and own != ["row"]
    return bool(own) and (plain or "id" in (own[0], own[-1]) or names_subjects(name))


def group_column(
    columns: Columns, options: DataOptions, taken: Collection[int], labels: list[int]
) -> int | None:
    """That of patients or the like, if they have several rows each, and are not the classes."""
    if options.group_column is not None:
        return next(iter(columns.present([options.group_column])), None)
    found = []
    for column, name in enumerate(columns.names):
        if column in taken or not names_subjects(name):
            continue
        cells, one = columns.cells(column), columns.profile(column)
        count, classes = len({*cells}), columns.cells(labels[0])
        # A subject or a group in words is rather a topic or a treatment.
        vague = columns.key(column) in ("subject", "group", "case") and one.kind == "words"
        apart = len({*zip(cells, classes, strict=True)}) == count < 2 * min(len({*classes}), 20)
        if _LEAST_GROUPS <= count < len(cells) and one.share > 0.5 and not (vague or apart):
            ranks = (n for n, word in enumerate(_PRECEDENCE) if word in name.lower())
            found.append((next(ranks, len(_PRECEDENCE)), column))
    return min(found)[1] if found else None
