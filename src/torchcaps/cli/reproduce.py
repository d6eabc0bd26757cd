"""`torchcaps reproduce`."""

from typing import Any

import click

from torchcaps.cli.options import device_option


@click.command()
@click.argument("experiment", required=False)
@click.option(
    "--budget",
    type=click.Choice(["smoke", "cpu", "paper"]),
    default="cpu",
    help="smoke: seconds, on made-up data. cpu (default): up to two hours. paper: all of it.",
)
@click.option("--out", metavar="FOLDER", help="Default: results/<experiment>-<budget>.")
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="Default: the budget's.")
@click.option(
    "--only", multiple=True, metavar="NAME", help="Run just this row or data set. May be repeated."
)
@click.option(
    "--vectors",
    metavar="FILE",
    help="Word vectors, for the text experiments only. Default: the data folder's.",
)
@device_option
def reproduce(experiment: str | None, **options: Any) -> None:
    """Rerun an experiment of the papers, or list them.

    Running it again goes on from where it stopped.
    """
    from torchcaps import experiments

    if experiment is None:
        for listed in experiments.EXPERIMENTS.values():
            times = "; ".join(f"{name}: {budget.time}" for name, budget in listed.budgets.items())
            click.echo(f"{listed.name}\n    {listed.summary}\n    On two cores, {times}")
        return
    path = experiments.reproduce(experiments.find(experiment), **options)
    click.echo(f"{path.read_text(encoding='utf-8')}\nWritten to {path}")
