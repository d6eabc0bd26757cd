"""`torchcaps audit`."""

import json
from typing import Any

import click

from torchcaps.cli.messages import printable, say
from torchcaps.cli.options import device_option, group_options, layout_options, reading_options

_SHOWN = 20
_KEYS = ("name", "index", "label", "suggested", "doubt")


@click.command(short_help="Find labels that are probably wrong.")
@click.argument("data")
@click.option("--out", metavar="FILE.csv", help="Write all examples to a table, the worst first.")
@click.option("--json", "as_json", is_flag=True, help="Print them all as one JSON list.")
@click.option(
    "--backbone", metavar="ID", help="Judge by this pretrained encoder, or auto. Photos need one."
)
@click.option("--image-size", metavar="N|HxW", help="Resize images to this many pixels.")
@click.option("--seed", type=int, default=0, metavar="N", help="Draws the folds. Default: 0.")
@device_option
@reading_options
@layout_options
@group_options
def audit(data: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Rank the examples of DATA by how likely their label is to be wrong.

    Each is answered by a quick model that was fitted without it. DATA takes the same forms as for
    train, and is not changed.
    """
    from torchcaps.inference.results.per_example import checked_path, write_table
    from torchcaps.tasks.classification import DOUBTFUL
    from torchcaps.training.audit import audit as audited

    path = None if out is None else checked_path(out, data, "audit", "out")
    rows = audited(data, **options)
    if path:
        write_table(path, {key: [_cell(row[key]) for row in rows] for key in _KEYS}, "audit", "out")
        say(f"Wrote {len(rows):,} examples to {path}.")
    if as_json:
        click.echo(json.dumps(rows))
        return
    doubted = [row for row in rows if row["doubt"] >= DOUBTFUL]
    click.echo("doubt\tname\tlabel\tsuggested")
    for row in doubted[:_SHOWN]:
        cells = [_cell(row[key]) for key in ("name", "label", "suggested")]
        shown = [one if isinstance(one, str) else f"{one:.6g}" for one in cells]
        click.echo("\t".join([f"{row['doubt']:.4f}", *map(printable, shown)]))
    rest = "" if path else " --out FILE.csv lists them all."
    say(f"{len(doubted):,} of {len(rows):,} examples have a doubt of {DOUBTFUL} or more.{rest}")


def _cell(value: Any) -> Any:
    return "|".join(value) if isinstance(value, list) else value
