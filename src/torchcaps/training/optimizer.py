"""Fused Adam as a recipe describes it: its groups, its rate, and its state as plain tensors."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from torchcaps.models import Recipe


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """AdamW, which without weight decay is Adam. Biases and scales never decay."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [one for one in trained if one.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [one for one in trained if one.ndim <= 1], "weight_decay": 0.0},
    ]
    first, second = recipe.betas
    return torch.optim.AdamW(groups, lr=recipe.lr, betas=(first, second), fused=True)


def learning_rate(recipe: Recipe, step: int, progress: float) -> float:
    """The rate of a step, when the share `progress` of the budget is used."""
    if recipe.schedule == "constant":
        return recipe.lr
    if recipe.schedule == "exponential":
        decayed = recipe.lr * recipe.decay_rate ** (step / recipe.decay_steps)
        return max(min(recipe.min_lr, recipe.lr), decayed)
    if progress < recipe.warmup:
        return recipe.lr * progress / recipe.warmup
    left = (1 - progress) / (1 - recipe.warmup) if progress < 1 else 0.0
    return recipe.lr * (left if recipe.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2)


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{index}/{key}": value for index in state for key, value in state[index].items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        index, _, key = name.partition("/")
        state[int(index)][key] = tensor
    optimizer.load_state_dict({**optimizer.state_dict(), "state": dict(state)})
    # The fused step walks memory in order, so each moment needs the strides of its parameter.
    for parameter, moments in optimizer.state.items():
        for key, tensor in moments.items():
            if tensor.shape == parameter.shape and tensor.stride() != parameter.stride():
                moments[key] = torch.empty_like(parameter).copy_(tensor)
