"""ONNX Runtime against PyTorch, on inputs like the run's own. Its data is not needed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError

TOLERANCE = 1e-4
_FATAL = 4  # ONNX Runtime's level of logging. It raises its errors too.


def largest_difference(
    file: Path, module: nn.Module, calibration: nn.Module, batches: Sequence[Tensor]
) -> float:
    """Between the outputs of the file and of `module`. Raises if it is beyond `TOLERANCE`.

    A calibration may be steep, so the last output is held against the file's own scores.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL, torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        results = [session.run(None, {name: batch.numpy()}) for batch in batches]
    except Exception as error:  # Its errors share no narrower type.
        reason = str(error).replace(str(file), file.name).strip().partition("\n")[0][:250]
        raise _failure(f"ONNX Runtime cannot run it ({reason})") from error
    largest = 0.0
    for batch, result in zip(batches, results, strict=True):
        with torch.no_grad():
            expected = [*module(batch)[:-1], calibration(torch.from_numpy(result[0]))]
        for output, found, wanted in zip(session.get_outputs(), result, expected, strict=True):
            alike = found.shape == wanted.shape
            size = max(1.0, float(wanted.abs().max())) if output.name == "values" else 1.0
            difference = float(np.abs(found - wanted.numpy()).max()) / size if alike else np.inf
            if not difference <= TOLERANCE:  # NaN too
                raise _failure(
                    f"its {output.name} differ from PyTorch's by {difference:.2g} on an input of "
                    f"shape {tuple(batch.shape)}, and the limit is {TOLERANCE:g}"
                )
            largest = max(largest, difference)
    return largest


def _failure(reason: str) -> TorchcapsError:
    return TorchcapsError(
        f"The exported model failed its check, so nothing was written: {reason}.\n"
        "Upgrade torch, onnxscript and onnxruntime."
    )
