"""The speed cases of a CUDA device, where a timing must wait for the queue to empty."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchcaps.bench import yardstick
from torchcaps.bench.speed import (
    PAPER,
    SHAPES,
    compare,
    forward_and_backward,
    plain_step,
    text_sides,
)
from torchcaps.data import read_dataset
from torchcaps.functional import dynamic_routing
from torchcaps.kinds.image.augment import ImageAugmentation
from torchcaps.models import Recipe, create_model
from torchcaps.training.distributed.team import Team
from torchcaps.training.graphs import Replayed
from torchcaps.training.objective import Objective
from torchcaps.training.optimizer import Optimizer
from torchcaps.training.process import default_generator
from torchcaps.training.step import Step

_CALLS = 20  # per timing, so that waiting for the last is a small part of it
_BATCH = 128
_RATE = 1e-3
_SHIFT = ImageAugmentation(shift=2)

Times = dict[str, float]


def _queued(theirs: Callable[[], object], ours: Callable[[], object], rounds: int) -> Times:
    def many(function: Callable[[], object]) -> None:
        for _ in range(_CALLS):
            function()
        torch.cuda.synchronize()

    times = compare(partial(many, theirs), partial(many, ours), rounds)
    return {key: value if key == "ratio" else value / _CALLS for key, value in times.items()}


def routing(rounds: int, index: int) -> dict[str, Times]:
    """Routing, forward and backward. The paper's shape also meets the compiled yardstick."""
    torch.cuda.set_device(index)
    results = {}
    for shape in SHAPES:
        with torch.device("cuda"):
            tensors = shape.tensors()
        rivals: dict[str, Any] = {"": yardstick.route}
        if shape == PAPER:
            rivals[", against torch.compile"] = torch.compile(yardstick.route)
        for name, rival in rivals.items():
            theirs = partial(forward_and_backward, rival, *tensors)
            ours = partial(forward_and_backward, dynamic_routing, *tensors)
            results[f"routing {shape}{name}"] = _queued(theirs, ours, rounds)
    with torch.device("cuda"):
        name, sides = text_sides()
    results[name] = _queued(*sides, rounds)
    return results


def model(rounds: int, index: int) -> dict[str, Times]:
    """An epoch of CapsNet on MNIST, with the images on the device and fused Adam on both sides."""
    torch.cuda.set_device(index)
    mnist = read_dataset("mnist")
    train = mnist.splits["train"]
    images = torch.from_numpy(mnist.inputs[train]).cuda() / 255
    target = torch.from_numpy(mnist.targets[train]).cuda()

    def epoch(step: Callable[[Tensor, Tensor], object]) -> None:
        for batch in torch.randperm(len(images), device="cuda").split(_BATCH):
            step(images[batch], target[batch])
        torch.cuda.synchronize()

    results = {}
    for precision, graphed in (
        (torch.float32, False),
        (torch.bfloat16, False),
        (torch.bfloat16, True),
    ):
        theirs = _their_step(precision, graphed)
        name = f"MNIST epoch, {str(precision).removeprefix('torch.')}"
        if graphed:
            name += ", against a CUDA graph"
        sides = partial(epoch, theirs), partial(epoch, _our_step(precision))
        results[name] = compare(*sides, min(rounds, 3), warm_up=1)
    return results


def _their_step(precision: torch.dtype, graphed: bool) -> Callable[[Tensor, Tensor], Tensor]:
    network, generator = yardstick.CapsNet().cuda(), default_generator(torch.device("cuda"))
    optimizer = torch.optim.Adam(network.parameters(), _RATE, fused=True, capturable=graphed)

    def step(images: Tensor, target: Tensor) -> Tensor:
        return plain_step(network, optimizer, _SHIFT(images, generator), target, precision)

    return Replayed(step) if graphed else step


def _our_step(precision: torch.dtype) -> Callable[[Tensor, Tensor], Tensor]:
    network = create_model("capsnet").cuda()
    optimizer = Optimizer(network, Recipe(lr=_RATE, batch_size=_BATCH))
    optimizer.set_rate(_RATE)
    step = Step(
        network,
        optimizer,
        objective=Objective(),
        augment=_SHIFT,
        team=Team(),
        precision=precision,
        replay=True,
    )
    return partial(step, progress=0.5)
