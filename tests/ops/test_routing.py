"""The reference against the papers' formulas, and the fused kernels against the reference."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps import TorchcapsError
from torchcaps import functional as F
from torchcaps.ops.routing import cpu_own
from torchcaps.ops.routing.cpu_shared_parents import BLOCK

BACKENDS = ["reference", "fused"]
fused = partial(F.dynamic_routing, backend="fused")
plain = partial(F.dynamic_routing, backend="reference")


def problem(batch=5, in_caps=13, in_dim=8, out_caps=3, out_dim=16, shared=False, seed=0):
    torch.manual_seed(seed)
    capsules = torch.randn(batch, in_caps, in_dim) / math.sqrt(in_dim)
    shape = (out_caps, out_dim, in_dim) if shared else (in_caps, out_caps, out_dim, in_dim)
    return capsules, torch.randn(shape) * min(1, out_caps / math.sqrt(in_caps * out_dim))


def by_the_formulas(u, weight, vote_bias, bias, iterations, leaky, amend, constant):
    """One example, one capsule at a time."""
    children, parents = range(weight.shape[0]), range(weight.shape[1])
    votes = [[weight[i, j] @ u[i] + vote_bias[i, j] for j in parents] for i in children]
    b = [[0.0 for _ in parents] for _ in children]
    for _ in range(iterations):
        c = [[math.exp(x) / (leaky + sum(map(math.exp, row))) for x in row] for row in b]
        if amend:
            c = [[x * float(u[i].norm()) for x in c[i]] for i in children]
        s = [sum(c[i][j] * votes[i][j] for i in children) + bias[j] for j in parents]
        v = [x.dot(x) / (constant + x.dot(x)) * x / x.norm() for x in s]
        b = [[b[i][j] + float(votes[i][j].dot(v[j])) for j in parents] for i in children]
    return torch.stack(v), torch.tensor(c, dtype=torch.float64)


@pytest.mark.parametrize(
    ("iterations", "leaky", "amend", "constant"),
    [(1, False, False, 1), (3, False, False, 1), (3, True, False, 0.5), (4, True, True, 1)],
)
def test_reference_follows_the_papers(iterations, leaky, amend, constant):
    capsules, weight = (tensor.double() for tensor in problem(2, 5, 4, 3, 6))
    vote_bias, bias = 0.1 * torch.randn(5, 3, 6).double(), 0.1 * torch.randn(3, 6).double()
    options = {"iterations": iterations, "leaky": leaky, "amend": amend}
    options |= {"squash_constant": constant, "vote_bias": vote_bias, "bias": bias}
    parents = plain(capsules, weight, **options)
    couplings = F.routing_coupling(capsules, weight, **options)
    for u, found, coupling in zip(capsules, parents, couplings, strict=True):
        expected = by_the_formulas(u, weight, vote_bias, bias, iterations, leaky, amend, constant)
        torch.testing.assert_close((found, coupling), expected, rtol=1e-10, atol=1e-12)


def test_gradients_flow_through_every_iteration():
    inputs = [tensor.double().requires_grad_() for tensor in problem(2, 4, 3, 2, 3)]
    assert torch.autograd.gradcheck(partial(plain, leaky=True, amend=True), inputs)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    sizes=st.tuples(
        st.sampled_from([1, 2, 7, 16, 17, 50]),
        st.sampled_from([1, 2, 13, 16, 97, 211]),
        st.sampled_from([1, 3, 4, 8, 16, 19]),
        st.sampled_from([1, 2, 5, 10, 33]),
        st.sampled_from([1, 3, 8, 16, 21]),
        st.booleans(),
    ),
    options=st.fixed_dictionaries(
        {
            "iterations": st.integers(1, 4),
            "leaky": st.booleans(),
            "amend": st.booleans(),
            "squash_constant": st.sampled_from([1.0, 0.5]),
            "count_scaling": st.sampled_from(["none", "sqrt", "mean"]),
        }
    ),
    extras=st.tuples(st.booleans(), st.booleans(), st.booleans(), st.booleans()),
)
def test_kernel_agrees_with_reference(agree, sizes, options, extras):
    capsules, weight = problem(*sizes)
    masked, with_vote_bias, with_bias, strided = extras
    if strided:
        capsules, weight = capsules.mT.contiguous().mT, weight.mT.contiguous().mT
    mask = torch.rand(capsules.shape[:2]) < 0.7 if masked else None
    vote_bias = 0.02 * torch.randn(weight.shape[:-1]) if with_vote_bias else None
    bias = 0.1 * torch.randn(weight.shape[-3:-1]) if with_bias else None

    def route(backend, u, w, vote_bias, bias):
        more = {"mask": mask, "vote_bias": vote_bias, "bias": bias, "backend": backend}
        return F.dynamic_routing(u, w, **options, **more)

    tensors = [capsules, weight, vote_bias, bias]
    agree(partial(route, "fused"), partial(route, "reference"), tensors, 1e-4)


def test_shared_weights_take_many_examples_block_by_block(agree):
    capsules, weight = problem(2 * BLOCK + 5, in_dim=6, out_dim=10, shared=True)
    options = {"mask": torch.rand(capsules.shape[:2]) < 0.7, "count_scaling": "sqrt"}

    def route(function, u, w, bias):
        return function(u, w, bias=bias, **options)

    tensors = [capsules, weight, 0.1 * torch.randn(3, 10)]
    agree(partial(route, fused), partial(route, plain), tensors, 1e-5)


def test_backward_can_recompute_the_couplings(agree, monkeypatch):
    monkeypatch.setattr(cpu_own, "_MOST_RECORD_FLOATS", 0)
    options = {"amend": True, "leaky": True, "iterations": 4}
    agree(partial(fused, **options), partial(plain, **options), problem(19), 1e-5)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
class TestLaws:
    @pytest.mark.parametrize("length", [0, 1e-20, 1e4])
    @pytest.mark.parametrize("amend", [False, True])
    def test_gradients_are_finite(self, backend, shared, length, amend):
        capsules, weight = problem(shared=shared)
        capsules = (capsules / capsules.norm(dim=-1, keepdim=True) * length).requires_grad_()
        out = F.dynamic_routing(capsules, weight.requires_grad_(), amend=amend, backend=backend)
        for tensor in (out, *torch.autograd.grad(out.norm(dim=-1).sum(), (capsules, weight))):
            assert tensor.isfinite().all()

    def test_couplings_sum_to_one_over_parents(self, backend, shared):
        coupling = F.routing_coupling(*problem(shared=shared), backend=backend)
        assert coupling.shape == (5, 13, 3)
        assert coupling.std() > 0.01
        torch.testing.assert_close(coupling.sum(2), torch.ones(5, 13))

    def test_couplings_are_those_that_made_the_parents(self, backend, shared):
        capsules, weight = problem(shared=shared)
        vote_bias = 0.1 * torch.randn(weight.shape[:-1])
        options = {"leaky": True, "amend": True, "vote_bias": vote_bias, "backend": backend}
        votes = (weight @ capsules[:, :, None, :, None])[..., 0] + vote_bias
        total = (F.routing_coupling(capsules, weight, **options)[..., None] * votes).sum(1)
        torch.testing.assert_close(F.squash(total), F.dynamic_routing(capsules, weight, **options))

    def test_an_example_ignores_its_batch(self, backend, shared):
        capsules, weight = problem(21, shared=shared)
        capsules[4] = torch.nan
        together = F.dynamic_routing(capsules, weight, backend=backend)
        assert together[4].isnan().all()
        for index in (0, 3, 5, 20):
            alone = F.dynamic_routing(capsules[index, None], weight, backend=backend)
            torch.testing.assert_close(alone[0], together[index])

    def test_the_order_of_children_is_irrelevant(self, backend, shared):
        capsules, weight = problem(shared=shared)
        order = torch.randperm(13)
        route = partial(F.dynamic_routing, backend=backend)
        shuffled = route(capsules[:, order], weight if shared else weight[order])
        torch.testing.assert_close(shuffled, route(capsules, weight))

    def test_masked_children_touch_nothing(self, backend, shared):
        capsules, weight = problem(shared=shared)
        vote_bias = torch.randn(weight.shape[:-1])
        mask = (torch.arange(13) < 6).repeat(5, 1)
        mask[4] = False
        route = partial(F.dynamic_routing, count_scaling="sqrt", backend=backend)
        first = slice(None) if shared else slice(6)
        expected = route(capsules[:4, :6], weight[first], vote_bias=vote_bias[first])
        capsules[~mask] = torch.nan
        inputs = capsules.requires_grad_(), weight.requires_grad_()
        out = route(*inputs, mask=mask, vote_bias=vote_bias)
        torch.testing.assert_close(out[:4], expected)
        assert not out[4].any()
        grad_capsules, grad_weight = torch.autograd.grad(out.sum(), inputs)
        assert not grad_capsules[~mask].any()
        assert grad_capsules.isfinite().all()
        assert grad_weight.isfinite().all()

    @pytest.mark.parametrize(("batch", "in_caps"), [(0, 4), (3, 0)])
    def test_empty_inputs(self, backend, shared, batch, in_caps):
        weight = torch.ones((2, 5, 8) if shared else (in_caps, 2, 5, 8))
        out = F.dynamic_routing(torch.ones(batch, in_caps, 8), weight, backend=backend)
        assert torch.equal(out, torch.zeros(batch, 2, 5))

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    def test_half_precision(self, backend, shared, dtype):
        tensors = [tensor.to(dtype) for tensor in problem(shared=shared)]
        out = F.dynamic_routing(*tensors, backend=backend)
        assert out.dtype == dtype
        expected = plain(*(tensor.float() for tensor in tensors))
        torch.testing.assert_close(out.float(), expected, atol=0.02, rtol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"capsules": torch.ones(5, 8)}, r"\(batch, in_caps, in_dim\); got \(5, 8\)"),
        (
            {"weight": torch.ones(12, 3, 16, 8)},
            r"\(13, out_caps, out_dim, 8\).*got \(12, 3, 16, 8\)",
        ),
        ({"capsules": torch.ones(5, 13, 8, dtype=torch.long)}, "floating-point"),
        ({"mask": torch.ones(5, 13)}, "mask must be boolean"),
        ({"mask": torch.ones(5, 12, dtype=torch.bool)}, r"\(5, 13\).*got \(5, 12\)"),
        ({"bias": torch.ones(3)}, r"bias must be \(3, 16\); got \(3,\)"),
        ({"vote_bias": torch.ones(3, 16)}, r"vote_bias must be \(13, 3, 16\)"),
        ({"iterations": 0}, "iterations must be 1 or more"),
        ({"count_scaling": "log"}, "none, sqrt, mean"),
        ({"backend": "fast"}, "auto, reference, fused"),
    ],
)
def test_bad_arguments_name_the_cause(change, message):
    capsules, weight = problem()
    with pytest.raises(TorchcapsError, match=message):
        F.dynamic_routing(**{"capsules": capsules, "weight": weight, **change})


def test_fused_never_falls_back(monkeypatch):
    tensors = [tensor.double() for tensor in problem()]
    with pytest.raises(TorchcapsError, match="float64"):
        fused(*tensors)
    monkeypatch.setenv("TORCHCAPS_BACKEND", "fused")
    with pytest.raises(TorchcapsError, match="float64"):
        F.dynamic_routing(*tensors)
    assert plain(*tensors).dtype == torch.float64
    monkeypatch.setenv("TORCHCAPS_BACKEND", "quick")
    with pytest.raises(TorchcapsError, match="TORCHCAPS_BACKEND must be one of"):
        F.dynamic_routing(*tensors)


def test_weights_converted_before_backward_are_refused():
    capsules, weight = problem()
    out = fused(capsules, weight.requires_grad_())
    weight.data = weight.data.half()
    with pytest.raises(TorchcapsError, match="float16"):
        out.sum().backward()


@pytest.mark.parametrize("backend", BACKENDS)
def test_numpy_options(backend):
    options = {"iterations": np.int64(2), "leaky": np.True_, "squash_constant": np.float32(0.5)}
    found = F.dynamic_routing(*problem(), **options, backend=backend)
    torch.testing.assert_close(
        found, plain(*problem(), iterations=2, leaky=True, squash_constant=0.5)
    )


@pytest.mark.parametrize("in_dim", [8, 7])
def test_an_example_has_the_same_bits_at_every_place_in_the_batch(in_dim):
    torch.manual_seed(0)
    capsules, weight = torch.randn(1, 64, in_dim).repeat(32, 1, 1), torch.randn(64, 10, 16, in_dim)
    parents = F.dynamic_routing(0.2 * capsules, 0.2 * weight, backend="fused")
    assert (parents == parents[0]).all()
