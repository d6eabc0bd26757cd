"""CapsNet: Sabour, Frosst and Hinton (2017), "Dynamic Routing Between Capsules"."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Output, Trace, class_length
from torchcaps.models.decoder import DenseDecoder
from torchcaps.models.image import ReconstructingModel
from torchcaps.models.recipe import Recipe
from torchcaps.nn import DenseCaps, DynamicRouting, PrimaryCaps2d
from torchcaps.nn._sizes import check_positive
from torchcaps.ops import backend
from torchcaps.ops.conv import conv2d


class CapsNet(ReconstructingModel):
    """A convolution, primary capsules, class capsules and a decoder.

    Args:
        num_classes: The number of class capsules.
        input_shape: (channels, height, width).
        conv_channels: Channels of the first convolution.
        kernel_size: The first convolution's.
        primary_types: Primary capsules at each position.
        primary_dim: Components of a primary capsule.
        primary_kernel_size: The primary capsules' kernel.
        primary_stride: The primary capsules' stride.
        class_dim: Components of a class capsule.
        iterations: Of routing.
        leaky: Use the leaky softmax.
        class_bias: Add a learned bias before each squash, as the authors' code does.
        decoder: Whether there is one.
        decoder_widths: The decoder's hidden layers.
        reconstruction_weight: Of the summed squared pixel error in the loss.
        init: `scaled` derives initial weights from the sizes. `code` is the authors' fixed
            truncated normal, which suits their sizes only.
    """

    shrink_hint = "a smaller --image-size or --batch-size, or --set primary_types=8"
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": Recipe(
            lr=6e-3,
            batch_size=64,
            betas=(0.9, 0.99),
            epochs=3,
            min_steps=200,
            augment="shift=1",
        ),
        "paper": Recipe(
            lr=1e-3,
            batch_size=128,
            schedule="exponential",
            epochs=640,
            augment="shift=2",
            arguments={"class_bias": True, "init": "code"},
        ),
    }

    def __init__(
        self,
        *,
        num_classes: int = 10,
        input_shape: Sequence[int] = (1, 28, 28),
        conv_channels: int = 256,
        kernel_size: int = 9,
        primary_types: int = 32,
        primary_dim: int = 8,
        primary_kernel_size: int = 9,
        primary_stride: int = 2,
        class_dim: int = 16,
        iterations: int = 3,
        leaky: bool = False,
        class_bias: bool = False,
        decoder: bool = True,
        decoder_widths: Sequence[int] = (512, 1024),
        reconstruction_weight: float = 0.0005,
        init: Literal["scaled", "code"] = "scaled",
    ) -> None:
        super().__init__(input_shape)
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
        channels, *space = self.input_shape
        least = kernel_size + primary_kernel_size - 1
        if min(space) < least:
            raise TorchcapsError(
                f"images of {space[0]}x{space[1]} are too small for the kernels; "
                f"the smallest that fits is {least}x{least}"
            )
        grid = [(side - least) // primary_stride + 1 for side in space]
        self.reconstruction_weight = reconstruction_weight
        self.conv = nn.Conv2d(channels, conv_channels, kernel_size)
        # The authors' code divides by the number of types, as one step of uniform routing would.
        self.primary = PrimaryCaps2d(
            conv_channels,
            primary_types,
            primary_dim,
            primary_kernel_size,
            primary_stride,
            scale=1 / (primary_types + leaky),
        )
        self.classes = DenseCaps(
            math.prod(grid) * primary_types,
            primary_dim,
            num_classes,
            class_dim,
            routing=DynamicRouting(iterations, leaky=leaky),
            bias=class_bias,
            initial_length=class_length(num_classes),
        )
        self.decoder = (
            DenseDecoder(num_classes, class_dim, decoder_widths, input_shape) if decoder else None
        )
        if not self.conv.weight.is_meta:
            self._initialise(init)

    def _initialise(self, init: str) -> None:
        if init == "code":
            for name, parameter in self.named_parameters():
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
        return self._output(self.classes(self._primary_capsules(inputs)), target)

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `classes`. Its children run over rows, then columns, then types."""
        primary = self._primary_capsules(inputs)
        grid = tuple(primary.shape[1:-1])
        return Trace({"classes": self.classes.couplings(primary)}, grids={"classes": grid})

    def _primary_capsules(self, inputs: Tensor) -> Tensor:
        images = self._checked(inputs)
        return self.primary(conv2d(images, self.conv.weight, self.conv.bias, relu=True))

    @classmethod
    def image_sides(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        least = arguments["kernel_size"] + arguments["primary_kernel_size"] - 1
        return least, least + 2 * arguments["primary_stride"]

    def working_bytes(self, batch_size: int) -> int:
        features = self.conv.out_channels * math.prod(
            side - self.conv.kernel_size[0] + 1 for side in self.input_shape[1:]
        )
        # The first layer's output and gradient, and the tiled convolution's planes of each.
        floats = 8 * batch_size * features + 10 * self.primary.weight.numel()
        if backend.resolve() == "reference":
            floats += 4 * batch_size * math.prod(self.classes.weight.shape[:3])  # votes
        return 4 * floats
