"""Modules from a plain loop, as classifiers."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

import torchcaps
from torchcaps import TorchcapsError, explain, nn
from torchcaps.functional import margin_loss

pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.primary = nn.PrimaryCaps2d(1, 2, 4, kernel_size=5, stride=5)
        self.digits = nn.DenseCaps(32, 4, 3, 6)

    def forward(self, images):
        self.last = self.digits(self.primary(images).flatten(1, 3))
        return self.last.norm(dim=-1)


@pytest.fixture
def trained(bars):
    torch.manual_seed(0)
    images, labels = bars((20, 20, 20))
    X, y = torch.tensor(images)[:, None] / 50 - 1, torch.tensor(labels).long()  # Not from 0 to 1.
    net = Net()
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(15):
        optimizer.zero_grad()
        margin_loss(net(X), y).backward()
        optimizer.step()
    return net, X, y


def test_it_is_evaluated_and_explained_with_its_couplings(trained, tmp_path):
    net, X, y = trained
    classifier = torchcaps.wrap(net, input_shape=(1, 20, 20), labels=[0, 1, 2])
    assert net.training
    with torch.no_grad():
        scores, couplings = net(X), net.digits.couplings(net.primary(X[:1]))
    torch.testing.assert_close(classifier.scores(X), scores)
    torch.testing.assert_close(classifier.capsules(X), net.last)
    report = classifier.evaluate((X, y))
    assert report["confusion"] == confusion_matrix(y, scores.argmax(1)).tolist()
    assert report["accuracy"] > 0.9
    votes = explain.votes(explain.examples(classifier, X[:1]))["digits"]
    np.testing.assert_allclose(votes.couplings, torch.cat(couplings).reshape(3, 4, 4, 2, 3), 1e-5)
    page = explain.write_page(
        classifier, data=(X, y), out=tmp_path / "a.html", importance_seconds=0.01
    )
    text = page.path.read_text("utf-8")
    assert 'id="votes"' in text and "history.csv" not in text
    for refused, message in (
        (classifier.evaluate, "no data"),
        (lambda: classifier.save("x"), "no code"),
    ):
        with pytest.raises(TorchcapsError, match=message):
            refused()


def test_it_is_exported(trained, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    net, X, _ = trained
    file = torchcaps.export_onnx(torchcaps.wrap(net, (1, 20, 20)), tmp_path / "net.onnx")
    (scores,) = runtime.InferenceSession(file).run(["scores"], {"inputs": X.numpy()})
    np.testing.assert_allclose(scores, net(X).detach(), atol=1e-5)


@pytest.mark.parametrize("shape", [(12,), (2, 30), (3, 6, 5), (1, 5, 6, 7)])
def test_logits_of_any_kind_of_input_become_probabilities(shape):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(np.prod(shape), 4))
    X = 3 * torch.randn(20, *shape)
    classifier, wanted = torchcaps.wrap(net, shape), net(X).softmax(1).detach()
    torch.testing.assert_close(classifier.scores(X), wanted)
    assert classifier.evaluate((X, wanted.argmax(1)))["accuracy"] == 1


def test_a_head_on_a_backbone_and_several_labels():
    torch.manual_seed(0)
    net = torch.nn.Sequential(
        torch.nn.Conv2d(1, 8, 4, 4), nn.CapsuleHead(8, 3, channels_first=True)
    )
    images = np.random.default_rng(0).integers(0, 256, (2, 8, 12), np.uint8)
    classifier = torchcaps.wrap(net, (1, 8, 12), "abc", multi_label=True)
    lengths = net.eval()(torch.tensor(images)[:, None] / 255).norm(dim=-1)
    torch.testing.assert_close(classifier.scores(images), lengths)
    assert classifier.predict(images, threshold=0) == [["a", "b", "c"]] * 2
    assert explain.votes(explain.examples(classifier, images))["1"].couplings.shape[1:3] == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((3, 20, 20),), "Net.*shape|expects"),
        ((20,), "input_shape= must be"),
        (((1, 20, 20), "ab"), "scores 3 classes"),
        (((1, 20, 20), "aab"), "different names"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.wrap(Net(), *arguments)


def test_a_model_needs_no_trace_and_may_load_weights_as_it_is_built(own_registry):
    weights = Net().state_dict()

    @torchcaps.register_model("loading")
    class Loading(torchcaps.Model):
        kind = "image"

        def __init__(self, *, num_classes):
            super().__init__()
            self.net = Net()
            self.net.load_state_dict(weights)

        def forward(self, inputs):
            return torchcaps.Output(self.net(inputs))

    with warnings.catch_warnings(action="error"):
        model = torchcaps.create_model("loading", num_classes=3)
    assert model.trace(torch.rand(2, 1, 20, 20)).grids == {"net.digits": (4, 4, 2)}
