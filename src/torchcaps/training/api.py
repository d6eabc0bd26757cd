"""From data and options to a finished run."""

import logging
import os
import warnings
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import torch

from torchcaps.data import Dataset, read_dataset, source_name
from torchcaps.errors import TorchcapsError, TorchcapsWarning
from torchcaps.inference import Classifier
from torchcaps.inference.device import choose_device
from torchcaps.models import Model
from torchcaps.runs import Checkpoint, Run, RunWriter, TrainingState
from torchcaps.training.initial import initial_model
from torchcaps.training.loop import Trainer
from torchcaps.training.options import TrainOptions
from torchcaps.training.plan import Plan, Settings, plan_run
from torchcaps.training.process import borrowed_rng, flushed_denormals, seed_step
from torchcaps.training.resume import plan_resumption, with_initial_vectors

logger = logging.getLogger("torchcaps")


class Outcome(NamedTuple):
    """A finished run.

    Attributes:
        figures: Those of the kept epoch, by split.
    """

    classifier: Classifier
    state: TrainingState
    figures: dict[str, dict[str, float]]


def train(data: str | os.PathLike[str] | Dataset, **options: Any) -> Classifier:
    """Train a classifier and save it in a run folder.

    Args:
        data: A path, the name of a data set such as `digits`, or a `Dataset` already read.
        **options: The options of `torchcaps train` as keywords, such as `out`, `epochs` and
            `batch_size`. `set` is a dict of model arguments; `progress=False` hides the bar.

    Returns:
        The classifier of the epoch that did best on the validation split.
    """
    return run_training(data, TrainOptions.from_keywords(options)).classifier


def run_training(
    data: str | os.PathLike[str] | Dataset, options: TrainOptions, *, started: float | None = None
) -> Outcome:
    """`train`, with its figures. `--minutes` counts from `started`, a `time.monotonic`."""
    started = monotonic() if started is None else started
    device = choose_device(options.device)
    name = source_name(data.source if isinstance(data, Dataset) else data)
    with RunWriter(options.out or Path("runs", name)) as writer:
        resuming = options.resume and writer.holds_run()
        checkpoint = None
        if resuming:
            run = Run(writer.path)
            plan, checkpoint = plan_resumption(run, data, options), run.checkpoint()
            if checkpoint and checkpoint.state.finished:
                return _already_finished(run, writer, checkpoint, device)
            if not checkpoint:
                plan = with_initial_vectors(plan)
        else:
            writer.check_vacant(overwrite=options.overwrite)
            dataset = data if isinstance(data, Dataset) else read_dataset(data, options.data)
            plan = plan_run(dataset, options)

        with flushed_denormals(), borrowed_rng(device), torch.enable_grad():
            if checkpoint:
                model = run.model(checkpoint.weights)
            else:
                seed_step(plan.config.seed, 0, device)
                model = initial_model(plan)
            if not resuming:
                files = plan.preprocessing.files()
                writer.start(plan.config, plan.split, files, overwrite=options.overwrite)
                if options.resume:
                    _warn(f"{writer.path} held no run, so one begins with the options given now.")
            _describe(plan, model, writer.path, device)
            if options.resume:
                step = checkpoint.state.step if checkpoint else 0
                logger.info("resuming %s from step %d", writer.path, step)
            trainer = Trainer(plan, model.to(device), writer, checkpoint, started=started)
            del checkpoint
            trainer.run(show_progress=options.progress)
        state = trainer.state
        if Settings.of(plan.config).minutes and state.step < 10:
            _warn(f"The time ran out at step {state.step}, too soon to learn. Give more --minutes.")
        return Outcome(Classifier(Run(writer.path), model, state.thresholds), state, state.figures)


def _already_finished(
    run: Run, writer: RunWriter, checkpoint: Checkpoint, device: torch.device
) -> Outcome:
    try:
        published = run.published().finished
    except TorchcapsError:
        published = False
    if not published:  # It was stopped just after its last checkpoint, or lost its weights since.
        writer.publish(run.config, checkpoint)
    logger.info(
        "%s finished at step %d, so resuming has nothing to do.", run.path, checkpoint.state.step
    )
    state, model = checkpoint.state, run.model(checkpoint.weights).to(device)
    return Outcome(Classifier(run, model, state.thresholds), state, state.figures)


def _describe(plan: Plan, model: Model, path: Path, device: torch.device) -> None:
    config, settings = plan.config, Settings.of(plan.config)
    sizes = ", ".join(f"{len(members):,} {name}" for name, members in plan.split.items())
    classes = f"{len(config.labels)} classes{', several per example' * config.multi_label}"
    logger.info("%s: %s; %s examples.", plan.dataset.source, classes, sizes)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    amount, unit = (settings.epochs, "epoch") if settings.epochs else (settings.minutes, "minute")
    logger.info(
        f"Training {config.model} ({parameters:,} parameters) on {device} for {amount:g} "
        f"{unit}{'s' * (amount != 1)} into {path}: {settings.recipe_name} recipe, batch size "
        f"{settings.recipe.batch_size}, lr {settings.recipe.lr:g}, "
        f"augment {settings.recipe.augment}."
    )


def _warn(message: str) -> None:
    warnings.warn(message, TorchcapsWarning, stacklevel=3)
