"""Models that use every fast operator, under torch.compile and torch.export."""

import copy

import pytest
import torch

from torchcaps.models import create_model

MODELS = {
    "capsnet": {"conv_channels": 16, "primary_types": 2, "decoder_widths": [16]},
    "mff-capsnet": {"blocks": (1, 1, 1), "width": 0.25, "primary_types": 2, "iterations": 2},
}


def build(name):
    torch.manual_seed(0)
    model = create_model(name, num_classes=3, input_shape=(1, 24, 24), **MODELS[name])
    return model, torch.rand(32, 1, 24, 24)


@pytest.mark.parametrize("name", MODELS)
def test_an_export_takes_any_batch_size(name):
    model, images = build(name)
    batch = {0: torch.export.Dim("batch")}
    exported = torch.export.export(model.eval(), (images,), dynamic_shapes=(batch,)).module()
    torch.testing.assert_close(exported(images[:5]).scores, model(images[:5]).scores)


def test_a_training_step_compiles_to_one_graph():
    model, images = build("mff-capsnet")
    twin, target = copy.deepcopy(model), torch.arange(len(images)) % 3
    for forward in (model, torch.compile(twin, fullgraph=True, backend="aot_eager")):
        model.loss(forward(images, target), images, target).backward()
    found, expected = ([*m.buffers(), *(p.grad for p in m.parameters())] for m in (twin, model))
    torch.testing.assert_close(found, expected)
