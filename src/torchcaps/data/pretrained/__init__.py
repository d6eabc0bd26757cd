"""Pretrained Hugging Face encoders: fetching one, its tokeniser, and the features it gives.

`transformers` is an extra, and loads only when an encoder is built.
"""

from torchcaps.data.pretrained.encoder import ENCODER_FILE, Encoder, Features
from torchcaps.data.pretrained.features import FeatureStore
from torchcaps.data.pretrained.hub import Backbone, fetch_backbone
from torchcaps.data.pretrained.subwords import SubwordPreprocessing

__all__ = [
    "ENCODER_FILE",
    "Backbone",
    "Encoder",
    "FeatureStore",
    "Features",
    "SubwordPreprocessing",
    "fetch_backbone",
]
