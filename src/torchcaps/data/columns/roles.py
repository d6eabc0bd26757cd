"""The role of each column of a table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torchcaps.data.columns.features import check_features, number_columns
from torchcaps.data.columns.labels import label_columns
from torchcaps.data.columns.marks import group_column, is_id, split_column
from torchcaps.data.columns.paths import PathColumns
from torchcaps.data.columns.pixels import pixel_columns
from torchcaps.data.columns.table import Columns
from torchcaps.data.columns.text import text_columns
from torchcaps.data.formats import words
from torchcaps.data.options import DataOptions
from torchcaps.data.questions import unread_masks
from torchcaps.data.reading import Reading, Roles
from torchcaps.errors import logger, option

_RUNS = re.compile(r"\d+ \d+(?: \d+ \d+)+")
_POLYGON = re.compile(r"(?i)polygon|all_points_x|\[\s*\[\s*\d[\d\s.,\[\]]{12}")
_OUTLINES = words.DERIVED_IMAGE | {"rle", "encoded", "encodedpixels", "encoding", "points"}
_OUTLINES |= {"polygon", "polygons", "shape", "wkt", "geometry"}
_NOUNS = {"text": "text", "paths": "files", "pixels": "images", "numbers": "signals"}


def set_outlines_aside(columns: Columns) -> list[int]:
    """The columns of masks as run lengths or polygons, which are then no text and no label."""

    def holds_outlines(column: int) -> bool:
        head = (cell for _, row in columns.table.at_hand[:2000] for cell in row[column:][:1])
        cells = [cell for cell in head if len(cell) > 6][:20]
        named, starts = columns.says(column, _OUTLINES), [cell.split()[::2] for cell in cells]
        runs = all(map(_RUNS.fullmatch, map(str.strip, cells))) and (
            named
            or all(len({*one}) == len(one) > 4 and one == sorted(one, key=int) for one in starts)
        )
        return bool(cells) and (runs or (named and all(map(_POLYGON.search, cells))))

    found = list(filter(holds_outlines, range(min(len(columns.names), 40))))
    columns.unjudged.update(found)
    return found


def choose_roles(
    paths: PathColumns, options: DataOptions, kind: str | None, task: str | None
) -> tuple[Roles, bool]:
    """And whether the labels are masks. `kind` and `task` are those of the options or the run."""
    columns = paths.columns
    outlines = set_outlines_aside(columns)
    manifest = {"input", "split", "group"} <= {*map(columns.key, range(len(columns.names)))}
    if manifest and len(columns.names) == 3 and not options.label_column:
        raise columns.ask("has no column named label or mask", "label_column")
    if manifest and not (options.text_column or options.input_column):
        options = DataOptions(**{**options.given(), "input_column": "input"})
    inputs, numbers = _pixels(columns, options, kind), None
    holds: Any = "pixels"
    if not inputs:
        inputs, holds = paths.inputs(), "paths"
        if not inputs or not (options.input_column or options.text_column or columns.earlier):
            numbers = None if manifest else number_columns(columns, options, kind)
        if inputs and numbers:
            _check_files(columns, inputs, numbers.inputs)
            numbers = None
    if (
        outlines
        and task in (None, "segment")
        and {*columns.present(options.label_column or ())} <= {*outlines}
    ):
        raise unread_masks(
            f"{columns.table.path} has masks as run lengths or polygons in "
            f"{columns.describe(outlines)}"
        )
    masks = _mask_columns(paths, options, inputs, task) if holds == "paths" and inputs else []
    if numbers:
        inputs, holds, labels = numbers.inputs, numbers.holds, numbers.labels
        if not labels:
            ends = ({"label_column": columns.names[inputs[end]]} for end in (-1, 0))
            raise columns.ask("has no column that looks like labels", "label_column", "", [*ends])
        check_features(columns, options, numbers)
    else:
        if not inputs:
            inputs, holds = text_columns(columns, options), "text"
        columns.unjudged.update(inputs if holds == "pixels" else ())
        labels = masks or label_columns(columns, options, inputs)
    logger.info(
        f"{columns.table.path.name}: {_NOUNS.get(holds, holds)} from {columns.describe(inputs)}, "
        f"{'masks' if masks else 'labels'} from {columns.describe(labels)}; "
        f"{option('text_column' if holds == 'text' else 'input_column')} and "
        f"{option('label_column')} override that."
    )
    series = numbers.series if numbers else []
    taken = {*inputs, *labels}
    split = split_column(columns, options, taken, paths=holds == "paths" or manifest)
    group = group_column(columns, options, {*taken, *series} if len(series) == 1 else taken, labels)
    if manifest and options.group_column is None:
        group = next(
            (one for one in columns.present(["group"]) if columns.profile(one).filled), None
        )
    if split is None and holds == "paths" and options.split_column is None:
        split = inputs[0] if paths.lie_in_splits(inputs[0]) else None
    if split is not None:
        logger.info("Splits are from the column %r.", columns.names[split])
    # Columns that go by number here keep the names that they had before: they may be classes.
    earlier = columns.earlier
    inherited = (
        earlier if not columns.table.header and columns.recalled("labels") == labels else None
    )
    names = inherited.names if inherited else columns.names

    def named(found: Sequence[int | None]) -> Any:
        return tuple(None if column is None else names[column] for column in found)

    split_name, group_name, order = named([split, group, numbers and numbers.order])
    roles = Roles(
        names=tuple(names),
        header=inherited.header if inherited else columns.table.header,
        holds=holds,
        inputs=named(inputs),
        labels=named(labels),
        split=split_name,
        group=group_name,
        series=named(series),
        order=order,
        channels_last=earlier.channels_last if earlier else None,
        manifest=manifest,
    )
    return roles, bool(masks)


def roles_beside(columns: Columns, options: DataOptions, pictures: int) -> Roles:
    """Of a data frame that holds the pictures themselves."""
    labels, names = label_columns(columns, options, [pictures]), columns.names
    group = group_column(columns, options, labels, labels)
    return Roles(
        names=tuple(names),
        header=True,
        holds="pixels",
        inputs=(names[pictures],),
        labels=tuple(names[one] for one in labels),
        group=None if group is None else names[group],
    )


def reading_of(
    tables: Sequence[PathColumns], roles: Roles, start: Reading, like: Reading, masked: bool
) -> Reading:
    """`start` with the roles, the folders of the files, and as much of `like` as applies."""
    patterns: dict[str, dict[str, None]] = {"inputs": {}, "masks": {}}
    for flag, names in (("inputs", roles.inputs), ("masks", roles.labels if masked else ())):
        for paths in tables if roles.holds == "paths" else ():
            for column in paths.columns.placed(roles, names):
                patterns[flag] |= dict.fromkeys(paths.patterns(column, flag))
    coding = like.label_coding
    if coding and like.roles and not {*roles.labels} <= {*like.roles.labels}:
        coding = replace(coding, per_column=False)
    return replace(
        start,
        roles=roles,
        inputs=tuple(patterns["inputs"]),
        masks=tuple(patterns["masks"]),
        label_coding=coding,
        task="segment" if masked else None,
    )


def _pixels(columns: Columns, options: DataOptions, kind: str | None) -> list[int]:
    found = (
        [] if options.text_column or kind not in (None, "image") else pixel_columns(columns) or []
    )
    if options.input_column:
        given = columns.find(options.input_column, "input_column")
        return (
            given
            if given == found
            or (kind == "image" and len(given) > 8 and {*given} <= {*columns.numeric})
            else []
        )
    if len(found) > 1 and columns.names[found[-1]].isdecimal() and not kind:
        # Bare numbers are pixels only if none is negative.
        negative = any(
            "-" in row[one][:2] for _, row in columns.table.at_hand[:20] for one in found
        )
        other = option("kind", "image" if negative else "signal")
        logger.info(f"The rows of {columns.table.path.name} could also be {other}.")
        return [] if negative else found
    return found


def _check_files(columns: Columns, files: list[int], features: list[int]) -> None:
    """Raise if a table that names files has enough measurements to be the inputs themselves."""
    if sum(len({*columns.cells(one)}) > 2 for one in features if one in columns.numeric) >= 3:
        names = [[columns.names[column] for column in one] for one in (files, features)]
        raise columns.ask(
            f"names files in {columns.describe(files)}, and has numbers that could be the inputs",
            "input_column",
            choices=[{"input_column": names[0]}, {"input_column": ",".join(names[1])}],
        )


def _mask_columns(
    paths: PathColumns, options: DataOptions, inputs: list[int], task: str | None
) -> list[int]:
    """Masks yield to a column that is named for labels."""
    columns = paths.columns
    if task not in (None, "segment"):
        return []
    if options.label_column:
        given = columns.find(options.label_column, "label_column")
        return given if task or all(columns.profile(one).kind == "file" for one in given) else []
    free = [column for column in columns.worded if column not in inputs]
    found = (task and columns.recalled("labels")) or list(filter(paths.holds_masks, free))
    others = [column for column in range(len(columns.names)) if column not in (*inputs, *found)]
    if not task and any(columns.key(column) in words.LABEL for column in others):
        return []
    if len(found) > 1 and not columns.earlier:
        names = [columns.names[column] for column in found]
        raise columns.ask(
            f"has several columns that could be the masks, {columns.describe(found)}",
            "label_column",
            ", or several to unite them",
            [{"label_column": one} for one in (*names, names)],
        )
    return found


def unused_columns(columns: Columns, roles: Roles) -> dict[str, str]:
    """Each with the reason."""
    used = {*roles.inputs, *roles.labels, *roles.series, roles.split, roles.group, roles.order}
    used |= {"group", "kind", "task", "window"} if roles.manifest else set()

    label = roles.names.index(roles.labels[0])

    def reason(column: int) -> str:
        if columns.is_blank(column):
            return "an empty column"
        if is_id(columns, column):
            return "a column of ids"
        if (
            roles.holds == "features"
            and column in columns.worded
            and columns.go_together(column, label)
        ):
            return "a column that spells the label in another way"
        if roles.holds == "numbers" and column not in columns.numeric:
            return "a column of words, and a signal has only numbers"
        if roles.holds == "features" and column not in columns.numeric:
            return "a column of dates, or of words that hardly repeat"
        return "a column that is neither input nor label"

    return {name: reason(column) for column, name in enumerate(roles.names) if name not in used}
