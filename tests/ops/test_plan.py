"""A plan gives what the layers give, whatever has been done to them since it was made."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import torchcaps
from torchcaps.models import create_model, model_class
from torchcaps.nn import DynamicRouting
from torchcaps.ops.backend import use_backend
from torchcaps.ops.kernels import workspace
from torchcaps.ops.plan.program import Program


@pytest.fixture
def replays(monkeypatch):
    """The programs that ran, in order."""
    ran, call = [], Program.__call__
    monkeypatch.delenv("TORCHCAPS_BACKEND", raising=False)
    monkeypatch.setattr(Program, "__call__", lambda self, x: ran.append(self) or call(self, x))
    with torch.no_grad():
        yield ran


def made(name="mff-capsnet", row="few-images", shape=(3, 32, 32), **arguments):
    torch.manual_seed(0)
    chosen = {**model_class(name).recipes[row].arguments, **arguments}
    model = create_model(name, input_shape=shape, **chosen)
    for key, values in model.state_dict().items():
        if values.ndim == 1:  # Biases and norms start as zeros and ones.
            values.uniform_(*((-0.2, 0.2) if key.endswith(("bias", "mean")) else (0.7, 1.3)))
    return model.eval(), torch.rand(6, *shape)


def check(model, images):
    ours = model(images)
    with use_backend("reference"):
        plain = model(images)
    for got, wanted in zip(ours[:2], plain[:2], strict=True):
        torch.testing.assert_close(got, wanted, atol=2e-5, rtol=1e-3, equal_nan=True)
    return ours.scores


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shape": (1, 27, 45), "num_classes": 1},
        {"shape": (2, 200, 131), "num_classes": 37, "iterations": 1},
        {"primary_dim": 16, "class_dim": 21, "shape": (3, 24, 40), "iterations": 4},
        {"primary_dim": 4, "class_dim": 5},
        {"row": "quick"},
        {"row": "quick", "max_pool": False, "pooled": False, "blocks": (2, 1, 2)},
        {"row": "narrow", "primary_dim": 6, "class_dim": 5, "num_classes": 17, "iterations": 4},
        {"row": "signal", "shape": (3, 1, 301)},
        {"fusion": False, "se": False, "residual": False, "routing": "uniform"},
        {"name": "cnn"},
        {"name": "cnn", "row": "quick", "shape": (1, 28, 28)},
    ],
    ids=str,
)
def test_a_plan_is_right_at_any_batch_size(replays, arguments):
    model, images = made(**arguments)
    scores = check(model, images)
    torch.testing.assert_close(check(model, images[4:5]), scores[4:5])
    assert len(replays) == 2 and replays[0] is replays[1]
    if "name" not in arguments:
        assert replays[0](images)[0].ndim == 3  # It went on to the capsules.
    assert model(images[:0]).scores.shape == (0, scores.shape[1])


def first(model):
    return model.trunk.stages[0][0]


CHANGES = {
    "in place": lambda m: first(m).conv1.weight.mul_(2),
    "through data": lambda m: m.branches[2].classes.weight.data[3].mul_(3),
    "through numpy": lambda m: first(m).norm2.running_mean.numpy().fill(0.5),
    "new data": lambda m: setattr(first(m).conv1.weight, "data", torch.randn(16, 16, 3, 3)),
    "a new view": lambda m: setattr(w := first(m).conv1.weight, "data", w.data.transpose(2, 3)),
    "a new parameter": lambda m: setattr(first(m).norm1, "bias", nn.Parameter(torch.ones(16))),
    "loaded": lambda m: m.load_state_dict(made(init="paper")[0].state_dict()),
    "a setting": lambda m: setattr(first(m).norm1, "eps", 3.0),
    "one iteration": lambda m: setattr(m.branches[0].classes, "routing", DynamicRouting(1).eval()),
    "a leak": lambda m: setattr(m.branches[0].classes, "routing", DynamicRouting(leaky=True)),
    "no SE": lambda m: setattr(m.branches[1], "se", None),
    "a new layer": lambda m: m.trunk.stages[0].append(nn.Tanh().eval()),
    "a layer less": lambda m: setattr(first(m), "norm2", nn.Identity().eval()),
    "a norm that trains": lambda m: first(m).norm1.train(),
    "its own forward": lambda m: setattr(first(m), "forward", torch.sin),
    "a hook": lambda m: first(m).conv1.register_forward_hook(lambda _, x, out: -out),
    "a hook before": lambda m: m.trunk.register_forward_pre_hook(lambda _, x: 1 - x[0]),
    "pruned": lambda m: prune.l1_unstructured(first(m).conv1, "weight", 0.6),
    "parametrised": lambda m: parametrizations.spectral_norm(first(m).conv1).eval(),
}  # fmt: skip


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(replays, change):
    model, images = made()
    before = check(model, images)
    assert replays
    CHANGES[change](model)
    assert (check(model, images) - before).abs().max() > 2e-4


def test_hooks_see_their_layers_and_leave_the_plan_as_it_was(replays):
    (model, images), seen = made(), []
    check(model, images)
    with model.trunk.register_forward_hook(lambda *_: seen.append("trunk")):
        model(images)
    with nn.modules.module.register_module_forward_hook(lambda one, *_: seen.append(one)):
        model(images)
    model(images)
    assert seen[0] == "trunk" and first(model).conv2 in seen
    assert len(replays) == 3 and replays[0] is replays[2] is not replays[1]


def test_other_types_and_gradients_go_through_the_layers(replays):
    model, images = made()
    with torch.enable_grad():
        assert model(images).scores.requires_grad
    with torch.autocast("cpu"):
        model(images)
    assert model.double()(images).scores.dtype == torch.float64
    assert not replays
    with pytest.raises(torchcaps.TorchcapsError, match="expects float images"):
        model.float()(images[..., 1:])


def test_a_nan_stays_in_its_own_example(replays):
    model, images = made(row="quick")
    images[2, 0, 5, 5] = torch.nan
    assert check(model, images).isnan().any(1).tolist() == [False, False, True, False, False, False]


def test_copies_and_threads_have_the_same_answers(replays):
    model, images = made()
    scores = check(model, images)
    others = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), *[model] * 30]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(torch.no_grad()(lambda one: one(images).scores), others)
        assert all(torch.equal(one, scores) for one in found)


def test_a_shallow_copy_has_its_own_settings(replays):
    model, images = made()
    scores, other = check(model, images), copy.copy(model)
    vars(other)["_modules"] = {**model._modules, "branches": made(init="paper")[0].branches}
    assert not torch.allclose(check(other, images), scores)


def test_a_model_that_its_own_hook_holds_is_freed(replays):
    model, images = made()
    first(model).register_forward_hook(lambda *_, held=model: None)
    model(images)
    replays.clear()
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_gradients_for_each_example():
    model, images = made()

    def score(image):
        return model(image[None]).scores[0, 0]

    each = torch.func.vmap(torch.func.grad(score))(images[:2])
    torch.testing.assert_close(each[1], torch.func.grad(score)(images[1]))


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_a_classifier_plans_from_its_third_call(replays, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(24, 1, 24, 24), dtype=np.uint8)
    with torch.enable_grad():
        torchcaps.train((images, np.arange(24) % 2), epochs=1, out=tmp_path, progress=False)
    classifier, counts, found = torchcaps.load(tmp_path), [], []
    replays.clear()
    for _ in range(3):
        found.append(classifier.scores(images[:2]))
        counts.append(len(replays))
    assert counts == [0, 0, 1]
    torch.testing.assert_close(found[0], found[2])


def test_a_plan_keeps_no_buffer_that_a_tape_may_need(replays, monkeypatch):
    taken, take = [], workspace._take
    monkeypatch.setattr(workspace, "_take", lambda size: taken.append(take(size)) or taken[-1])
    model, images = made(row="quick")
    model(images)
    assert replays and taken and workspace.claim(taken)
