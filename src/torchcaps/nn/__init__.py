"""Capsule layers, routings and losses."""

from torchcaps.nn.conv import ConvCaps1d, ConvCaps2d
from torchcaps.nn.dense import DenseCaps
from torchcaps.nn.dynamic import DynamicRouting
from torchcaps.nn.head import CapsuleHead
from torchcaps.nn.losses import MarginLoss, SpreadLoss
from torchcaps.nn.primary import PrimaryCaps1d, PrimaryCaps2d, PrimaryCaps3d
from torchcaps.nn.routing import Routing

__all__ = [
    "CapsuleHead",
    "ConvCaps1d",
    "ConvCaps2d",
    "DenseCaps",
    "DynamicRouting",
    "MarginLoss",
    "PrimaryCaps1d",
    "PrimaryCaps2d",
    "PrimaryCaps3d",
    "Routing",
    "SpreadLoss",
]
