"""A frozen encoder's features: computed once, and kept as float16 without padding."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from torchcaps.data.stored import StoredArrays, scratch_folder
from torchcaps.errors import TorchcapsError
from torchcaps.kinds.store import Store
from torchcaps.models.pretrained.encoder import Encoder

_LARGEST = torch.finfo(torch.float16).max


class FeatureStore(Store):
    """Hands out `Features.values` for the examples of another store. Many go to disk."""

    def __init__(self, encoder: Encoder, inputs: Store) -> None:
        """Run `encoder`, on its own device, over all of `inputs`."""
        self._ragged = None if inputs.has_one_shape() else inputs
        self._stored = StoredArrays()  # Each is one channel of (1 + positions, width).
        self._places = np.zeros(len(inputs), dtype=np.int64)
        for index, values in _each_example(encoder, inputs):
            self._places[index] = len(self._stored)
            try:
                self._stored.append(values[None].clamp(-_LARGEST, _LARGEST).half().numpy())
            except TorchcapsError as error:
                raise TorchcapsError(
                    f"Cannot keep the encoder's features in {scratch_folder()}. "
                    "Free some space, or set TMPDIR to a folder on a larger disk."
                ) from error

    def __len__(self) -> int:
        return len(self._places)

    def batch(self, indices: np.ndarray) -> Tensor:
        """Shape (batch, 1 + positions, width), with rows of zeros as padding."""
        examples = [torch.from_numpy(self._stored[place][0]) for place in self._places[indices]]
        return pad_sequence(examples, batch_first=True).float()

    def sizes(self, indices: np.ndarray) -> np.ndarray | None:
        return None if self._ragged is None else self._ragged.sizes(indices)

    def arrange(self, indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
        if self._ragged is None:
            return super().arrange(indices, batch_size)
        return self._ragged.arrange(indices, batch_size)

    def pooled(self) -> dict[str, np.ndarray]:
        """One vector per example, as a linear probe takes it. Each is (examples, width).

        Returns:
            `mean`, over the positions, and `summary`: the class token, or else the mean again.
        """
        examples = (self._stored[place][0].astype(np.float32) for place in self._places)
        pooled = np.array([np.stack([one[1:].mean(0), one[0]]) for one in examples])
        return {"mean": pooled[:, 0], "summary": pooled[:, 1]}


def _each_example(encoder: Encoder, inputs: Store) -> Iterator[tuple[int, Tensor]]:
    """Each example's index, in any order, with its features and no padding."""
    device = next(encoder.parameters()).device
    with tqdm(total=len(inputs), desc="encoding", leave=False, disable=None, delay=1) as bar:
        for indices in inputs.arrange(np.arange(len(inputs)), encoder.batch_size):
            with torch.no_grad():
                batch = encoder(inputs.batch(indices).to(device)).values.cpu()
            sizes = inputs.sizes(indices)
            for row, index in enumerate(indices):
                yield index, batch[row, : None if sizes is None else 1 + max(sizes[row], 1)]
            bar.update(len(indices))
