"""A CUDA device for machines that have none, so that the code's CUDA branches run in every suite.

Its tensors lie in ordinary memory and hold real values, but answer as CUDA tensors do. Mixing them
with CPU tensors is an error, and whatever would make the host wait for a GPU is noted.
"""

import traceback

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from torchcaps.training import step

CUDA = torch.device("cuda", 0)
PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
# The host needs their result, or its size.
WAITING = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__", "equal"}
WAITING |= {"nonzero", "unique", "bincount", "masked_select", "linalg_matrix_exp", "new_tensor"}
INDEXING = ("__getitem__", "__setitem__")
# These take tensors of both devices.
MIXING = {*INDEXING, "copy_", "backward", "__set__", "_has_compatible_shallow_copy_type"}


def tensors_in(*values):
    return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor)]


def on_cuda(tensor):
    return not tensor.is_sparse and hasattr(tensor.untyped_storage(), "on_cuda")


def placed(result):
    """The mark is on the storage, so that views and parameters share it."""
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_cuda = True
    return result


def names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class CudaGenerator(torch.Generator):
    device = CUDA


class PretendedCuda(TorchFunctionMode):
    """`waits` has the place of each wait within a training step, and `graphs` counts recorders."""

    def __init__(self):
        super().__init__()
        self.waits, self.graphs, self.in_step = set(), 0, False

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), dict(keywords or {})
        tensors = tensors_in(arguments, keywords)
        there = [on_cuda(one) for one in tensors]
        if name == "__get__" and any(there) and function.__self__.__name__ in PROPERTIES:
            return PROPERTIES[function.__self__.__name__]
        if name in ("device", "_parse_to"):
            return function(*arguments, **keywords)
        if name == "pin_memory":
            return arguments[0]
        if name in ("to", "cpu"):
            return self._moved(name, *arguments, **keywords)
        to_cuda = there[0] if name in MIXING else any(there)
        if keywords.get("device") is not None and (to_cuda := names_cuda(keywords["device"])):
            keywords["device"] = "cpu"
            if name in ("tensor", "as_tensor") and not any(there):
                self._wait(name)
        if any(there):
            self._check(name, arguments, keywords, tensors)
        result = function(*arguments, **keywords)
        return placed(result) if to_cuda else result

    def _moved(self, name, tensor, *arguments, **keywords):
        given = [*arguments, *keywords.values()]
        places = [names_cuda(one) for one in given if isinstance(one, str | torch.device)]
        places += [on_cuda(one) for one in tensors_in(given)]
        to_cuda = name == "to" and (places or [on_cuda(tensor)])[0]
        types = [getattr(one, "dtype", one) for one in given]
        dtype = next((one for one in types if isinstance(one, torch.dtype)), tensor.dtype)
        crosses = to_cuda != on_cuda(tensor)
        if crosses and not (to_cuda and keywords.get("non_blocking")):
            self._wait(name)
        result = tensor.to(dtype, copy=crosses or keywords.get("copy", False))
        return placed(result) if to_cuda else result

    def _check(self, name, arguments, keywords, tensors):
        if name == "numpy" and not keywords.get("force"):
            raise TypeError("A CUDA tensor cannot be converted to NumPy.")
        on_host = [one for one in tensors if one.ndim and not on_cuda(one)]
        if on_host and name not in MIXING:
            raise RuntimeError(f"{name} got tensors on both the CPU and CUDA.")
        masks = name in INDEXING and any(x.dtype == torch.bool for x in tensors_in(arguments[1]))
        if name in WAITING or masks or (on_host and name != "backward"):
            self._wait(name)

    def _wait(self, name):
        """Torch's optimisers take their CPU branch here, which does not count."""
        if self.in_step:
            frames = [one for one in traceback.extract_stack() if one.filename != __file__]
            if not any("/torch/optim/" in one.filename for one in frames):
                ours = [one for one in frames if "/torchcaps/" in one.filename][-1]
                self.waits.add(f"{name} in {ours.filename}:{ours.lineno}")


@pytest.fixture
def pretended_cuda(monkeypatch, reference_backend):
    """It records no graph, and autocast has the CPU's rules."""
    mode, generator = PretendedCuda(), CudaGenerator()
    take, begin_autocast = step.Step._take, torch.autocast.__init__

    def watched(self, *arguments):
        mode.in_step = bool(self._optimizer.tensors())  # The first step sets things up.
        try:
            return take(self, *arguments)
        finally:
            mode.in_step = False

    def recorded(function):
        mode.graphs += 1
        return function

    answers = {
        "get_device_capability": (9, 0),
        "mem_get_info": (2**33, 2**34),
        **dict.fromkeys(("current_device", "_exchange_device", "_maybe_exchange_device"), 0),
        **dict.fromkeys(("init", "_lazy_init", "get_rng_state", "set_rng_state")),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "default_generators", [generator])
    monkeypatch.setattr(
        torch.autocast, "__init__", lambda self, _, *a, **k: begin_autocast(self, "cpu", *a, **k)
    )
    monkeypatch.setattr(step.Step, "_take", watched)
    monkeypatch.setattr(step, "Replayed", recorded)
    with mode:
        yield mode
