"""The model that a new run starts from."""

import torch
from safetensors.torch import load

from torchcaps.models import Model, create_model
from torchcaps.models.pretrained import ENCODER_FILE
from torchcaps.training.plan import Plan


def initial_model(plan: Plan) -> Model:
    """Fresh weights from the global generator, with whatever is pretrained put in place."""
    model = create_model(plan.config.model, **plan.config.arguments)
    if plan.vectors:
        model.load_vectors(*map(torch.from_numpy, plan.vectors))
    if model.takes_backbone:
        model.load_encoder(load(plan.preprocessing.files()[ENCODER_FILE]))
    return model
