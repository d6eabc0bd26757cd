"""Writing a model that is in memory as a run folder."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save

from torchcaps.errors import TorchcapsError
from torchcaps.models import Model
from torchcaps.models.pretrained import ENCODER_FILE
from torchcaps.runs.checkpoint import Checkpoint, TrainingState
from torchcaps.runs.folder import SEEN, Run
from torchcaps.runs.writer import RunWriter


def save_run(
    run: Run, model: Model, path: str | os.PathLike[str], *, overwrite: bool, **notes: Any
) -> Path:
    """All that predicting needs comes from memory, and the rest from `run`'s folder if it has it.

    Args:
        notes: The `thresholds` and the `calibration`.
    """
    files = run.preprocessing().files()
    split = stored = encoder = None
    with suppress(TorchcapsError):
        split = {**run.split(), SEEN: run.seen().view(np.int64)}
    with suppress(TorchcapsError):
        stored = run.checkpoint()
    if ENCODER_FILE in run.config.files:
        with suppress(TorchcapsError):
            encoder = run.file(ENCODER_FILE)
        files[ENCODER_FILE] = encoder or save(model.get_submodule("encoder").state_dict())
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    config = replace(run.config, files=hashes)
    state = stored.state if stored else TrainingState(finished=True)
    present = Checkpoint(state=replace(state, **notes), weights=model.state_dict())
    with RunWriter(path) as writer:
        writer.check_vacant(overwrite=overwrite)
        # In its own folder only files are replaced, so that a crash loses no weights.
        if not (split and writer.path.resolve() == run.path.resolve() and config == run.config):
            writer.start(config, split or {}, files, overwrite=overwrite)
        if stored:  # An unfinished run goes on from its own checkpoint.
            writer.save(config, present if state.finished else stored)
        writer.publish(config, present)
    return writer.path
