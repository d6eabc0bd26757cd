"""A module from the user's own training loop, as a classifier."""

import copy
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn

from torchcaps.data.dataset import IN_MEMORY
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, logger, reporting
from torchcaps.inference.classifier import Classifier
from torchcaps.kinds import Preprocessing
from torchcaps.kinds.as_given import as_given
from torchcaps.models.wrapped import Wrapped, WrappedLogits, look_like_logits
from torchcaps.ops.backend import use_backend
from torchcaps.runs import Run, RunConfig
from torchcaps.tasks import task_of
from torchcaps.validation import Count, check_option

_Shape = Annotated[
    list[Count],
    Meta(min_length=1, max_length=4, description="the sizes of one input, such as (1, 28, 28)"),
]
_Returns = Annotated[Literal["scores", "logits"], Meta(description="scores or logits")]


def wrap(
    module: nn.Module,
    input_shape: Sequence[int],
    labels: Iterable[Any] | None = None,
    *,
    returns: Literal["scores", "logits"] | None = None,
    multi_label: bool = False,
) -> Classifier:
    """Make a trained module a `Classifier`, for `evaluate`, `explain` and `export_onnx`.

    It holds a copy of the module, which gets arrays of floats as they are given. Image files and
    8-bit images are scaled to 0–1.

    Args:
        module: It returns scores (batch, classes), class capsules (batch, classes, dim), an
            `Output`, or a tuple that begins with one of the first two.
        input_shape: Of one input: (channels, height, width) for images, (channels, length) or
            (length,) for signals, or (channels, depth, height, width) for volumes.
        labels: The class names, in the order of the scores. Default: their numbers.
        returns: `scores` are lengths or probabilities. Default: `logits`, if the answers to
            some random inputs are not from 0 to 2.
        multi_label: Whether an example may have any number of labels.

    Example:
        >>> module = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
        >>> wrap(module, (1, 8, 8), ["no", "yes"]).probabilities(torch.rand(5, 1, 8, 8)).shape
        torch.Size([5, 2])
    """
    if not isinstance(module, nn.Module) or next(module.parameters(), None) is None:
        raise TorchcapsError(f"wrap takes a torch.nn.Module with parameters; got {module!r:.80}.")
    shape = check_option("input_shape", () if input_shape is None else input_shape, _Shape)
    name, (kind, preprocessing) = type(module).__name__, as_given(shape)
    model = Wrapped(_copy(module), shape).eval()
    inputs = torch.rand(8, *shape, generator=torch.Generator().manual_seed(0))
    inputs = inputs.to(next(model.parameters()).device)
    problem = f"{name} fails on inputs of shape {tuple(inputs.shape)}"
    with (
        reporting(problem, "Check input_shape.", of=Exception),
        torch.no_grad(),
        use_backend("reference"),
    ):
        scores = model(inputs).scores
        if len(scores) != len(inputs) or scores.shape[1] < 2:
            raise TorchcapsError(
                f"{name} must give each input a score for each of two or more classes; got "
                f"{tuple(scores.shape)} for {len(inputs)} inputs."
            )
        guessed = "logits" if look_like_logits(scores) else "scores"
        if (check_option("returns", returns, _Returns) or guessed) == "logits":
            logger.info(f"Taking what {name} returns as logits; returns= overrides.")
            model = WrappedLogits(model.module, shape).eval()
            model.sigmoids = bool(multi_label)
        model.find_class_layer(inputs)
    names = [str(_plain(one)) for one in (range(scores.shape[1]) if labels is None else labels)]
    if not len(names) == len(set(names)) == scores.shape[1]:
        raise TorchcapsError(
            f"{name} scores {scores.shape[1]} classes, so labels must be as many different names; "
            f"got {names!r:.200}."
        )
    config = RunConfig(
        model=name,
        arguments=preprocessing.model_arguments(),
        labels=names,
        multi_label=bool(multi_label),
        kind=kind,
        preprocessing=preprocessing.settings(),
        files={},
        source=IN_MEMORY,
        fingerprint="",
        data_options={},
        reading=Reading(kind=kind, task="classify"),
        task="classify",
        task_settings={},
        seed=0,
        training={},
    )
    return WrappedClassifier(_RunInMemory(config, preprocessing), model)


class WrappedClassifier(Classifier):
    """What `wrap` returns."""

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Refuses, as a run holds no code."""
        raise TorchcapsError(
            "A run holds no code, so it could not rebuild a wrapped module. Save the module's "
            "state_dict and wrap it again, or use export_onnx."
        )


class _RunInMemory(Run):
    """Its `path` holds none of a run's files."""

    has_folder = False

    def __init__(self, config: RunConfig, preprocessing: Preprocessing) -> None:
        self.path, self.config, self.task = Path(f"wrapped-{config.model}"), config, task_of(config)
        self._preprocessing = preprocessing


def _copy(module: nn.Module) -> nn.Module:
    """Torch cannot copy a result that a layer has kept with its graph, such as its couplings."""
    kept = (value for layer in module.modules() for value in vars(layer).values())
    memo = {id(one): one.detach() for one in kept if isinstance(one, Tensor) and not one.is_leaf}
    with reporting(f"Cannot copy {type(module).__name__}", of=Exception):
        return copy.deepcopy(module, memo)


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, Tensor) else label
