"""A pretrained network, behind the inputs that all of torchcaps' models take."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from torchcaps.errors import TorchcapsError, reporting
from torchcaps.models.pretrained.architectures import (
    extra,
    kind_of,
    make_config,
    quietly,
)

ENCODER_FILE = "encoder.safetensors"
# Parameters that the last hidden state does not depend on, and that checkpoints may lack.
UNUSED = ("pooler.", "mask_token")


class Features(NamedTuple):
    """What an encoder makes of a batch.

    Attributes:
        values: (batch, 1 + positions, width). The first row sums up the example: it is the class
            token, or without one the mean. The rows of padding are zero.
        grid: The (rows, columns) of an image's positions.
    """

    values: Tensor
    grid: tuple[int, int] | None = None


def swap_padding(tokens: Any, pad_id: int) -> Any:
    """Exchange the ids 0 and `pad_id`: from a tokeniser's ids to ours, and back."""
    return tokens + pad_id * (tokens == 0) - pad_id * (tokens == pad_id)


class Encoder(nn.Module, ABC):
    """From images in 0–1, or tokens with 0 as padding, to a feature vector for each position.

    It is built without weights, and runs once `load_state_dict` has given it some.

    Attributes:
        kind: The input that it reads.
        batch_size: How many examples it reads at once, when it is frozen.
        width: The number of features at each position.
        lr_factor: Its share of the learning rate.
    """

    kind: ClassVar[str]
    batch_size: ClassVar[int]

    def __init__(self, description: Mapping[str, Any], grid: int) -> None:
        super().__init__()
        transformers, initialization = extra("transformers"), extra("transformers.initialization")
        with quietly(), initialization.no_init_weights():
            config = make_config(description["config"])
            self.network = transformers.AutoModel.from_config(config, trust_remote_code=False)
        self.width: int = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(not any(part in name for part in UNUSED))
        self.grid, self.lr_factor, self._loaded = grid, 1.0, False

    def train(self, mode: bool = True) -> Self:
        """Batch normalisation keeps its pretrained statistics, which small batches would spoil."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, inputs: Tensor) -> Features:
        if not self._loaded:
            raise TorchcapsError(
                "The encoder has no weights. Use torchcaps.load, or give create_model backbone=ID."
            )
        return self._read(inputs)

    def try_out(self) -> None:
        """Read the smallest input. Some settings pass every check, and fail only in use."""
        with _blaming_the_settings(), torch.no_grad():
            self(self._smallest_input())

    def mask(self, values: Tensor) -> Tensor | None:
        """Which positions of `Features.values` are not padding, if any can be."""
        return None

    @abstractmethod
    def _read(self, inputs: Tensor) -> Features: ...

    @abstractmethod
    def _smallest_input(self) -> Tensor: ...

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **more: Any) -> None:
        self._loaded |= any(name.startswith(prefix) for name in state_dict)
        super()._load_from_state_dict(state_dict, prefix, *rest, **more)


class TextEncoder(Encoder):
    """Its description holds the tokeniser's `pad_id`."""

    kind, batch_size = "text", 64

    def __init__(self, description: Mapping[str, Any], grid: int) -> None:
        super().__init__(description, grid)
        self.pad_id = int(description["pad_id"])

    @property
    def max_tokens(self) -> int:
        """The longest text that it has positions for."""
        # RoBERTa and its kin count positions from just after the padding id.
        first = getattr(self.network.embeddings, "padding_idx", -1) + 1
        return self.network.config.max_position_embeddings - first

    def mask(self, values: Tensor) -> Tensor:
        return (values[:, 1:] != 0).any(-1)

    def _smallest_input(self) -> Tensor:
        return torch.ones(1, 1, dtype=torch.int64)

    def _read(self, tokens: Tensor) -> Features:
        if tokens.ndim != 2 or tokens.dtype not in (torch.int64, torch.int32):
            raise TorchcapsError(
                "a text encoder expects int64 (batch, tokens); "
                f"got {tokens.dtype} {tuple(tokens.shape)}"
            )
        if tokens.shape[1] > self.max_tokens:
            raise TorchcapsError(
                f"this encoder reads at most {self.max_tokens} tokens; got {tokens.shape[1]}"
            )
        if tokens.shape[1] == 0:
            tokens = pad(tokens, (0, 1))
        real = tokens != 0
        try:
            hidden = self.network(
                input_ids=swap_padding(tokens, self.pad_id), attention_mask=real.long()
            ).last_hidden_state
        except IndexError as error:
            raise TorchcapsError(
                f"token ids must be from 0 to {self.network.config.vocab_size - 1}; "
                f"got {int(tokens.min())} to {int(tokens.max())}"
            ) from error
        hidden = torch.where(real[..., None], hidden, 0)
        return Features(torch.cat([hidden[:, :1], hidden], dim=1))


class ImageEncoder(Encoder):
    """Its description holds the `mean` and `std` of each channel."""

    kind, batch_size = "image", 16
    mean: Tensor
    std: Tensor

    def __init__(self, description: Mapping[str, Any], grid: int) -> None:
        super().__init__(description, grid)
        config = self.network.config
        for name in ("mean", "std"):
            values = torch.tensor(description[name], dtype=torch.float32)
            self.register_buffer(name, values.view(config.num_channels, 1, 1), False)
        resizable = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}
        self._has_patches = not hasattr(config, "hidden_sizes")

    @property
    def smallest_side(self) -> int:
        """Of an image that still has one position."""
        return getattr(self.network.config, "patch_size", 1) if self._has_patches else 32

    def _smallest_input(self) -> Tensor:
        return torch.zeros(1, 1, self.smallest_side, self.smallest_side)

    def _read(self, images: Tensor) -> Features:
        channels, least = len(self.mean), self.smallest_side
        fits = images.ndim == 4 and images.shape[1] in (1, channels)
        if not (fits and images.is_floating_point() and min(images.shape[2:]) >= least):
            raise TorchcapsError(
                f"this image encoder expects float (batch, {channels}, height, width), or grey "
                f"images, with sides from {least} up; got {images.dtype} {tuple(images.shape)}"
            )
        pixels = (images - self.mean) / self.std  # Also spreads grey over the channels.
        hidden = self.network(pixel_values=pixels, **self._options).last_hidden_state
        if self._has_patches:
            rows, columns = images.shape[2] // least, images.shape[3] // least
            summary = hidden[:, 0]
            hidden = hidden[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        else:
            summary = hidden.mean((2, 3))
        block = -(-max(hidden.shape[2:]) // self.grid)
        if block > 1:
            sides = [min(block, side) for side in hidden.shape[2:]]
            hidden = avg_pool2d(hidden, sides, ceil_mode=True)
        values = torch.cat([summary[:, None], hidden.flatten(2).mT], dim=1)
        return Features(values, (hidden.shape[2], hidden.shape[3]))


def make_encoder(description: Mapping[str, Any], grid: int = 8) -> Encoder:
    """An encoder without weights.

    Args:
        description: The network's `config`, and what its kind of input needs.
        grid: An image's positions are averaged in square blocks until no side has more than this.
    """
    with _blaming_the_settings():
        classes: dict[str, Any] = {"text": TextEncoder, "image": ImageEncoder}
        return classes[kind_of(description["config"])](description, grid)


def _blaming_the_settings() -> AbstractContextManager[None]:
    """Each architecture checks its settings in its own way."""
    return reporting("The encoder's settings are not valid", of=Exception)
