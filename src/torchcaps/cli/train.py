"""`torchcaps train`."""

import os
import shlex
import subprocess
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from torchcaps.cli.evaluate import headline
from torchcaps.cli.imports import import_flags
from torchcaps.cli.messages import say
from torchcaps.cli.options import data_options, training_options
from torchcaps.errors import option

if TYPE_CHECKING:
    from torchcaps.training import Outcome


@click.command()
@click.argument("data")
@click.option(
    "--model",
    metavar="NAME",
    help="For images: mff-capsnet (default), capsnet, efficient-capsnet, matrix-capsnet, "
    "deepcaps, cnn. For signals and volumes: mff-capsnet (default), cnn. For masks: ucaps "
    "(default), segcaps, unet. For features: feature-capsnet (default). "
    "For text: ngram-capsnet (default), capsule-b, capsule-a, text-cnn, lstm, bilstm. "
    "With --backbone: capsule-head (default), linear-head.",
)
@click.option("--out", metavar="RUN", help="The run folder. Default: runs/<name of DATA>.")
@click.option("--epochs", type=int, metavar="N", help="Default: the recipe's.")
@click.option("--minutes", type=float, metavar="X", help="Fit the whole run into this time.")
@click.option("--seed", type=int, metavar="N", help="Default: 0.")
@click.option(
    "--init", metavar="RUN", help="Start from this run's weights; with other classes, all that fit."
)
@click.option("--forget", is_flag=True, help="With --init: drop the classes that DATA lacks.")
@click.option("--resume", is_flag=True, help="Go on with the run in --out, with its options.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
@training_options
@data_options
def train(data: str, **options: Any) -> None:
    """Train a model and save it in a run folder.

    DATA is a folder per class of images, .txt files, recordings or scans; images/ beside masks/; a
    table of labels or numbers with texts, paths or signals (CSV, TSV, xlsx, JSON Lines, fastText,
    .ts); .npz, .npy or idx arrays; or a name such as digits, mnist, cifar10 or trec.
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
    # A budget in minutes covers the whole command.
    if "test" in outcome.figures and not outcome.plan.settings.minutes:
        _hold_against_baseline(data, outcome)
    say(f"To see what it learned: {_command('explain', str(outcome.classifier.run.path))}")


def _hold_against_baseline(data: str, outcome: "Outcome") -> None:
    from torchcaps.comparison.baseline import quick_baseline
    from torchcaps.report.comparison import METRICS
    from torchcaps.runs import RunWriter

    plan = outcome.plan
    if not len(plan.split["test"]):
        return
    device = next(outcome.classifier.model.parameters()).device
    store = plan.kind.baseline_store(plan.fitted, plan.store, device)
    baseline = quick_baseline(plan.dataset, plan.split, store, plan.kind.rival)
    if baseline is None:
        return
    say(headline(f"baseline, {baseline.name}", baseline.figures))
    with RunWriter(outcome.classifier.run.path) as writer:
        writer.record_baseline(baseline.name, baseline.figures, outcome.figures["test"])
    metric = "macro_f1" if "macro_f1" in baseline.figures else plan.criterion
    behind = baseline.figures[metric] - outcome.figures["test"][metric]
    if behind >= 0.0005:
        say(
            f"The baseline is ahead by {100 * behind:.1f} points of {METRICS[metric]} on these "
            f"test examples. Try next: {_next_command(data, outcome)}"
        )


def _next_command(data: str, outcome: "Outcome") -> str:
    """The default model, a pretrained encoder, or fine-tuning; after all of those, `compare`."""
    plan = outcome.plan
    config, backbone = plan.config, plan.settings.backbone
    given = {name: value for name, value in config.data_options.items() if value is not None}
    if seed := config.seed if plan.settings.split_seed is None else plan.settings.split_seed:
        given["split_seed"] = seed
    again = ["train", data, "--out", f"{outcome.classifier.run.path}-2"]
    if backbone and not config.arguments["finetune"]:
        words = [*again, "--backbone", backbone, "--finetune"]
    elif config.model != plan.kind.default_model:
        words = again
    elif not backbone and (suggested := plan.kind.suggested_backbone(plan.dataset)):
        words = [*again, "--backbone", suggested]
    else:
        words = ["compare", data, *(["--backbone", backbone] if backbone else [])]
    for name, value in given.items():
        for one in value if isinstance(value, list) else [value]:
            words += [option(name), str(one)]
    return _command(*words)


def _command(*words: str) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["torchcaps", *words, *import_flags()])
