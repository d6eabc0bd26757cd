"""From a run folder to the classifier of its task."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torchcaps.errors import option, warn
from torchcaps.inference.classifier import Classifier
from torchcaps.inference.device import choose_device
from torchcaps.inference.regressor import Regressor
from torchcaps.inference.segmenter import Segmenter
from torchcaps.models import Model
from torchcaps.runs import Run

_CLASSES: dict[str, type[Classifier]] = {"regress": Regressor, "segment": Segmenter}


def classifier_of(
    run: Run,
    model: Model,
    thresholds: Sequence[float] | None,
    calibration: Mapping[str, Any] | None,
) -> Classifier:
    return _CLASSES.get(run.task.name, Classifier)(run, model, thresholds, calibration)


def load(run: str | os.PathLike[str], *, device: str | torch.device | None = "cpu") -> Classifier:
    """Load the best epoch of a run folder. Reads nothing else, and executes nothing in it."""
    folder = Run(run)
    weights, thresholds, finished, calibration = folder.published()
    if not finished:
        warn(
            f"{folder.path} has not finished training; these are its best weights so far. "
            f"Training again with {option('resume', True)} finishes it."
        )
    model = folder.model(weights).to(choose_device(device))
    return classifier_of(folder, model, thresholds, calibration)
