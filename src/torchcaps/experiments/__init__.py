"""The papers' experiments: one file each, and the frame that runs any of them."""

from torchcaps.errors import TorchcapsError
from torchcaps.experiments import (
    backbones,
    finetuning,
    reuters_transfer,
    text_ablations,
    text_benchmarks,
    text_tables,
)
from torchcaps.experiments.experiment import Experiment
from torchcaps.experiments.frame import reproduce
from torchcaps.experiments.images import affine, few_images, mff, mnist, multimnist, small_data

__all__ = ["EXPERIMENTS", "Experiment", "find", "reproduce"]

EXPERIMENTS = {
    module.EXPERIMENT.name: module.EXPERIMENT
    for module in (
        mnist,
        multimnist,
        affine,
        small_data,
        few_images,
        mff,
        text_benchmarks,
        text_ablations,
        reuters_transfer,
        text_tables,
        backbones,
        finetuning,
    )
}


def find(name: str) -> Experiment:
    """An experiment by its name."""
    if name not in EXPERIMENTS:
        raise TorchcapsError(
            f"No experiment is called {name!r}. Choose from: {', '.join(EXPERIMENTS)}."
        )
    return EXPERIMENTS[name]
