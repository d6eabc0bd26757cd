"""A model of your own, for every command:

torchcaps train digits --import examples/own_model.py --model small-caps
"""

import torch
from torch import Tensor

import torchcaps
from torchcaps import nn


@torchcaps.register_model("small-caps")
class SmallCaps(torchcaps.Model):
    kind = "image"

    def __init__(self, *, num_classes: int, input_shape: tuple[int, ...], types: int = 4) -> None:
        super().__init__()
        channels, height, width = input_shape
        self.features = torch.nn.Conv2d(channels, 16, 3, padding=1)
        self.primary = nn.PrimaryCaps2d(16, types, 8, kernel_size=4, stride=4)
        self.classes = nn.DenseCaps((height // 4) * (width // 4) * types, 8, num_classes, 16)

    def forward(self, inputs: Tensor) -> torchcaps.Output:
        children = self.primary(self.features(inputs).relu()).flatten(1, 3)
        capsules = self.classes(children)  # (batch, classes, 16)
        return torchcaps.Output(capsules.norm(dim=-1), capsules)
