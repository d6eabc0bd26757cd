"""A routed head on a pretrained encoder of images or of text."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchcaps.models.base import Output, Trace
from torchcaps.models.pretrained.model import PretrainedModel
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.nn import CapsuleHead
from torchcaps.ops.sizes import check_positive


class CapsuleHeadModel(PretrainedModel):
    """`CapsuleHead` on an `Encoder`, whose summary of the example is the head's context.

    Args:
        encoder: `Backbone.description`. `create_model` takes `backbone=ID` in its place.
        input_shape: Of the images that it is trained on. It reads any size.
        finetune: Train the encoder too.
        lr_factor: Then its share of the learning rate.
        grid: Images have at most this many positions a side; more are averaged in blocks.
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
        types: int = 2,
        primary_dim: int = 64,
        dim: int = 16,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        dropout: float = 0.4,
    ) -> None:
        super().__init__(encoder, input_shape, finetune, lr_factor, grid)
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

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        values = self._features(inputs).values
        capsules = self.head(values[:, 1:], self.encoder.mask(values), context=values[:, 0])
        return Output(torch.linalg.vector_norm(capsules, dim=-1), capsules, None)

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `head`, whose children run over tokens or over a grid, then types."""
        values, grid = self._features(inputs)
        couplings = self.head.couplings(
            values[:, 1:], self.encoder.mask(values), context=values[:, 0]
        )
        return Trace({"head": couplings}, grids={"head": (*grid, self.head.types)} if grid else {})
