"""`torchcaps evaluate`."""

import json
from collections.abc import Mapping
from typing import Any

import click

from torchcaps.cli.allocator import tune_allocator
from torchcaps.cli.options import data_options, device_option

_RATES = ("precision", "recall", "f1", "auroc")


@click.command()
@click.argument("run")
@click.argument("data", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--split",
    type=click.Choice(["train", "validation", "test", "all"]),
    help="Default: test, or all of DATA if it has no test split.",
)
@device_option
@data_options
def evaluate(run: str, data: str | None, as_json: bool, device: str | None, **options: Any) -> None:
    """Measure a run on its test split, or on other labelled DATA."""
    tune_allocator()
    from torchcaps.inference import load

    report = load(run, device=device).evaluate(data, **options)
    if as_json:
        click.echo(json.dumps(report))
        return
    click.echo(headline(report["split"], report) + "\n")
    width = max(len(label) for label in ["label", *report["per_class"]])
    click.echo("label".ljust(width) + "".join(f"{name:>11}" for name in (*_RATES, "support")))
    for label, row in report["per_class"].items():
        cells = ["-" if row[name] is None else f"{row[name]:.4f}" for name in _RATES]
        click.echo(label.ljust(width) + "".join(f"{cell:>11}" for cell in (*cells, row["support"])))


def headline(split: str, figures: Mapping[str, Any]) -> str:
    """The main figures of a split, on one line."""
    return (
        f"{split}: accuracy {figures['accuracy']:.2%}, macro-F1 {figures['macro_f1']:.4f} "
        f"({figures['examples']:,} examples)"
    )
