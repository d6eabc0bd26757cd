"""What the image experiments share: the networks under each budget, the data, and measuring."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset, read_dataset
from torchcaps.experiments.experiment import Picture, Record, Setup, mean_curves
from torchcaps.inference.scoring import apply_model
from torchcaps.kinds.store import ArrayStore
from torchcaps.training import Outcome

Network = Literal["capsnet", "plain", "pooled", "residual", "head", "mff"]
CAPSNET, CNN, RESIDUAL = "CapsNet", "CNN", "Residual CNN"
SHARED, HEAD = "CapsNet, shared matrices", "Residual capsules"

_MODELS: dict[Network, tuple[str, dict[str, Any]]] = {
    "capsnet": ("capsnet", {}),
    "plain": ("cnn", {"preset": "sabour-mnist"}),
    "pooled": ("cnn", {"preset": "sabour-multimnist"}),
    "residual": ("cnn", {}),
    "head": ("mff-capsnet", {"fusion": False, "se": False, "decoder": False}),
    "mff": ("mff-capsnet", {}),
}
_NARROW: dict[Network, dict[str, Any]] = {
    "capsnet": {"conv_channels": 64, "primary_types": 8},
    # The dense layers are cheap, and too few units there would not survive the dropout.
    "plain": {"channels": (16, 16, 16)},
    "pooled": {"width": 0.1875},
}
# On validation data, 4e-3 and 1e-2 tied for `plain` after 100 steps, and 1.5e-3 was worse. For
# `pooled`, 1e-2 led after 40 steps, but so short a trial favours high rates.
_RATES: dict[Network, float] = {"plain": 6e-3, "pooled": 6e-3}
_TINY: dict[Network, dict[str, Any]] = {
    "capsnet": {"conv_channels": 2, "primary_types": 1, "primary_stride": 6, "decoder_widths": [4]},
    "plain": {"channels": (2, 2, 2), "dense": [4]},
    "pooled": {"channels": (2, 2), "dense": [4]},
    "residual": {"channels": (4,), "blocks": (1,)},
    "mff": {"width": 1 / 16, "blocks": (1, 1, 1), "primary_types": 1, "class_dim": 2},
}
_TINY["head"] = _TINY["mff"]
# A trunk that starts at half the resolution sees two and a half times as many digits a minute.
_TRUNK = {"halvings": 1, "blocks": (1, 2, 2)}
_TIMED: dict[Network, dict[str, Any]] = {
    "capsnet": {"recipe": "best", "set": {"decoder_widths": (256, 512)}},
    "residual": {"lr": 8e-3, "set": {**_TRUNK, "channels": (16, 48, 96)}},
    "head": {"lr": 8e-3, "set": {**_TRUNK, "channels": (16, 48, 96), "width": 1.0}},
}
_VALIDATION = 5000

NARROW_NOTE = (
    "In the `cpu` budget CapsNet is narrow: 64 channels and 8 primary types, for the paper's 256 "
    "and 32. Every network has its short default recipe, in which the rate warms up and then falls "
    "to zero; the CNN's peak rate comes from short validation trials. The `paper` budget has the "
    "paper's widths and `--recipe paper`."
)
RESIDUAL_NOTE = (
    f"{RESIDUAL} is in no paper. It is our `cnn` with `--recipe narrow`, in "
    "every budget: what one would train today."
)
TIMED_NOTES = (
    "In the `cpu` budget every network trains for the same minutes, with Muon for its "
    "convolutions, Adam for the rest, and a rate that warms up and then falls to zero. So a faster "
    "machine gives better figures. CapsNet has `--recipe best` at 64 channels and 8 primary types, "
    "for the paper's 256 and 32. The `paper` budget has the paper's widths and `--recipe paper`.",
    f"{RESIDUAL} and {HEAD} are in no paper. They share a trunk, which ends in global pooling in "
    "one, and in primary and routed class capsules in the other. Shared matrices are Gu and "
    "Tresp's (2020): one per class for all primary capsules.",
)


def timed(network: Network, minutes: float) -> dict[str, Any]:
    """Options for the `cpu` budget of an experiment whose networks all get the same time."""
    return {"minutes": minutes, **_TIMED.get(network, {})}


def options(
    setup: Setup,
    network: Network,
    arguments: Mapping[str, Any] | None = None,
    *,
    cpu: Mapping[str, Any],
    paper: Mapping[str, Any],
    **always: Any,
) -> dict[str, Any]:
    """Options of `train` under the budget. `cpu` and `paper` hold further ones for theirs."""
    model, base = _MODELS[network]
    own: dict[str, Any]
    if setup.budget == "smoke":
        own, sizes = {"epochs": 1, "progress": False}, _TINY[network]
    elif setup.budget == "cpu":
        own = {"lr": _RATES[network], **cpu} if network in _RATES else dict(cpu)
        sizes = _NARROW.get(network, {})
    else:
        recipe = "narrow" if network in ("residual", "head") else "paper"
        own, sizes = {"recipe": recipe, **paper}, {}
    chosen = {**base, **sizes, **(arguments or {}), **own.pop("set", {})}
    row = "default" if network == "capsnet" else "narrow"  # `narrow` has the paper's trunk.
    return {"model": model, "recipe": row, **always, **own, "set": chosen}


@functools.cache
def read(name: str, smoke: bool) -> Dataset:
    """A named set or, for the `smoke` budget, a few images in which each class has its own bar."""
    if not smoke:
        return read_dataset(name)
    targets = np.arange(36) % 3
    shape = (3, 32, 32) if name == "cifar10" else (1, 28, 28)
    images = np.random.default_rng(0).integers(128, 256, (len(targets), *shape), dtype=np.uint8)
    bars = np.zeros((3, *shape), dtype=np.uint8)
    bars[0, :, 6:22, 8:11] = bars[1, :, 8:11, 6:22] = bars[2, :, 14:20, 14:20] = 1
    train, validation, test = np.split(np.arange(len(targets)), [18, 24])
    return Dataset(
        kind="image",
        source="made-up",
        inputs=images * bars[targets],
        targets=targets,
        labels=("upright", "lying", "square"),
        splits={"train": train, "validation": validation, "test": test},
    )


def fixed_splits(data: Dataset) -> dict[str, tuple[Tensor, Tensor]]:
    """The images and targets of each split, with one validation split for all seeds."""
    splits = dict(data.splits)
    if "validation" not in splits:
        order = np.random.default_rng(0).permutation(splits["train"])
        splits["validation"], splits["train"] = np.split(order, [_VALIDATION])
    return {
        name: (torch.from_numpy(data.inputs[rows]), torch.from_numpy(data.targets[rows]))
        for name, rows in splits.items()
    }


def with_splits(like: Dataset, splits: Mapping[str, tuple[Tensor, Tensor]]) -> Dataset:
    """A data set with the labels of `like`, from the images and targets of each split."""
    images, targets = (torch.cat(parts).numpy() for parts in zip(*splits.values(), strict=True))
    ends = np.cumsum([len(part) for part, _ in splits.values()])
    rows = dict(zip(splits, np.split(np.arange(len(images)), ends[:-1]), strict=True))
    return replace(like, inputs=images, targets=targets, splits=rows, names=None, columns={})


def subset(data: Dataset, **chosen: np.ndarray) -> Dataset:
    """The data with only these examples in the splits that are named."""
    splits = {**data.splits, **chosen}
    parts = {name: (data.inputs[rows], data.targets[rows]) for name, rows in splits.items()}
    tensors = {name: (torch.from_numpy(x), torch.from_numpy(y)) for name, (x, y) in parts.items()}
    return with_splits(data, tensors)


def apply(
    outcome: Outcome, images: Tensor, output: Literal["scores", "capsules"] = "scores"
) -> Tensor:
    """The trained model's output for images in bytes."""
    store = ArrayStore(images.numpy(), lambda batch: torch.from_numpy(batch) / 255)
    return apply_model(outcome.classifier.model, store, np.arange(len(images)), output)


def decode(outcome: Outcome, capsules: Tensor, classes: Tensor) -> Tensor:
    """What the trained decoder draws for these classes, in 0–1 and on the CPU."""
    model: Any = outcome.classifier.model
    device = next(model.parameters()).device
    batches = zip(capsules.to(device).split(500), classes.to(device).split(500), strict=True)
    with torch.no_grad():
        return torch.cat([model.decode(*batch) for batch in batches]).cpu()


def as_bytes(images: Tensor) -> Tensor:
    return (images * 255).round().clamp(0, 255).to(torch.uint8)


def percent(hits: Tensor) -> float:
    return 100 * hits.double().mean().item()


def parameters(outcome: Outcome) -> int:
    return sum(parameter.numel() for parameter in outcome.classifier.model.parameters())


def curves(records: Sequence[Record]) -> Picture:
    """Each row's validation error by epoch, with a panel for each part."""
    from torchcaps.report.sheets import epoch_curves

    panels = {}
    for part in dict.fromkeys(record.trial.part for record in records):
        lines = mean_curves((one for one in records if one.trial.part == part), "val_accuracy")
        panels[part] = {row: 100 - 100 * line for row, line in lines.items()}
    caption = "Validation error after each epoch, as the mean over the seeds."
    return Picture("curves", caption, epoch_curves(panels, "validation error (%)"))
