"""From data and options to a finished run."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch

from torchcaps.data import read_dataset, source_name
from torchcaps.errors import TorchcapsError, TorchcapsWarning, logger, option, warn
from torchcaps.inference import Predictor
from torchcaps.inference.device import choose_precision, mention_limits
from torchcaps.inference.familiarity import Familiarity
from torchcaps.inference.loading import predictor_of
from torchcaps.inference.selection import Data
from torchcaps.kinds import Store
from torchcaps.models import Model
from torchcaps.models.memory import count_parameters
from torchcaps.runs import Checkpoint, Run, RunWriter, TrainingState
from torchcaps.runs.files import read_file
from torchcaps.runs.findings import Findings, noting_warnings
from torchcaps.runs.folder import CHECKPOINT, CONFIG, FAMILIARITY, HISTORY, SEEN, SPLIT
from torchcaps.tasks.messages import describe_targets
from torchcaps.training.distributed.launch import start_team
from torchcaps.training.distributed.team import Team
from torchcaps.training.loop import Trainer
from torchcaps.training.objective import Objective, TaskObjective
from torchcaps.training.options import TrainOptions
from torchcaps.training.plan import Plan, plan_run
from torchcaps.training.process import borrowed_rng, flushed_denormals, seed_step
from torchcaps.training.resume import plan_from_earlier, plan_resumption, with_initial_vectors
from torchcaps.training.resume_checks import check_checkpoint, check_settings


class Outcome(NamedTuple):
    """A finished run.

    Attributes:
        figures: Those of the kept epoch, by split.
        store: All examples as the model was given them.
        leads: False in the processes of a torchrun job that do not write the run.
        plan: What was carried out, with the data and its split.
    """

    classifier: Predictor
    state: TrainingState
    figures: dict[str, dict[str, float]]
    store: Store
    leads: bool
    plan: Plan


def train(data: Data, **options: Any) -> Predictor:
    """Train a classifier and save it in a run folder.

    Args:
        data: A path, or the name of a data set such as `digits`. Or data in memory: `(X, y)` as
            arrays, tensors or lists, a data frame, a torch Dataset of pairs, a dict of such
            splits, or what `read_dataset` has read.
        **options: The options of `torchcaps train` as keywords, such as `out`, `epochs`, `init`
            and `split_seed`. `set` is a dict of model arguments; `progress=False` hides the bar.
            `recipe` may be a `Recipe`, whose settings are keywords too: `weight_decay=0.1`.
            Each of `callbacks` is called after each epoch, with its row of the history as a dict.

    Returns:
        The classifier of the epoch that did best on the validation split.
    """
    return run_training(data, TrainOptions.from_keywords(options)).classifier


def run_training(
    data: Data,
    options: TrainOptions,
    *,
    started: float | None = None,
    objective: Objective | None = None,
    plan: Plan | None = None,
) -> Outcome:
    """`train`, with its figures. `--minutes` counts from `started`, a `time.monotonic`.

    Given a `plan` for `data`, it carries that out, and counts the time from the first step's end.
    """
    started = monotonic() if started is None else started
    if (options.devices or 1) > 1 and not isinstance(data, str | os.PathLike):
        data = read_dataset(data, options.data)  # A user's own classes may not be picklable.
    job = (data, replace(options, callbacks=()), started, objective)
    with start_team(options, job) as (team, device):
        return train_in_team(team, device, data, options, started, objective, plan)


def train_in_team(
    team: Team,
    device: torch.device,
    data: Data,
    options: TrainOptions,
    started: float,
    objective: Objective | None,
    planned: Plan | None = None,
) -> Outcome:
    """One process's work. The leader opens the run, and the others resume a copy of it."""
    precision = choose_precision(options.precision, device)
    options = replace(options, device=device)  # A frozen encoder runs on this process's own.
    with ExitStack() as stack:
        stack.enter_context(_reporting_full_device(device))
        stack.enter_context(flushed_denormals())
        stack.enter_context(borrowed_rng(device))
        stack.enter_context(torch.enable_grad())
        if team.leads:
            writer = stack.enter_context(RunWriter(options.out or Path("runs", source_name(data))))
            run, plan, model, checkpoint = _open(writer, data, options, device, planned)
            if team.distributed:
                files = (CONFIG, SPLIT, CHECKPOINT, *run.config.files)
                team.share_folder(run.path, [file for file in files if (run.path / file).exists()])
        else:
            writer = None
            stack.enter_context(quiet())
            copy = Path(stack.enter_context(TemporaryDirectory(prefix="torchcaps-")))
            team.share_folder(copy)
            run = Run(copy)
            plan, model, checkpoint = _reopen(run, data, options, device)
        team.wait()
        if checkpoint and checkpoint.state.finished:
            state = checkpoint.state
            logger.info(
                "%s finished at step %d, so resuming has nothing to do.", run.path, state.step
            )
        else:
            where = f"{device} in {team.size} processes" if team.size > 1 else str(device)
            _describe(plan, model, run.path, where)
            mention_limits(device)
            if options.resume:
                logger.info(
                    "resuming %s from step %d", run.path, checkpoint.state.step if checkpoint else 0
                )
            trainer = Trainer(
                plan,
                model,
                writer,
                checkpoint,
                started=None if planned else started,
                team=team,
                objective=objective or TaskObjective(plan.task, device),
                precision=precision,
            )
            del checkpoint
            trainer.run(
                show_progress=options.progress and team.leads,
                callbacks=options.callbacks if team.leads else (),
            )
            state = trainer.state
            if plan.settings.minutes and state.step < 10:
                warn(
                    f"Time ran out at step {state.step}, too soon to learn. Give more "
                    f"{option('minutes')}."
                )
        # A comparison, which brings its plan, keeps no run.
        if writer and not planned and not (run.path / FAMILIARITY).exists():
            examples = (plan.store, plan.dataset.inputs, plan.split)
            if familiarity := Familiarity.fit(run, model, *examples, state.step):
                writer.save_familiarity(run.config, familiarity.tensors)
        classifier = predictor_of(run, model, state.thresholds, state.calibration)
        return Outcome(classifier, state, state.figures, plan.store, team.leads, plan)


@contextmanager
def _reporting_full_device(device: torch.device) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        # Without its cause, whose frames would keep the device's memory taken.
        raise TorchcapsError(
            f"The device {device} ran out of memory. Lower {option('batch_size')}, or else "
            f"{option('image_size')}, {option('window')} or {option('max_length')}. Any checkpoint "
            f"is kept: {option('resume', True)} goes on from it once other programs have freed "
            f"the memory, and {option('init')} starts a new run from its best epoch."
        ) from None


def _open(
    writer: RunWriter, data: Data, options: TrainOptions, device: torch.device, planned: Plan | None
) -> tuple[Run, Plan, Model, Checkpoint | None]:
    """Begin the run, or take it up."""
    if options.resume and writer.holds_run():
        run = Run(writer.path)
        plan, model, checkpoint = _reopen(run, data, options, device)
        if checkpoint and checkpoint.state.finished:
            _publish_if_missing(run, writer, checkpoint)
        return run, plan, model, checkpoint
    writer.check_vacant(overwrite=options.overwrite)
    warned: list[str] = []
    if planned or options.init is None:
        with noting_warnings(warned):  # Apart, as planning may take long.
            dataset = planned.dataset if planned else read_dataset(data, options.data)
        with noting_warnings(warned):
            plan = planned or plan_run(dataset, options)
    else:
        with noting_warnings(warned):
            plan = plan_from_earlier(data, options)
    model = _fresh_model(plan, device)
    split = {**plan.split, SEEN: plan.seen().view(np.int64)}
    files, findings = plan.fitted.all_files(), Findings.of_data(plan.dataset, warned)
    writer.start(plan.config, split, files, overwrite=options.overwrite, findings=findings)
    if plan.earlier:  # So that resuming, and further processes, need no other run.
        writer.save(plan.config, Checkpoint(state=TrainingState(), weights=model.state_dict()))
    if options.resume:
        warn(f"{writer.path} held no run, so one begins with the options given now.")
    return Run(writer.path), plan, model, None


def _reopen(
    run: Run, data: Data, options: TrainOptions, device: torch.device
) -> tuple[Plan, Model, Checkpoint | None]:
    # The run's own files first: they are quicker to find fault with than the data.
    check_settings(run)
    if checkpoint := run.checkpoint():
        model = run.model(checkpoint.weights)
        check_checkpoint(run, checkpoint, model)
        plan = plan_resumption(run, data, options, device, finished=checkpoint.state.finished)
        return plan, model.to(device), checkpoint
    run.check_fresh_model()
    plan = with_initial_vectors(plan_resumption(run, data, options, device, finished=False))
    return plan, _fresh_model(plan, device), None


def _fresh_model(plan: Plan, device: torch.device) -> Model:
    seed_step(plan.config.seed, 0, device)
    return plan.initial_model().to(device)


@contextmanager
def quiet() -> Iterator[None]:
    """No log lines and no warnings of ours, where another says all that there is to say."""
    disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore", category=TorchcapsWarning):
            yield
    finally:
        logger.disabled = disabled


def _publish_if_missing(run: Run, writer: RunWriter, checkpoint: Checkpoint) -> None:
    try:
        published = run.published().finished
    except TorchcapsError:
        published = False
    # It was stopped just after its last checkpoint, or has lost a file since.
    history = run.path / HISTORY
    rows = len(read_file(history).splitlines()) - 1 if history.exists() else 0
    if not published or rows < len(checkpoint.state.history):
        writer.publish(run.config, checkpoint, weights=not published)


def _describe(plan: Plan, model: Model, path: Path, device: str) -> None:
    config, settings = plan.config, plan.settings
    sizes = ", ".join(f"{len(members):,} {name}" for name, members in plan.split.items())
    classes = describe_targets(plan.task, plan.dataset.targets)
    logger.info("%s: %s; %s examples.", plan.dataset.source, classes, sizes)
    parameters = count_parameters(model)
    amount, unit = (settings.epochs, "epoch") if settings.epochs else (settings.minutes, "minute")
    length = f"1 {unit}" if amount == 1 else f"{amount:g} {unit}s"
    logger.info(
        f"Training {config.model} ({parameters:,} parameters) on {device} for {length} "
        f"into {path}: {settings.recipe_name} recipe, batch size "
        f"{settings.recipe.batch_size}, lr {settings.recipe.lr:g}, "
        f"augment {settings.recipe.augment}."
    )
