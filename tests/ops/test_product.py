import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps.ops import product as products
from torchcaps.ops.conv import cpu_products
from torchcaps.ops.kernels import simd
from torchcaps.training.process import borrowed_threads


@pytest.fixture(scope="module", autouse=True)
def on_any_processor_and_size():
    with pytest.MonkeyPatch.context() as patch:
        for module in (simd, cpu_products):
            patch.setattr(module, "is_wide_amd", lambda: True)
        patch.delenv("TORCHCAPS_BACKEND", raising=False)
        patch.setattr(products, "_KERNEL_FROM", 1)
        patch.setattr(products, "_FEWEST_ROWS", 1)
        yield


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(1, 3), st.integers(1, 35), st.sampled_from([1, 7, 48, 272])),
    st.sampled_from([16, 48, 80, 208]),
    st.tuples(st.booleans(), st.booleans()),
    st.integers(1, 3),
)
def test_product_agrees_with_torch(shape, columns, turned, threads):
    torch.manual_seed(0)
    tensors = [torch.randn(shape), torch.randn(shape[0], shape[2], columns)]
    tensors = [x.mT.contiguous().mT if t else x for x, t in zip(tensors, turned, strict=True)]
    upstream, results = torch.randn(*shape[:2], columns), []
    for function, dtype in ((products.product, torch.float32), (torch.bmm, torch.float64)):
        inputs = [one.to(dtype).detach().requires_grad_() for one in tensors]
        with borrowed_threads(threads):
            out = function(*inputs)
            results.append([out, *torch.autograd.grad(out, inputs, upstream.to(dtype))])
    assert "product" in results[0][0].grad_fn.name()
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-4, check_dtype=False)


def test_the_gradient_of_linear_has_a_gradient():
    torch.manual_seed(0)
    tensors = [torch.randn(shape, requires_grad=True) for shape in ((32, 48), (16, 48), (16,))]
    results = []
    for linear in (products.linear, torch.nn.functional.linear):
        first = torch.autograd.grad(linear(*tensors).sin().sum(), tensors, create_graph=True)
        assert first[1].is_contiguous()
        results.append(torch.autograd.grad(sum(one.square().sum() for one in first), tensors))
    torch.testing.assert_close(*results, rtol=1e-3, atol=2e-2)


@pytest.mark.parametrize(
    "x, weight", [((5, 8), (10, 8)), ((8,), (16, 8)), ((2, 5, 8), (16, 8)), ((0, 8), (16, 8))]
)
def test_other_shapes_go_to_torch(x, weight):
    x, weight = torch.randn(x), torch.randn(weight)
    assert torch.equal(products.linear(x, weight, None), torch.nn.functional.linear(x, weight))


def test_matrices_that_do_not_fit_are_refused():
    with pytest.raises(RuntimeError):
        products.product(torch.randn(1, 4, 8), torch.randn(1, 9, 16))
