"""`torchcaps inspect`."""

import json
from collections.abc import Mapping
from typing import Any

import click

from torchcaps.cli.messages import printable
from torchcaps.cli.options import layout_options, reading_options

_MOST_CLASSES = 30


@click.command()
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@reading_options
@layout_options
def inspect(data: str, as_json: bool, **options: Any) -> None:
    """Show what train would read from DATA, without training.

    The splits are those that DATA brings. train draws any that are missing.
    """
    from torchcaps.data.dataset import DataOptions
    from torchcaps.data.inspection import inspect_data

    found = inspect_data(data, DataOptions(**options))
    if as_json:
        click.echo(json.dumps(found))
        return
    lines = [
        f"examples  {found['examples']:,}, of the kind {found['kind']}, to {found['task']}",
        f"splits    {_counts(found['splits'])}",
        "values    from {:g} to {:g}".format(*found["range"])
        if "range" in found
        else f"classes   {len(found['classes']):,}, {found['labels_per_example']} per example: "
        + _counts(found["classes"]),
        "samples",
    ]
    for sample in found["samples"]:
        shown = " ".join(sample.get("text", "").split()) or "x".join(
            map(str, sample.get("shape", ()))
        )
        labels = ", ".join(sample["labels"]) or "no label"
        lines.append(f"  {sample['name']}  [{labels}]  {shown}".rstrip())
    lines += [line for one in found["warnings"] for line in f"warning: {one}".splitlines()]
    click.echo("\n".join(map(printable, lines)))


def _counts(counts: Mapping[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in counts.items()]
    more = f" and {len(shown) - _MOST_CLASSES:,} more" if len(shown) > _MOST_CLASSES else ""
    return ", ".join(shown[:_MOST_CLASSES]) + more
