"""The run folder: what it holds, and how it stays whole through a crash."""

from torchcaps.runs.checkpoint import Checkpoint, TrainingState
from torchcaps.runs.config import RunConfig
from torchcaps.runs.folder import Run
from torchcaps.runs.writer import RunWriter

__all__ = ["Checkpoint", "Run", "RunConfig", "RunWriter", "TrainingState"]
