"""The recurrent baselines for text."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps.models import text_recipes
from torchcaps.models.base import Output
from torchcaps.models.recipe import Recipe
from torchcaps.models.text import TYPICAL_TOKENS, TextBaseline, prefix_mask, text_lengths
from torchcaps.ops.sizes import check_positive


class LSTM(TextBaseline):
    """An LSTM over the words, and a linear layer.

    Args:
        hidden: Units in each direction.
        pooling: The maximum of each unit over the text, or its last state.
    """

    _directions: ClassVar[int] = 1
    smaller_setting = ("hidden", 64)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": text_recipes.default(lr=7e-3),
        "best": text_recipes.best(lr=5e-3),
        "best-scratch": text_recipes.best_scratch(lr=7e-3),
        "paper": text_recipes.paper(arguments={"pooling": "last"}),
    }

    def __init__(
        self, *, hidden: int = 100, pooling: Literal["max", "last"] = "max", **shared: Any
    ) -> None:
        super().__init__(**shared)
        check_positive(hidden=hidden)
        self.pooling = pooling
        # One module per direction: packed sequences would leave torch's fast CPU kernel.
        self.readers = nn.ModuleList(
            nn.LSTM(self.embedding_dim, hidden, batch_first=True) for _ in range(self._directions)
        )
        self.head = nn.Linear(hidden * self._directions, self.num_classes)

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
