"""`torchcaps predict`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from torchcaps.cli.messages import MISTAKE, printable, say
from torchcaps.cli.options import reading_options, threshold_option
from torchcaps.cli.piped import piped
from torchcaps.errors import TorchcapsError

if TYPE_CHECKING:
    from torchcaps.data import Item
    from torchcaps.inference import Prediction


@click.command()
@click.argument("run")
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option("--text", "texts", multiple=True, help="A text to classify. May be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@threshold_option
@click.option("--device", default="cpu", metavar="NAME", help="Default: cpu.")
@reading_options
def predict(
    run: str,
    inputs: tuple[str, ...],
    texts: tuple[str, ...],
    as_json: bool,
    device: str,
    **options: Any,
) -> None:
    """Classify images, texts, .txt files, rows of tables or arrays, or all that is in a folder.

    An INPUT of - reads lines from standard input: texts for a text run, otherwise paths. A file
    that cannot be read gets an error line, the rest go on, and the exit status is 2.
    """
    if not inputs and not texts:
        raise click.UsageError('Give an INPUT, or --text "...".')
    from torchcaps.data import Item
    from torchcaps.inference import load

    classifier = load(run, device=device)
    reads_text = classifier.preprocessing.lines_are_inputs
    if texts and not reads_text:
        raise TorchcapsError(
            f"--text is for text, but {run} takes {classifier.run.config.kind} input. Give files."
        )

    def expand() -> Iterator["str | Item"]:
        yield from (Item(text, text) for text in texts)
        for argument in inputs:
            if argument != "-":
                yield argument
            else:
                yield from piped(reads_text, options["encoding"])

    failed = False
    for prediction in classifier.predict_files(expand(), **options):
        if prediction.error is not None:
            failed = True
            say(f"Error: {prediction.error}")
        else:
            click.echo(_as_json(prediction) if as_json else _as_line(prediction))
    if failed:
        raise click.exceptions.Exit(MISTAKE)


def _as_json(prediction: "Prediction") -> str:
    keys = ("input", "row", "label", "labels", "scores", "probabilities")
    values = prediction._asdict()
    return json.dumps({key: values[key] for key in keys if values[key] is not None})


def _as_line(prediction: "Prediction") -> str:
    name = prediction.input if prediction.row is None else f"{prediction.input}:{prediction.row}"
    labels = (prediction.labels or []) if prediction.label is None else [prediction.label]
    scores = (f"{(prediction.scores or {})[label]:.4f}" for label in labels)
    return "\t".join(map(printable, (name, "|".join(labels), "|".join(scores))))
