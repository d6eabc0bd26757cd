"""A routed head on a pretrained encoder of images or of text."""

from typing import Any

import torch
from torch import Tensor

from torchcaps.models.base import Batch, Output, Trace
from torchcaps.models.joining import length_loss
from torchcaps.models.pretrained.encoder import Features
from torchcaps.models.pretrained.model import PretrainedModel
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.nn import CapsuleHead
from torchcaps.ops.sizes import check_positive


class CapsuleHeadModel(PretrainedModel):
    """`CapsuleHead` on an `Encoder`, whose summary of the example is the head's context."""

    def __init__(
        self,
        *,
        num_classes: int,
        types: int = 2,
        primary_dim: int = 64,
        dim: int = 16,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        dropout: float = 0.4,
        **shared: Any,
    ) -> None:
        super().__init__(num_classes=num_classes, **shared)
        check_positive(dim=dim)
        self.head = CapsuleHead(
            self.encoder.width,
            num_classes,
            channels_first=False,
            types=types,
            primary_dim=primary_dim,
            out_dim=dim,
            context_features=self.encoder.width,
            dropout=dropout,
            routing=make_routing(routing, iterations, count_scaling="mean"),
        )

    def _head(self, features: Features) -> Output:
        values = features.values
        capsules = self.head(values[:, 1:], self.encoder.mask(values), context=values[:, 0])
        return Output(torch.linalg.vector_norm(capsules, dim=-1), capsules, None)

    def _head_loss(self, out: Output, batch: Batch) -> Tensor:
        if self.probe is None:
            return super()._head_loss(out, batch)
        return length_loss(out.scores, batch, self.multi_label)

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `head`, whose children run over tokens or over a grid, then types."""
        values, grid, *_ = self._features(inputs)
        couplings = self.head.couplings(
            values[:, 1:], self.encoder.mask(values), context=values[:, 0]
        )
        return Trace({"head": couplings}, grids={"head": (*grid, self.head.types)} if grid else {})
