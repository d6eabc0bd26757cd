"""The file of `predict --out`: the answers, beside all that a table held.

`destination` guards and replaces the file, and `formats` writes each answer beside its row.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from torchcaps.data import DataOptions, Item
from torchcaps.data.messages import counted
from torchcaps.data.paths import as_path
from torchcaps.data.tables.inputs import Place
from torchcaps.data.tables.table import is_table, stream_table
from torchcaps.errors import TorchcapsError, logger
from torchcaps.inference.classifier import Classifier
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.results.destination import Destination
from torchcaps.inference.results.formats import CsvResults, JsonResults
from torchcaps.staging import writing


def save_predictions(
    classifier: Classifier,
    inputs: Iterable[str | Item],
    out: str | os.PathLike[str],
    *,
    named: Sequence[str] = (),
    threshold: float | None = None,
    top_k: int | None = None,
    min_probability: float | None = None,
    **options: Any,
) -> Iterator[Prediction]:
    """`Classifier.predict_files`, whose answers replace `out` once the last has been taken.

    Args:
        named: The paths among `inputs` that are known beforehand.
    """
    destination = Destination(out, classifier.run)
    for path in named:
        destination.protect_input(path)
    answers = classifier._answer_files(inputs, threshold, top_k, min_probability, options)
    names = classifier._task(threshold).result_columns(min(top_k or 0, len(classifier.labels)))
    rows = answered = 0
    with writing(destination.path):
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
                reading = classifier.run.config.reading
                results.begin(stream_table(table, DataOptions(**options), reading), named[0])
            results.end()
            results.save()
    failed = f" and {counted(rows - answered, 'error')}" if rows > answered else ""
    logger.info("Wrote %s%s to %s.", counted(answered, "answer"), failed, out)
