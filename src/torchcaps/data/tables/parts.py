"""The tables of one data set, all read by the columns of the first."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torchcaps.data.dataset import DataOptions
from torchcaps.data.messages import quoted, some
from torchcaps.data.tables.columns import Columns
from torchcaps.data.tables.image_paths import path_column
from torchcaps.data.tables.pixels import pixel_columns
from torchcaps.data.tables.series import series_columns, series_labels
from torchcaps.data.tables.table import Table
from torchcaps.errors import TorchcapsError, logger, option, warn


class Part(NamedTuple):
    """One table, and the columns of its inputs and labels."""

    split: str
    columns: Columns
    inputs: list[int]
    labels: list[int]


def first_part(
    split: str, table: Table, options: DataOptions, hint: Mapping[str, Any]
) -> tuple[Part, dict[str, Any]]:
    """With the choices made, as in `Dataset.reading`."""
    columns = Columns(table)
    wanted = options.kind or hint.get("kind")
    pixels = None if options.text_column or wanted == "signal" else pixel_columns(columns, hint)
    unnamed = pixels and len(pixels) > 1 and table.names[pixels[-1]].isdecimal()
    if pixels and unnamed and not wanted:  # Bare numbers are pixels only if none is negative.
        negative = any("-" in row[one][:2] for _, row in table.at_hand[:20] for one in pixels)
        pixels, other = (None, "image") if negative else (pixels, "signal")
        logger.info(f"The rows of {table.path.name} could also be {option('kind', other)}.")
    paths = series = None
    if not pixels and not (series := series_columns(columns, options, hint)):
        paths = path_column(columns, options, hint)
    columns.unjudged = {*(pixels or series or ())}
    inputs = pixels or series or (columns.choose_text(options, hint) if paths is None else [paths])
    if not series:
        labels = columns.choose_labels(options, hint, inputs)
    elif not (labels := series_labels(columns, options, hint)):
        raise columns.ask("has no column that looks like labels", "label_column")
    noun = "signals" if series else "text" if paths is None and not pixels else "images"
    logger.info(
        f"{table.path.name}: {noun} from "
        f"{columns.describe(inputs)}, labels from {columns.describe(labels)}; "
        f"{option('text_column')} and {option('label_column')} override that."
    )
    # Columns that go by number here keep the names that they had before: they may be classes.
    inherited = not table.header and columns.hinted(hint, "label_columns") == labels
    names = hint["columns"] if inherited else table.names
    reading = {
        "header": table.header or (inherited and bool(hint.get("header"))),
        "sheet": table.sheet,
        "columns": list(names),
        "text_columns": [names[column] for column in inputs],
        "label_columns": [names[column] for column in labels],
        "paths": paths is not None,
        "pixels": bool(pixels),
        **({"series": True} if series else {}),
    }
    return Part(split, columns, inputs, labels), reading


def later_part(split: str, table: Table, reading: Mapping[str, Any], first: str) -> Part | None:
    """None for a test table without labels."""
    columns = Columns(table)
    keys = ("text_columns", "label_columns")
    if not reading["header"] and len(table.names) == len(reading["columns"]):
        inputs, labels = ([reading["columns"].index(name) for name in reading[k]] for k in keys)
    else:
        inputs, labels = (columns.hinted(reading, key, quiet=True) for key in keys)
    if reading["pixels"] and not inputs:
        inputs = pixel_columns(columns, reading) or []
    unlabelled = not any(any(map(str.strip, columns.cells(column))) for column in labels)
    if inputs and unlabelled and split == "test":
        warn(
            f"Ignoring {table.path.name}, which has no labels in a column "
            f"{_listed(reading['label_columns'])} as {first} has."
        )
        return None
    for found, key in zip((inputs, labels), keys, strict=True):
        if len(found) < len(reading[key]):
            raise TorchcapsError(
                f"{table.path} needs the column {_listed(reading[key])} of {first}, but has "
                f"{_listed(table.names)}. Give all splits the same columns."
            )
    return Part(split, columns, inputs, labels)


def other_columns(parts: Sequence[Part]) -> dict[str, list[str]]:
    """The cells of the columns beside the inputs that every table has, unless all are empty."""
    others = [
        {name: place for place, name in enumerate(part.columns.names) if place not in part.inputs}
        for part in parts
    ]
    columns = {
        name: [
            cell.strip()
            for part, places in zip(parts, others, strict=True)
            for cell in part.columns.cells(places[name])
        ]
        for name in others[0]
        if all(name in places for places in others)
    }
    return {name: cells for name, cells in columns.items() if any(cells)}


def _listed(names: Sequence[str]) -> str:
    return some([quoted(name) for name in names], 12)
