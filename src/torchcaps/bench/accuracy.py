"""How long the default models and their ordinary rivals train until they reach an accuracy."""

from tempfile import TemporaryDirectory
from typing import Any

from torchcaps.data import read_dataset
from torchcaps.kinds import kind_named
from torchcaps.training import TrainOptions, run_training

# The validation accuracy to reach on each named set.
LEVELS = {"cifar10": 0.8, "mr": 0.75}
_EPOCHS = (1, 2, 3, 4, 6, 8, 12)


def time_to_accuracy(name: str, level: float) -> dict[str, dict[str, Any]]:
    """By model, its shortest training that reaches `level`, or else its longest.

    Each length starts afresh, since the rate falls to zero by the end of whatever budget it has.
    """
    data, found = read_dataset(name), {}
    kind = kind_named(data.kind)
    for model in filter(None, (kind.default_model, kind.baseline_model)):
        for epochs in _EPOCHS:
            with TemporaryDirectory(prefix="torchcaps-") as folder:
                options = TrainOptions(
                    model=model, epochs=epochs, out=folder, device="cpu", progress=False
                )
                last = run_training(data, options).state.history[-1]
            if last["val_accuracy"] >= level:
                break
        found[model] = {
            "seconds": last["seconds"],
            "epochs": epochs,
            "accuracy": last["val_accuracy"],
            "level": level,
        }
    return found


def defaults() -> dict[str, dict[str, dict[str, Any]]]:
    return {name: time_to_accuracy(name, level) for name, level in LEVELS.items()}
