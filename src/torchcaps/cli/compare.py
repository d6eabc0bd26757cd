"""`torchcaps compare`."""

import json
from pathlib import Path
from typing import Any

import click

from torchcaps.cli.messages import printable, say
from torchcaps.cli.options import data_options, training_options


@click.command()
@click.argument("data")
@click.option("--model", metavar="NAME", help="The capsule model. Default: as for train.")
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
    if result["page"]:
        say(f"The page is {result['page']}")
