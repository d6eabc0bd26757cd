"""Going on from a run: resuming it, or starting a new one from its weights."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from torchcaps.data import read_again, read_dataset
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.inference.selection import Data
from torchcaps.kinds import Fitted, Preprocessing
from torchcaps.models import ModelSpec
from torchcaps.models.pretrained import ENCODER_FILE
from torchcaps.models.pretrained.architectures import AUTO
from torchcaps.models.recipe import choose_recipe
from torchcaps.runs import Run
from torchcaps.runs.errors import damaged
from torchcaps.runs.folder import CONFIG
from torchcaps.tasks import task_of
from torchcaps.training.init import EarlierRun
from torchcaps.training.options import TrainOptions
from torchcaps.training.plan import Plan, TrainingSettings, plan_run
from torchcaps.training.resume_checks import check_settings
from torchcaps.validation import as_json

_INHERITED = ("backbone", "max_length", "vectors")


def plan_resumption(
    run: Run,
    data: Data,
    options: TrainOptions,
    device: torch.device,
    *,
    finished: bool,
) -> Plan:
    """The run's own plan. Options that are given must agree with it.

    A run that has `finished` gets no frozen encoder's features, which only training needs.
    """
    preprocessing = run.preprocessing()
    if changes := _changes(run, options):
        raise TorchcapsError(
            f"Cannot resume {run.path} with other options: it has {changes}. Leave "
            f"them out, or start again with {option('overwrite', True)}."
        )
    dataset = read_again(data, run.data_options(), run.config.reading, run.config.fingerprint)
    if dataset.fingerprint != run.config.fingerprint:
        raise TorchcapsError(
            f"Cannot resume {run.path}: the data in {dataset.source} differs from what the run "
            f"began with in {run.config.source}, or is now read in another way. Give that data, or "
            f"start again with {option('overwrite', True)}."
        )
    config = run.config
    found = (dataset.kind, list(dataset.labels), type(task_of(dataset)))
    if found != (config.kind, config.labels, type(run.task)):
        raise damaged(run.path / CONFIG, "its labels or kind of input are not those of its data")
    split = run.split(len(dataset))
    fitted = Fitted(preprocessing, preprocessing.encode_dataset(dataset), run.model_spec)
    plan = Plan(config, dataset, split, run.kind, fitted, fitted.store)
    if ENCODER_FILE in config.files:
        fitted = replace(fitted, files={ENCODER_FILE: run.file(ENCODER_FILE)})
    if finished:
        return replace(plan, fitted=fitted)
    plan.check_memory(device)  # It may go on in less memory than it began in.
    return replace(plan, fitted=fitted, store=run.kind.training_store(fitted, device))


def with_initial_vectors(plan: Plan) -> Plan:
    """Add what a run needs that stopped before its first checkpoint: its word vectors."""
    settings = plan.settings
    fix = f"The run has no checkpoint yet, so start again with {option('overwrite', True)}."
    if settings.init:
        raise TorchcapsError(f"The weights of {settings.init} were never saved in the run. {fix}")
    if not settings.vectors_digest:
        return plan
    logger.info("Reading the run's word vectors, %s.", settings.vectors)
    try:
        vectors = plan.kind.read_vectors(plan.preprocessing, Path(settings.vectors or ""))
    except TorchcapsError as error:
        raise TorchcapsError(f"{error}\n{fix}") from error
    if vectors.digest() != settings.vectors_digest:
        raise TorchcapsError(f"{settings.vectors} has changed since the run began. {fix}")
    return replace(plan, fitted=replace(plan.fitted, vectors=vectors))


def plan_from_earlier(data: Data, options: TrainOptions) -> Plan:
    """The plan of a new run that takes its model and preprocessing from the run `init`."""
    earlier = EarlierRun.open(options.init)
    run = earlier.run
    check_settings(run)
    fixed = (*_INHERITED, "model", "image_size", "spacing", "intensity")
    inherited = {name: getattr(options, name) for name in fixed}
    if changes := _changes(run, TrainOptions(**inherited)):
        raise TorchcapsError(
            f"{option('init')} takes the model and its inputs from {run.path}, which has "
            f"{changes}. Leave them out."
        )
    dataset = read_dataset(data, options.data, like=earlier.reading_for(data))
    if dataset.kind != run.config.kind:
        raise TorchcapsError(
            f"{run.path} takes {run.config.kind} input, but {dataset.source} is {dataset.kind}."
        )
    if not options.forget:
        earlier.check_labels(task_of(dataset).outputs, dataset.source)
    settings = TrainingSettings.of(run.config)
    options = replace(
        options,
        model=run.config.model,
        finetune=options.finetune
        or (bool(settings.backbone) and run.model_spec.arguments["finetune"]),
        **{name: getattr(settings, name) for name in _INHERITED},
    )
    return plan_run(dataset, options, earlier.split(dataset, options), earlier)


def _changes(run: Run, options: TrainOptions) -> str:
    """The options that are given with another value than the run's, as a list for a message."""
    return ", ".join(_change(*one) for one in _compare(run, options) if as_json(one[1]) != one[2])


def _change(name: str, given: Any, stored: Any) -> str:
    before = f"no {option(name)}" if stored is None or stored is False else option(name, stored)
    return f"{before} (now {option(name, given)})"


def _augment_alike(preprocessing: Preprocessing, given: str, stored: str) -> bool:
    try:
        return preprocessing.augmentation(given) == preprocessing.augmentation(stored)
    except TorchcapsError:  # Perhaps meant for a run on another kind of input.
        return False


def _compare(run: Run, options: TrainOptions) -> Iterator[tuple[str, Any, Any]]:
    """Each option that the user gave: its name, its value, and the run's value."""
    config, preprocessing, arguments = run.config, run.preprocessing(), run.model_spec.arguments
    settings, data_options = TrainingSettings.of(config), as_json(asdict(run.data_options()))
    stored = {
        "model": config.model,
        "seed": config.seed,
        "split_seed": config.split_seed,
        "init": settings.init,
        "epochs": settings.epochs,
        "minutes": settings.minutes,
        "balance": settings.balance,
        "vectors": settings.vectors,
        "backbone": settings.backbone,
        "finetune": arguments.get("finetune", False),
        "routing": arguments.get("routing"),
        "max_length": settings.max_length,
        "spacing": None,
        "intensity": None,
        **preprocessing.chosen_options(),
        "lr": settings.recipe.lr,
        "batch_size": settings.recipe.batch_size,
    }
    for name, value in stored.items():
        given = getattr(options, name)
        if name == "backbone" and given is not None and value == str(Path(given).resolve()):
            continue  # The same folder, which has gone since.
        if given is not None and not (name == "backbone" and given == AUTO and value):
            yield name, given, value
    if options.recipe not in (None, settings.recipe_name):
        row = choose_recipe(
            run.model_spec.model_class.recipes,
            str(options.recipe),
            kind=config.kind,
            examples=len(run.split()["train"]),
            vectors=settings.vectors is not None,
            finetune=bool(stored["finetune"]),
        )
        if row != settings.recipe_name:
            yield "recipe", options.recipe, settings.recipe_name
    for name, given in asdict(options.data).items():
        if given is not None:
            yield name, given, data_options[name]
    augment = settings.recipe.augment
    if options.augment is not None and not _augment_alike(preprocessing, options.augment, augment):
        yield "augment", options.augment, augment
    if options.image_size is not None:
        sizes = run.kind.image_sizes(preprocessing, run.model_spec, options.image_size)
        yield "image_size", *sizes
    if (asked := options.set_arguments()) and options.model in (None, config.model):
        changed = ModelSpec.resolve(config.model, asked, arguments).arguments
        for key in asked:
            yield "set", {key: changed[key]}, {key: as_json(arguments.get(key))}
    changes = options.recipe_changes()
    # These were applied when the run was planned, and are not stored as they were given.
    applied = ["arguments", "augment_if_suited"]
    if changes.get("augment_if_suited"):
        applied.append("augment")
    for name in sorted(changes.keys() - applied):
        if (key := f"recipe.{name}") in options.set:
            yield "set", {key: changes[name]}, {key: as_json(getattr(settings.recipe, name))}
