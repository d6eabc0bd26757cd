"""`torchcaps train`."""

import os
import shlex
import subprocess
from time import monotonic
from typing import Any

import click

from torchcaps.cli.evaluate import headline
from torchcaps.cli.imports import import_flags
from torchcaps.cli.messages import say
from torchcaps.cli.options import data_options, training_options


@click.command()
@click.argument("data")
@click.option(
    "--model",
    metavar="NAME",
    help="For images: mff-capsnet (default), capsnet, efficient-capsnet, matrix-capsnet, cnn. "
    "For text: capsule-b (default), capsule-a, text-cnn, lstm, bilstm. "
    "With --backbone: capsule-head.",
)
@click.option("--out", metavar="RUN", help="The run folder. Default: runs/<name of DATA>.")
@click.option("--epochs", type=int, metavar="N", help="Default: the recipe's.")
@click.option("--minutes", type=float, metavar="X", help="Fit the whole run into this time.")
@click.option("--seed", type=int, metavar="N", help="Default: 0.")
@click.option(
    "--init", metavar="RUN", help="Start from this run's weights; with other classes, all that fit."
)
@click.option("--resume", is_flag=True, help="Go on with the run in --out, with its options.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
@training_options
@data_options
def train(data: str, **options: Any) -> None:
    """Train a classifier and save it in a run folder.

    DATA is a folder per class of images or .txt files; a table of labels with texts or image paths
    (CSV, TSV, xlsx, JSON Lines, fastText); .npz, .npy or idx arrays; or a name such as digits,
    mnist, cifar10 or trec.
    """
    started = monotonic()
    from torchcaps.training import TrainOptions, run_training

    outcome = run_training(data, TrainOptions.from_keywords(options), started=started)
    if not outcome.leads:
        return
    state = outcome.state
    click.echo(f"{outcome.classifier.run.path}: kept epoch {state.best_epoch} of {state.epoch}")
    for split, figures in outcome.figures.items():
        click.echo(headline(split, figures))
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    command = ["torchcaps", "explain", str(outcome.classifier.run.path), *import_flags()]
    say(f"To see what it learned: {join(command)}")
