"""Each private name of torch that we use still exists, and means what it did."""

import re
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.optim.optimizer import register_optimizer_step_post_hook

from torchcaps.ops import torch_private


def answers_within(question, transform):
    """What `question` says of the argument of a function that `transform` calls."""
    answers = []
    transform(lambda x: answers.append(question(x)) or x * 2)(torch.ones(2))
    return answers


def test_exporting_is_told_from_compiling():
    class Probe(torch.nn.Module):
        def forward(self, x):
            return x + torch_private.is_exporting()

    x = torch.zeros(1)
    assert torch.export.export(Probe(), (x,)).module()(x) == 1
    assert Probe()(x) == torch.compile(Probe(), backend="eager", fullgraph=True)(x) == 0


def test_a_promise_is_checked():
    torch_private.promise(True)
    with pytest.raises(RuntimeError):
        torch_private.promise(False)


def test_transforms():
    assert answers_within(lambda x: torch_private.in_func_transform(), torch.vmap) == [True]
    assert answers_within(torch_private.has_storage, torch.vmap) == [False]
    assert torch_private.has_storage(torch.ones(1)) and not torch_private.in_func_transform()


def test_modes(watch_kernels):
    with forward_ad.dual_level(), watch_kernels():
        assert torch_private.in_forward_mode() and torch_private.has_dispatch_mode()
    assert not torch_private.in_forward_mode() and not torch_private.has_dispatch_mode()


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks(kind):
    module = torch.nn.ReLU()
    with getattr(module, f"register_{kind}_hook")(print):
        assert torch_private.has_hooks(module)
    assert not torch_private.has_hooks(module)


def test_global_hooks():
    with torch.nn.modules.module.register_module_forward_pre_hook(print):
        assert torch_private.has_global_hooks()
    with torch.nn.modules.module.register_module_forward_hook(print):
        assert torch_private.has_global_hooks()
    assert not torch_private.has_global_hooks()


def test_a_state_follows_its_module():
    module = torch.nn.Module()
    state = torch_private.module_state(module)
    module.size, module.part, module.weight = 3, torch.nn.ReLU(), torch.nn.Parameter()
    module.register_buffer("mean", torch.ones(1))
    module.register_forward_hook(print)
    module.register_forward_pre_hook(print)
    assert state.settings[0]["size"] == 3 and list(state.settings[1]) == ["part"]
    assert [list(one) for one in state.tensors] == [["weight"], ["mean"]] and all(state.hooks)


def test_a_constant_is_marked_as_torch_marks_it():
    theirs = torch.compiler.assume_constant_result(lambda: 1)
    assert vars(torch_private.constant_result(lambda: 1)) == vars(theirs) != {}


@pytest.mark.parametrize("name", ["_cuda_getCurrentRawStream", "_cuda_endAllocateToPool"])
def test_cuda_functions_are_declared(name):
    """Only a CUDA build has the function, but every build has its stub."""
    stubs = Path(torch.__file__).parent / "_C" / "__init__.pyi"
    assert f"def {name}(" in stubs.read_text("utf-8")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_raw_stream_is_the_current_one():
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert torch_private.raw_stream(stream.device_index) == stream.cuda_stream


def test_no_other_file_uses_one():
    # The `_foreach` functions are documented, and `_C.__file__` is only where the library lies.
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*\._(?!_|foreach_|C\.__file__)|\._dynamo")
    home = Path(torch_private.__file__)
    users = [one for one in home.parents[1].rglob("*.py") if private.search(one.read_text("utf-8"))]
    assert users == [home]


def test_a_recorder_is_told_from_other_modes(watch_kernels):
    with torch_private.Recorder() as mode:
        assert torch_private.recorder() is mode and not torch_private.has_dispatch_mode()
        with watch_kernels():
            assert torch_private.recorder() is None and torch_private.has_dispatch_mode()
    assert torch_private.recorder() is None


def test_operators_that_write():
    aten = torch.ops.aten
    assert torch_private.writes(aten.add_.Tensor) and not torch_private.writes(aten.add.Tensor)
    assert torch_private.with_out(aten.zeros.default) == (aten.zeros.out, ["size"], ["out"])
    assert torch_private.with_out(aten.max.dim)[2] == ["max", "max_values"]
    assert torch_private.with_out(aten.view.default) is None


@pytest.mark.parametrize(
    "watch",
    [
        lambda: torch.nn.modules.module.register_module_full_backward_pre_hook(print),
        lambda: register_optimizer_step_post_hook(print),
        lambda: torch.device("cpu"),
    ],
)
def test_what_watches_training(watch):
    with watch():
        assert torch_private.is_training_watched()
    assert not torch_private.is_training_watched()
