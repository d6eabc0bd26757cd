"""A function's operators and kernels on the CPU, written down once and then repeated.

As in a CUDA graph, every tensor keeps its address. So a repeat needs no autograd, no views and no
allocation, and has the same bits. Large tensors lie in `workspace` buffers, which the tape claims
only while it plays. It thus needs about as much memory as the function did.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchcaps.ops import torch_private
from torchcaps.ops.kernels import workspace

_MOST_BYTES = 1 << 29  # A step that needs more is so long that Python's share is small.
_aten = torch.ops.aten
_UNFILLED = (_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty,
             _aten.new_empty_strided)  # fmt: skip
_COPIES = (_aten.clone, _aten._to_copy)
_READS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
_recording = threading.Lock()  # Torch keeps some of a mode's state for the whole process.


class _Reads(TorchFunctionMode):
    """Sees the ways to a tensor's values that pass no operator."""

    def __init__(self, tape: "Tape") -> None:
        super().__init__()
        self._tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS:
            self._tape.spoil(f"it calls {func.__name__}")
        return func(*args, **(kwargs or {}))


class Tape(torch_private.Recorder):
    """Whatever Python decides while it records must come out the same every time.

    Attributes:
        obstacle: Why it cannot play, such as that the function read a tensor's values.
    """

    def __init__(self) -> None:
        super().__init__()
        self.obstacle: str | None = None
        self._calls: list[Callable[[], object]] = []
        self._buffers: dict[int, np.ndarray] = {}
        self._held: dict[int, torch.UntypedStorage] = {}
        self._bytes = 0

    def record(self, function: Callable[[], Tensor]) -> Tensor:
        """Call `function`. Playing fills its result anew."""
        with _recording, _Reads(self), self:
            result = function()
        return result if self.obstacle else self._alias(result)

    def play(self) -> bool:
        """False, with nothing done, if there is an obstacle or the tape's memory is in use."""
        if self.obstacle or not workspace.claim(buffers := [*self._buffers.values()]):
            return False
        try:
            for call in self._calls:
                call()
        finally:
            workspace.give_back(*buffers)
        return True

    def spoil(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason
        self._calls, self._buffers, self._held = [], {}, {}

    def add(self, call: Callable[[], object]) -> None:
        """A kernel's call. `hold` must have seen all whose addresses it has."""
        if not self.obstacle:
            self._calls.append(call)

    def hold(self, tensor: Tensor) -> None:
        """Keep this tensor's memory where it is."""
        storage = tensor.untyped_storage()
        at = storage.data_ptr()
        if self.obstacle or at in self._buffers or at in self._held:
            return
        if (buffer := workspace.buffer_at(at)) is None:
            self._held[at] = storage
        else:
            self._buffers[at] = buffer
        self._bytes += storage.nbytes()
        if self._bytes > _MOST_BYTES:
            self.spoil("it takes much memory")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        if self.obstacle or op.namespace == "profiler":
            return result
        given, found = _tensors([args, *kwargs.values()]), _tensors([result])
        if reason := _obstacle(op, args, given + found):
            self.spoil(reason)
            return result
        known = set(map(_place, given))
        new = [one for one in found if one.numel() and _place(one) not in known]
        if op is _aten.lift_fresh.default:
            self.hold(result)
            if _place(result) in self._held:  # A constant, which the function may go on to change.
                self.add(functools.partial(self._alias(result).copy_, result.clone()))
        elif new:
            filled = op.overloadpacket not in _UNFILLED
            moved = {id(one): _into_workspace(one, filled) for one in new}
            result = _mapped(lambda one: moved.get(id(one), one), result)
            outs = _mapped(self._alias, result)
            if filled:
                args, kwargs = _mapped(self._alias, (args, kwargs))
                self.add(_refill(op, args, kwargs, outs))
        elif torch_private.writes(op) and torch.Tag.inplace_view not in op.tags:
            args, kwargs = _mapped(self._alias, (args, kwargs))
            self.add(functools.partial(op, *args, **kwargs))
        return result

    def _alias(self, tensor: Tensor) -> Tensor:
        """The same memory, outside autograd. It does not keep a buffer from being used again."""
        self.hold(tensor)
        buffer = self._buffers.get(_place(tensor))
        storage = (tensor if buffer is None else torch.from_numpy(buffer)).untyped_storage()
        return _laid_out_as(tensor, storage)


def _obstacle(op: Any, args: Any, tensors: list[Tensor]) -> str | None:
    sized_by_values = torch.Tag.dynamic_output_shape in op.tags
    if op is _aten.index.Tensor:
        sized_by_values = any(one.dtype == torch.bool for one in _tensors(args[1]))
    if sized_by_values or torch.Tag.data_dependent_output in op.tags:
        return f"{op} reads values"
    if op.overloadpacket in (_aten.resize_, _aten.resize_as_, _aten.set_):
        return f"{op} moves a tensor"
    for one in tensors:
        usual = one.is_cpu and one.layout == torch.strided and torch_private.has_storage(one)
        if not usual or one.is_conj() or one.is_neg() or (one.numel() and not _place(one)):
            return f"{op} has an unusual tensor"
    return None


def _refill(op: Any, args: Any, kwargs: Any, outs: Any) -> Callable[[], object]:
    """A call that puts what `op` returns into `outs`."""
    if op.overloadpacket in _COPIES:
        return functools.partial(outs.copy_, args[0])
    targets = list(outs) if isinstance(outs, tuple) else [outs]
    twin = torch_private.with_out(op)
    if twin and all(isinstance(one, Tensor) for one in targets):
        writer, takes, names = twin
        options = {name: value for name, value in kwargs.items() if name in takes}
        return functools.partial(writer, *args, **options, **dict(zip(names, targets, strict=True)))

    def call() -> None:
        for out, one in zip(_tensors([outs]), _tensors([op(*args, **kwargs)]), strict=True):
            out.copy_(one)

    return call


def _into_workspace(tensor: Tensor, filled: bool) -> Tensor:
    storage = tensor.untyped_storage()
    if storage.nbytes() < 4 * workspace.SMALLEST or workspace.buffer_at(_place(tensor)) is not None:
        return tensor
    moved = _laid_out_as(tensor, workspace.empty(-(-storage.nbytes() // 4)).untyped_storage())
    return moved.copy_(tensor) if filled else moved


def _laid_out_as(like: Tensor, storage: torch.UntypedStorage) -> Tensor:
    empty = torch.empty(0, dtype=like.dtype, device="cpu")
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


def _place(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    found: list[Tensor] = []
    _mapped(found.append, values)
    return found


def _mapped(change: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(change, one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_mapped(change, one) for one in value)
    return change(value) if isinstance(value, Tensor) else value
