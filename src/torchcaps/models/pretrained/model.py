"""What the heads on a pretrained encoder share."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Model
from torchcaps.models.pretrained.encoder import Features, make_encoder
from torchcaps.models.recipe import Recipe
from torchcaps.models.text import TYPICAL_TOKENS
from torchcaps.ops.sizes import check_positive

_ENCODER = "encoder."


class PretrainedModel(Model):
    """An `Encoder`, to which a subclass adds a head.

    A frozen encoder stays out of the state dict, so that checkpoints hold only what changes. The
    model also takes such an encoder's `Features.values` in place of its inputs.
    """

    kind = "any"
    takes_backbone = True
    size_options = ("backbone", "batch_size", "image_size", "max_length")
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": Recipe(lr=3e-3, batch_size=32, weight_decay=0.05, epochs=10, min_steps=400),
        "finetune": Recipe(
            lr=3e-3, batch_size=32, weight_decay=0.05, epochs=3, min_steps=100, prefer_last=True
        ),
    }

    def __init__(
        self,
        encoder: dict,
        input_shape: Sequence[int] | None,
        finetune: bool,
        lr_factor: float,
        grid: int,
    ) -> None:
        super().__init__()
        check_positive(grid=grid)
        if not lr_factor > 0:
            raise TorchcapsError(f"lr_factor must be above 0; got {lr_factor}")
        self.input_shape = None if input_shape is None else tuple(input_shape)
        self.finetune = finetune
        self.encoder = make_encoder(encoder, grid)
        self.encoder.lr_factor = lr_factor
        if not finetune:
            self.encoder.requires_grad_(False)
            self.register_state_dict_post_hook(_omit_encoder)
            self.register_load_state_dict_post_hook(_excuse_encoder)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and self.finetune)
        return self

    def load_encoder(self, weights: Mapping[str, Tensor]) -> None:
        self.encoder.load_state_dict(weights)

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
