"""`torchcaps explain`."""

import sys
from typing import Any

import click

from torchcaps.cli.messages import MISTAKE, printable, say
from torchcaps.cli.options import device_option, inputs_argument, reading_options


@click.command(short_help="Write a page that shows why a run answers as it does.")
@click.argument("run")
@inputs_argument
@click.option("--text", "texts", multiple=True, help="A text to explain. May be repeated.")
@click.option("--out", metavar="FILE.html", help="Default: explain.html in the run folder.")
@click.option("--data", metavar="DATA", help="Labelled data to measure on. Default: the run's own.")
@click.option(
    "--max-examples", type=int, metavar="N", help="Measure on at most so many. Default: 10000."
)
@click.option(
    "--importance-seconds",
    type=float,
    metavar="X",
    help="Time for finding what speaks for each answer. Default: 10.",
)
@device_option
@reading_options
def explain(
    run: str, inputs: tuple[str, ...], texts: tuple[str, ...], device: str | None, **options: Any
) -> None:
    """Write one HTML page that shows why a run answers as it does, and where it fails.

    INPUTs are as for predict, and the first 24 are shown. Without any, typical examples of the
    run's data are. An INPUT that cannot be read gets an error line, the rest go on, and the exit
    status is 2. The options on labels apply to --data, and without INPUTs so do the others on
    tables.
    """
    from torchcaps.explain import write_page
    from torchcaps.inference import load

    classifier = load(run, device=device)
    lines = classifier.preprocessing.read_lines(sys.stdin.buffer, options["encoding"])
    given = [one for argument in inputs for one in (lines if argument == "-" else [argument])]
    chosen = {name: value for name, value in options.items() if value is not None}
    page = write_page(classifier, given, texts=texts, **chosen)
    for error in page.errors:
        say(f"Error: {error}")
    click.echo(printable(str(page.path)))
    if page.errors:
        raise click.exceptions.Exit(MISTAKE)
