#!/usr/bin/env bash
# CapsNet at the paper's size on all of MNIST's training digits, for a CUDA GPU. The last epoch
# counts. Further options of `torchcaps train`, such as --seed 1, may follow.
set -euo pipefail

"${PYTHON:-python3}" -m torchcaps train mnist --model capsnet --device cuda --out runs/mnist-gpu \
  --epochs 60 --batch-size 128 --lr 0.003 --augment shift=2,rotate=10,scale=0.1 --val-fraction 0 "$@"
