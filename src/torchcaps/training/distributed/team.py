"""The processes that train one run together, and all that they say to each other but gradients."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from torchcaps.errors import TorchcapsError, option

# A process that dies closes its sockets, which the others notice at once. A machine that loses
# its power or its network does not, and is given up after this long.
SHORT_TIMEOUT = timedelta(minutes=5)
# Reading a large data set, or scoring a share of one, may take far longer.
LONG_TIMEOUT = timedelta(hours=6)
_LOST = re.compile(r"gloo|NCCL|Connection (closed|reset)|Broken pipe|Timed out waiting")


class Team:
    """One process alone, or the members of torch's default process group.

    Attributes:
        gradients: The group for DistributedDataParallel: NCCL on CUDA, otherwise gloo.
    """

    def __init__(self, device: torch.device | None = None) -> None:
        """Given this process's `device`, join the others."""
        self.distributed = device is not None
        self.rank, self.size, self.gradients = 0, 1, None
        if device is not None:
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
            # Messages go between CPUs, so that they never wait for a GPU's queue.
            self._quick_group = dist.new_group(backend="gloo", timeout=SHORT_TIMEOUT)
            self._slow_group = dist.new_group(backend="gloo", timeout=LONG_TIMEOUT)
            backend = "nccl" if device.type == "cuda" else "gloo"
            self.gradients = dist.new_group(backend=backend, timeout=SHORT_TIMEOUT)

    @property
    def leads(self) -> bool:
        """Whether this process writes the run and keeps the clock."""
        return self.rank == 0

    def total(self, values: Sequence[float]) -> list[float]:
        """The sums over all processes."""
        if not self.distributed:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, group=self._quick_group)
        return tensor.tolist()

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite these with the leader's."""
        for tensor in tensors if self.distributed else ():
            dist.broadcast(tensor, 0, group=self.gradients)

    def score(
        self, apply: Callable[[np.ndarray], Tensor], indices: np.ndarray, width: int
    ) -> Tensor:
        """`apply(indices)`, of shape (examples, width). Each example goes to just one process."""
        if not self.distributed:
            return apply(indices)
        scores, mine = torch.zeros(len(indices), width), slice(self.rank, None, self.size)
        if len(indices[mine]):
            scores[mine] = apply(indices[mine])
        dist.all_reduce(scores, group=self._slow_group)
        return scores

    def share_folder(self, folder: Path, names: Iterable[str] = ()) -> None:
        """Copy the leader's files `names` into each other process's `folder`.

        So machines need no disk in common.
        """
        listed = self._share("\n".join(names).encode()).decode()
        for name in listed.splitlines():
            path = folder / Path(name).name
            content = self._share(path.read_bytes() if self.leads else b"")
            if not self.leads:
                path.write_bytes(content)

    def wait(self) -> None:
        """Return once every process has come here, however long that takes."""
        if self.distributed:
            dist.all_reduce(torch.zeros(1), group=self._slow_group)

    def _share(self, content: bytes) -> bytes:
        length = torch.tensor(len(content))
        dist.broadcast(length, 0, group=self._slow_group)
        buffer = bytearray(content if self.leads else int(length))
        if buffer:
            dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0, group=self._slow_group)
        return bytes(buffer)


@contextmanager
def joined(device: torch.device, meeting: Callable[[], dict[str, Any]]) -> Iterator[Team]:
    """Be a member of a team. `meeting` gives the keywords of `init_process_group`, if needed."""
    own_group = not dist.is_initialized()
    try:
        if own_group:
            dist.init_process_group("gloo", **meeting())
        yield Team(device)
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or _LOST.search(str(error))):
            raise
        raise TorchcapsError(
            "Another process of this run has ended or cannot be reached, so this one stops too. "
            f"The same command with {option('resume', True)} goes on from the last checkpoint."
        ) from error
    finally:
        if own_group and dist.is_initialized():
            dist.destroy_process_group()
