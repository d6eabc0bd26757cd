"""The convolutional baseline for text: Kim (2014)."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Output
from torchcaps.models.baseline import make_dropout
from torchcaps.models.recipe import Recipe
from torchcaps.models.text import (
    SHORT_RECIPE,
    TYPICAL_TOKENS,
    Embeddings,
    TextBaseline,
    WordVectors,
    best_recipes,
    prefix_mask,
    text_lengths,
)
from torchcaps.ops.sizes import check_positive


class TextCNN(TextBaseline):
    """Filters over n-grams, the maximum of each over the text, and a linear layer.

    Args:
        vocab_size: Token ids, of which 0 is padding.
        num_classes: The number of scores.
        fixed_words: The last so many ids keep the vectors that they are loaded with.
        embedding_dim: Components of a word's vector.
        embeddings: Kim's CNN-non-static, CNN-static and CNN-rand. `random` is trained, but
            ignores pretrained vectors.
        embedding_std: Of the initial vectors of words that have no pretrained one.
        unit_vectors: Give all pretrained vectors one length, so that common words count fully.
        embedding_dropout: On the components of word vectors.
        kernel_sizes: The n of the n-grams.
        filters: For each kernel size.
        dropout: Before the linear layer.
        multi_label: Score each class on its own.
        loss: See `TextBaseline`.
        negative_weight: Of the margin loss.
    """

    smaller_setting = ("filters", 50)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": SHORT_RECIPE,
        **best_recipes(2e-3, SHORT_RECIPE),
        "paper": Recipe(lr=1e-3, batch_size=25, schedule="constant", epochs=20),
    }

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
        kernel_sizes: Sequence[int] = (3, 4, 5),
        filters: int = 100,
        dropout: float = 0.5,
        multi_label: bool = False,
        loss: Literal["cross-entropy", "margin"] = "cross-entropy",
        negative_weight: float = 0.5,
    ) -> None:
        super().__init__(multi_label, loss, negative_weight)
        check_positive(num_classes=num_classes, filters=filters)
        if min(kernel_sizes, default=0) < 1:
            raise TorchcapsError(f"kernel_sizes must be positive integers; got {kernel_sizes}")
        self.embedding = WordVectors(
            vocab_size, fixed_words, embedding_dim, embeddings, embedding_std, unit=unit_vectors
        )
        self.embedding_dropout, self.dropout = (
            make_dropout(embedding_dropout),
            make_dropout(dropout),
        )
        self.kernel_sizes = tuple(kernel_sizes)
        self.convs = nn.ModuleList(
            nn.Conv1d(embedding_dim, filters, size, padding=size - 1) for size in kernel_sizes
        )
        self.head = nn.Linear(filters * len(kernel_sizes), num_classes)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        lengths = text_lengths(inputs).clamp(min=1)  # an empty text is one blank
        words = self.embedding_dropout(self.embedding(pad(inputs, (0, 1)))).mT
        pooled = []
        for size, conv in zip(self.kernel_sizes, self.convs, strict=True):
            features = conv(words)  # every window that touches the text, as in Kim's code
            beyond = ~prefix_mask(lengths + size - 1, features.shape[2])
            pooled.append(features.masked_fill(beyond[:, None], 0).max(2).values.relu())
        return self._output(self.head(self.dropout(torch.cat(pooled, 1))))

    def working_bytes(self, batch_size: int) -> int:
        return 16 * batch_size * TYPICAL_TOKENS * self.head.in_features
