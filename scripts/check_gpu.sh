#!/usr/bin/env bash
# All that needs a CUDA GPU: the kernels against float64, the training loop, and the benchmarks.
# Needs torchcaps with its dev extra. MNIST is downloaded unless TORCHCAPS_DATA holds it.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
PYTHON=${PYTHON:-python3}

"$PYTHON" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "No CUDA GPU.")' || exit
status=0
# Most of the tests' time goes to compiling kernels, which several processes can share.
"$PYTHON" -m pytest -q -n auto --maxprocesses 8 tests/gpu || status=1
"$PYTHON" -m torchcaps bench --device cuda || status=1
exit $status
