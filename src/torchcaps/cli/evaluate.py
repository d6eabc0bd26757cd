"""`torchcaps evaluate`."""

import json
import unicodedata
from collections.abc import Mapping
from typing import Any

import click

from torchcaps.cli.messages import printable
from torchcaps.cli.options import data_options, device_option, threshold_option

_HEADLINE = {
    "accuracy": "accuracy {:.2%}",
    "exact_match": "exact match {:.2%}",
    "precision": "precision {:.4f}",
    "recall": "recall {:.4f}",
    "f1": "F1 {:.4f}",
    "macro_f1": "macro-F1 {:.4f}",
    "r2": "R² {:.4f}",
    "mae": "MAE {:.4g}",
    "rmse": "RMSE {:.4g}",
    "dice": "Dice {:.4f}",
}
_CELLS = {
    "support": "d",
    "missed": "d",
    "hd95": ".2f",
    "true_volume": ",.0f",
    "predicted_volume": ",.0f",
}


@click.command()
@click.argument("run")
@click.argument("data", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--split",
    type=click.Choice(["train", "validation", "test", "all"]),
    help="Default: test, or all of DATA if it has no test split.",
)
@click.option(
    "--per-example", metavar="FILE.csv", help="Write each example's truth and answer to a table."
)
@threshold_option
@device_option
@data_options
def evaluate(run: str, data: str | None, as_json: bool, device: str | None, **options: Any) -> None:
    """Measure a run on its test split, or on other labelled DATA.

    RUN is a folder that train wrote. DATA takes the same forms as for train.
    """
    from torchcaps.inference import load

    classifier = load(run, device=device)
    report = classifier.evaluate(data, **options)
    if as_json:
        click.echo(json.dumps(report))
        return
    click.echo(headline(report["split"], report))
    if "calibration_error" in report:
        judged = "mean over labels" if classifier.thresholds else "top label"
        click.echo(f"calibration error {report['calibration_error']:.4f} ({judged}, 15 bins)")
    if report.get("unit"):
        distance = "undefined" if report["hd95"] is None else f"{report['hd95']:.2f}"
        cubed = "mm³" if report["unit"] == "mm" else "pixels"
        click.echo(f"hd95 {distance} ({report['unit']}); volumes are means, in {cubed}")
    if "per_class" not in report:
        return
    click.echo()
    rates = sorted(next(iter(report["per_class"].values())), key=lambda name: name == "support")
    table = [["label", *rates]]
    for label, row in report["per_class"].items():
        cells = ["-" if row[x] is None else format(row[x], _CELLS.get(x, ".4f")) for x in rates]
        table.append([printable(label), *cells])
    widths = [2 + max(9, *map(len, column)) for column in [*zip(*table, strict=True)][1:]]
    width = max(_columns(label) for label, *_ in table)
    for label, *cells in table:
        padding = " " * (width - _columns(label))
        click.echo(label + padding + "".join(map(str.rjust, cells, widths)))
    if "coverage" in report:
        click.echo("\nmin. probability   answered   accuracy")
    for least, answered, accuracy in (row.values() for row in report.get("coverage", ())):
        shown = "-" if accuracy is None else f"{accuracy:.2%}"
        click.echo(f"{least:16.2f}{answered:11.1%}{shown:>11}")


def _columns(text: str) -> int:
    """The width in a terminal, where a Chinese character takes two columns."""
    visible = (one for one in text if not unicodedata.combining(one))
    return sum(2 if unicodedata.east_asian_width(one) in "WF" else 1 for one in visible)


def headline(split: str, figures: Mapping[str, Any]) -> str:
    """The main figures of a split, on one line."""
    from torchcaps.tasks.one_label import wilson_interval

    shown = [form.format(figures[key]) for key, form in _HEADLINE.items() if key in figures]
    count = figures["examples"]
    share = figures.get("accuracy", figures.get("exact_match"))
    if share is not None and split not in ("train", "validation"):  # Those chose the weights.
        shown[0] += " (95% interval {:.1%} to {:.1%})".format(*wilson_interval(share, count))
    if ends := figures.get("dice_interval", figures.get("r2_interval")):
        shown[0] += " (95% interval {:.3f} to {:.3f})".format(*ends)
    return f"{split}: {', '.join(shown)} ({count:,} {'example' if count == 1 else 'examples'})"
