"""A table, or one for each split, that holds the examples or names their files."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from os.path import relpath
from pathlib import Path, PurePosixPath

from torchcaps.data.columns.marks import holds_splits, names_subjects
from torchcaps.data.columns.paths import PathColumns
from torchcaps.data.columns.roles import choose_roles, reading_of, set_outlines_aside
from torchcaps.data.columns.table import Columns
from torchcaps.data.dataset import SPLITS
from torchcaps.data.file_names import are_parts, is_container, names_case, split_in_path
from torchcaps.data.formats import words
from torchcaps.data.formats.arrays import is_array_file
from torchcaps.data.formats.numbers import numbers_rows
from torchcaps.data.formats.suffixes import is_image
from torchcaps.data.formats.table import KnownTable, has_table_suffix, stream_table
from torchcaps.data.layouts import table_files
from torchcaps.data.layouts.proposal import Evidence, Proposal, Scan
from torchcaps.data.load.locate import Locator
from torchcaps.data.load.tables import read_tables
from torchcaps.data.messages import held_back, some
from torchcaps.data.patterns import Folder, literal
from torchcaps.data.reading import Reading, TableFile
from torchcaps.errors import TorchcapsError, logger, option

_LEAST_ROWS = 20  # A shorter table beside other data is rather a list of its classes.
_MOST_TRIED, _DEEPEST = 8, 3
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".jsonl")
_SIZES = frozenset(
    ("width", "height", "size", "bytes", "channels", "duration", "length", "format", "mode")
)
_TARGETS = words.LABEL | words.CATEGORY | words.RATING | {"age", "price"}


def propose(scan: Scan) -> Iterator[Proposal]:
    if not scan.is_folder:
        if has_table_suffix(scan.path) or not (is_image(scan.path) or is_array_file(scan.path)):
            lines = table_files.has_lines(scan.path)
            labels = table_files.table_at(scan.root, scan.path.name).labels if lines else None
            yield proposal_for(scan, [TableFile("train", "", labels)])
        return
    if patterns := scan.options.data_table:
        names = [name for one in patterns for name in scan.root.find([one]) or _absent(scan, one)]
        files = [table_files.table_at(*_place(scan.root, name)) for name in dict.fromkeys(names)]
        yield proposal_for(scan, sorted(files, key=lambda file: SPLITS.index(file.split)))
        return
    try:
        files, doubt = table_files.tables_of(scan.root), None
    except TorchcapsError as error:
        files, doubt = [], error
    if not any(split_in_path(file.path) for file in files) and (naming := _naming_tables(scan)):
        files = naming[:1]
        with held_back():
            rivals = [proposal_for(scan, [other]) for other in naming[1:]]
        yield from rivals
    if files:
        table_files.warn_of_parts(scan.root, files)
        logger.info("Reading %s from %s.", some([file.path for file in files], 10), scan.path)
        yield proposal_for(scan, files)
    elif doubt:
        names = [path.name for path in table_files.tables_in(scan.root)]
        evidence = Evidence.PLAIN if _are_splits(scan, names) else Evidence.FAINT
        answer = {"data_table": [*map(literal, names[:1])]}
        meaning = f"the tables {some(names, 3)}"
        yield Proposal(Reading(form="tables"), evidence, meaning, names, doubt, answer=answer)


def _are_splits(scan: Scan, names: Sequence[str]) -> bool:
    """A train.txt beside other data is rather a list of its files."""
    return any(split_in_path(name) and has_table_suffix(scan.path_of(name)) for name in names)


def _absent(scan: Scan, pattern: str) -> list[str]:
    raise TorchcapsError(f"{option('data_table', pattern)} matches no file below {scan.path}.")


def _place(root: Folder, name: str) -> tuple[Folder, str]:
    *folders, file = name.split("/")
    for one in folders:
        root = root.above if one == ".." else next(f for f in root.folders if f.name == one)
    return root, file


def _naming_tables(scan: Scan) -> list[TableFile]:
    """Those near the top whose rows name files, wherever they lie. Of splits, none."""
    names = [name for name in scan.files if name.lower().endswith(_SUFFIXES)]
    if 2 * len(names) > len(scan.files):  # They are recordings.
        return []
    names = [name for name in names if name.count("/") < _DEEPEST and "ubmission" not in name]
    found = []
    for name in sorted(names, key=lambda name: name.count("/"))[:_MOST_TRIED]:
        with suppress(TorchcapsError), held_back():
            columns = Columns(stream_table(scan.path_of(name), scan.options))
            paths = PathColumns(columns, scan.root, scan.options)
            if (
                columns.names[1:]
                and columns.table.at_hand
                and any(map(paths.exist, paths.inputs()))
            ):
                found.append(table_files.table_at(*_place(scan.root, name)))
    splits = [one for one in found if split_in_path(PurePosixPath(one.path).name)]
    return [] if splits else found


def proposal_for(scan: Scan, files: Sequence[TableFile]) -> Proposal:
    """The first table decides the columns of all."""
    like = scan.like or Reading()
    names = [name for file in files for name in (file.path, file.labels) if name]
    splits = _are_splits(scan, names)
    named_splits = splits and any(split_in_path(PurePosixPath(name).name) for name in names)
    proposal = Proposal(
        Reading(form="tables", sheet=like.sheet, encodings=like.encodings, dialects=like.dialects),
        Evidence.PLAIN if named_splits or not scan.is_folder else Evidence.FAINT,
        f"the rows of {some(names, 3) or scan.path.name}",
        names,
        answer={"data_table": [literal(one.path) for one in files]},
    )
    try:
        files = _with_labels_beside(scan, files, like.known_table())
        tables = read_tables(scan, files, like.known_table())
        every = [PathColumns(Columns(one, like.roles), scan.root, scan.options) for one in tables]
        first = every[0]
        first.columns.withheld = _withheld(files, [one.columns for one in every])
        outlines = set_outlines_aside(first.columns)
        column = next(iter(first.inputs()), None) if scan.is_folder else None
        if column is not None and (named := _named_files(scan, first, column)):
            proposal.files = [*names, *named]
            proposal.evidence = _evidence(scan, first, column, named, splits=splits)
            proposal.segments = None if outlines or scan.task == "segment" else False
        roles, masked = choose_roles(first, scan.options, scan.kind, scan.task)
        proposal.segments = masked
        if masked:
            proposal.evidence = Evidence.STATED
        elif (
            column is None and tables[0].at_hand[_LEAST_ROWS:] and has_table_suffix(tables[0].path)
        ):
            proposal.evidence = Evidence.PLAIN
        start = replace(proposal.reading, tables=tuple(files))
        proposal.reading = reading_of(every, roles, start, like, masked)
    except TorchcapsError as error:
        proposal.doubt = error
    return proposal


def _withheld(files: Sequence[TableFile], tables: Sequence[Columns]) -> list[int]:
    """The columns of the first table that the last lacks, if that is of the test split."""
    first, last = tables[0], tables[-1]
    if files[-1].split != "test" or not (first.table.header and last.table.header):
        return []
    return [column for column, name in enumerate(first.names) if last.named(name) is None]


def _with_labels_beside(
    scan: Scan, files: Sequence[TableFile], known: KnownTable
) -> Sequence[TableFile]:
    """If a file beside each has a label for each row, and no column of its own claims to."""
    places = [_place(scan.root, file.path or scan.path.name) for file in files]
    if files[0].labels or not (beside := table_files.labels_beside(*places[0])):
        return files
    own, labels = (
        read_tables(scan, [TableFile("train", name)], known)[0] for name in (files[0].path, beside)
    )
    chosen = scan.options.label_column or (scan.like and scan.like.roles and scan.like.roles.labels)
    named = any(words.says(name, words.LABEL | words.CATEGORY | words.RATING) for name in own.names)
    if (Columns(own).present(chosen) if chosen else named) or not own.header:
        return files
    if len(labels.at_hand) != len(own.at_hand) or labels.names[-1] in own.names:
        return files
    return [
        replace(file, labels=table_files.labels_beside(*at))
        for file, at in zip(files, places, strict=True)
    ]


def _named_files(scan: Scan, paths: PathColumns, column: int) -> list[str]:
    """Those of a few rows, as paths below DATA."""
    if not (homes := paths.homes(column)):
        return []
    locate = Locator(scan.root, paths.columns.table.path, homes[0])
    files = (Path(locate(cell)[0]) for cell in paths.columns.sample(column))
    return [
        Path(relpath(one.parent.resolve(), scan.root.path), one.name).as_posix() for one in files
    ]


def _evidence(
    scan: Scan, paths: PathColumns, column: int, named: list[str], *, splits: bool
) -> Evidence:
    """A table outranks the folders of its files, unless those may well be the classes."""
    columns, cells = paths.columns, paths.columns.cells(column)
    if any(one.endswith("**") for one in paths.homes(column)[0]):  # Of cases, or of classes.
        if names_subjects(columns.names[column]) or all(map(names_case, cells)):
            return Evidence.NAMING
        repeats = any(one.repeats and one.distinct > 1 for one in columns.profiles.values())
        return Evidence.PLAIN if repeats else Evidence.FAINT
    if not splits and numbers_rows(cells) and 3 * len(cells) < len(scan.files):
        return Evidence.FAINT  # Its rows are numbered, and so are some of the files.
    folders = [
        tuple(one for one in name.split("/")[:-1] if not (split_in_path(one) or is_container(one)))
        for name in named
    ]
    names = {name for own in folders for name in own[-1:]}
    if len({*folders}) < 2 or are_parts(list(names)) or all(map(names_case, names)):
        return Evidence.NAMING
    profiles = {
        one: own for one, own in columns.profiles.items() if one != column and own.distinct > 1
    }
    labels = [one for one in profiles if columns.says(one, _TARGETS)]
    labels = [one for one in labels if not numbers_rows(columns.cells(one))]
    others = [one for one, own in profiles.items() if own.repeats and not columns.says(one, _SIZES)]

    def agrees(one: int) -> bool:
        cells = columns.sample(one)
        return len({*zip(cells, folders, strict=True)}) == len({*cells}) == len({*folders})

    if (labels or others) and not any(map(agrees, labels or others)):
        return Evidence.NAMING if labels else Evidence.PLAIN
    # It tells nothing new of the labels, but perhaps of the splits or the groups.
    splits |= any(
        holds_splits(columns, one) or names_subjects(columns.names[one]) for one in others
    )
    return Evidence.NAMING if splits and any(map(agrees, others)) else Evidence.FAINT
