"""The usual head on a pretrained encoder, against which the routed one is judged."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from torchcaps.models.base import Output
from torchcaps.models.baseline import Baseline, make_dropout
from torchcaps.models.pretrained.model import PretrainedModel
from torchcaps.ops.sizes import check_positive


class LinearHead(PretrainedModel, Baseline):
    """One linear layer on the encoder's summary of the example, and on its mean over positions.

    Args:
        multi_label: Score each class on its own. The others are as for `capsule-head`.
    """

    def __init__(
        self,
        *,
        num_classes: int,
        encoder: dict,
        input_shape: Sequence[int] | None = None,
        finetune: bool = False,
        lr_factor: float = 0.01,
        grid: int = 8,
        dropout: float = 0.1,
        multi_label: bool = False,
    ) -> None:
        super().__init__(encoder, input_shape, finetune, lr_factor, grid)
        check_positive(num_classes=num_classes)
        self.sigmoids, self.dropout = multi_label, make_dropout(dropout)
        self.head = nn.Linear(2 * self.encoder.width, num_classes)
        nn.init.zeros_(self.head.weight)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        values = self._features(inputs).values
        # Padding is zero, and the norm takes out the number of positions.
        pooled = torch.stack([values[:, 0], values[:, 1:].sum(1)], 1)
        features = layer_norm(pooled, pooled.shape[-1:]).flatten(1)
        return self._output(self.head(self.dropout(features)))
