"""One loop that trains every model on every kind of input."""

from torchcaps.training.api import Outcome, run_training, train
from torchcaps.training.options import TrainOptions

__all__ = ["Outcome", "TrainOptions", "run_training", "train"]
