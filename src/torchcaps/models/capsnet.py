"""CapsNet: Sabour, Frosst and Hinton (2017), "Dynamic Routing Between Capsules"."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Batch, Output, Trace, class_length
from torchcaps.models.baseline import make_dropout
from torchcaps.models.decoder import DenseDecoder
from torchcaps.models.image import ReconstructingModel
from torchcaps.models.recipe import Recipe
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.nn import DenseCaps, PrimaryCaps2d
from torchcaps.ops import backend
from torchcaps.ops.conv import conv2d
from torchcaps.ops.sizes import check_positive

# The code's margin loss is a twentieth of the paper's formula, so its 0.0005 is our 0.01.
_AS_IN_CODE = {"class_bias": True, "init": "code", "reconstruction_weight": 0.01}
_paper = partial(Recipe, lr=1e-3, batch_size=128, schedule="exponential")
_best = partial(
    Recipe, lr=8e-3, betas=(0.9, 0.99), muon=3.0, muon_primary=True, weight_decay=0.05,
    augment="shift=2,rotate=10,scale=0.1,elastic=1.5,unwarped=0.3", augment_if_suited=("flip",),
    max_validation=1000, prefer_last=True,
    arguments={"conv_channels": 128, "primary_types": 12, "reconstruction_weight": 0.002},
)  # fmt: skip


class _FramedDecoder(DenseDecoder):
    """Draws the centre of an image, and leaves the margins black."""

    margins: Sequence[int]

    def _draw(self, masked: Tensor) -> Tensor:
        return pad(super()._draw(masked), self.margins)


class CapsNet(ReconstructingModel):
    """A convolution, primary capsules, class capsules and a decoder.

    Args:
        preset: Other defaults: the paper's networks for CIFAR-10, SVHN and smallNORB.
        crop: The share of each side that the network sees, in the centre. With a shift as wide as
            the margin, that is the paper's random crop in training and central crop in testing.
        standardise: Give each image, once cropped, a mean of 0 and a deviation of 1.
        padding: `same` pads both convolutions by half their kernel.
        conv_channels: Channels of the first convolution.
        kernel_size: The first convolution's kernel size.
        primary_types: Primary capsules at each position.
        primary_kernel_size: The primary capsules' kernel.
        primary_stride: The primary capsules' stride.
        dropout: The share of primary capsules that each training example loses.
        shared: One matrix per class for all primary capsules, as in Gu and Tresp (2020).
        leaky: Use the leaky softmax.
        class_bias: Add a learned bias before each squash, as the authors' code does.
        class_lr_factor: `train` gives the class capsules this multiple of the learning rate.
        decoder_widths: The decoder's hidden layers.
        init: `scaled` derives initial weights from the sizes. `code` is the authors' fixed
            truncated normal, which suits their sizes only.
    """

    smaller_setting = ("primary_types", 8)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": Recipe(
            lr=6e-3, batch_size=64, betas=(0.9, 0.99), epochs=3, min_steps=200, augment="shift=1",
            augment_if_suited=("flip",),
        ),
        "best": _best(batch_size=128, epochs=20),
        "best-small": _best(batch_size=64, epochs=60, min_steps=1500),
        "paper": _paper(epochs=640, augment="shift=2", arguments=_AS_IN_CODE),
        "paper-multimnist": _paper(epochs=1000, decay_steps=20_000, arguments=_AS_IN_CODE),
        "paper-cifar10": _paper(
            min_steps=600_000, augment="shift=4,flip,brightness=0.247,contrast=0.8",
            arguments={**_AS_IN_CODE, "preset": "cifar10"},
        ),
        "paper-svhn": _paper(
            min_steps=300_000, augment="shift=2", arguments={**_AS_IN_CODE, "preset": "svhn"}
        ),
        "paper-smallnorb": _paper(  # At --image-size 48.
            min_steps=300_000, augment="shift=8", arguments={**_AS_IN_CODE, "preset": "smallnorb"}
        ),
    }  # fmt: skip
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "cifar10": {
            "crop": 24 / 32,
            "standardise": True,
            "padding": "same",
            "primary_types": 64,
            "leaky": True,
            "decoder": False,
        },
        "svhn": {"conv_channels": 64, "primary_types": 16, "primary_dim": 6, "class_dim": 8},
        "smallnorb": {"crop": 32 / 48, "standardise": True},
    }

    def __init__(
        self,
        *,
        num_classes: int = 10,
        input_shape: Sequence[int] = (1, 28, 28),
        preset: Literal["default", "cifar10", "svhn", "smallnorb"] = "default",
        crop: float = 1.0,
        standardise: bool = False,
        padding: Literal["valid", "same"] = "valid",
        conv_channels: int = 256,
        kernel_size: int = 9,
        primary_types: int = 32,
        primary_dim: int = 8,
        primary_kernel_size: int = 9,
        primary_stride: int = 2,
        dropout: float = 0.0,
        class_dim: int = 16,
        shared: bool = False,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        leaky: bool = False,
        class_bias: bool = False,
        class_lr_factor: float = 1.0,
        decoder: bool = True,
        decoder_widths: Sequence[int] = (512, 1024),
        reconstruction_weight: float = 0.0005,
        init: Literal["scaled", "code"] = "scaled",
        **margins: float,
    ) -> None:
        super().__init__(input_shape, **margins)
        check_positive(
            num_classes=num_classes,
            conv_channels=conv_channels,
            kernel_size=kernel_size,
            primary_types=primary_types,
            primary_dim=primary_dim,
            primary_kernel_size=primary_kernel_size,
            primary_stride=primary_stride,
            class_dim=class_dim,
            **{f"decoder_widths[{i}]": width for i, width in enumerate(decoder_widths)},
        )
        if not class_lr_factor > 0:
            raise TorchcapsError(f"class_lr_factor must be above 0; got {class_lr_factor}")
        channels, *space = self.input_shape
        self._check_sides(_least_side(kernel_size, primary_kernel_size, padding, crop))
        seen = [round(side * crop) for side in space]
        down, across = (side - kept for side, kept in zip(space, seen, strict=True))
        self._margins = (across // 2, across - across // 2, down // 2, down - down // 2)
        self._pads = [
            size // 2 * (padding == "same") for size in (kernel_size, primary_kernel_size)
        ]
        self._map = [side + 2 * self._pads[0] - kernel_size + 1 for side in seen]
        grid = [
            (side + 2 * self._pads[1] - primary_kernel_size) // primary_stride + 1
            for side in self._map
        ]
        self.standardise, self.dropout = standardise, make_dropout(dropout)
        self.reconstruction_weight, self.adapts = reconstruction_weight, init == "scaled"
        self.conv = nn.Conv2d(channels, conv_channels, kernel_size, padding=self._pads[0])
        # The authors' code divides by the number of types, as one step of uniform routing would.
        self.primary = PrimaryCaps2d(
            conv_channels,
            primary_types,
            primary_dim,
            primary_kernel_size,
            primary_stride,
            self._pads[1],
            scale=1 / (primary_types + leaky),
        )
        children = math.prod(grid) * primary_types
        self._votes = children * num_classes * class_dim
        self.classes = DenseCaps(
            None if shared else children,
            primary_dim,
            num_classes,
            class_dim,
            routing=make_routing(routing, iterations, leaky=leaky).for_classes(),
            bias=class_bias,
            expected_caps=children,
            initial_length=class_length(num_classes),
        )
        self.classes.lr_factor = class_lr_factor
        self.decoder = None
        if decoder and any(self._margins):
            framed = _FramedDecoder(num_classes, class_dim, decoder_widths, (channels, *seen))
            framed.margins, self.decoder = self._margins, framed
        elif decoder:
            self.decoder = DenseDecoder(num_classes, class_dim, decoder_widths, input_shape)
        if not self.conv.weight.is_meta:
            self._initialise(init)

    def _initialise(self, init: str) -> None:
        if init == "code":
            for name, parameter in self.named_parameters():
                if ".routing." in name:
                    continue
                std = 0.05 if name == "conv.weight" else 0.1
                if name.endswith("bias"):
                    nn.init.constant_(parameter, 0.1)
                else:
                    nn.init.trunc_normal_(parameter, std=std, a=-2 * std, b=2 * std)
        else:
            nn.init.kaiming_normal_(self.conv.weight, nonlinearity="relu")
            assert self.conv.bias is not None
            nn.init.zeros_(self.conv.bias)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        primary = self._primary_capsules(inputs)
        if self.training and self.dropout.p:
            primary = primary * self.dropout(torch.ones_like(primary[..., :1]))
        return self._output(self.classes(primary), target)

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        if any(self._margins):  # What the network cannot see, it need not redraw.
            batch = batch._replace(inputs=pad(self._cropped(batch.inputs), self._margins))
        return super()._batch_loss(out, batch)

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `classes`. Its children run over rows, then columns, then types."""
        primary = self._primary_capsules(inputs)
        grid = tuple(primary.shape[1:-1])
        return Trace({"classes": self.classes.couplings(primary)}, grids={"classes": grid})

    def _primary_capsules(self, inputs: Tensor) -> Tensor:
        images = self._cropped(self._checked(inputs))
        if self.standardise:
            centred = images - images.mean((1, 2, 3), keepdim=True)
            variance = centred.square().mean((1, 2, 3), keepdim=True)
            # TensorFlow's floor, which keeps a blank image finite.
            images = centred * variance.clamp(min=1 / math.prod(images.shape[1:])).rsqrt()
        weight, bias = self.conv.weight, self.conv.bias
        return self.primary(conv2d(images, weight, bias, padding=[self._pads[0]] * 2, relu=True))

    def _cropped(self, images: Tensor) -> Tensor:
        return pad(images, [-side for side in self._margins]) if any(self._margins) else images

    @classmethod
    def image_sides(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        names = ("kernel_size", "primary_kernel_size", "padding", "crop")
        least = _least_side(*(arguments[name] for name in names))
        return least, least + 2 * arguments["primary_stride"]

    def working_bytes(self, batch_size: int) -> int:
        features = self.conv.out_channels * math.prod(self._map)
        # The first layer's output and gradient, and the tiled convolution's planes of each.
        floats = 8 * batch_size * features + 10 * self.primary.weight.numel()
        if backend.resolve() == "reference":
            floats += 4 * batch_size * self._votes
        return 4 * floats


def _least_side(kernel_size: int, primary_kernel_size: int, padding: str, crop: float) -> int:
    if not 0.01 <= crop <= 1:
        raise TorchcapsError(f"crop must be a share of the side, from 0.01 to 1; got {crop}")
    return math.ceil((1 if padding == "same" else kernel_size + primary_kernel_size - 1) / crop)
