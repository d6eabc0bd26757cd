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
from torchcaps.models.pretrained.encoder import Encoder, Features, entries_of

_LARGEST = torch.finfo(torch.float16).max


class FeatureStore(Store):
    """Hands out `Features.packed` for the examples of another store. Many go to disk."""

    def __init__(self, encoder: Encoder, inputs: Store) -> None:
        """Run `encoder`, on its own device, over all of `inputs`."""
        self._ragged = None if inputs.has_one_shape() else inputs
        self._stored = StoredArrays()  # Each is one channel: the rows of `inner`, then of `values`.
        self._inner = encoder.inner_layers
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
        examples = [torch.from_numpy(self._stored[place][0]) for place in self._places[indices]]
        rows = pad_sequence(examples, batch_first=True).float()
        if self._ragged is None:
            return rows
        inner, values = rows[:, : self._inner], rows[:, self._inner :]
        return Features(values, None, inner, entries_of(self._ragged.batch(indices))).packed()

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
        examples = (self._stored[place][0][self._inner :] for place in self._places)
        pooled = np.array([np.stack([one[1:].mean(0, np.float32), one[0]]) for one in examples])
        return {"mean": pooled[:, 0], "summary": pooled[:, 1]}


def _each_example(encoder: Encoder, inputs: Store) -> Iterator[tuple[int, Tensor]]:
    """Each example's index, in any order, with its features and no padding."""
    device = next(encoder.parameters()).device
    with tqdm(total=len(inputs), desc="encoding", leave=False, disable=None, delay=1) as bar:
        for indices in inputs.arrange(np.arange(len(inputs)), encoder.batch_size):
            batch = inputs.batch(indices)
            with torch.no_grad():
                values, _, inner, _ = encoder(batch.to(device))
            ends = [values.shape[1]] * len(batch)
            if inner is not None:
                values = torch.cat([inner, values], 1)
                ends = ((batch > 0).sum(1).clamp(min=1) + 1 + encoder.inner_layers).tolist()
            for index, rows, end in zip(indices, values.cpu(), ends, strict=True):
                yield index, rows[:end]
            bar.update(len(indices))
