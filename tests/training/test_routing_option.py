import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, nn

pytestmark = pytest.mark.usefixtures("reference_backend")
CLASSES = {
    "dynamic": nn.DynamicRouting,
    "self-attention": nn.SelfAttentionRouting,
    "inverted-dot-product": nn.InvertedDotProductRouting,
    "uniform": nn.UniformRouting,
    "random": nn.RandomRouting,
}


def routings(model):
    return {type(module) for module in model.modules() if isinstance(module, nn.Routing)}


@pytest.mark.parametrize("routing", CLASSES)
def test_each_routing_learns_images_and_is_stored(routing, bars_folder, tiny, tmp_path):
    options = {**tiny, "model": "efficient-capsnet", "set": {"channels": [8, 8, 8]}, "epochs": 5}
    trained = torchcaps.train(bars_folder, out=tmp_path, routing=routing, **options)
    loaded, images = torchcaps.load(tmp_path), torch.rand(3, 1, 20, 20)
    assert routings(loaded.model) == {CLASSES[routing]}
    assert torch.equal(loaded.model(images).scores, trained.model(images).scores)
    assert loaded.evaluate()["accuracy"] > 0.9


@pytest.mark.parametrize("routing", list(CLASSES)[1:])
def test_each_routing_learns_text_whatever_the_padding(routing, reviews_csv, tmp_path):
    options = {"model": "capsule-a", "epochs": 6, "batch_size": 16, "lr": 0.01}
    classifier = torchcaps.train(reviews_csv, out=tmp_path, routing=routing, **options)
    assert routings(classifier.model) == {CLASSES[routing]}
    assert classifier.evaluate()["accuracy"] > 0.85
    ids = torch.tensor([[2, 3, 4, 0, 0, 0, 0]])
    torch.testing.assert_close(classifier.model(ids).scores, classifier.model(ids[:, :3]).scores)


@pytest.mark.parametrize("routing", CLASSES)
@pytest.mark.parametrize("name", ["capsnet", "mff-capsnet"])
def test_the_image_models_take_each_routing(name, routing):
    small = {"conv_channels": 8, "init": "code"} if name == "capsnet" else {"width": 0.125}
    model = torchcaps.create_model(
        name, input_shape=(1, 20, 20), routing=routing, primary_types=2, decoder=False, **small
    )
    assert routings(model) == {CLASSES[routing]}
    for couplings in model.trace(torch.rand(2, 1, 20, 20)).couplings.values():
        assert (couplings[-1].sum(-1) - 1).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"routing": "em"}, "dynamic, self-attention, inverted-dot-product, uniform, random"),
        ({"routing": "uniform", "model": "cnn"}, "cnn has no capsules to route"),
        ({"routing": "uniform", "set": {"routing": "random"}}, "not both"),
        ({"routing": nn.UniformRouting()}, "routing= must be a name"),
    ],
)
def test_a_wrong_routing_is_refused(options, message, bars_folder, tmp_path):
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.train(bars_folder, out=tmp_path / "run", **options)


def test_resuming_keeps_the_routing(run_copy, bars_folder):
    torchcaps.train(bars_folder, out=run_copy, resume=True, routing="dynamic")
    with pytest.raises(TorchcapsError, match=r"routing='dynamic' \(now routing='uniform'\)"):
        torchcaps.train(bars_folder, out=run_copy, resume=True, routing="uniform")
