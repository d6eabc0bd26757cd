import numpy as np
import pytest
import torch

from torchcaps import TorchcapsError, explain
from torchcaps import functional as F


@pytest.mark.parametrize("name", ["capsnet", "mff"])
@torch.no_grad()
def test_the_votes_and_branch_weights_rebuild_the_class_capsules(name, request):
    classifier = request.getfixturevalue(name)
    example, model = explain.held_out(classifier)[1], classifier.model
    layers, children = explain.votes(example), {}
    hooks = [
        model.get_submodule(key).register_forward_pre_hook(
            lambda _, inputs, key=key: children.update({key: inputs[0][0]})
        )
        for key in layers
    ]
    capsules = model(example.inputs()).capsules[0]
    for hook in hooks:
        hook.remove()
    weights = explain.branch_weights(example)
    rebuilt = []
    for (key, found), weight in zip(
        layers.items(), weights.weights[0] if weights else [1], strict=True
    ):
        matrices = model.get_submodule(key).weight.unflatten(0, children[key].shape[:3])
        last = torch.from_numpy(found.couplings[-1])
        total = torch.einsum("yxtj,yxtjed,yxtd->je", last, matrices, children[key])
        rebuilt.append(float(weight) * F.squash(total))
        np.testing.assert_allclose(found.maps[0], 1 / len(classifier.labels), atol=1e-6)
        np.testing.assert_allclose(found.maps[-1, 1], last[..., 1].mean(-1), atol=1e-6)
    torch.testing.assert_close(torch.cat(rebuilt, 1), capsules)


@torch.no_grad()
def test_a_sweep_changes_one_component_of_one_capsule(capsnet):
    example = explain.held_out(capsnet)[0]
    sweep = explain.dimension_sweep(example, "2")
    np.testing.assert_allclose(sweep.offsets, np.linspace(-0.25, 0.25, 11), atol=1e-12)
    assert sweep.images.shape == (16, 11, 1, 20, 20)
    capsules = capsnet.capsules(example.raw)
    capsules[0, 2, 7] -= 0.2
    drawn = capsnet.model.decode(capsules, torch.tensor([2]))[0]
    np.testing.assert_allclose(sweep.images[7, 1], drawn, atol=1e-6)
    assert [explain.dimension_sweep(example).label] == capsnet.predict(example.raw)
    with pytest.raises(TorchcapsError, match="no label '9'"):
        explain.dimension_sweep(example, "9")


@torch.no_grad()
def test_a_mistake_is_drawn_as_predicted_and_as_labelled(mff):
    wrong = explain.mistakes(explain.held_out(mff, split="all"))[0]
    (drawings,) = explain.reconstructions(wrong).drawings
    assert list(drawings) == [*mff.predict(wrong.raw), *wrong.named(wrong.targets[0])]
    for label, drawing in drawings.items():
        expected = mff.model.decode(mff.capsules(wrong.raw), torch.tensor([int(label)]))[0]
        np.testing.assert_allclose(drawing, expected, atol=1e-6)


def test_a_sweep_of_one_dimension(capsnet):
    example = explain.held_out(capsnet)[0]
    whole, one = explain.dimension_sweep(example), explain.dimension_sweep(example, dimensions=7)
    np.testing.assert_array_equal(one.images, whole.images[[7]])
    assert one.strongest(3) == [7]
    for figure in (one.plot(), whole.plot(7), whole.plot([-9])):
        assert [tick.get_text() for tick in figure.axes[0].get_yticklabels()] == ["dimension 7"]
    with pytest.raises(TorchcapsError, match="dimensions must be among"):
        explain.dimension_sweep(example, dimensions=16)


def test_classes_names_the_last_layer_of_a_model_with_branches(mff):
    layers = explain.votes(explain.held_out(mff))
    assert len(layers) == 3 and layers["classes"] is layers["branches.2.classes"]
    with pytest.raises(KeyError, match=r"branches\.0\.classes"):
        layers["head"]


def test_every_figure_plots(mff):
    test = explain.held_out(mff, split="all")[:3]
    figures = [explain.reconstructions(test), explain.dimension_sweep(test)]
    figures += [explain.branch_weights(test), explain.votes(test)["branches.0.classes"]]
    for figure in figures:
        assert figure.plot()._repr_png_().startswith(b"\x89PNG")


def test_what_a_model_lacks(fit, bars_folder, tiny):
    test = explain.held_out(fit(bars_folder, model="capsnet", set=tiny["set"] | {"decoder": False}))
    assert list(explain.votes(test)) == ["classes"] and explain.branch_weights(test) is None
    with pytest.raises(TorchcapsError, match="no decoder"):
        explain.reconstructions(test)
    with pytest.raises(TorchcapsError, match="no routing of text"):
        explain.connections(test)
