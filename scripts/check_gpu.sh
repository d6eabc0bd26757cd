#!/usr/bin/env bash
# All that needs a CUDA GPU: the kernels against float64, a short training of every kind, the
# benchmarks, a profile and a sweep of the tiles. It takes at most eight minutes, and ends in a report
# to paste into a bug report: gpu-report.txt, or the file given.
# Needs torchcaps with its dev extra. MNIST is downloaded unless TORCHCAPS_DATA holds it.
set -uo pipefail
report=$(realpath "${1:-gpu-report.txt}")
cd "$(dirname "$0")/.." || exit
PYTHON=${PYTHON:-python3}

"$PYTHON" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "No CUDA GPU.")' || exit
check() {
  local status=0
  "$PYTHON" -m torchcaps --version
  "$PYTHON" -c 'import torch; print(torch.__version__, torch.cuda.get_device_name(), torch.cuda.get_device_capability())'
  # Most of the tests' time goes to compiling kernels, which several processes can share.
  timeout 220 "$PYTHON" -m pytest -q --tb=short -n auto --maxprocesses 8 tests/gpu || status=1
  timeout 130 "$PYTHON" -m torchcaps bench --device cuda || status=1
  timeout 40 "$PYTHON" scripts/tune_gpu.py profile || status=1
  timeout 80 "$PYTHON" scripts/tune_gpu.py tiles || status=1
  return $status
}
check 2>&1 | sed -u "s|$PWD|.|g; s|$HOME|~|g" | tee "$report"
