"""Pretrained Hugging Face encoders: fetching one, and running it.

`transformers` is an extra, and loads only when an encoder is built.
"""

from torchcaps.models.pretrained.encoder import ENCODER_FILE, Encoder, make_encoder
from torchcaps.models.pretrained.hub import Backbone, fetch_backbone

__all__ = ["ENCODER_FILE", "Backbone", "Encoder", "fetch_backbone", "make_encoder"]
