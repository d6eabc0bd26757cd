"""ONNX Runtime against PyTorch, on inputs like the run's own. Its data is not needed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from torchcaps.data import ImagePreprocessing, SignalPreprocessing
from torchcaps.data.text.preprocessing import TextPreprocessing
from torchcaps.errors import TorchcapsError
from torchcaps.inference import Classifier
from torchcaps.kinds.subwords import SubwordPreprocessing

TOLERANCE = 1e-4
_BATCH_SIZES = (1, 7)
# Shorter than any kernel, about as long as one, and those of ordinary texts.
_LENGTHS = (1, 2, 5, 16, 61)
_FATAL = 4  # ONNX Runtime's level of logging. It raises its errors too.


def sample_batches(classifier: Classifier) -> Iterator[Tensor]:
    """Seeded inputs for the classifier's model: one row and seven, and texts of several lengths."""
    generator = torch.Generator().manual_seed(0)
    preprocessing = classifier.preprocessing
    if isinstance(preprocessing, ImagePreprocessing):
        yield from (_images(preprocessing, rows, generator) for rows in _BATCH_SIZES)
        return
    if isinstance(preprocessing, SignalPreprocessing):  # They come standardised.
        shape = preprocessing.model_arguments()["input_shape"]
        yield from (torch.randn(rows, *shape, generator=generator) for rows in _BATCH_SIZES)
        return
    assert isinstance(preprocessing, TextPreprocessing | SubwordPreprocessing)
    arguments, longest = classifier.run.config.arguments, preprocessing.max_length
    words = (arguments["encoder"]["config"] if "encoder" in arguments else arguments)["vocab_size"]
    special = list(preprocessing.encode("").ids)
    yield _texts(1, longest, words, special, generator)
    # A word model reads texts beyond the run's limit too, but an encoder has no positions for them.
    limit = longest if isinstance(preprocessing, SubwordPreprocessing) else _LENGTHS[-1]
    for length in sorted({min(length, limit) for length in _LENGTHS}):
        yield from (_texts(rows, length, words, special, generator) for rows in _BATCH_SIZES)


def _images(preprocessing: ImagePreprocessing, rows: int, generator: torch.Generator) -> Tensor:
    """Smooth shapes with a fine texture, on the training images' background if they have one."""
    channels, size = preprocessing.channels, (preprocessing.height, preprocessing.width)
    coarse = torch.rand(rows, channels + 1, 6, 6, generator=generator)
    images, cover = interpolate(coarse, size, mode="bicubic").split(channels, 1)
    images = (images + 0.05 * torch.randn(images.shape, generator=generator)).clamp(0, 1)
    if preprocessing.background is not None:
        images = torch.where(cover > 0.6, images, preprocessing.background)
    return images.contiguous()


def _texts(
    rows: int, length: int, words: int, special: Sequence[int], generator: torch.Generator
) -> Tensor:
    """Ids by Zipf's law between the `special` ones. The first row is full, and the last empty."""
    batch = []
    for own in torch.linspace(length, 0, rows).long().tolist():
        drawn = words ** torch.rand(max(own - len(special), 0), generator=generator)
        ids = [*special[:1], *drawn.long().clamp(max=words - 1).tolist(), *special[1:]][:length]
        batch.append(pad(torch.tensor(ids, dtype=torch.int64), (0, length - len(ids))))
    return torch.stack(batch)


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
            difference = float(np.abs(found - wanted.numpy()).max()) if alike else np.inf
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
