#!/usr/bin/env bash
# All that needs a CUDA GPU: the kernels against float64, the training loop, and the benchmarks.
# Needs torchcaps and pytest installed. MNIST is downloaded unless TORCHCAPS_DATA holds it.
set -euo pipefail
cd "$(dirname "$0")/.."
PYTHON=${PYTHON:-python3}

"$PYTHON" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA GPU.")'
"$PYTHON" -m pytest -q tests/gpu
"$PYTHON" -m torchcaps bench --device cuda
