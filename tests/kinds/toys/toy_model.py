"""A model of the strands of toy_kind.py."""

import torch

import torchcaps
from torchcaps import nn


@torchcaps.register_model("strand-capsules")
class StrandCapsules(torchcaps.Model):
    kind = "strand"

    def __init__(self, *, num_classes, features):
        super().__init__()
        self.primary = torch.nn.Linear(features, 4 * 4)
        self.classes = nn.DenseCaps(4, 4, num_classes, 4)

    def forward(self, inputs):
        capsules = self.classes(self.primary(inputs).unflatten(1, (4, 4)))
        return torchcaps.Output(capsules.norm(dim=-1), capsules)
