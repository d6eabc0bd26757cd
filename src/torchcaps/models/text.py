"""What the text models share: word vectors, the length of each text, and the baselines' head."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from torchcaps.errors import TorchcapsError
from torchcaps.functional import margin_loss
from torchcaps.models.base import Model, Output
from torchcaps.models.baseline import Baseline
from torchcaps.models.recipe import Recipe
from torchcaps.ops.sizes import check_positive

Embeddings = Literal["tuned", "frozen", "random"]
TYPICAL_TOKENS = 100  # for estimates of memory
_VECTOR_RMS = 0.5  # of a component; pretrained vectors of any origin are scaled to this
SHORT_RECIPE = Recipe(
    lr=7e-3, batch_size=32, betas=(0.9, 0.99), epochs=4, min_steps=800, augment="dropout=0.05"
)


def best_recipes(lr: float, scratch: Recipe) -> dict[str, Recipe]:
    """`best` at this rate, and `best-scratch` from the model's default without vectors.

    Trained word vectors learn the texts by heart within an epoch, so `best` freezes them.
    """
    shared: dict[str, Any] = {"max_validation": 200, "prefer_last": True}
    frozen = {"embeddings": "frozen", "unit_vectors": True, "embedding_dropout": 0.5}
    noisy = {**scratch.arguments, "embedding_dropout": 0.5}
    return {
        "best": replace(
            SHORT_RECIPE,
            lr=lr,
            batch_size=50,
            weight_decay=0.1,
            epochs=8,
            arguments=frozen,
            **shared,
        ),
        "best-scratch": replace(
            scratch, epochs=6, augment="dropout=0.15", arguments=noisy, **shared
        ),
    }


class WordVectors(nn.Module):
    """An embedding whose last `fixed_words` rows are never trained.

    Those are words known only from a file of vectors. Kept apart, they cost the optimiser
    nothing. Id 0 is padding, a zero vector unless `blank_padding` is off. With `unit`, loaded
    vectors all get one length.
    """

    fixed: Tensor
    sparse = False  # Whether the gradient is. Few optimisers take that.

    def __init__(
        self,
        vocab_size: int,
        fixed_words: int,
        dim: int,
        mode: Embeddings,
        std: float,
        blank_padding: bool = True,
        *,
        unit: bool = False,
    ) -> None:
        super().__init__()
        check_positive(vocab_size=vocab_size, embedding_dim=dim)
        if not 0 <= fixed_words < vocab_size:
            raise TorchcapsError(f"fixed_words must be below vocab_size; got {fixed_words}")
        if not std > 0:
            raise TorchcapsError(f"embedding_std must be positive; got {std}")
        self.rms = std  # of a typical word's components, before training
        self.mode, self.unit, self.padding_id = mode, unit, 0 if blank_padding else None
        self.weight = nn.Parameter(torch.empty(vocab_size - fixed_words, dim), mode != "frozen")
        self.register_buffer("fixed", torch.zeros(fixed_words, dim))
        if not self.weight.is_meta:
            with torch.no_grad():
                self.weight.uniform_(-std * 3**0.5, std * 3**0.5)
                self.weight[0] *= not blank_padding

    @torch.no_grad()
    def load(self, vectors: Tensor, found: Tensor) -> None:
        trained, dim = self.weight.shape
        shape = (trained + len(self.fixed), dim)
        if vectors.shape != shape or found.shape != shape[:1]:
            raise TorchcapsError(
                f"vectors must be {shape} and found {shape[:1]}; "
                f"got {tuple(vectors.shape)} and {tuple(found.shape)}"
            )
        if self.mode == "random" or not found.any():
            return
        if self.unit:
            vectors = normalize(vectors, dim=1)
        vectors = vectors * (_VECTOR_RMS / vectors[found].square().mean().sqrt().clamp(min=1e-12))
        self.rms = _VECTOR_RMS
        for table, start in ((self.weight[1:], 1), (self.fixed, trained)):
            rows = slice(start, start + len(table))
            table.copy_(torch.where(found[rows, None], vectors[rows], table))

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, tokens) to (batch, tokens, dim)."""
        trained = len(self.weight)
        look_up = partial(embedding, padding_idx=self.padding_id, sparse=self.sparse)
        try:
            if not len(self.fixed):
                return look_up(tokens, self.weight)
            is_fixed = tokens >= trained
            own = look_up(tokens.masked_fill(is_fixed, 0), self.weight)
            fixed = embedding((tokens - trained).clamp(min=0), self.fixed)
        except IndexError as error:
            raise TorchcapsError(
                f"token ids must be from 0 to {trained + len(self.fixed) - 1}; "
                f"got {int(tokens.min())} to {int(tokens.max())}"
            ) from error
        return torch.where(is_fixed[..., None], fixed, own)


def text_lengths(tokens: Tensor) -> Tensor:
    """Where each text ends: after its last token that is not padding. Shape (batch,)."""
    if tokens.ndim != 2 or tokens.dtype not in (torch.int64, torch.int32):
        raise TorchcapsError(
            f"a text model expects int64 (batch, tokens); got {tokens.dtype} {tuple(tokens.shape)}"
        )
    return ((tokens != 0).flip(1).cumsum(1) > 0).sum(1)


def prefix_mask(lengths: Tensor, size: int) -> Tensor:
    """(batch, size), true in each row's first `lengths` places."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


class TextModel(Model):
    """A model of token ids. It has an `embedding`."""

    kind = "text"
    size_options = ("batch_size", "max_length")
    embedding: WordVectors

    def load_vectors(self, vectors: Tensor, found: Tensor) -> None:
        self.embedding.load(vectors, found)


class TextBaseline(TextModel, Baseline):
    """An ordinary network, whose scores are a softmax, or sigmoids with several labels.

    With `loss="margin"` it has sigmoids and the capsules' loss, as in Zhao et al.'s transfer
    experiment.
    """

    def __init__(
        self, multi_label: bool, loss: Literal["cross-entropy", "margin"], negative_weight: float
    ) -> None:
        super().__init__()
        self.margin, self.negative_weight = loss == "margin", negative_weight
        self.sigmoids = multi_label or self.margin

    def loss(
        self,
        out: Output,
        inputs: Tensor,
        target: Tensor,
        progress: float = 1.0,
        *,
        class_weight: Tensor | None = None,
    ) -> Tensor:
        if self.margin:
            return margin_loss(
                out.scores, target, negative_weight=self.negative_weight, class_weight=class_weight
            )
        return super().loss(out, inputs, target, class_weight=class_weight)
