"""The usual head on a pretrained encoder, against which the routed one is judged."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import layer_norm

from torchcaps.models.base import Output
from torchcaps.models.baseline import Baseline, make_dropout
from torchcaps.models.pretrained.encoder import Features
from torchcaps.models.pretrained.model import PretrainedModel


class LinearHead(PretrainedModel, Baseline):
    """One linear layer on the encoder's summary of the example, and on its mean over positions."""

    def __init__(self, *, num_classes: int, dropout: float = 0.1, **shared: Any) -> None:
        super().__init__(num_classes=num_classes, **shared)
        self.sigmoids, self.dropout = self.multi_label, make_dropout(dropout)
        self.head = nn.Linear(2 * self.encoder.width, num_classes)
        nn.init.zeros_(self.head.weight)

    def _head(self, features: Features) -> Output:
        values = features.values
        # Padding is zero, and the norm takes out the number of positions.
        pooled = torch.stack([values[:, 0], values[:, 1:].sum(1)], 1)
        pooled = layer_norm(pooled, pooled.shape[-1:]).flatten(1)
        return self._output(self.head(self.dropout(pooled)))
