"""Writing a model that is in memory as a run folder."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save
from torch import Tensor

from torchcaps import staging
from torchcaps.errors import TorchcapsError, warn
from torchcaps.models import Model
from torchcaps.models.pretrained import ENCODER_FILE
from torchcaps.runs.card import model_card
from torchcaps.runs.checkpoint import Checkpoint, TrainingState
from torchcaps.runs.findings import Findings
from torchcaps.runs.folder import CARD, SEEN, Run
from torchcaps.runs.paths import without_paths
from torchcaps.runs.writer import RunWriter


def save_run(
    run: Run,
    model: Model,
    path: str | os.PathLike[str],
    *,
    overwrite: bool,
    familiarity: Mapping[str, Tensor] | None = None,
    **notes: Any,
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
    config = run.config if hashes == run.config.files else replace(run.config, files=hashes)
    state = stored.state if stored else TrainingState(finished=True)
    present = Checkpoint(state=replace(state, **notes), weights=model.state_dict())
    if stored and state.finished and not _answers_alike(stored, present):
        present.state.figures = {}
    public, figures = without_paths(config), _with_baseline(run, present.state.figures)
    with RunWriter(path) as writer:
        writer.check_vacant(overwrite=overwrite)
        # In its own folder only files are replaced, so that a crash loses no weights.
        if not (split and writer.path.resolve() == run.path.resolve() and config is run.config):
            config = public
            writer.start(config, split or {}, files, overwrite=overwrite)
        if stored:  # An unfinished run goes on from its own checkpoint.
            writer.save(config, present if state.finished else stored)
        writer.publish(config, present)
        if familiarity:
            writer.save_familiarity(config, familiarity)
        card = writer.path / CARD
        if card.is_symlink() or (card.exists() and not staging.is_ours(card, "save")):
            warn(f"{card} is kept as it is. To get a new model card, delete it and save again.")
        else:
            with staging.replacing(card, "save") as file:
                text = model_card(run, public, model, figures)
                file.write_bytes(text.encode(errors="backslashreplace"))
    return writer.path


def _answers_alike(stored: Checkpoint, present: Checkpoint) -> bool:
    weights = present.weights
    return (
        stored.state.thresholds == present.state.thresholds
        and stored.weights.keys() == weights.keys()
        and all(one.equal(weights[name].to(one)) for name, one in stored.weights.items())
    )


def _with_baseline(run: Run, figures: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    with suppress(TorchcapsError):
        if "test" in figures and (found := Findings.of_run(run)) and found.baseline:
            tested = {"examples": figures["test"]["examples"], **found.baseline_figures}
            return {**figures, f"test, baseline: {found.baseline}": tested}
    return figures
