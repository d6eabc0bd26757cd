"""What the text models share: word vectors, the length of each text, and the baselines' head."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Batch, Margins, Model, Output
from torchcaps.models.baseline import Baseline, make_dropout
from torchcaps.ops.sizes import check_positive

Embeddings = Literal["tuned", "frozen", "random"]
TYPICAL_TOKENS = 100  # for estimates of memory
_VECTOR_RMS = 0.5  # of a component; pretrained vectors of any origin are scaled to this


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
    """A model of token ids. It has an `embedding`. Its subclasses share these arguments.

    Args:
        vocab_size: Token ids, of which 0 is padding.
        num_classes: The number of scores.
        fixed_words: The last so many ids keep the vectors that they are loaded with.
        embedding_dim: Components of a word's vector.
        embeddings: `tuned` or `frozen`; `random` is trained, but ignores pretrained vectors.
        embedding_std: The initial deviation of words that have no pretrained vector.
        unit_vectors: Give all pretrained vectors one length, so that common words count fully.
        embedding_dropout: Dropout on the components of word vectors.
    """

    kind = "text"
    size_options = ("batch_size", "max_length")
    embedding: WordVectors

    def load_vectors(self, vectors: Tensor, found: Tensor) -> None:
        self.embedding.load(vectors, found)


class TextBaseline(TextModel, Baseline):
    """An ordinary network, whose scores are a softmax, or sigmoids with several labels.

    With `loss="margin"` it has sigmoids and the capsules' loss, as in Zhao et al.'s transfer
    experiment.

    Args:
        dropout: Dropout before the linear layer.
        multi_label: Score each class on its own.
        loss: `cross-entropy`, or `margin` on sigmoids.
        positive_margin, negative_margin, negative_weight: The margin loss's m+, m- and lambda.
    """

    def __init__(
        self,
        *,
        vocab_size: int,
        num_classes: int = 2,
        fixed_words: int = 0,
        embedding_dim: int = 64,
        embeddings: Embeddings = "tuned",
        embedding_std: float = 0.05,
        unit_vectors: bool = False,
        embedding_dropout: float = 0.1,
        dropout: float = 0.5,
        multi_label: bool = False,
        loss: Literal["cross-entropy", "margin"] = "cross-entropy",
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        negative_weight: float = 0.5,
    ) -> None:
        super().__init__()
        check_positive(num_classes=num_classes)
        self.num_classes, self.embedding_dim = num_classes, embedding_dim
        self.embedding = WordVectors(
            vocab_size, fixed_words, embedding_dim, embeddings, embedding_std, unit=unit_vectors
        )
        self.embedding_dropout = make_dropout(embedding_dropout)
        self.dropout = make_dropout(dropout)
        self.margin = loss == "margin"
        self.loss_margins = Margins(positive_margin, negative_margin, negative_weight)
        self.sigmoids = multi_label or self.margin

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        if not self.margin:
            return super()._batch_loss(out, batch)
        return self.loss_margins(out.scores, batch.target, batch.class_weight)
