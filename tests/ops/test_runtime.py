"""Threads, processes, memory and autograd around the kernels."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from torchcaps import functional as F
from torchcaps.ops import torch_private
from torchcaps.ops.backend import use_backend
from torchcaps.ops.conv import conv2d
from torchcaps.ops.kernels import ahead, launch, workspace
from torchcaps.ops.product import product
from torchcaps.ops.tanh import tanh

# Each is large enough to draw on the pool of buffers.
OPERATIONS = {
    "own": (partial(F.dynamic_routing, backend="fused"), (40, 256, 8), (256, 5, 16, 8)),
    "shared": (partial(F.dynamic_routing, amend=True, backend="fused"), (40, 256, 8), (5, 16, 8)),
    "tiled": (partial(conv2d, stride=(2, 2), method="tiled"), (9, 16, 24, 24), (16, 16, 9, 9)),
    "winograd": (
        partial(conv2d, padding=(1, 1), method="winograd"),
        (9, 16, 24, 24),
        (32, 16, 3, 3),
    ),
    "patches": (partial(conv2d, relu=True, method="patches"), (9, 1, 28, 28), (112, 1, 9, 9)),
    "product": (product, (2, 160, 256), (2, 256, 272)),
    "tanh": (lambda x, y: tanh(x + y), (9, 16, 24, 32), (32,)),
}
PLAIN = {"method": "direct", "backend": "reference"}
each_operation = pytest.mark.parametrize("name", OPERATIONS)


def inputs_of(name, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = OPERATIONS[name][1:]
    return [(0.2 * torch.randn(shape, generator=generator)).requires_grad_() for shape in shapes]


def results(name, seed=0):
    inputs = inputs_of(name, seed)
    out = OPERATIONS[name][0](*inputs)
    return [out.detach(), *torch.autograd.grad(out.square().sum(), inputs)]


def assert_near(found, expected, tolerance=1e-4):
    for a, b in zip(found, expected, strict=True):
        assert (a - b).norm() <= tolerance * b.norm()


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@each_operation
@pytest.mark.parametrize("count", [1, 2, 3])
def test_same_bits_at_one_thread_count(threads, name, count):
    expected = results(name)
    threads(count)
    first = results(name)
    assert torch.get_num_threads() == count
    assert_near(first, expected)
    for _ in range(3):
        assert all(map(torch.equal, results(name), first))


@each_operation
def test_without_torchs_thread_pool(threads, monkeypatch, name):
    threads(3)
    expected = results(name)
    monkeypatch.setattr(launch, "_torch_parallel_for", lambda: None)
    assert all(map(torch.equal, results(name), expected))


def test_one_thread_starts_no_others(threads, monkeypatch):
    threads(1)
    monkeypatch.setattr(launch, "_torch_parallel_for", lambda: pytest.fail("went parallel"))
    assert results("own")[0].isfinite().all()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_loader_workers():
    expected = [results(name) for name in OPERATIONS]  # the parent's threads exist by now
    loader = torch.utils.data.DataLoader(
        list(OPERATIONS),
        batch_size=None,
        collate_fn=results,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    for found, wanted in zip(loader, expected, strict=True):
        assert_near(found, wanted)


@each_operation
def test_twice_before_backward(name):
    expected = [results(name, seed) for seed in (0, 1)]
    inputs = [inputs_of(name, seed) for seed in (0, 1)]
    outs = [OPERATIONS[name][0](*tensors) for tensors in inputs]
    for out, tensors, wanted in zip(outs, inputs, expected, strict=True):
        for _ in range(2):
            grads = torch.autograd.grad(out.square().sum(), tensors, retain_graph=True)
            assert all(map(torch.equal, (out, *grads), wanted))


@each_operation
def test_in_two_threads(name):
    expected = [results(name, seed) for seed in range(6)]
    with ThreadPoolExecutor(2) as pool:
        for found, wanted in zip(pool.map(partial(results, name), range(6)), expected, strict=True):
            assert_near(found, wanted)


@each_operation
def test_double_backward(name):
    function = OPERATIONS[name][0]
    plain = {key: PLAIN[key] for key in getattr(function, "keywords", ()) if key in PLAIN}
    found = []
    for variant in (function, use_backend("reference")(partial(function, **plain))):
        inputs = inputs_of(name)
        first = torch.autograd.grad(variant(*inputs).square().sum(), inputs, create_graph=True)
        found.append(torch.autograd.grad(first[0].square().sum(), inputs))
    assert_near(*found, tolerance=1e-3)


def test_forward_mode_takes_the_reference():
    capsules, weight = (tensor.detach() for tensor in inputs_of("own"))
    tangents = [
        torch.func.jvp(
            partial(F.dynamic_routing, weight=weight, backend=b), (capsules,), (capsules,)
        )
        for b in ("auto", "reference")
    ]
    assert tangents[0][1].any()
    torch.testing.assert_close(*tangents)


@pytest.mark.parametrize("name", [*OPERATIONS, "squash"])
def test_operators_are_registered_soundly(name, monkeypatch):
    if name == "tiled":  # opcheck compares the saved planes too, whose padding is left unwritten
        monkeypatch.setattr(workspace, "empty", torch.zeros)
    ops, geometry = torch.ops.torchcaps, ([2, 2], [1, 0])
    operator, rest = {
        "tiled": (ops.tiled_conv, geometry),
        "winograd": (ops.winograd_conv, (None, 1)),
        "patches": (ops.patch_conv, (None, *geometry, True)),
        "squash": (ops.squash, (1.0,)),
        "product": (ops.product, ()),
        "tanh": (ops.tanh, ()),
    }.get(name, (ops.route, (None, None, None, [], [], 3, False, 1.0)))
    inputs = inputs_of("own")[:1] if name in ("squash", "tanh") else inputs_of(name)
    outcome = torch.library.opcheck(operator, (*inputs, *rest))
    assert set(outcome.values()) == {"SUCCESS"}


@each_operation
def test_going_around_the_dispatcher_changes_no_bit(monkeypatch, name):
    direct = results(name)
    monkeypatch.setattr(torch_private, "has_dispatch_mode", lambda: True)
    assert all(map(torch.equal, results(name), direct))


def test_a_kernel_reads_an_integer_as_the_float_that_it_stands_for():
    (total, _) = inputs_of("own")
    assert torch.equal(F.squash(total, constant=2), F.squash(total, constant=2.0))


@each_operation
def test_a_gradient_that_torch_never_wrote_down(name):
    inputs = inputs_of(name)
    grads = torch.autograd.grad(OPERATIONS[name][0](*inputs).sgn().sum(), inputs)
    assert not any(grad.any() for grad in grads)


@each_operation
def test_batched_gradients(name):
    inputs = inputs_of(name)
    out = OPERATIONS[name][0](*inputs)
    both = torch.stack([2 * out, 4 * out]).detach()
    grads = torch.autograd.grad(out, inputs, both, is_grads_batched=True)
    assert_near([grad[1] / 2 for grad in grads], results(name)[1:])


@pytest.mark.parametrize("name", ["own", "shared", "tiled", "winograd"])
def test_a_result_may_be_changed_in_place(name):
    inputs = inputs_of(name)
    out = OPERATIONS[name][0](*inputs).mul_(2)
    assert_near(torch.autograd.grad(out.square().sum() / 4, inputs), results(name)[1:])


@each_operation
def test_another_default_device_is_ignored(name):
    inputs = inputs_of(name)
    with torch.device("meta"):
        out = OPERATIONS[name][0](*inputs)
        grads = torch.autograd.grad(out.square().sum(), inputs)
    assert all(map(torch.equal, [out, *grads], results(name)))


def test_a_buffer_is_reused_only_when_every_view_is_gone():
    workspace.release()
    first = workspace.empty(1 << 17)
    address, view = first.data_ptr(), first[5:]
    del first
    second = workspace.empty(1 << 17)
    assert second.data_ptr() != address
    del view
    assert workspace.empty(1 << 17).data_ptr() == address


def test_the_wait_for_the_compiler_is_announced_only_when_there_is_one(tmp_path):
    script = (
        "import logging, torch, torchcaps; logging.basicConfig(level='INFO');"
        "torchcaps.functional.squash(torch.ones(9999, 4))"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    for announcements in (1, 0):
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
        assert (done.returncode, done.stderr.count(b"Compiling CPU")) == (0, announcements)


def test_what_the_second_process_compiles_is_not_compiled_again(tmp_path):
    script = (
        "import logging; logging.basicConfig(level='INFO');"
        "from torchcaps.ops.routing.cpu_own import finish, sweep;"
        "print(sweep.compile().cache_hits, finish.compile().cache_hits)"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    worker = [sys.executable, "-X", "importtime", "-m", ahead.WORKER]
    loaded = subprocess.run(worker, env=environment, check=True, capture_output=True).stderr.split()
    assert b"numba" in loaded and b"torch" not in loaded
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.stdout.split(), done.stderr) == ([b"1"] * len(ahead.KERNELS), b"")


def test_the_code_for_the_other_kind_of_processor_is_right_too(tmp_path):
    # LLVM fits vectors of any width to the processor, so either kind runs the other's tiles.
    script = """if True:
        import runpy, sys, torch
        from torchcaps.ops.kernels import simd
        other = not simd.has_avx512()
        simd.has_avx512 = lambda: other
        torch.set_num_threads(1)
        results = runpy.run_path(sys.argv[1])["results"]
        torch.save({name: results(name) for name in sys.argv[3:]}, sys.argv[2])
    """
    names, saved = ["own", "shared", "patches"], tmp_path / "results.pt"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", script, __file__, saved, *names], env=environment, check=True
    )
    for name in names:
        assert_near(torch.load(saved)[name], results(name))


def test_compiles_where_no_cache_can_be_written():
    # This locator serves notebooks only, so Numba finds no folder for a module's function.
    script = (
        "import torch, torchcaps; print(torchcaps.functional.squash(torch.ones(9999, 4)).max())"
    )
    environment = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    out = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert out.strip() == "tensor(0.4000)"
