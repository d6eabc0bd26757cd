"""Replays a whole training step as one CUDA graph.

A capsule network's step is hundreds of kernels that each end sooner than Python launches the next.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

logger = logging.getLogger("torchcaps")

# The first of these compiles kernels and creates the optimiser's state; the last is watched.
_REHEARSALS = 3
_MOST_GRAPHS = 4  # one per shape of batch


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Tensor]
    result: Tensor


class Replayed:
    """Calls `step`, and from the fourth call with the same shapes on replays a recording of it.

    A step that waits for the GPU cannot be recorded, and goes on being called. The result is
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
            self._recordings[shapes] = self._record(arguments)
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

    def _record(self, arguments: tuple[Tensor, ...]) -> _Recording:
        graph, places = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = self._step(*places)
        return _Recording(graph, places, result)
