"""Whether a checkpoint's notes describe a point that training could have reached."""

import re
from pathlib import Path

from torchcaps.data import SPLITS
from torchcaps.runs.checkpoint import TrainingState
from torchcaps.runs.errors import damaged
from torchcaps.tasks import Task
from torchcaps.validation import conforms

_HEADING = re.compile(r"[a-z][a-z0-9_]*")


def check_state(state: TrainingState, task: Task, path: Path) -> None:
    """Raise if the loop could not go on from `state`, or its figures could not be shown."""
    counts = (state.step, state.batch, state.examples, state.seconds, state.progress)
    between_epochs = state.batch == 0
    checks = {
        "position": min(counts) >= 0
        and between_epochs == (state.examples == 0)
        and (state.finished or state.progress < 1 or not between_epochs),
        # It is written to history.csv, where a spreadsheet would execute text.
        "history": len(state.history) == state.epoch
        and conforms(state.history, list[dict[str, float]])
        and all(_HEADING.fullmatch(key) for row in state.history for key in row),
        "best epoch": min(state.epoch, 1) <= state.best_epoch <= state.epoch,
        "thresholds": task.accepts_thresholds(state.thresholds)
        if state.best_epoch
        else state.thresholds is None,
        "figures": all(
            split in SPLITS and figures.keys() >= {"examples", *task.figures}
            for split, figures in state.figures.items()
        ),
    }
    for name, passed in checks.items():
        if not passed:
            raise damaged(path, f"its {name} cannot be right")
