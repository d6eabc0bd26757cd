"""Where the default models' steps spend their time, and which tiles suit the routing kernels.

python scripts/tune_gpu.py profile|tiles [DEVICE]
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
from torch.profiler import profile

from torchcaps.bench import defaults, speed
from torchcaps.functional import dynamic_routing

STEPS = (
    ("capsnet", "default", (1, 28, 28), 10),
    ("mff-capsnet", "quick", (3, 32, 32), 10),
    ("ucaps", "volume", (1, 48, 48, 48), 3),
)
TILES = ("CHILDREN", "ROWS", "warps", "stages")


def milliseconds(function: Callable[[], object], calls: int = 20) -> float:
    function()  # It compiles.
    wait = torch.cuda.synchronize if torch.cuda.is_available() else int
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    wait()
    return 1e3 * (time.perf_counter() - start) / calls


def profiles() -> None:
    for case in STEPS:
        step = defaults.step(*case)
        print(f"\n{case[0]}, {case[1]}: {milliseconds(step, 3):.1f} ms a step, without a graph")
        with profile() as found:
            step()
        times = [
            (one.self_device_time_total or one.self_cpu_time_total, one.count, one.key)
            for one in found.key_averages()
            if one.self_device_time_total or not torch.cuda.is_available()
        ]
        for microseconds, count, name in sorted(times, reverse=True)[:10]:
            print(f"{microseconds / 1e3:9.2f} ms {count:4} x {name[:70]}")


def tiles(
    shapes: tuple[speed.Shape, ...] = (speed.PAPER, speed.PAPER._replace(shared=True)),
) -> None:
    """Each of a plan's sizes in turn is halved and doubled."""
    from torchcaps.ops.routing import gpu

    usual = gpu.plan_for
    for shape in shapes:
        tensors = shape.tensors()
        route = partial(dynamic_routing, backend="fused")
        call = partial(speed.forward_and_backward, route, *tensors)
        with patch.object(gpu, "plan_for", wraps=usual) as asked:
            print(f"\nrouting {shape}: {milliseconds(call):.3f} ms", flush=True)
        plan, expected = usual(*asked.call_args.args), route(*tensors)
        for name in TILES:
            for size in {getattr(plan, name) // 2, getattr(plan, name) * 2} - {0}:
                with patch.object(gpu, "plan_for", return_value=replace(plan, **{name: size})):
                    try:
                        error = (route(*tensors) - expected).abs().max()
                        found = f"{milliseconds(call):.3f} ms, differing by {error:.0e}"
                    except Exception as failure:  # A tile may be too small or too large to compile.
                        found = type(failure).__name__
                print(f"  {name} {getattr(plan, name)} to {size}: {found}", flush=True)


if __name__ == "__main__":
    with torch.device(sys.argv[2] if sys.argv[2:] else "cuda"):
        {"profile": profiles, "tiles": tiles}[sys.argv[1]]()
