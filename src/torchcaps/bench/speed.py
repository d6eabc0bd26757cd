"""Times torchcaps and the yardstick in turns, so that both meet the same machine."""

from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchcaps.bench import yardstick
from torchcaps.errors import warn
from torchcaps.functional import dynamic_routing, margin_loss
from torchcaps.models import create_model, model_class
from torchcaps.nn import ConvCaps1d, TypeConvCaps2d
from torchcaps.ops.backend import use_backend
from torchcaps.training.taped import REHEARSALS, Taped

_LEAST_SECONDS = 1.5  # quick cases get more rounds


class Shape(NamedTuple):
    """The sizes of a routing problem."""

    batch: int
    in_caps: int
    in_dim: int
    out_caps: int
    out_dim: int
    shared: bool = False

    def __str__(self) -> str:
        return "{}x{}x{} to {}x{}".format(*self) + (", shared" if self.shared else "")

    def tensors(self) -> tuple[Tensor, Tensor]:
        """Random capsules and weights that want gradients."""
        capsules = yardstick.squash(0.4 * torch.randn(self.batch, self.in_caps, self.in_dim))
        own = () if self.shared else (self.in_caps,)
        weight = torch.randn(*own, self.out_caps, self.out_dim, self.in_dim).mul_(0.1)
        return capsules.requires_grad_(), weight.requires_grad_()


PAPER = Shape(128, 1152, 8, 10, 16)
SHAPES = (
    PAPER,
    Shape(50, 1152, 8, 10, 16),
    Shape(64, 512, 8, 10, 16),
    Shape(64, 2048, 4, 10, 8),
    Shape(64, 256, 8, 43, 16),
    Shape(100, 300, 16, 5, 32),
    Shape(77, 601, 6, 13, 10),
    Shape(128, 1152, 8, 10, 16, shared=True),
    Shape(50, 736, 16, 3, 16, shared=True),
    # The least favourable kinds: votes that fit in the processor's cache, and a tiny layer.
    Shape(50, 1152, 8, 2, 16),
    Shape(50, 32, 8, 10, 16),
)


def compare(
    theirs: Callable[[], object], ours: Callable[[], object], rounds: int, warm_up: int = 2
) -> dict[str, float]:
    """Median times, after some calls of each to warm up, and their ratio."""
    times: tuple[list[float], list[float]] = ([], [])
    while len(times[0]) < warm_up + rounds or sum(times[0][warm_up:]) < _LEAST_SECONDS:
        for function, seconds in zip((theirs, ours), times, strict=True):
            start = perf_counter()
            function()
            seconds.append(perf_counter() - start)
    slow, fast = (1e3 * median(seconds[warm_up:]) for seconds in times)
    return {"yardstick_ms": slow, "torchcaps_ms": fast, "ratio": slow / fast}


def forward_and_backward(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    out = function(*tensors)
    torch.autograd.grad(out, tensors, torch.ones_like(out))
    return out


def taped(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """The step as `train` repeats it."""
    repeat = Taped(lambda: step().detach().sum())  # A large result would hold the tape's memory.
    for _ in range(REHEARSALS + 1):
        repeat()

    def play() -> Tensor:
        plays, result = repeat.plays, repeat()
        if repeat.plays == plays:
            warn("A step ran without its tape, so its row `in train` shows too long a time.")
        return result

    return play


def routing(rounds: int) -> dict[str, dict[str, float]]:
    """Routing, forward and backward, at each of `SHAPES` and in a text capsule convolution."""
    results = {}
    for shape in SHAPES:
        tensors = shape.tensors()
        theirs = partial(forward_and_backward, yardstick.route, *tensors)
        ours = partial(forward_and_backward, dynamic_routing, *tensors)
        results[f"routing {shape}"] = compare(theirs, ours, rounds)
        if shape in SHAPES[-2:]:  # In these, Python takes a third of the time.
            results[f"routing {shape}, in train"] = compare(theirs, taped(ours), rounds)
    name, sides = text_sides()
    results[name] = compare(*sides, rounds)
    return results


def text_sides() -> tuple[str, tuple[Callable[[], Tensor], Callable[[], Tensor]]]:
    """A text capsule convolution, forward and backward: its name, the yardstick's and ours."""
    layer = ConvCaps1d(32, 16, 16, 16, 3)
    tensors = yardstick.squash(0.3 * torch.randn(25, 48, 32, 16)).requires_grad_(), layer.weight
    theirs = partial(forward_and_backward, yardstick.conv_route_1d, *tensors)
    ours = partial(forward_and_backward, lambda x, _: layer(x), *tensors)
    return "ConvCaps1d 25x48x32x16 to 16x16", (theirs, ours)


def plain_step(
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    images: Tensor,
    target: Tensor,
    precision: torch.dtype = torch.float32,
) -> Tensor:
    """A training step of ours or the yardstick's network, as a user would write it."""
    optimizer.zero_grad()
    mixed = precision != torch.float32
    with torch.autocast(images.device.type, torch.bfloat16, enabled=mixed):
        scores, *_, drawn = network(images, target)
        error = (drawn - images[: len(drawn)]).square().sum() / len(drawn)
        loss = margin_loss(scores, target) + 0.0005 * error
    loss.backward()
    optimizer.step()
    return loss.detach()


def _trainer(network: torch.nn.Module, images: Tensor) -> Callable[[], Tensor]:
    # A small rate keeps random labels from driving the weights towards denormal numbers.
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-5, fused=True)
    return partial(plain_step, network, optimizer, images, torch.arange(len(images)) % 10)


def model(rounds: int) -> dict[str, dict[str, float]]:
    """CapsNet's training step, with fused Adam on both sides, and its inference."""
    images = torch.rand(128, 1, 28, 28)
    theirs, ours = yardstick.CapsNet(), create_model("capsnet")
    steps = _trainer(theirs, images), _trainer(ours, images)
    results = {"training step, batch 128": compare(*steps, rounds)}
    with torch.inference_mode():
        for batch in (128, 1):
            sides = partial(theirs, images[:batch]), partial(ours, images[:batch])
            results[f"inference, batch {batch}"] = compare(*sides, rounds)
    return results


def compiled(rounds: int) -> dict[str, dict[str, float]]:
    """Routing and CapsNet's step against `torch.compile` of the yardstick."""
    tensors, images = PAPER.tensors(), torch.rand(128, 1, 28, 28)
    routes: Any = torch.compile(yardstick.route), dynamic_routing
    networks: Any = torch.compile(yardstick.CapsNet()), create_model("capsnet")
    theirs, ours = (partial(forward_and_backward, route, *tensors) for route in routes)
    their_step, our_step = (_trainer(network, images) for network in networks)
    return {
        f"routing {PAPER}, against torch.compile": compare(theirs, ours, rounds),
        "training step, batch 128, against torch.compile": compare(their_step, our_step, rounds),
    }


def type_conv_step(side: int = 128) -> Callable[[], Tensor]:
    """SegCaps's second capsule layer, forward and backward, on two maps."""
    layer = TypeConvCaps2d(2, 16, 4, 16, 5, padding=2)
    capsules = yardstick.squash(0.3 * torch.randn(2, side, side, 2, 16)).requires_grad_()
    return partial(forward_and_backward, lambda x, _: layer(x), capsules, layer.weight)


def types(rounds: int) -> dict[str, dict[str, float]]:
    """It has no yardstick, so its rival is the reference backend."""
    step = type_conv_step()
    name = "TypeConvCaps2d 2x128x128x2x16 to 4x16"
    return {name: compare(use_backend("reference")(step), step, rounds)}


def mff(rounds: int) -> dict[str, dict[str, float]]:
    """MFF-CapsNet's training step. It has no yardstick, so its rival is the reference backend."""
    recipes, results = model_class("mff-capsnet").recipes, {}
    for name, arguments in (("full width", {}), ("quarter width", recipes["narrow"].arguments)):
        step = _trainer(create_model("mff-capsnet", **arguments), torch.rand(128, 3, 32, 32))
        sides = use_backend("reference")(step), step
        results[f"MFF-CapsNet step, {name}, batch 128"] = compare(*sides, rounds, warm_up=1)
    return results
