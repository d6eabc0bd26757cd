"""How far inputs lie from the training examples. Each signal is a summary that holds none of them.

docs/reference/results.md has the measurements by which the signals were chosen.
"""

import threading
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from torchcaps.kinds.text.ngrams import of_characters, of_words
from torchcaps.kinds.text.tokens import Tokeniser
from torchcaps.models import Model
from torchcaps.models.pretrained.model import PretrainedModel

_DIRECTIONS, _EXAMPLES_A_DIRECTION = 64, 10
_LEAST_VARIANCE = 1e-3  # as a share of the mean one
_MOST_INPUT_VALUES = 1024
_READ_CHARACTERS = 2000
_TOKENISER = Tokeniser()


def scores_and_features(model: Model, batch: Tensor) -> Tensor:
    """The scores, and after them what the model sees in each input. Shape (batch, classes + n).

    That is an encoder's summaries, or the mean of each channel in the maps that the model's parts
    give, or without any such maps the input itself.
    """
    if isinstance(model, PretrainedModel):
        scores, views = model.scores_and_views(batch)
        return torch.cat([scores, views[:, :2].flatten(1)], 1)
    thread, means = threading.get_ident(), list[Tensor]()

    def note(module: Any, inputs: Any, output: Any) -> None:
        for one in output if isinstance(output, list | tuple) else [output]:
            is_map = isinstance(one, Tensor) and one.ndim > 3 and len(one) == len(batch)
            if is_map and threading.get_ident() == thread:
                # A grid of capsules is (batch, *space, types, dim), and so has one more axis.
                grid = one.flatten(-2).movedim(-1, 1) if one.ndim > batch.ndim else one
                means.append(grid.flatten(2).float().mean(2))

    with ExitStack() as hooks:
        for part in model.children():
            if not isinstance(part, torch.jit.ScriptModule):  # Those take no hooks.
                hooks.enter_context(part.register_forward_hook(note))
        scores = model(batch).scores
    if not means:
        values = batch.reshape(len(batch), 1, -1).float()
        means = [adaptive_avg_pool1d(values, min(values.shape[2], _MOST_INPUT_VALUES))[:, 0]]
    return torch.cat([scores, *means], 1)


def fit_gaussian(features: Tensor) -> dict[str, Tensor]:
    """The mean, the main directions with their variances, and one variance for all others.

    With a direction for each example, the examples could be drawn from them again.
    """
    mean, (examples, width) = features.mean(0), features.shape
    centred = (features - mean).double() / examples**0.5
    count = min(_DIRECTIONS, width, examples // _EXAMPLES_A_DIRECTION)
    narrow = centred if width <= examples else centred.T
    variances, directions = (
        one.flip(-1)[..., :count] for one in torch.linalg.eigh(narrow.T @ narrow)
    )
    variances, total = variances.clamp(min=0), centred.square().sum()
    if width > examples:
        directions = centred.T @ directions / variances.sqrt().clamp(min=1e-6)
    rest = (total - variances.sum()) / max(width - count, 1)
    rest = rest.clamp(min=max(_LEAST_VARIANCE * float(total) / width, 1e-12))
    found = {"mean": mean, "directions": directions, "variances": variances + rest, "rest": rest}
    return {name: values.float() for name, values in found.items()}


def distances(gaussian: Mapping[str, Tensor], features: Tensor) -> Tensor:
    """The logarithm of 1 + the squared Mahalanobis distance. Shape (examples, 1)."""
    centred = (features - gaussian["mean"]).double()
    along = (centred @ gaussian["directions"].double()).square()
    across = (centred.square().sum(1) - along.sum(1)).clamp(min=0)
    squares = (along / gaussian["variances"]).sum(1) + across / gaussian["rest"]
    return squares.log1p().float()[:, None]


def known_ngrams(texts: Sequence[str]) -> Tensor:
    """The sorted hashes of the texts' n-grams."""
    known = {0}
    for text in texts:
        known.update(*_hashes(text))
    return torch.tensor(sorted(known), dtype=torch.int32)


def unknown_shares(known: Tensor, texts: Sequence[str]) -> Tensor:
    """The share of each text's n-grams of words, and of characters, that is new: (examples, 2)."""
    table, shares = known.numpy(), []
    for hashes in chain.from_iterable(map(_hashes, texts)):
        asked = np.array(hashes, np.int32)
        new = table[np.searchsorted(table, asked, side="right") - 1] != asked
        shares.append((new.sum() + 1) / (len(asked) + 1))  # An empty text is wholly new.
    return torch.tensor(shares, dtype=torch.float32).view(-1, 2)


def _hashes(text: str) -> tuple[list[int], list[int]]:
    words = _TOKENISER(text[:_READ_CHARACTERS])
    return [*map(_hash, of_words([words]))], [*chain.from_iterable(map(_spelled, words))]


@lru_cache(2**16)
def _spelled(word: str) -> list[int]:
    return [*map(_hash, of_characters(word))]


def _hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogatepass")) >> 1
