"""From the INPUTs of `predict` and `explain` to encoded examples."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from torchcaps.data import DataOptions, Item
from torchcaps.data.messages import counted
from torchcaps.errors import TorchcapsError, warn
from torchcaps.inference.selection import given_options
from torchcaps.kinds import Preprocessing
from torchcaps.runs import Run

_Path = str | os.PathLike[str]


def read_inputs(
    run: Run,
    preprocessing: Preprocessing,
    paths: _Path | Iterable[_Path | Item],
    options: dict[str, Any],
) -> Iterator[tuple[Item, Any]]:
    """Each input in order, with its encoding or else its `error`. `options` are checked at once."""
    known = ["text_column", "input_column", "label_column", "label_separator", "sheet", "encoding"]
    given = given_options(options, known)
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    if given:
        paths = preprocessing.check_reading_options(paths, given)
    data_options = DataOptions(**given)
    items = (item for path in paths for item in _gather(run, preprocessing, path, data_options))
    return (_encode(preprocessing, item) for item in items)


def _gather(
    run: Run, preprocessing: Preprocessing, path: _Path | Item, options: DataOptions
) -> Iterator[Item]:
    if isinstance(path, Item):
        yield path
        return
    argument, blank, first = os.fspath(path), 0, 0
    try:
        for item in preprocessing.gather(argument, options, run.config.reading):
            if item.row and item.error is None and isinstance(item.raw, str) and not item.raw:
                blank, first = blank + 1, first or item.row
            yield item
    except TorchcapsError as error:
        yield Item(argument, error=str(error))
    if blank:
        warn(
            f"{argument} has {counted(blank, 'row')} without text, first data row {first}. "
            "The answer to an empty text means little."
        )


def _encode(preprocessing: Preprocessing, item: Item) -> tuple[Item, Any]:
    if item.error is not None:
        return item, None
    try:
        return item, preprocessing.encode(item.raw)
    except TorchcapsError as error:
        named = item.row is None and str(item.raw) in str(error)
        reason = str(error) if named else f"{item.place()}: {error}"
        return item._replace(error=reason), None
