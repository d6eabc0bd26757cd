"""Taking up a run again, provided that its data and options are still the same."""

import logging
import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torchcaps.data import Dataset, Preprocessing, TextPreprocessing, read_again
from torchcaps.data.text.vocabulary import vectors_for
from torchcaps.errors import TorchcapsError
from torchcaps.models import check_memory, resolve_arguments
from torchcaps.models.pretrained import ENCODER_FILE
from torchcaps.runs import Run
from torchcaps.runs.errors import damaged
from torchcaps.runs.folder import CONFIG
from torchcaps.training.backbone_plan import training_store
from torchcaps.training.image_plan import image_size
from torchcaps.training.options import TrainOptions, flag
from torchcaps.training.plan import Plan, Settings, as_stored

logger = logging.getLogger("torchcaps")


def plan_resumption(
    run: Run, data: str | os.PathLike[str] | Dataset, options: TrainOptions, *, finished: bool
) -> Plan:
    """The run's own plan. Options that are given must agree with it.

    A run that has `finished` gets no frozen encoder's features, which only training needs.
    """
    preprocessing = run.preprocessing()
    changes = [
        f"{name} {_shown(stored)} (now {_shown(given)})"
        for name, given, stored in _compare(run, preprocessing, options)
        if as_stored(given) != stored
    ]
    if changes:
        raise TorchcapsError(
            f"Cannot resume {run.path} with other options: it has {', '.join(changes)}. "
            "Leave them out, or start again with --overwrite."
        )
    if isinstance(data, Dataset):
        dataset = data
    else:
        dataset = read_again(data, run.data_options(), run.config.reading, run.config.fingerprint)
    if dataset.fingerprint != run.config.fingerprint:
        raise TorchcapsError(
            f"Cannot resume {run.path}: the data in {dataset.source} differs from what the run "
            f"began with in {run.config.source}. Give that data, or start again with --overwrite."
        )
    config = run.config
    found = (dataset.kind, list(dataset.labels), dataset.multi_label)
    if found != (config.kind, config.labels, config.multi_label):
        raise damaged(run.path / CONFIG, "its labels or kind of input are not those of its data")
    split = run.split(len(dataset))
    if not finished:  # It may go on in less memory than it began in.
        batch_size = min(Settings.of(config).recipe.batch_size, len(split["train"]))
        check_memory(config.model, run.arguments(), batch_size=batch_size)
    store = preprocessing.encode_dataset(dataset)
    if "encoder" in config.arguments and not finished:
        preprocessing = preprocessing.with_files({ENCODER_FILE: run.file(ENCODER_FILE)})
        store = training_store(
            replace(config, arguments=run.arguments()), preprocessing, store, options
        )
    return Plan(config, dataset, split, preprocessing, store)


def with_initial_vectors(plan: Plan) -> Plan:
    """Add what a run needs that stopped before its first checkpoint: its word vectors."""
    settings, preprocessing = Settings.of(plan.config), plan.preprocessing
    if not (settings.vectors_digest and isinstance(preprocessing, TextPreprocessing)):
        return plan
    fix = "The run has no checkpoint yet, so start again with --overwrite."
    logger.info("Reading the run's word vectors, %s.", settings.vectors)
    try:
        vectors = vectors_for(preprocessing.vocabulary, Path(settings.vectors or ""))
    except TorchcapsError as error:
        raise TorchcapsError(f"{error}\n{fix}") from error
    if vectors.digest() != settings.vectors_digest:
        raise TorchcapsError(f"{settings.vectors} has changed since the run began. {fix}")
    return replace(plan, vectors=vectors)


def _shown(value: Any) -> str:
    """An option's value as it is typed."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "unset" if value is None else str(value)


def _augment_alike(preprocessing: Preprocessing, given: str, stored: str) -> bool:
    try:
        return preprocessing.augmentation(given) == preprocessing.augmentation(stored)
    except TorchcapsError:  # Perhaps meant for a run on another kind of input.
        return False


def _compare(
    run: Run, preprocessing: Preprocessing, options: TrainOptions
) -> Iterator[tuple[str, Any, Any]]:
    """Each option that the user gave: its flag, its value, and the run's value."""
    # A run that is older than an argument or an option has its default.
    config = replace(run.config, arguments=run.arguments())
    settings, data_options = Settings.of(config), as_stored(asdict(run.data_options()))
    stored = {
        "model": config.model,
        "seed": config.seed,
        "recipe": settings.recipe_name,
        "epochs": settings.epochs,
        "minutes": settings.minutes,
        "balance": settings.balance,
        "vectors": settings.vectors,
        "backbone": settings.backbone,
        "finetune": config.arguments.get("finetune", False),
        "routing": config.arguments.get("routing"),
        "max_length": settings.max_length,
        "lr": settings.recipe.lr,
        "batch_size": settings.recipe.batch_size,
    }
    for name, value in stored.items():
        given = getattr(options, name)
        if name == "backbone" and given is not None and value == str(Path(given).resolve()):
            continue  # The same folder, which has gone since.
        if given is not None:
            yield flag(name), given, value
    for name, given in asdict(options.data).items():
        if given is not None:
            yield flag(name), given, data_options[name]
    augment = settings.recipe.augment
    if options.augment is not None and not _augment_alike(preprocessing, options.augment, augment):
        yield "--augment", options.augment, augment
    if options.image_size is not None and config.arguments.get("input_shape"):
        _, height, width = config.arguments["input_shape"]
        size = image_size(config.model, config.arguments, (height, width), options.image_size)
        yield "--image-size", "{}x{}".format(*size), f"{height}x{width}"
    elif options.image_size is not None:
        yield "--image-size", "{}x{}".format(*options.image_size), None
    if options.set and options.model in (None, config.model):
        arguments = resolve_arguments(config.model, {**config.arguments, **options.set})
        for key in options.set:
            yield f"--set {key}", arguments[key], config.arguments.get(key)
