"""The arguments of the text capsules in Zhao et al. (2018), and in their released code."""

import math

_PUBLISHED = {
    "filters": 32,
    "primary_types": 32,
    "primary_scale": 1.0,
    "conv_types": 16,
    "dim": 16,
    "pad_ends": False,
    "count_scaling": "none",
    "embedding_std": 0.25 / math.sqrt(3),
    "embedding_dropout": 0.0,
    "dropout": 0.0,
}
PAPER = _PUBLISHED | {
    "shared": False,
    "vote_bias": True,
    "leaky": True,
    "amend": True,
    "squash_constant": 1.0,
    "negative_weight": 0.5,
}
CODE = _PUBLISHED | {
    "stride": 2,
    "primary_types": 16,
    "shared": True,
    "vote_bias": False,
    "leaky": False,
    "amend": False,
    "squash_constant": 0.5,
    "negative_weight": 0.25,
    "embeddings": "frozen",
    "mask_padding": False,
    "init": "xavier",
}
