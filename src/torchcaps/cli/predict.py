"""`torchcaps predict`."""

import codecs
import json
import os
import sys
from collections.abc import Iterator

import click

from torchcaps.cli.messages import MISTAKE, say


@click.command()
@click.argument("run")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("--device", default="cpu", metavar="NAME", help="Default: cpu.")
def predict(run: str, inputs: tuple[str, ...], as_json: bool, device: str) -> None:
    """Classify image files, or all that are in a folder.

    An INPUT of - reads paths from standard input, one a line. A file that cannot be read gets
    an error line, the rest go on, and the exit status is 2.
    """
    from torchcaps.inference import load

    failed = False
    for name, label, scores, error in load(run, device=device).predict_files(_expand(inputs)):
        if label is None or scores is None:
            failed = True
            say(f"Error: {error}")
        elif as_json:
            click.echo(json.dumps({"input": name, "label": label, "scores": scores}))
        else:
            click.echo(f"{click.format_filename(name)}\t{label}\t{scores[label]:.4f}")
    if failed:
        raise click.exceptions.Exit(MISTAKE)


def _expand(inputs: tuple[str, ...]) -> Iterator[str]:
    for argument in inputs:
        if argument == "-":
            # As bytes, because a file's name need not be valid text. Windows may add a BOM.
            for piece in sys.stdin.buffer:
                lines = piece.removeprefix(codecs.BOM_UTF8).splitlines()
                yield from (os.fsdecode(line.strip()) for line in lines if line.strip())
        else:
            yield argument
