"""A list of kernel calls that takes a few examples at a time through all layers, in the cache.

An argument is a constant, a multiple of the number of examples at hand, or a place in one of the
regions of memory: a task's arena, the input, or a result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, as_integer, round_up, task_count
from torchcaps.ops.kernels.simd import LANES, integers, run_kernel, words

_EACH, _CONSTANT, _ARENA, _INPUT = -1, 0, 1, 2
_MOST_ARGUMENTS = 32


@dataclass(eq=False)
class Buffer:
    """Floats of this shape for each example or, if not `each`, for all together."""

    shape: tuple[int, ...]
    each: bool = True


class Each(NamedTuple):
    """So many for each example."""

    times: int = 1


Call = tuple[Kernel, Sequence[Any]]


class Program:
    """Call it with a batch. Any number of threads may do so at once.

    Args:
        group: The examples that go through the calls together.
        weights: The tensors from which the calls' constants were derived.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        ends: Sequence[Buffer],
        group: int,
        weights: Sequence[Tensor],
    ) -> None:
        self._calls, self._group = calls, group  # The calls own their constants.
        self._shapes = [one.shape for one in ends[1:]]
        self._sizes = torch.tensor([4 * math.prod(one.shape) for one in ends], device="cpu")
        offsets, self._arena = _arrange(calls, ends, group)

        def encoded(value: Any) -> tuple[int, int]:
            if isinstance(value, Each):
                return _EACH, value.times
            if not isinstance(value, Buffer):
                return _CONSTANT, value if isinstance(value, int) else as_integer(value)
            return (_INPUT + ends.index(value), 0) if value in ends else (_ARENA, offsets[value])

        table: list[int] = []
        for kernel, arguments in calls:
            assert len(arguments) <= _MOST_ARGUMENTS
            table += [kernel.compile().address, len(arguments)]
            table += [number for value in arguments for number in encoded(value)]
        self._table = torch.tensor(table, device="cpu")
        self._copies = [(one, one.clone()) for one in weights if one.dtype == torch.float32]
        pairs = [(one.data_ptr(), copy.data_ptr(), one.numel()) for one, copy in self._copies]
        self._pairs = torch.tensor(pairs, device="cpu")

    def has_its_weights(self) -> bool:
        """Whether they still have the bits that they had."""
        differ = torch.empty(1, dtype=torch.int64, device="cpu")
        _compare(1, self._pairs, len(self._pairs), differ)
        return not differ.item()

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        batch = inputs.shape[0]
        results = [workspace.empty(batch, *shape) for shape in self._shapes]
        tasks = task_count(batch)
        _replay(
            tasks,
            self._table, len(self._calls), batch, self._group, tasks,
            workspace.empty(tasks, self._arena), 4 * self._arena, self._sizes,
            inputs.contiguous(), *results,
        )  # fmt: skip
        return results


def _arrange(calls: Sequence[Call], ends: Sequence[Buffer], group: int) -> tuple[Any, int]:
    """Each buffer's byte in the arena, and the arena's floats. Buffers that are done are reused."""
    used = [[a for a in call[1] if isinstance(a, Buffer) and a not in ends] for call in calls]
    last = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    spans: dict[Buffer, tuple[int, int]] = {}
    for index, buffers in enumerate(used):
        for buffer in (one for one in buffers if one not in spans):
            start = 2 * _MOST_ARGUMENTS  # The arguments of the call at hand come first.
            size = round_up(math.prod(buffer.shape) * (group if buffer.each else 1), LANES)
            for begin, end in sorted(span for one, span in spans.items() if last[one] >= index):
                start = start if start + size <= begin else max(start, end)
            spans[buffer] = start, start + size
    floats = max(end for _, end in spans.values())
    return {buffer: 4 * start for buffer, (start, _) in spans.items()}, floats


@Kernel
def _replay(first: int, last: int, args: Any) -> None:
    table, batch, group, tasks, sizes = integers(args[0]), args[2], args[3], args[4], args[7]
    for task in range(first, last):
        arena, end = args[5] + task * args[6], batch * (task + 1) // tasks
        given = integers(arena)
        for start in range(batch * task // tasks, end, group):
            at = 0
            for _ in range(args[1]):
                for index in range(table[at + 1]):
                    region, value = table[at + 2 + 2 * index], table[at + 3 + 2 * index]
                    if region == _EACH:
                        value *= min(group, end - start)
                    elif region == _ARENA:
                        value += arena
                    elif region >= _INPUT:
                        value = args[6 + region] + start * integers(sizes)[region - _INPUT]
                    given[index] = value
                run_kernel(table[at], given)
                at += 2 + 2 * table[at + 1]


@Kernel
def _compare(first: int, last: int, args: Any) -> None:
    pairs, differ = integers(args[0]), 0
    for at in range(0, 3 * args[1], 3):
        now, then = words(pairs[at]), words(pairs[at + 1])
        for index in range(pairs[at + 2]):
            differ |= now[index] != then[index]
    integers(args[2])[0] = differ
