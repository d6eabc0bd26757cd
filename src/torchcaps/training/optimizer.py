"""The optimiser that a recipe describes: its groups, its rate, and its state as plain tensors."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam

from torchcaps.models import Recipe
from torchcaps.models.pretrained import Encoder
from torchcaps.models.text import WordVectors
from torchcaps.nn import PrimaryCaps2d
from torchcaps.nn.type_conv import TypeConv
from torchcaps.training.muon import Muon
from torchcaps.training.row_adam import RowAdam


class Optimizer:
    """Fused Adam, with `Muon` and `RowAdam` where the recipe asks. Biases and scales never decay.

    A submodule's attribute `lr_factor` multiplies the rate of all that it holds. The rates
    are tensors where a step may be recorded, so that it follows the schedule.
    """

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        device = next(model.parameters()).device
        members: dict[tuple[type, float, float, bool], list[Tensor]] = defaultdict(list)
        self._tables: list[WordVectors] = []
        held = (Encoder, WordVectors) if recipe.frozen_epochs else Encoder
        encoders = (one for one in model.modules() if isinstance(one, held))
        in_encoder = {id(parameter) for one in encoders for parameter in one.parameters()}
        for parameter, owner, factor in _trained(model, 1.0, set()):
            pretrained = id(parameter) in in_encoder
            decay = recipe.weight_decay if parameter.ndim > 1 else 0.0
            if recipe.muon > 0 and parameter.ndim > 2 and _takes_muon(owner, recipe):
                members[Muon, decay, factor * recipe.muon, pretrained].append(parameter)
            elif recipe.sparse_vectors and isinstance(owner, WordVectors):
                members[RowAdam, 0.0, factor, pretrained].append(parameter)
                self._tables.append(owner)
            else:
                members[Adam, decay, factor, pretrained].append(parameter)
        rates = {"cuda": torch.float32, "cpu": torch.float64}.get(device.type)
        groups: dict[type, list[dict[str, Any]]] = defaultdict(list)
        for (kind, decay, factor, pretrained), parameters in members.items():
            lr = torch.zeros((), dtype=rates, device=device) if rates else 0.0
            own = {"weight_decay": decay, "factor": factor, "pretrained": pretrained, "lr": lr}
            groups[kind].append({"params": parameters, **own})
        first, second = recipe.betas
        adam = Adam(
            groups[Adam],
            betas=(first, second),
            decoupled_weight_decay=recipe.decoupled,
            fused=True,
            capturable=device.type == "cuda",
        )
        self._parts: list[torch.optim.Optimizer] = [adam]
        if groups[Muon]:
            self._parts.append(Muon(groups[Muon], recipe.muon_momentum))
        if groups[RowAdam]:
            self._parts.append(RowAdam(groups[RowAdam], second))

    @contextmanager
    def sparse_gradients(self, wanted: bool) -> Iterator[None]:
        """If `wanted`, the word vectors that this can update row by row get sparse gradients."""
        for table in self._tables:
            table.sparse = wanted
        try:
            yield
        finally:
            for table in self._tables:
                table.sparse = False

    def set_rate(self, rate: float, *, frozen: bool = False) -> None:
        """With `frozen`, the rate of a pretrained encoder or of word vectors is zero."""
        for group in (group for part in self._parts for group in part.param_groups):
            own = 0.0 if frozen and group["pretrained"] else rate * group["factor"]
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(own)
            else:
                group["lr"] = own

    def zero_grad(self) -> None:
        for part in self._parts:
            part.zero_grad()

    def step(self) -> None:
        for part in self._parts:
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        """The state, each tensor named by its parameter's number."""
        return {
            f"{number}/{key}": value
            for number, (part, parameter) in enumerate(self._numbered())
            for key, value in part.state.get(parameter, {}).items()
        }

    def layout(self) -> dict[str, Tensor]:
        """What `tensors` gives once every parameter has had a step, as far as shapes go."""
        return {
            f"{number}/{key}": like
            for number, (part, parameter) in enumerate(self._numbered())
            for key, like in _layout(part, parameter).items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        numbered = self._numbered()
        for name, tensor in tensors.items():
            number, _, key = name.partition("/")
            part, parameter = numbered[int(number)]
            # The fused step walks memory in order, so a moment needs its parameter's strides.
            like = parameter if tensor.shape == parameter.shape else tensor
            part.state[parameter][key] = torch.empty_like(like, device=parameter.device).copy_(
                tensor
            )

    def _numbered(self) -> list[tuple[torch.optim.Optimizer, Tensor]]:
        """Matrices come before vectors, each in the order of their groups."""
        pairs = [
            (part, parameter)
            for part in self._parts
            for group in part.param_groups
            for parameter in group["params"]
        ]
        return sorted(pairs, key=lambda pair: pair[1].ndim <= 1)


def _layout(part: torch.optim.Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    if isinstance(part, Muon):
        return {"momentum": parameter}
    if isinstance(part, RowAdam):
        return part.new_state(parameter)
    return {"step": torch.zeros(()), "exp_avg": parameter, "exp_avg_sq": parameter}


def _takes_muon(module: nn.Module, recipe: Recipe) -> bool:
    if isinstance(module, nn.Conv2d | nn.Conv3d):
        return module.groups == 1
    if isinstance(module, TypeConv):
        return True
    return recipe.muon_primary and isinstance(module, PrimaryCaps2d)


def _trained(
    module: nn.Module, factor: float, seen: set[int]
) -> Iterator[tuple[Tensor, nn.Module, float]]:
    """Each trained parameter once, the module that holds it, and its rate's factor."""
    factor *= getattr(module, "lr_factor", 1.0)
    for parameter in module.parameters(recurse=False):
        if parameter.requires_grad and id(parameter) not in seen:
            seen.add(id(parameter))
            yield parameter, module, factor
    for child in module.children():
        yield from _trained(child, factor, seen)


def learning_rate(recipe: Recipe, step: int, progress: float) -> float:
    """The rate of a step, when the share `progress` of the budget is used."""
    if recipe.schedule == "constant":
        return recipe.lr
    if recipe.schedule == "steps":
        return recipe.lr * 0.1 ** sum(progress >= drop for drop in recipe.drops)
    if recipe.schedule == "exponential":
        decayed = recipe.lr * recipe.decay_rate ** (step / recipe.decay_steps)
        return max(min(recipe.min_lr, recipe.lr), decayed)
    if progress < recipe.warmup:
        return recipe.lr * progress / recipe.warmup
    left = (1 - progress) / (1 - recipe.warmup) if progress < 1 else 0.0
    return recipe.lr * (left if recipe.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2)
