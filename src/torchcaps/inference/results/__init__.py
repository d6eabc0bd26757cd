"""The file of `predict --out`: the answers, beside all that a table held.

`destination` guards and replaces the file, and `formats` writes each answer beside its row.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing

from torchcaps.data import DataOptions, Item
from torchcaps.data.formats.table import is_table, stream_table
from torchcaps.data.messages import counted
from torchcaps.data.paths import as_path
from torchcaps.data.rows import Place
from torchcaps.errors import TorchcapsError, logger
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.results.destination import Destination
from torchcaps.inference.results.formats import CsvResults, JsonResults
from torchcaps.staging import writing


def write_results(
    answers: Iterable[tuple[Item, Prediction]],
    destination: Destination,
    names: list[str],
    options: DataOptions,
) -> Iterator[Prediction]:
    """Pass the answers on, and write the file once the last has been taken.

    Args:
        names: The headings of an answer's cells.
        options: How the tables among the inputs were read.
    """
    out, named = destination.path, destination.inputs
    rows = answered = 0
    with writing(out):
        results = CsvResults(destination, names) if destination.is_csv else JsonResults(destination)
        with closing(results):
            for item, prediction in answers:
                if isinstance(item.row, Place) and item.row == 1:  # It may be named on a pipe.
                    destination.protect_input(item.row.table.path)
                results.add(item.row, prediction)
                rows, answered = rows + 1, answered + (prediction.error is None)
                yield prediction
            if rows and not answered:
                raise TorchcapsError(f"No input got an answer, so {out} was not written.")
            if not rows and named and is_table(table := as_path(named[0], "INPUT")):
                known = destination.run.config.reading.known_table()
                results.begin(
                    stream_table(table, options, known),
                    named[0],
                )
            results.end()
            results.save()
    failed = f" and {counted(rows - answered, 'error')}" if rows > answered else ""
    logger.info("Wrote %s%s to %s.", counted(answered, "answer"), failed, out)
