import copy

import pytest
import torch
from torch import nn

from torchcaps.errors import TorchcapsError
from torchcaps.models import Recipe, create_model
from torchcaps.models.text import WordVectors
from torchcaps.nn import PrimaryCaps2d
from torchcaps.training.muon import orthogonalise
from torchcaps.training.optimizer import Optimizer, learning_rate


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(4, 3))


def take_steps(model, optimizer, count):
    for _ in range(count):
        optimizer.zero_grad()
        model(torch.linspace(-1, 1, 400).view(8, 2, 5, 5).sin()).square().sum().backward()
        optimizer.step()


def ours(model, **settings):
    optimizer = Optimizer(model, Recipe(lr=0.01, batch_size=8, **settings))
    optimizer.set_rate(0.01)
    return optimizer


@pytest.mark.parametrize("shape", [(3, 8, 40), (2, 40, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.65 and values.max() < 1.25
    assert (core - values.diag_embed()).abs().max() < 1e-3
    assert orthogonalise(torch.zeros(shape)).eq(0).all()


@pytest.mark.parametrize("precision", ["ieee", "bf16"])
def test_orthogonalising_a_matrix_of_rank_one_is_stable_at_any_precision(precision):
    left, right = torch.randn(2, 1, 96, generator=torch.Generator().manual_seed(0))
    matrices = (left.T @ right.repeat(1, 9))[None]
    products = torch.backends.mkldnn.matmul
    before, products.fp32_precision = products.fp32_precision, precision
    try:
        values = torch.linalg.svdvals(orthogonalise(matrices))[0]
    finally:
        products.fp32_precision = before
    assert values[0].item() == pytest.approx(0.7, abs=0.05)
    assert values[1] < (0.01 if precision == "ieee" else 0.6)


@pytest.mark.parametrize("decoupled", [True, False])
def test_without_muon_it_is_adam_and_biases_do_not_decay(decoupled):
    model, twin = network(), network()
    take_steps(model, ours(model, weight_decay=0.5, decoupled=decoupled), 3)
    groups = [
        {"params": [p for p in twin.parameters() if (p.ndim > 1) == matrix], "weight_decay": decay}
        for matrix, decay in ((True, 0.5), (False, 0.0))
    ]
    take_steps(twin, (torch.optim.AdamW if decoupled else torch.optim.Adam)(groups, lr=0.01), 3)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_muon_moves_convolutions_along_their_orthogonalised_gradient():
    model, before = network(), network()
    take_steps(model, ours(model, muon=3.0, weight_decay=0.1), 1)
    weight = model[1].weight
    direction = orthogonalise(weight.grad.flatten(1)[None]).view_as(weight)
    expected = before[1].weight * (1 - 0.003) - 0.03 * 0.2 * 36**0.5 * direction
    torch.testing.assert_close(weight, expected, atol=1e-4, rtol=0)
    assert (model[3].bias - before[3].bias).abs().tolist() == pytest.approx([0.01] * 3, rel=1e-3)


def test_muon_keeps_the_recipes_share_of_its_momentum():
    model = network()
    optimizer = ours(model, muon=3.0, muon_momentum=0.75)
    take_steps(model, optimizer, 1)
    momenta = [one for name, one in optimizer.tensors().items() if name.endswith("momentum")]
    torch.testing.assert_close(momenta, [0.25 * layer.weight.grad for layer in model[:2]])


def test_lr_factor_applies_to_all_that_a_module_holds():
    model, before = nn.Sequential(network()[:2], *network()[2:]), network()
    model[0].lr_factor = 0.1
    take_steps(model, ours(model), 1)
    assert (model[0][1].bias - before[1].bias).abs().max().item() == pytest.approx(1e-3, rel=1e-3)
    assert (model[2].bias - before[3].bias).abs().max().item() == pytest.approx(1e-2, rel=1e-3)


def test_a_restored_state_goes_on_alike():
    model = network()
    optimizer = ours(model, muon=2.0)
    take_steps(model, optimizer, 2)
    twin = copy.deepcopy(model)
    restored = ours(twin, muon=2.0)
    restored.restore(optimizer.tensors())
    take_steps(model, optimizer, 2)
    take_steps(twin, restored, 2)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)


def test_the_step_schedule_drops_tenfold():
    recipe = Recipe(lr=1, batch_size=1, schedule="steps", drops=(0.5, 0.8))
    rates = [learning_rate(recipe, 0, progress) for progress in (0, 0.49, 0.5, 0.9)]
    assert rates == pytest.approx([1, 1, 0.1, 0.01])


@pytest.mark.parametrize("asked", [False, True])
def test_muon_takes_primary_capsules_only_if_the_recipe_says_so(asked):
    layout = ours(PrimaryCaps2d(2, 2, 4, 3), muon=2.0, muon_primary=asked).layout()
    assert ("0/momentum" in layout, "1/exp_avg" in layout) == (asked, True)


def test_capsnet_s_class_lr_factor_moves_the_class_matrices_alone_faster():
    moves = []
    for factor in (1.0, 3.0):
        torch.manual_seed(0)
        sizes = {"conv_channels": 4, "primary_types": 2, "decoder": False}
        model = create_model("capsnet", class_lr_factor=factor, **sizes)
        before, optimizer = copy.deepcopy(model.state_dict()), ours(model)
        model(torch.rand(4, 1, 28, 28)).scores.sum().backward()
        optimizer.step()
        moves.append({name: now - before[name] for name, now in model.state_dict().items()})
    moves[0]["classes.weight"] *= 3
    torch.testing.assert_close(*moves)
    with pytest.raises(TorchcapsError, match="class_lr_factor must be above 0"):
        create_model("capsnet", class_lr_factor=0)


@pytest.mark.parametrize("sparse", [True, False])
def test_word_vectors_take_the_steps_of_adam_without_momentum(sparse):
    torch.manual_seed(0)
    model = nn.Sequential(WordVectors(40, 5, 6, "tuned", 1.0), nn.Linear(6, 1))
    twin = copy.deepcopy(model)
    optimizer = ours(model, sparse_vectors=True, betas=(0.9, 0.8), weight_decay=0.1)
    adam = torch.optim.Adam(twin[0].parameters(), 0.01, betas=(0.0, 0.8))
    for tokens in torch.randint(40, (30, 2, 4)):
        optimizer.zero_grad()
        adam.zero_grad()
        with optimizer.sparse_gradients(sparse):
            model[0](tokens).sin().sum().backward()
        twin[0](tokens).sin().sum().backward()
        assert model[0].weight.grad.is_sparse == sparse
        optimizer.step()
        adam.step()
    torch.testing.assert_close(model[0].weight, twin[0].weight)
    assert not model[0].sparse
    assert optimizer.tensors().keys() <= optimizer.layout().keys()
