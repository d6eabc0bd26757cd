"""Replays a whole training step as one CUDA graph.

A capsule network's step is hundreds of kernels that each end sooner than Python launches the next.
"""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchcaps.errors import logger
from torchcaps.ops.torch_private import end_allocating_to_pool

# The first of these compiles kernels and creates the optimiser's state; the last is watched.
_REHEARSALS = 3
_MOST_GRAPHS = 4  # one per shape of batch
# Torch's allocators may keep pointers to a graph whose capture failed, so it must never be freed.
_spoiled: list[torch.cuda.CUDAGraph] = []


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Tensor]
    result: Tensor


class Replayed:
    """Calls `step`, and from the fourth call with the same shapes on replays a recording of it.

    A step that waits for the GPU, or whose recording fails, goes on being called. The result is
    valid until the next call.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._calls: Counter[object] = Counter()
        self._recordings: dict[object, _Recording] = {}
        self._recordable = True

    def __call__(self, *arguments: Tensor) -> Tensor:
        shapes = tuple(argument.shape for argument in arguments)
        if shapes not in self._recordings:
            if not self._recordable or len(self._recordings) == _MOST_GRAPHS:
                return self._step(*arguments)
            self._calls[shapes] += 1
            if self._calls[shapes] <= _REHEARSALS:
                return self._rehearse(arguments, watched=self._calls[shapes] == _REHEARSALS)
            self._record(shapes, arguments)
            if not self._recordable:
                return self._step(*arguments)
        recording = self._recordings[shapes]
        for place, argument in zip(recording.arguments, arguments, strict=True):
            place.copy_(argument)
        recording.graph.replay()
        return recording.result

    def _rehearse(self, arguments: tuple[Tensor, ...], *, watched: bool) -> Tensor:
        """A real step, on the recording's stream, for which cuBLAS needs a workspace."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._watch(arguments) if watched else self._step(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def _watch(self, arguments: tuple[Tensor, ...]) -> Tensor:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._step(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        for warning in caught:
            if "called a synchronizing" in str(warning.message):
                logger.debug("No CUDA graph: %s:%d waits.", warning.filename, warning.lineno)
                self._recordable = False
        return result

    def _record(self, shapes: object, arguments: tuple[Tensor, ...]) -> None:
        graph, places = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
        try:
            with _capturing(graph, self._pool, self._stream):
                result = self._step(*places)
        except RuntimeError as error:  # Nothing has run. A fault of the step's own will recur.
            logger.info("Going on without a CUDA graph: %s", str(error).partition("\n")[0])
            self._give_up(graph)
        else:
            self._recordings[shapes] = _Recording(graph, places, result)

    def _give_up(self, graph: torch.cuda.CUDAGraph) -> None:
        """Undo a failed capture, which may leave allocator and generator believing it goes on."""
        _spoiled.append(graph)
        self._recordable = False
        with suppress(RuntimeError):  # if torch has seen to it
            end_allocating_to_pool(self._stream.device.index, self._pool)
        # Only a capture that ends well releases the generator.
        with _capturing(torch.cuda.CUDAGraph(), None, self._stream):
            torch.zeros(1, device=self._stream.device)
        self._recordings.clear()  # Freeing that graph may free the cuBLAS workspace that they use.


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any, stream: torch.cuda.Stream) -> Iterator[None]:
    """`torch.cuda.graph`, but it restores the stream after a failure, and collects no garbage.

    Collecting an earlier run's graph in the middle of a capture would spoil the capture.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
        ):
            yield
    finally:
        if collecting:
            gc.enable()
