"""A pretrained network, behind the inputs that all of torchcaps' models take."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize, pad

from torchcaps.errors import TorchcapsError, reporting
from torchcaps.models.pretrained.architectures import (
    extra,
    kind_of,
    make_config,
    quietly,
)
from torchcaps.ops.torch_private import promise

ENCODER_FILE = "encoder.safetensors"
# Parameters that the last hidden state does not depend on, and that checkpoints may lack.
UNUSED = ("pooler.", "mask_token")


class Features(NamedTuple):
    """What an encoder makes of a batch.

    Attributes:
        values: (batch, 1 + positions, width). The first row sums up the example: it is the class
            token, or without one the mean. The rows of padding are zero.
        grid: The (rows, columns) of an image's positions.
        inner: (batch, `inner_layers`, width). For a text, the mean token of some earlier layers.
        entries: (batch, entries). A text's n-grams for `NgramVote`, and negative elsewhere.
    """

    values: Tensor
    grid: tuple[int, int] | None = None
    inner: Tensor | None = None
    entries: Tensor | None = None

    def packed(self) -> Tensor:
        """As one float32 tensor, which a batch must be: `values`, with the rest in more columns."""
        if self.inner is None or self.entries is None:
            return self.values
        rest = torch.cat([self.inner.flatten(1), (self.entries + 1).int().view(torch.float32)], 1)
        rows = self.values.shape[1]
        rest = pad(rest, (0, -rest.shape[1] % rows)).unflatten(1, (rows, -1))
        return torch.cat([self.values, rest], 2)


def entries_of(inputs: Tensor) -> Tensor:
    """A text's input holds each entry e of `NgramVote` as -1 - e, after its tokens."""
    return (-1 - inputs).clamp(min=-1)


def swap_padding(tokens: Any, pad_id: int) -> Any:
    """Exchange the ids 0 and `pad_id`: from a tokeniser's ids to ours, and back."""
    return tokens + pad_id * (tokens == 0) - pad_id * (tokens == pad_id)


class Encoder(nn.Module, ABC):
    """From images in 0–1, or tokens with 0 as padding, to a feature vector for each position.

    It is built without weights, and runs once `load_state_dict` has given it some.

    Attributes:
        kind: The input that it reads.
        batch_size: How many examples it reads at once, when it is frozen.
        inner_layers: How many earlier layers it reports the mean of.
        view_count: How many `views` it gives.
        width: The number of features at each position.
        lr_factor: Its share of the learning rate.
    """

    kind: ClassVar[str]
    batch_size: ClassVar[int]
    inner_layers: ClassVar[int] = 0

    def __init__(self, description: Mapping[str, Any], grid: int) -> None:
        super().__init__()
        transformers, initialization = extra("transformers"), extra("transformers.initialization")
        with quietly(), initialization.no_init_weights():
            config = make_config(description["config"])
            self.network = transformers.AutoModel.from_config(config, trust_remote_code=False)
        self.width: int = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(not any(part in name for part in UNUSED))
        self.view_count = 2 + self.inner_layers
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

    def unpack(self, packed: Tensor) -> Features:
        """Undo `Features.packed`."""
        if packed.shape[2] == self.width:
            return Features(packed)
        rest, end = packed[..., self.width :].flatten(1), self.inner_layers * self.width
        inner = rest[:, :end].unflatten(1, (-1, self.width))
        entries = rest[:, end:].view(torch.int32).long() - 1
        return Features(packed[..., : self.width], None, inner, entries)

    def views(self, features: Features) -> Tensor:
        """The summary, the mean position and `inner`, each of length 1: (batch, views, width)."""
        values, inner = features.values, [] if features.inner is None else [features.inner]
        pooled = torch.cat([values[:, :1], values[:, 1:].sum(1, keepdim=True), *inner], 1)
        return normalize(pooled[:, : self.view_count].float(), dim=-1)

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

    # A sentence encoder's last layer keeps the topic, and loses much of the grammar and the tone.
    kind, batch_size, inner_layers = "text", 64, 2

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
        entries, tokens = entries_of(tokens), _without_entries(tokens, self.max_tokens)
        if tokens.shape[1] > self.max_tokens:
            raise TorchcapsError(
                f"this encoder reads at most {self.max_tokens} tokens; got {tokens.shape[1]}"
            )
        if tokens.shape[1] == 0:
            tokens = pad(tokens, (0, 1))
        real = tokens != 0
        try:
            out = self.network(
                input_ids=swap_padding(tokens, self.pad_id),
                attention_mask=real.long(),
                output_hidden_states=True,
            )
        except IndexError as error:
            raise TorchcapsError(
                f"token ids must be from 0 to {self.network.config.vocab_size - 1}; "
                f"got {int(tokens.min())} to {int(tokens.max())}"
            ) from error
        layers, real = len(out.hidden_states) - 1, real[..., None]
        earlier = (out.hidden_states[layers * third // 3] for third in (1, 2))
        inner = torch.stack([torch.where(real, one, 0).sum(1) for one in earlier], 1)
        hidden = torch.where(real, out.last_hidden_state, 0)
        values = torch.cat([hidden[:, :1], hidden], dim=1)
        return Features(values, None, inner / real.sum(1, keepdim=True).clamp(min=1), entries)


def _without_entries(inputs: Tensor, most: int) -> Tensor:
    """The tokens alone. The encoder would spend most of its time on the n-grams' places."""
    tokens = inputs.clamp(min=0)
    if not (torch.compiler.is_exporting() or (inputs < 0).any()):
        return tokens
    tokens = pad(tokens, (0, 1))  # The exporter must know that the length is above 1.
    places = torch.arange(1, tokens.shape[1] + 1, device=tokens.device)
    length = ((tokens > 0) * places).max().clamp(min=2).item()
    if torch.compiler.is_exporting():
        promise(length >= 2)
        promise(length <= most)
    return tokens.index_select(1, torch.arange(length, device=tokens.device))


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
        self.view_count = 2 if self._has_patches else 1  # Otherwise the summary is the mean.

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
