"""A frozen encoder's features: computed once, and kept as float16 without padding."""

import io
import logging
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchcaps.data.preprocessing import Store
from torchcaps.data.pretrained.encoder import Encoder
from torchcaps.errors import TorchcapsError

logger = logging.getLogger("torchcaps")

MEMORY_BYTES = 2**28  # More than this goes to a temporary file.
_BATCH_SIZES = {"image": 16, "text": 64}
_LARGEST = torch.finfo(torch.float16).max


class FeatureStore(Store):
    """Hands out `Features.values` for the examples of another store."""

    def __init__(self, encoder: Encoder, inputs: Store) -> None:
        """Run `encoder`, on its own device, over all of `inputs`."""
        everything = np.arange(len(inputs))
        self._width = encoder.width
        self._ragged = inputs if inputs.sizes(everything) is not None else None
        self._starts = np.zeros(len(inputs), dtype=np.int64)  # in bytes
        self._rows = np.zeros(len(inputs), dtype=np.int64)
        self._memory, self._path = b"", None
        file: IO[bytes] = io.BytesIO()
        try:
            for index, values in _each_example(encoder, inputs, everything):
                if isinstance(file, io.BytesIO) and file.tell() > MEMORY_BYTES:
                    file = self._spill(file)
                self._starts[index], self._rows[index] = file.tell(), len(values)
                file.write(values.clamp(-_LARGEST, _LARGEST).half().numpy().tobytes())
            if isinstance(file, io.BytesIO):
                self._memory = file.getvalue()
            file.close()
        except OSError as error:
            raise _unwritable(error) from error

    def __len__(self) -> int:
        return len(self._rows)

    def batch(self, indices: np.ndarray) -> Tensor:
        """Shape (batch, 1 + positions, width), with rows of zeros as padding."""
        padded = np.zeros((len(indices), self._rows[indices].max(), self._width), dtype=np.float16)
        # Read rather than mapped, so that the file does not count towards the process's memory.
        try:
            with self._path.open("rb") if self._path else io.BytesIO(self._memory) as file:
                for values, index in zip(padded, indices, strict=True):
                    file.seek(self._starts[index])
                    file.readinto(values[: self._rows[index]].data)
        except OSError as error:
            raise _unwritable(error) from error
        return torch.from_numpy(padded).float()

    def sizes(self, indices: np.ndarray) -> np.ndarray | None:
        return None if self._ragged is None else self._ragged.sizes(indices)

    def arrange(self, indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
        if self._ragged is None:
            return super().arrange(indices, batch_size)
        return self._ragged.arrange(indices, batch_size)

    def _spill(self, held: io.BytesIO) -> IO[bytes]:
        descriptor, name = tempfile.mkstemp(prefix="torchcaps-features-")
        self._path = Path(name)
        weakref.finalize(self, _remove, self._path, os.getpid())
        logger.info("The features are large, so they are kept in %s until training ends.", name)
        file = os.fdopen(descriptor, "wb")
        file.write(held.getbuffer())
        return file


def pooled_features(encoder: Encoder, inputs: Store, indices: np.ndarray) -> dict[str, np.ndarray]:
    """One vector per example, as a linear probe takes it. Each is (examples, width).

    Returns:
        `mean`, over the positions, and `summary`: the class token, or without one the mean again.
    """
    pooled = np.zeros((2, len(indices), encoder.width), dtype=np.float32)
    for position, values in _each_example(encoder, inputs, indices):
        pooled[0, position], pooled[1, position] = values[1:].mean(0).numpy(), values[0].numpy()
    return {"mean": pooled[0], "summary": pooled[1]}


def _each_example(
    encoder: Encoder, inputs: Store, indices: np.ndarray
) -> Iterator[tuple[int, Tensor]]:
    """Each position in `indices`, in any order, with that example's features and no padding."""
    device = next(encoder.parameters()).device
    with tqdm(total=len(indices), desc="encoding", leave=False, disable=None, delay=1) as bar:
        for positions in inputs.arrange(indices, _BATCH_SIZES[encoder.kind]):
            chosen = indices[positions]
            with torch.no_grad():
                batch = encoder(inputs.batch(chosen).to(device)).values.cpu()
            sizes = inputs.sizes(chosen)
            for row, position in enumerate(positions):
                yield position, batch[row, : None if sizes is None else 1 + max(sizes[row], 1)]
            bar.update(len(positions))


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # not a forked worker
        path.unlink(missing_ok=True)


def _unwritable(error: OSError) -> TorchcapsError:
    return TorchcapsError(
        f"Cannot keep the encoder's features in {tempfile.gettempdir()}: "
        f"{error.strerror or error}. Free some space, or set TMPDIR to another folder."
    )
