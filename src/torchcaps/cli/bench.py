"""`torchcaps bench`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from torchcaps.bench import GROUPS, SLOW_GROUPS, run
from torchcaps.cli.options import device_option


@click.command()
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(GROUPS + SLOW_GROUPS),
    help="Run just this. May be repeated. compiled, accuracy and onnx run only when named.",
)
@click.option(
    "--rounds",
    type=click.IntRange(1),
    default=5,
    metavar="N",
    help="Timings of each side. Default: 5.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@device_option
def bench(only: tuple[str, ...], rounds: int, device: str | None, as_json: bool) -> None:
    """Measure torchcaps against plain PyTorch.

    It takes a few minutes and about 5 GB of memory. Leave the machine idle meanwhile.
    """
    report = run(only, rounds=rounds, device=device)
    click.echo(json.dumps(report) if as_json else "\n".join(describe(report)))


def describe(report: dict[str, Any]) -> Iterator[str]:
    """The report as lines for a terminal."""
    machine = report["machine"]
    hardware = machine.get("gpu") or "{cpu} ({simd}), {threads} threads".format(**machine)
    yield f"torchcaps {machine['torchcaps']}, torch {machine['torch']}, {hardware}"
    if speeds := report.get("speed"):
        width = max(map(len, speeds))
        allocators = next(iter(speeds.values()))
        titles = "".join(f"{name + ' allocator':>32}" for name in allocators)
        yield "\n" + " " * width + titles if len(allocators) > 1 else ""
        yield " " * width + f"{'rival ms':>13}{'ours ms':>10}{'ratio':>9}" * len(allocators)
        cell = "{yardstick_ms:13.2f}{torchcaps_ms:10.2f}{ratio:8.1f}x"
        for name, row in speeds.items():
            yield name.ljust(width) + "".join(cell.format(**times) for times in row.values())
    for key, title, form in (
        ("extra_memory_mb", "Extra peak memory, routing 128x1152x8 to 100x16", "{:.0f} MB"),
        ("type_conv_memory_mb", "Extra peak memory, TypeConvCaps2d", "{:.0f} MB"),
        ("relative_error", "Relative error against float64", "{:.1e}"),
        ("compile_wait_s", "Compile wait, by the state of the cache", "{:.1f} s"),
        ("startup_s", "Start to finish", "{:.2f} s"),
    ):
        if key in report:
            figures = ", ".join(
                f"{name} {form.format(value)}" for name, value in report[key].items()
            )
            yield f"\n{title}: {figures}"
    for data, models in report.get("time_to_accuracy", {}).items():
        yield ""
        for model, found in models.items():
            form = "{seconds:.0f} s to {accuracy:.1%} (wanted {level:.0%}), epochs {epochs}"
            yield f"{data}, {model}: {form.format(**found)}"
