"""Compiles Triton kernels once for each plan, and launches them with little work on the host.

Triton's own launch inspects every argument on every call, which takes longer than these kernels
run, and compiles again when a size becomes 1 or a multiple of 16.
"""

from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import torch
import triton
from torch import Tensor
from triton.compiler import ASTSource

from torchcaps.ops.torch_private import raw_stream

_POINTERS = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.float16: "*fp16"}
_PROGRAMS = 512  # about four for each multiprocessor of a large GPU


class Kernel:
    """Decorates a kernel whose last parameter is the plan.

    A plan is a dataclass of compile-time values, `warps` and `stages` among them, that is hashed
    by identity. One plan always comes with the same device and types. Tensors are `aligned`.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = triton.jit(function)
        self._loaded: dict[Any, tuple[Any, ...]] = {}

    def __call__(self, plan: Any, grid: tuple[int, int, int], *arguments: Any) -> None:
        """Launch on the current stream. The plan's device must be the current one."""
        loaded = self._loaded.get(plan)
        if loaded is None:
            compiled = self.compile(plan, arguments)
            launch = compiled.run  # this loads the code, and so sets `function`
            handles = (compiled.function, compiled.packed_metadata, None, None, None)
            loaded = self._loaded[plan] = launch, torch.cuda.current_device(), handles, compiled
        launch, device, handles, _ = loaded
        launch(*grid, raw_stream(device), *handles, *arguments, plan)

    def compile(self, plan: Any, arguments: tuple[Any, ...], target: Any = None) -> Any:
        """Build for arguments of these types, by default for the current GPU."""
        sizes = type(plan)(*map(triton.language.constexpr, astuple(plan)))
        named = dict(zip(self.function.arg_names, (*arguments, sizes), strict=True))
        signature = {name: _type_of(value) for name, value in named.items()}
        constants = {name: named[name] for name in named if signature[name] == "constexpr"}
        hints = {
            (index,): [["tt.divisibility", 16]]
            for index, value in enumerate(arguments)
            if isinstance(value, Tensor)
        }
        options = {"num_warps": plan.warps, "num_stages": plan.stages, "enable_fp_fusion": True}
        source = ASTSource(self.function, signature, constants, hints)
        return triton.compile(source, target=target, options=options)


def _type_of(value: Any) -> Any:
    if isinstance(value, Tensor):
        return _POINTERS[value.dtype]
    if isinstance(value, tuple):
        return tuple(map(_type_of, value))
    return {int: "i32", float: "fp32"}.get(type(value), "constexpr")


def aligned(tensor: Tensor) -> Tensor:
    """The tensor, or a copy if it is not contiguous from a multiple of 16 bytes."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() & 15 else tensor


def empty(like: Tensor, *shape: int) -> Tensor:
    """A float32 buffer on the device of `like`."""
    return like.new_empty(shape, dtype=torch.float32)


def split(tiles: int, programs: int) -> tuple[int, int]:
    """Cut a loop over `tiles` into parts, so that `programs` for each part fill the GPU.

    Returns:
        The number of parts, and the tiles in each.
    """
    each = -(-tiles // max(1, _PROGRAMS // programs))
    return -(-tiles // each), each
