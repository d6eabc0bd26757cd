"""`torchcaps predict`."""

import json
import select
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from torchcaps.cli.messages import MISTAKE, printable, say
from torchcaps.cli.options import inputs_argument, reading_options, threshold_option
from torchcaps.cli.process import first_imports

if TYPE_CHECKING:
    from torchcaps.data import Item


@click.command(short_help="Give a run's answers for new inputs.")
@click.argument("run")
@inputs_argument
@click.option("--text", "texts", multiple=True, help="A text to classify. May be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("--top-k", type=int, metavar="N", help="Give the N likeliest labels.")
@click.option(
    "--out",
    metavar="PATH",
    help="Write the answers to this .csv or .jsonl file, beside all columns of a table. To "
    "segment, the folder for the masks.",
)
@click.option(
    "--min-probability",
    type=float,
    metavar="P",
    help="Answer (unsure), or null in JSON, where the label is less probable. See evaluate.",
)
@click.option(
    "--min-familiarity",
    type=float,
    metavar="X",
    help="Do the same for an input unlike the training data. 0.05 withholds about 5 % of the "
    "inputs that are like it.",
)
@threshold_option
@click.option("--device", default="cpu", metavar="NAME", help="Default: cpu.")
@reading_options
def predict(
    run: str,
    inputs: tuple[str, ...],
    texts: tuple[str, ...],
    as_json: bool,
    out: str | None,
    device: str,
    **options: Any,
) -> None:
    """Answer for images, texts, recordings, scans, rows of tables or arrays, or a folder of them.

    An INPUT of - reads lines from standard input: texts for a text run, otherwise paths. A file
    that cannot be read gets an error line, the rest go on, and the exit status is 2.
    """
    if not inputs and not texts:
        raise click.UsageError('Give an INPUT, or --text "...".')
    with first_imports():
        from tqdm import tqdm

        from torchcaps.inference import load
        from torchcaps.inference.chunks import PAUSE
        from torchcaps.inference.predictions import as_cells, as_object

        classifier = load(run, device=device)
    given = classifier.preprocessing.text_items(texts)

    def expand() -> Iterator["str | Item"]:
        yield from given
        for argument in inputs:
            if argument != "-":
                yield argument
                continue
            for line in classifier.preprocessing.read_lines(sys.stdin.buffer, options["encoding"]):
                yield line
                if out is None and not _has_more():  # The sender may be waiting for the answers.
                    yield PAUSE

    if out is None:
        predictions = classifier.predict_files(expand(), **options)
    else:
        predictions = classifier.save_predictions(expand(), out, named=inputs, **options)
    printing, failed = as_json or out is None, False
    for prediction in tqdm(predictions, unit="ex", leave=False, delay=1, disable=printing or None):
        if prediction.error is not None:
            failed = True
            say(f"Error: {prediction.error}")
        elif as_json:
            click.echo(json.dumps(as_object(prediction)))
        elif printing:
            name = prediction.input + ("" if prediction.row is None else f":{prediction.row}")
            click.echo("\t".join(map(printable, [name, *as_cells(prediction)])))
    if failed:
        raise click.exceptions.Exit(MISTAKE)


def _has_more() -> bool:
    try:
        return bool(select.select([sys.stdin], [], [], 0)[0])
    except (OSError, ValueError):  # Windows can only ask this of sockets.
        return not sys.stdin.isatty()
