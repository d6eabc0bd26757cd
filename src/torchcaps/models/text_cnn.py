"""The convolutional baseline for text: Kim (2014)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps.errors import TorchcapsError
from torchcaps.models import text_recipes
from torchcaps.models.base import Output
from torchcaps.models.recipe import Recipe
from torchcaps.models.text import TYPICAL_TOKENS, TextBaseline, prefix_mask, text_lengths
from torchcaps.ops.sizes import check_positive


class TextCNN(TextBaseline):
    """Filters over n-grams, the maximum of each over the text, and a linear layer.

    Args:
        embeddings: Kim's CNN-non-static, CNN-static and CNN-rand. `random` is trained, but
            ignores pretrained vectors.
        kernel_sizes: The n of the n-grams.
        filters: Filters for each kernel size.
    """

    smaller_setting = ("filters", 50)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": text_recipes.default(lr=7e-3),
        "best": text_recipes.best(lr=2e-3),
        "best-scratch": text_recipes.best_scratch(lr=7e-3),
        "paper": text_recipes.paper(),
    }

    def __init__(
        self, *, kernel_sizes: Sequence[int] = (3, 4, 5), filters: int = 100, **shared: Any
    ) -> None:
        super().__init__(**shared)
        check_positive(filters=filters)
        if min(kernel_sizes, default=0) < 1:
            raise TorchcapsError(f"kernel_sizes must be positive integers; got {kernel_sizes}")
        self.kernel_sizes = tuple(kernel_sizes)
        self.convs = nn.ModuleList(
            nn.Conv1d(self.embedding_dim, filters, size, padding=size - 1) for size in kernel_sizes
        )
        self.head = nn.Linear(filters * len(kernel_sizes), self.num_classes)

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
