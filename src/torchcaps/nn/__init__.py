"""Capsule layers, routings and losses."""

from torchcaps.nn.controls import RandomRouting, UniformRouting
from torchcaps.nn.conv import ConvCaps1d, ConvCaps2d, ConvCaps3d
from torchcaps.nn.dense import DenseCaps
from torchcaps.nn.dynamic import DynamicRouting
from torchcaps.nn.head import CapsuleHead
from torchcaps.nn.inverted import InvertedDotProductRouting
from torchcaps.nn.losses import MarginLoss, SpreadLoss
from torchcaps.nn.matrix import (
    ClassMatrixCaps,
    ConvMatrixCaps2d,
    MatrixCapsules,
    PrimaryMatrixCaps2d,
)
from torchcaps.nn.primary import PrimaryCaps1d, PrimaryCaps2d, PrimaryCaps3d
from torchcaps.nn.routing import Routing
from torchcaps.nn.self_attention import SelfAttentionRouting
from torchcaps.nn.short_list import ShortListRouting
from torchcaps.nn.type_conv import (
    TypeConvCaps2d,
    TypeConvCaps3d,
    TypeConvTransposeCaps2d,
    TypeConvTransposeCaps3d,
)

__all__ = [
    "CapsuleHead",
    "ClassMatrixCaps",
    "ConvCaps1d",
    "ConvCaps2d",
    "ConvCaps3d",
    "ConvMatrixCaps2d",
    "DenseCaps",
    "DynamicRouting",
    "InvertedDotProductRouting",
    "MarginLoss",
    "MatrixCapsules",
    "PrimaryCaps1d",
    "PrimaryCaps2d",
    "PrimaryCaps3d",
    "PrimaryMatrixCaps2d",
    "RandomRouting",
    "Routing",
    "SelfAttentionRouting",
    "ShortListRouting",
    "SpreadLoss",
    "TypeConvCaps2d",
    "TypeConvCaps3d",
    "TypeConvTransposeCaps2d",
    "TypeConvTransposeCaps3d",
    "UniformRouting",
]
