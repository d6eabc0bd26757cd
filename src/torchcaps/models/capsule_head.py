"""A routed head on a pretrained encoder of images or of text."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Model, Output, Trace
from torchcaps.models.pretrained import Features, make_encoder
from torchcaps.models.recipe import Recipe
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.models.text import TYPICAL_TOKENS
from torchcaps.nn import CapsuleHead
from torchcaps.ops.sizes import check_positive

_ENCODER = "encoder."


class CapsuleHeadModel(Model):
    """`CapsuleHead` on an `Encoder`, whose summary of the example is the head's context.

    A frozen encoder stays out of the state dict, so that checkpoints hold only what changes. The
    model also takes such an encoder's `Features.values` in place of its inputs.

    Args:
        encoder: `Backbone.description`. `create_model` takes `backbone=ID` in its place.
        input_shape: Of the images that it is trained on. It reads any size.
        finetune: Train the encoder too.
        lr_factor: Then its share of the learning rate.
        grid: Images have at most this many positions a side; more are averaged in blocks.
    """

    kind = "any"
    takes_backbone = True
    size_options = ("backbone", "batch_size", "image_size", "max_length")
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": Recipe(lr=3e-3, batch_size=32, weight_decay=0.05, epochs=10, min_steps=400),
        "finetune": Recipe(lr=3e-3, batch_size=32, weight_decay=0.05, epochs=3, min_steps=100),
    }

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
        super().__init__()
        check_positive(grid=grid, dim=dim)
        if not lr_factor > 0:
            raise TorchcapsError(f"lr_factor must be above 0; got {lr_factor}")
        self.input_shape = None if input_shape is None else tuple(input_shape)
        self.finetune = finetune
        self.encoder = make_encoder(encoder, grid)
        self.encoder.lr_factor = lr_factor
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
        if not finetune:
            self.encoder.requires_grad_(False)
            self.register_state_dict_post_hook(_omit_encoder)
            self.register_load_state_dict_post_hook(_excuse_encoder)
        self.train()

    def train(self, mode: bool = True) -> "CapsuleHeadModel":
        super().train(mode)
        self.encoder.train(mode and self.finetune)
        return self

    def load_encoder(self, weights: Mapping[str, Tensor]) -> None:
        self.encoder.load_state_dict(weights)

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

    def working_bytes(self, batch_size: int) -> int:
        if self.input_shape:
            # ResNet-50 keeps about 100 MB for the backward pass of a 224x224 image.
            kept = 2000 * self.input_shape[1] * self.input_shape[2]
        else:
            layers = self.encoder.network.config.num_hidden_layers
            kept = 100 * TYPICAL_TOKENS * self.encoder.width * layers
        return batch_size * (kept if self.finetune else kept // 8)

    def _features(self, inputs: Tensor) -> Features:
        stored = inputs.is_floating_point() and inputs.shape[2:] == (self.encoder.width,)
        return Features(inputs) if stored and not self.finetune else self.encoder(inputs)


def _omit_encoder(model: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    for name in [name for name in state if name.startswith(prefix + _ENCODER)]:
        del state[name]


def _excuse_encoder(model: nn.Module, keys: Any) -> None:
    """Let a state dict without the encoder load strictly."""
    keys.missing_keys[:] = [key for key in keys.missing_keys if f"{_ENCODER}network." not in key]
