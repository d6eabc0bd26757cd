import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, create_model
from torchcaps import functional as F
from torchcaps.explain.page import write_page
from torchcaps.kinds.image.kind import enlarged_size
from torchcaps.models import ModelSpec

SMALL = {"conv_channels": 8, "primary_types": 2, "conv_types": [3, 4]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def small(**arguments):
    return create_model("matrix-capsnet", **{"input_shape": (1, 17, 17), **SMALL, **arguments})


def test_the_default_has_the_papers_sizes():
    model = create_model("matrix-capsnet", num_classes=5, batch_norm=False)
    convolutions = (25 + 1) * 64 + (64 + 1) * 8 * 17
    routed = 16 * (9 * 8 * 16 + 9 * 16 * 16 + 16 * 5) + 2 * (16 + 16 + 5)
    assert sum(p.numel() for p in model.parameters()) == convolutions + routed


@pytest.mark.parametrize(("shape", "classes"), [((3, 18, 31), 2), ((5, 17, 17), 120)])
def test_any_image_shape_and_class_count(shape, classes):
    model, images = small(num_classes=classes, input_shape=shape), torch.rand(3, *shape)
    scores, capsules, drawn = model(images[:1])
    assert (scores.shape, capsules.shape, drawn) == ((1, classes), (1, classes, 16), None)
    assert 0.05 < scores.min() <= scores.max() < 0.95
    assert model.eval()(images[:0]).scores.shape == (0, classes)
    trace = model.trace(images)
    assert [len(found) for found in trace.couplings.values()] == [3, 3, 3]
    last = trace.couplings["classes"][-1].unflatten(1, trace.grids["classes"])
    torch.testing.assert_close(last.sum(-1), torch.ones(3, *trace.grids["classes"]))


def test_the_margin_follows_progress():
    model, images, target = small(), torch.rand(3, 1, 17, 17), torch.arange(3)
    out = model(images, target)
    for progress, margin in ((0.0, 0.2), (torch.tensor(0.5), 0.595), (1.0, 0.99)):
        expected = F.spread_loss(out.scores, target, margin=margin)
        torch.testing.assert_close(model.loss(out, images, target, progress), expected)


@pytest.mark.parametrize("backend", ["reference", "fused"])
@pytest.mark.parametrize("routing", ["em", "uniform", "random"])
def test_blank_images_give_finite_gradients(monkeypatch, backend, routing):
    monkeypatch.setenv("TORCHCAPS_BACKEND", backend)
    model, images = small(routing=routing), torch.zeros(2, 1, 17, 17)
    model.loss(model(images), images, torch.arange(2)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert torch.equal(model.eval()(images).scores, model(images).scores)


def test_an_export_takes_any_batch_size():
    model, images = small(iterations=2).eval(), torch.rand(9, 1, 17, 17)
    batch = {0: torch.export.Dim("batch")}
    exported = torch.export.export(model, (images[:2],), dynamic_shapes=(batch,)).module()
    torch.testing.assert_close(exported(images).scores, model(images).scores)


def test_sizes_that_cannot_work_are_refused():
    assert enlarged_size(ModelSpec.resolve("matrix-capsnet", {}), (8, 8)) == (21, 21)
    with pytest.raises(TorchcapsError, match="smallest that fits is 17x17"):
        small(input_shape=(1, 16, 40))
    with pytest.raises(TorchcapsError, match="conv_types must be two numbers"):
        small(conv_types=[4])
    with pytest.raises(TorchcapsError, match="smaller image_size="):
        ModelSpec.resolve("matrix-capsnet", {"input_shape": (1, 20_000, 20_000)}).check_memory(
            batch_size=64
        )


def test_it_learns_and_explains_itself(bars_folder, tmp_path):
    options = {"model": "matrix-capsnet", "set": SMALL, "device": "cpu", "augment": "none"}
    classifier = torchcaps.train(bars_folder, out=tmp_path / "run", epochs=8, **options)
    assert classifier.evaluate()["accuracy"] > 0.95
    page = write_page(classifier, max_examples=6).path.read_text("utf-8")
    assert "The activation is the label's" in page and "arrow's length" not in page
    assert '<section id="votes"' in page and '<section id="dimensions"' not in page
