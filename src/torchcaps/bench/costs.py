"""What the speed costs or saves besides time: memory, rounding error and compilation."""

import copy
import sys
from collections.abc import Sequence
from timeit import Timer
from typing import Any

import psutil
import torch
from torch import Tensor

from torchcaps.bench import yardstick
from torchcaps.bench.speed import PAPER, forward_and_backward, type_conv_step
from torchcaps.functional import dynamic_routing
from torchcaps.models import Model, create_model
from torchcaps.ops.backend import Backend, use_backend
from torchcaps.report.machine import proc_field


def extra_memory_mb(side: str, device: str = "cpu") -> float:
    """The rise of the peak over routing 128x1152x8 to 100x16, forward and backward."""
    route: Any = dynamic_routing if side == "torchcaps" else yardstick.route
    with torch.device(device):
        small = PAPER._replace(batch=16, in_caps=64).tensors()
    forward_and_backward(route, *small)  # loads code
    with torch.device(device):
        tensors = PAPER._replace(out_caps=100).tensors()
    on_cpu = device == "cpu"
    before = psutil.Process().memory_info().rss if on_cpu else torch.cuda.memory_allocated(device)
    forward_and_backward(route, *tensors)
    return ((_peak_bytes() if on_cpu else torch.cuda.max_memory_allocated(device)) - before) / 1e6


def type_conv_memory_mb(backend: Backend) -> float:
    """The same for the step of `speed.types`."""
    with use_backend(backend):
        type_conv_step(side=16)()  # loads code
        step, before = type_conv_step(), psutil.Process().memory_info().rss
        step()
    return (_peak_bytes() - before) / 1e6


def relative_errors(device: str = "cpu") -> dict[str, float]:
    """The largest |fused - float64| / |float64| among the output and all gradients."""
    tensors = PAPER.tensors()
    upstream = torch.randn(PAPER.batch, PAPER.out_caps, PAPER.out_dim)

    def routed(route: Any, dtype: torch.dtype) -> list[Tensor]:
        inputs = [tensor.to(device, dtype) for tensor in tensors]
        out = route(*inputs)
        return [out, *torch.autograd.grad(out, inputs, upstream.to(out))]

    routing = _worst(routed(dynamic_routing, torch.float32), routed(yardstick.route, torch.float64))
    if device != "cpu":  # The rest of a model is torch's own there.
        return {"routing": routing}
    model = create_model("capsnet")
    images, target = torch.rand(128, 1, 28, 28), torch.randint(10, (128,))
    fast = _outputs_and_gradients(model, images, target)
    with use_backend("reference"):
        exact = _outputs_and_gradients(copy.deepcopy(model).double(), images.double(), target)
    return {"routing": routing, "whole model": _worst(fast, exact)}


def compile_wait() -> float:
    """How much longer CapsNet's first forward and backward pass takes than a later one."""
    model = create_model("capsnet")
    images, target = torch.rand(128, 1, 28, 28), torch.randint(10, (128,))
    timer = Timer(lambda: _outputs_and_gradients(model, images, target), setup="gc.enable()")
    first, *later = timer.repeat(4, number=1)
    return first - min(later)


def _outputs_and_gradients(model: Model, images: Tensor, target: Tensor) -> list[Tensor]:
    out = model(images, target)
    return [*out, *torch.autograd.grad(model.loss(out, images, target), list(model.parameters()))]


@torch.no_grad()
def _worst(found: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    return max(float((a - b).norm() / b.norm()) for a, b in zip(found, exact, strict=True))


def _peak_bytes() -> int:
    # On Linux, getrusage's peak may be the parent process's.
    if peak := proc_field("self/status", "VmHWM"):
        return 1024 * int(peak.split()[0])
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS
