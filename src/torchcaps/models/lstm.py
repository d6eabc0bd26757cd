"""The recurrent baselines for text."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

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


class LSTM(TextBaseline):
    """An LSTM over the words, and a linear layer.

    Args:
        hidden: Units in each direction.
        pooling: The maximum of each unit over the text, or its last state.

    The other arguments are those of `TextCNN`.
    """

    _directions: ClassVar[int] = 1
    smaller_setting = ("hidden", 64)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": SHORT_RECIPE,
        **best_recipes(5e-3, SHORT_RECIPE),
        "paper": Recipe(
            lr=1e-3, batch_size=25, schedule="constant", epochs=20, arguments={"pooling": "last"}
        ),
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
        hidden: int = 100,
        pooling: Literal["max", "last"] = "max",
        dropout: float = 0.5,
        multi_label: bool = False,
        loss: Literal["cross-entropy", "margin"] = "cross-entropy",
        negative_weight: float = 0.5,
    ) -> None:
        super().__init__(multi_label, loss, negative_weight)
        check_positive(num_classes=num_classes, hidden=hidden)
        self.embedding = WordVectors(
            vocab_size, fixed_words, embedding_dim, embeddings, embedding_std, unit=unit_vectors
        )
        self.embedding_dropout, self.dropout = (
            make_dropout(embedding_dropout),
            make_dropout(dropout),
        )
        self.pooling = pooling
        # One module per direction: packed sequences would leave torch's fast CPU kernel.
        self.readers = nn.ModuleList(
            nn.LSTM(embedding_dim, hidden, batch_first=True) for _ in range(self._directions)
        )
        self.head = nn.Linear(hidden * self._directions, num_classes)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        lengths = text_lengths(inputs).clamp(min=1)  # an empty text is one blank
        words = self.embedding_dropout(self.embedding(pad(inputs, (0, 1))))
        real = prefix_mask(lengths, words.shape[1])
        rows = torch.arange(words.shape[0], device=words.device)
        pooled = []
        for backward, reader in enumerate(self.readers):
            if backward:  # each text from its own end, so that padding still comes last
                places = lengths[:, None] - 1 - torch.arange(words.shape[1], device=words.device)
                words = words[rows[:, None], places.clamp(min=0)]
            states = reader(words)[0]
            if self.pooling == "max":
                pooled.append(states.masked_fill(~real[..., None], -1).max(1).values)
            else:
                pooled.append(states[rows, lengths - 1])
        return self._output(self.head(self.dropout(torch.cat(pooled, 1))))

    def working_bytes(self, batch_size: int) -> int:
        return 64 * batch_size * TYPICAL_TOKENS * self.head.in_features


class BiLSTM(LSTM):
    """`LSTM` with a second one that reads from the end."""

    _directions = 2
