"""One training step: augment, share out, forward, backward, update."""

import weakref
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from torchcaps.kinds.preprocessing import Augmentation
from torchcaps.models import Model
from torchcaps.models.user import is_built_in
from torchcaps.training.distributed.team import Team
from torchcaps.training.graphs import Replayed
from torchcaps.training.objective import Objective
from torchcaps.training.optimizer import Optimizer
from torchcaps.training.process import default_generator
from torchcaps.training.taped import Taped


class _Loss(nn.Module):
    """The objective as a module, so that DistributedDataParallel sees all that it calls."""

    def __init__(self, model: Model, objective: Objective) -> None:
        super().__init__()
        self.model, self.objective = model, objective

    def forward(self, progress: Any, *examples: Tensor) -> Tensor:
        return self.objective.loss(self.model, examples, progress)


class Step:
    """Call it with a batch on the model's device. It never waits for that device.

    Every process of `team` is given the whole batch and augments it alike, so that together they
    take the step that one would.

    Args:
        precision: Of the matrix products. Weights, routing and the loss stay in float32.
        replay: Record the step, as a CUDA graph or on a tape, where that is possible. It suits
            batches of one shape.
    """

    def __init__(
        self,
        model: Model,
        optimizer: Optimizer,
        *,
        objective: Objective,
        augment: Augmentation | None,
        team: Team,
        precision: torch.dtype,
        replay: bool,
    ) -> None:
        self._optimizer, self._objective, self._augment = optimizer, objective, augment
        self._team, self._precision = team, precision
        self._device = next(model.parameters()).device
        if self._device.type == "cuda" and any(isinstance(m, nn.RNNBase) for m in model.modules()):
            # Autocast runs these in float16 whatever is asked, and small gradients would vanish.
            self._precision = torch.float32
        self._generator = default_generator(self._device)
        self._loss: nn.Module = _Loss(model, objective)
        if team.distributed:
            # A static graph allows parameters that the loss never uses, such as a pooler's.
            self._loss = DistributedDataParallel(
                self._loss, process_group=team.gradients, static_graph=True
            )
            # Every step would send all buffers, fixed word vectors among them. Training never
            # reads the ones that change, and the loop sends those before it scores.
            self._loss.broadcast_buffers = False
        self._replayed: Replayed | Taped | None = None
        # In a reference cycle, the recordings' memory would outlast the run.
        take = partial(Step._take, cast(Step, weakref.proxy(self)))
        # Of other people's code, we cannot know that it does the same at every step.
        ours = is_built_in(type(model)) and not model.takes_backbone
        if replay and not team.distributed:
            if self._device.type == "cuda":
                self._replayed = Replayed(take)
            elif self._device.type == "cpu" and precision == torch.float32 and ours:
                self._replayed = Taped(take)

    def __call__(self, inputs: Tensor, target: Tensor, progress: float) -> Tensor:
        """This process's part of the batch's mean loss, on the device."""
        if self._replayed is None:
            return self._take(inputs, target, progress)
        return self._replayed(inputs, target, torch.full((), progress, device=self._device))

    def _take(self, inputs: Tensor, target: Tensor, progress: float | Tensor) -> Tensor:
        if self._augment:
            inputs = self._augment(inputs, self._generator)
        examples = self._objective.examples(inputs, target, self._generator)
        rank, size, share = self._team.rank, self._team.size, 1.0
        if size > 1:
            count = len(examples[0])
            share = len(range(rank, count, size)) / count
            # With fewer examples than processes, the rest repeat the first at no weight.
            examples = tuple(one[rank::size] if share else one[:1] for one in examples)
            seed = self._generator.initial_seed() + 1 + rank
            self._generator.manual_seed(seed)  # Each process drops out other units.
        self._optimizer.zero_grad()  # A recording that failed may have left gradients.
        mixed = self._precision != torch.float32
        precision = self._precision if mixed else None
        # Recorded steps need fixed shapes, and processes average dense gradients.
        sparse = self._device.type == "cpu" and not self._team.distributed
        with (
            torch.autocast(self._device.type, precision, enabled=mixed, cache_enabled=False),
            self._optimizer.sparse_gradients(sparse),
        ):
            loss = self._loss(progress, *examples)
        if size > 1:
            loss = loss * share
        (loss * size if size > 1 else loss).backward()  # The processes' gradients are averaged.
        self._optimizer.step()
        self._optimizer.zero_grad()  # A recording's memory must be free when it ends.
        return loss.detach()
