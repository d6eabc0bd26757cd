import pytest
import torch

from torchcaps.ops.kernels import workspace

# Looking for doctests would import it, and send every later test through the interpreter.
collect_ignore = ["interpreter.py"]


@pytest.fixture(autouse=True, scope="module")
def poisoned_buffers():
    """Kernels get buffers full of NaN, so that an element they fail to write shows."""
    empty = workspace.empty
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspace, "empty", lambda *shape: empty(*shape).fill_(torch.nan))
        yield
