import numpy as np
import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, nn
from torchcaps import functional as F
from torchcaps.models import create_model
from torchcaps.ops.backend import use_backend

each_sharing = pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])


def problem(shared=False, dims=(5, 6)):
    torch.manual_seed(0)
    return torch.randn(7, 9, dims[1]) / 3, torch.randn(*[9] * (not shared), 20, *dims) / 2


@each_sharing
def test_the_longest_are_routed_as_if_alone_and_the_rest_keep_their_sums(shared):
    (children, weight), routing = problem(shared), nn.ShortListRouting(4, backend="fused")
    parents, couplings = routing(children, weight), routing.couplings(children, weight)[-1]
    for one, found, coupling in zip(children, parents, couplings, strict=True):
        wanted = F.squash((weight @ one[:, None, :, None]).sum(0)[..., 0] / 4)
        listed = wanted.norm(dim=-1).topk(4).indices
        wanted[listed] = F.dynamic_routing(one[None], weight[..., listed, :, :])[0]
        torch.testing.assert_close(found, wanted)
        torch.testing.assert_close(coupling[:, listed].sum(1), coupling.sum(1))
        torch.testing.assert_close(coupling.sum(1), torch.ones(9))


@each_sharing
def test_with_few_parents_it_is_dynamic_routing(shared):
    (children, weight), mask = problem(shared), torch.rand(7, 9) < 0.7
    short, whole = nn.ShortListRouting(25, 2), nn.DynamicRouting(2)
    children[~mask] = torch.nan
    for method in ("forward", "couplings"):
        found, wanted = (
            getattr(one, method)(children, weight, mask=mask) for one in (short, whole)
        )
        torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("dims", [(5, 6), (8, 8), (16, 19)])
def test_the_kernels_agree_with_the_reference(agree, dims):
    fused, plain = (nn.ShortListRouting(3, backend=name) for name in ("fused", "reference"))
    agree(fused, use_backend("reference")(plain), problem(dims=dims), 1e-5)


def test_biases_are_refused():
    with pytest.raises(TorchcapsError, match="neither bias"):
        nn.DenseCaps(9, 6, 20, 5, routing=nn.ShortListRouting(), bias=True)(problem()[0])


def test_the_quick_preset_grows_slowly_with_the_classes():
    few, many = (create_model("mff-capsnet", preset="quick", num_classes=n) for n in (49, 1000))
    assert type(few.branches[0].classes.routing) is nn.DynamicRouting
    assert type(many.branches[0].classes.routing) is nn.ShortListRouting
    assert many.decoder.dense.in_features == 24


def train(classes, out, **options):
    images = np.random.default_rng(0).integers(256, size=(4 * classes, 16, 16), dtype=np.uint8)
    data = (images, [f"{row % classes:02}" for row in range(len(images))])
    return torchcaps.train(data, out=out, epochs=1, progress=False, **options), data


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_a_run_that_gains_classes_keeps_its_network(tmp_path):
    first, _ = train(49, tmp_path / "first", recipe="quick", set={"width": 0.25})
    second, _ = train(51, tmp_path / "second", init=tmp_path / "first", lr=1e-9)
    old, new = (one.model.branches[0].classes.weight for one in (first, second))
    torch.testing.assert_close(new[:, :49], old)


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_a_list_is_not_taken_for_selective_routing(tmp_path):
    trained, data = train(51, tmp_path, recipe="quick", set={"width": 0.25, "iterations": 1})
    page = torchcaps.explain.write_page(trained, data=data, importance_seconds=0.01)
    assert "the couplings are uniform.</b> Every share is 12.5%" in page.path.read_text("utf-8")


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_a_run_of_many_classes_is_explained_and_exported(tmp_path):
    pytest.importorskip("onnxruntime")
    trained, data = train(60, tmp_path, recipe="quick", set={"width": 0.25})
    images = data[0]
    classifier = torchcaps.load(tmp_path)
    assert classifier.capsules(images[:2]).shape == (2, 60, 24)
    torch.testing.assert_close(classifier.scores(images[:2]), trained.scores(images[:2]))
    page = torchcaps.explain.write_page(classifier, data=data, importance_seconds=0.01)
    assert 'id="votes"' in page.path.read_text("utf-8")
    assert torchcaps.export_onnx(classifier, tmp_path / "model.onnx").exists()
