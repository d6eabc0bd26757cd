"""`torchcaps inspect`."""

import csv
import json
import shlex
from collections.abc import Mapping
from typing import Any

import click

from torchcaps.cli.messages import printable
from torchcaps.cli.options import group_options, layout_options, reading_options

_MOST_CLASSES, _MOST_UNUSED, _LONGEST_FLAGS = 30, 10, 600


@click.command()
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--manifest",
    metavar="FILE.csv",
    help="Write a row for each example: its input, label or mask, split and group. train reads it.",
)
@reading_options
@layout_options
@group_options
def inspect(data: str, as_json: bool, manifest: str | None, **options: Any) -> None:
    """Show what train would read from DATA, without training.

    The splits are those that DATA brings. train draws any that are missing.
    """
    from torchcaps.data.inspection import inspect_data
    from torchcaps.data.messages import some
    from torchcaps.data.options import DataOptions

    found, listed = inspect_data(data, checked := DataOptions(**options))
    if manifest is not None:
        _write_manifest(listed, checked, manifest)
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
    ]
    if len(by_split := found["classes_by_split"]) > 1:
        lines += [f"  {split}: {_counts(counts)}" for split, counts in by_split.items()]
    if found["channels"][1:]:
        lines.append(f"channels  {some(found['channels'], _MOST_CLASSES)}")
    if found["groups"]:
        lines.append(f"groups    {found['groups']:,}, each of which stays in one split")
    flags = shlex.join(found["flags"])
    lines.append(f"flags     {flags if len(flags) < _LONGEST_FLAGS else 'many; see --json'}")
    unused = [f"  {one['name']}: {one['reason']}" for one in found["unused"]]
    more = [f"  and {len(unused) - _MOST_UNUSED:,} more"] * (len(unused) > _MOST_UNUSED)
    lines += [*["unused"] * bool(unused), *unused[:_MOST_UNUSED], *more, "samples"]
    for sample in found["samples"]:
        shown = " ".join(sample.get("text", "").split()) or "x".join(
            map(str, sample.get("shape", ()))
        )
        labels = ", ".join(sample["labels"]) or "no label"
        lines.append(f"  {sample['name']}  [{labels}]  {shown}".rstrip())
    lines += [line for one in found["warnings"] for line in f"warning: {one}".splitlines()]
    click.echo("\n".join(map(printable, lines)))


def _write_manifest(listed: Any, options: Any, name: str) -> None:
    from torchcaps.data.manifest import Manifest
    from torchcaps.data.paths import as_path
    from torchcaps.report import spreadsheet
    from torchcaps.staging import replacing

    path = as_path(name, "--manifest")
    if path.suffix.lower() != ".csv":
        raise click.BadParameter("it must end in .csv.", param_hint="--manifest")
    manifest = Manifest(listed, options, path)
    with replacing(path, "inspect", flag="manifest") as scratch:
        for place, content in manifest.files():
            with replacing(path.parent / place, "inspect", flag="manifest") as file:
                file.write_bytes(content)
        with scratch.open(
            "w", encoding=spreadsheet.ENCODING, errors="backslashreplace", newline=""
        ) as table:
            csv.writer(table).writerows(map(spreadsheet.inert, row) for row in manifest.rows())


def _counts(counts: Mapping[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in counts.items()]
    more = f" and {len(shown) - _MOST_CLASSES:,} more" if len(shown) > _MOST_CLASSES else ""
    return ", ".join(shown[:_MOST_CLASSES]) + more
