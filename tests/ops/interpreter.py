"""A pytest plugin that sends CPU tensors to the GPU kernels, in Triton's interpreter.

It changes the process for good, so `test_triton.py` loads it in one of its own.
"""

import os

os.environ["TRITON_INTERPRET"] = "1"

import pytest
import torch
from triton.runtime import interpreter

from torchcaps.ops import squash
from torchcaps.ops.gpu import launch, trial
from torchcaps.ops.library import with_call
from torchcaps.ops.routing import fused
from torchcaps.ops.routing.call import RouteCall

_patched, _signatures = set(), {}


def _launch(kernel, plan, grid, *arguments):
    # A GPU would compile the first call's types in, and the value of all that is not a number.
    types = launch._type_of(arguments)
    assert _signatures.setdefault((kernel, plan), types) == types
    assert [one == "constexpr" for one in types] == [one is None for one in arguments]
    _patched.clear()
    kernel.function[grid](*arguments, plan)


def _patch_tensor(tensor, scope, patch=interpreter._patch_lang_tensor):
    """Triton 3.6 turns loop bounds into integers in a way that NumPy 2.4 refuses."""
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


def _call(function, *arguments, call=interpreter.InterpretedFunction.__call__, **options):
    """Triton patches its language at every call within a kernel. Once for a launch is enough."""
    if function.fn.__module__ in _patched:
        return function.rewrite()(*arguments, **options)
    _patched.add(function.fn.__module__)
    return call(function, *arguments, **options)


def _splat(builder, kind, value, splat=interpreter.InterpreterBuilder.create_splat):
    """The interpreter widens a comparison of scalars to integers, which 3.9 refuses as a mask."""
    result = splat(builder, kind, value)
    if value.data.dtype == bool:
        result.data = result.data.astype(bool)
    return result


# These checks multiply the work, and report nothing outside Triton's debug mode.
interpreter.interpreter_builder.options = interpreter.InterpreterOptions(sanitize_overflow=False)
interpreter._patch_lang_tensor = _patch_tensor
interpreter.InterpreterBuilder.create_splat = _splat
interpreter.InterpretedFunction.__call__ = _call
launch.Kernel.__call__ = _launch
trial.takes = lambda tensor: tensor.is_cpu
trial.unsupported = lambda device: None

_library = torch.library.Library("torchcaps", "IMPL")
for _name, _kernel in {
    "route": with_call(fused._forward_cuda, RouteCall),
    "route_backward": with_call(fused._backward_cuda, RouteCall),
    "squash": with_call(lambda call: squash._on_cuda(None, call), squash._Call),
    "squash_backward": with_call(squash._on_cuda, squash._Call),
}.items():
    _library.impl(_name, _kernel, "CPU", allow_override=True)


@pytest.fixture(autouse=True)
def _few_trials(request, monkeypatch):
    """A trial takes the interpreter longer than a test, so only tests of trials run one."""
    if "trial" not in request.node.name:
        monkeypatch.setattr(trial, "verdict", lambda *arguments: "")
