"""The second process of `ahead`. It loads no torch, which would take two seconds."""

import sys
from importlib.util import find_spec, module_from_spec
from pkgutil import resolve_name

from torchcaps.ops.kernels.ahead import KERNELS
from torchcaps.ops.kernels.native import Native

if __name__ == "__main__":
    for name in KERNELS:
        if spec := find_spec(name.rpartition(".")[0]):  # Their package loads torch, and is not run.
            sys.modules.setdefault(spec.name, module_from_spec(spec))
        Native(resolve_name(name)).compile()
        print(name, flush=True)
