"""Runs one group of measurements, named on the command line, and prints it as JSON."""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch

from torchcaps.bench import accuracy, costs, defaults, gpu, speed, startup
from torchcaps.report.machine import machine

_MEASUREMENTS: dict[str, Callable[..., Any]] = {
    "machine": machine,
    "gpu": torch.cuda.get_device_name,
    "routing": speed.routing,
    "model": speed.model,
    "mff": speed.mff,
    "images": defaults.images,
    "classes": defaults.many_classes,
    "segment": defaults.segmentation,
    "onnx": defaults.against_onnx,
    "types": speed.types,
    "types-memory": costs.type_conv_memory_mb,
    "compiled": speed.compiled,
    "accuracy": accuracy.defaults,
    "gpu-routing": gpu.routing,
    "gpu-model": gpu.model,
    "memory": costs.extra_memory_mb,
    "error": costs.relative_errors,
    "compile": costs.compile_wait,
    "startup": startup.startup,
}

if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    torch.manual_seed(0)
    print(json.dumps(_MEASUREMENTS[name](*arguments)))
