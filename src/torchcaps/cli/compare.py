"""`torchcaps compare`."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

import click

from torchcaps.cli.messages import printable, say
from torchcaps.cli.options import data_options, training_options
from torchcaps.cli.train import train


def _parse_variants(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Each 'NAME: FLAGS' as the keywords of `train`."""
    variants: dict[str, Any] = {}
    for text in texts:
        if not (match := re.fullmatch(r"\s*(\S.*?)\s*:\s*(-.*)?", text, re.DOTALL)):
            raise click.BadParameter(
                f"expected 'NAME: FLAGS', such as 'one: --set iterations=1'; got {text!r}."
            )
        if match[1] in variants:
            raise click.BadParameter(f"two variants are called {match[1]!r}.")
        flags = (match[2] or "").replace("\\", "\\\\") if os.name == "nt" else match[2] or ""
        try:
            given = train.make_context("train", ["DATA", *shlex.split(flags)]).params
        except (click.UsageError, ValueError) as error:
            problem = error.format_message() if isinstance(error, click.UsageError) else error
            raise click.BadParameter(f"in {match[1]!r}: {problem}") from error
        del given["data"]
        if given.pop("modules", None):
            raise click.BadParameter(f"in {match[1]!r}: give --import outside the variants.")
        variants[match[1]] = {
            key: one for key, one in given.items() if one is not False and one != ()
        }
    return variants or None


@click.command()
@click.argument("data")
@click.option("--model", metavar="NAME", help="The capsule model. Default: as for train.")
@click.option(
    "--variant",
    "variants",
    multiple=True,
    metavar="'NAME: FLAGS'",
    callback=_parse_variants,
    help="Compare variants instead, each with its own flags of train, and each with the first. "
    "Repeat it.",
)
@click.option(
    "--table", metavar="FILE", help="Write each model's mean and deviation as .csv, .md or .tex."
)
@click.option("--folds", type=int, metavar="K", help="Cross-validate, testing every example.")
@click.option("--seeds", type=int, metavar="N", help="Trainings of each network. Default: 5.")
@click.option("--seed", type=int, metavar="N", help="The first of them. Default: 0.")
@click.option(
    "--minutes", type=float, metavar="X", help="For each training. Default: fitted to the data."
)
@click.option("--epochs", type=int, metavar="N", help="Equal epochs, in place of equal time.")
@click.option("--out", metavar="FILE.html", help="Default: compare-<name of DATA>.html.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@training_options
@data_options
def compare(data: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Find out which model to use on DATA, and whether capsules help.

    On the same splits and for the same time, it trains a capsule model, that model with uniform
    couplings, and the ordinary baselines, and recommends one by accuracy, speed and size.
    --set, --recipe, --lr and --routing leave the baselines alone, but --recipe best gives each
    model its own best.

    Each finished training is kept, so the same command goes on after an interruption.
    """
    from torchcaps.comparison import compare
    from torchcaps.data import source_name
    from torchcaps.report.comparison import as_text

    page = f"compare-{source_name(data)}.html" if out is None else out
    result = compare(data, out=page, **options)
    name = printable(Path(result["data"]).name)
    advice = {key: printable(text) for key, text in result["recommendation"].items()}
    shown = result | {"recommendation": advice}
    click.echo(json.dumps(result) if as_json else as_text(shown, name))
    for written in ("table", "page"):
        if result[written]:
            say(f"The {written} is {result[written]}")
