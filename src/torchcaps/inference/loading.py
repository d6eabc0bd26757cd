"""From a run folder to the predictor of its task."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torchcaps.errors import option, warn
from torchcaps.inference.classifier import Classifier
from torchcaps.inference.device import choose_device
from torchcaps.inference.familiarity import Familiarity
from torchcaps.inference.predictor import Predictor
from torchcaps.inference.regressor import Regressor
from torchcaps.inference.segmenter import Segmenter
from torchcaps.models import Model
from torchcaps.runs import Run, hub

_CLASSES: dict[str, type[Predictor]] = {"regress": Regressor, "segment": Segmenter}


def predictor_of(
    run: Run,
    model: Model,
    thresholds: Sequence[float] | None,
    calibration: Mapping[str, Any] | None,
) -> Predictor:
    made = _CLASSES.get(run.task.name, Classifier)
    return made(run, model, thresholds, calibration, Familiarity.of_run(run))


def load(run: str | os.PathLike[str], *, device: str | torch.device | None = "cpu") -> Predictor:
    """Load the best epoch of a run folder. Reads nothing else, and executes nothing in it.

    `hf://user/name` downloads one from the Hugging Face hub, and `@revision` may follow it.
    """
    on_hub = isinstance(run, str) and run.startswith(hub.PREFIX)
    folder = Run(hub.download_run(str(run)) if on_hub else run)
    weights, thresholds, finished, calibration = folder.published()
    if not finished:
        warn(
            f"{folder.path} has not finished training; these are its best weights so far. "
            f"Training again with {option('resume', True)} finishes it."
        )
    model = folder.model(weights).to(choose_device(device))
    return predictor_of(folder, model, thresholds, calibration)
