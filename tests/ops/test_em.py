"""The EM routing kernels against the reference, and the choice between them."""

import pytest
import torch

from torchcaps import TorchcapsError, nn
from torchcaps.ops import em
from torchcaps.ops.em.problem import EMSettings, Operands
from torchcaps.ops.routing.windows import WHOLE, Window

SETTINGS = EMSettings(3, 0.5, 0.1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def operands(shape, matrices, out_caps):
    return Operands(
        torch.randn(*shape, 4, 4).mT,  # not contiguous
        torch.rand(shape),
        0.3 * torch.randn(matrices, out_caps, 4, 4),
        torch.randn(out_caps),
        0.3 * torch.randn(out_caps),
    )


def routed(backend, settings=SETTINGS, **options):
    def call(*tensors):
        poses, activations = em.route(Operands(*tensors), settings, backend=backend, **options)
        return torch.cat([poses.flatten(-2), 4 * activations[..., None]], -1)

    return call


@pytest.mark.parametrize(
    ("shape", "window", "matrices", "out_caps", "iterations"),
    [
        ((1, 1), WHOLE, 1, 1, 3),
        ((3, 35), WHOLE, 7, 10, 3),
        ((2, 23), WHOLE, 23, 37, 2),
        ((3, 6, 7, 3), Window((3, 3), (2, 2), (0, 0)), 27, 16, 3),
        ((5, 4, 3, 2), Window((3, 2), (1, 1), (1, 0)), 12, 17, 4),
        ((2, 5, 5, 2), Window((1, 2), (2, 3), (1, 0)), 4, 3, 3),
        ((2, 4, 4, 5), Window((2, 2), (1, 1), (0, 0)), 20, 5, 1),
    ],
)
@pytest.mark.parametrize("extras", [False, True])
def test_kernels_equal_the_reference(agree, shape, window, matrices, out_caps, iterations, extras):
    options = {"settings": EMSettings(iterations, 0.5, 0.1), "window": window}
    tensors = operands(shape, matrices, out_caps)
    if extras:
        mask = torch.rand(shape) < 0.7
        mask[1:2] = False
        tensors.poses[~mask] = tensors.activations[~mask] = torch.nan
        options |= {"mask": mask, "prior": torch.randn(matrices, out_caps)}
        options["coordinates"] = torch.rand(matrices if window.stride else shape[1], 2)
    agree(routed("fused", **options), routed("reference", **options), tensors, 1e-3)


@pytest.mark.parametrize("backend", ["reference", "fused"])
@pytest.mark.parametrize("case", ["zero poses", "zero activations", "one vote", "large poses"])
def test_degenerate_children_stay_finite(backend, case):
    poses, activations, weight, *betas = operands((2, 4, 4, 3), 12, 5)
    if case == "zero poses":
        poses.zero_()
    elif case == "zero activations":
        activations.zero_()
    elif case == "one vote":
        poses.fill_(30)
        weight.fill_(1)
    else:
        poses *= 1e4
    tensors = [tensor.requires_grad_() for tensor in (poses, activations, weight, *betas)]
    out = routed(backend, window=Window((2, 2), (1, 1), (0, 0)))(*tensors)
    assert all(t.isfinite().all() for t in (out, *torch.autograd.grad(out.sum(), tensors)))


def test_threads_share_out_the_examples(agree):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        agree(routed("fused"), routed("reference"), operands((7, 12), 4, 5), 1e-3)
    finally:
        torch.set_num_threads(before)


def test_double_backward_goes_through_the_reference():
    tensors, found = [tensor.requires_grad_() for tensor in operands((2, 6), 3, 4)], []
    for backend in ("fused", "reference"):
        loss = routed(backend)(*tensors).square().sum()
        (grad,) = torch.autograd.grad(loss, tensors[0], create_graph=True)
        found.append(torch.autograd.grad(grad.square().sum(), tensors))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


def test_fake_kernels_describe_the_real_ones():
    flat, wiring, *_ = em._prepare(operands((2, 6), 3, 17), WHOLE, None, None, None)
    arguments = (*(tensor.requires_grad_() for tensor in flat), *wiring, 2, 0.5, 0.1)
    checks = ("test_schema", "test_faketensor", "test_aot_dispatch_static")
    torch.library.opcheck(torch.ops.torchcaps.em_route.default, arguments, test_utils=checks)


def test_auto_fuses_only_where_it_pays_and_can(monkeypatch):
    calls, route = [], em.fused.route
    monkeypatch.delenv("TORCHCAPS_BACKEND", raising=False)
    monkeypatch.setattr(em.fused, "route", lambda *given: calls.append(1) or route(*given))
    layer = nn.ClassMatrixCaps(8, 16)
    poses, activations = torch.randn(4, 5, 5, 8, 4, 4), torch.rand(4, 5, 5, 8)
    layer((poses[:3], activations[:3]))
    layer((poses.double(), activations.double()))
    _, slope = torch.func.jvp(lambda p: layer((p, activations)).poses, (poses,), (poses,))
    assert slope.any() and not calls
    layer((poses, activations))
    assert calls


def test_fused_never_falls_back():
    tensors = operands((2, 6), 3, 4)
    with pytest.raises(TorchcapsError, match=r"no kernel for torch\.float64"):
        routed("fused")(*(tensor.double() for tensor in tensors))
    with pytest.raises(TorchcapsError, match="no kernel for meta"):
        routed("fused")(*(tensor.to("meta") for tensor in tensors))
    with pytest.raises(TorchcapsError, match=r"torch\.func"):
        torch.func.grad(lambda poses: routed("fused")(poses, *tensors[1:]).sum())(tensors[0])
