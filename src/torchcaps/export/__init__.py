"""A trained run as one ONNX file, which predicts without torch and without the run."""

import copy
import os
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn

from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.export.metadata import describe
from torchcaps.inference import Predictor, load
from torchcaps.ops.backend import use_backend
from torchcaps.staging import replacing

__all__ = ["export_onnx"]


def export_onnx(run: Predictor | str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write a run as an ONNX file, once ONNX Runtime has given PyTorch's answers with it.

    The file takes what `classifier.model` takes, at any batch size and text length. Its outputs are
    `scores`, `capsules` if the model has any, and `probabilities`, or in regression `values`. Its
    metadata holds the labels and the preprocessing. If anything fails, nothing is written.

    Args:
        run: A run folder, or a classifier from `torchcaps.load`, `train` or `wrap`.
        out: The file. Only an earlier export is replaced.

    Returns:
        The file's path.
    """
    _require_extra()
    from torchcaps.export import check, graph

    path = as_path(out, option("out"))
    if isinstance(run, nn.Module):
        raise TorchcapsError("Give the module as torchcaps.wrap(module, input_shape, labels).")
    classifier = run if isinstance(run, Predictor) else load(run)
    # Whatever backend the user has chosen, no kernel can be exported.
    with replacing(path, "export") as file, use_backend("reference", force=True):
        logger.info("Exporting %s.", classifier.run.config.model)
        module = _Outputs(classifier)
        arguments, generator = classifier.run.config.arguments, torch.Generator().manual_seed(0)
        batches = list(classifier.preprocessing.sample_batches(arguments, generator))
        example = batches[-1]  # Of several rows and tokens: torch takes a size of 1 to be fixed.
        model = graph.convert(module, example, list(module.by_name(example[:1])))
        model.metadata_props.update(describe(classifier))
        graph.save(model, file)
        del model  # ONNX Runtime is about to load another copy of the weights.
        difference = check.largest_difference(file, module, module.calibration, batches)
    logger.info("ONNX Runtime agrees with PyTorch to %.1e on %d batches.", difference, len(batches))
    return path


class _Outputs(nn.Module):
    """What the file computes. It holds a float32 copy of the model on the CPU."""

    def __init__(self, classifier: Predictor) -> None:
        super().__init__()
        self.model = copy.deepcopy(classifier.model).to("cpu", torch.float32)
        self.calibration = copy.deepcopy(classifier.calibration).to("cpu", torch.float32)
        # Torch 2.11 fails to export the product of an integer and a parameter that wants gradients.
        self.eval().requires_grad_(False)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.by_name(inputs).values())

    def by_name(self, inputs: Tensor) -> dict[str, Tensor]:
        out = self.model(inputs)
        found = {
            "scores": out.scores,
            "capsules": out.capsules,
            self.calibration.output: self.calibration(out.scores),
        }
        return {name: value for name, value in found.items() if value is not None}


def _require_extra() -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        try:
            import_module(module)
        except ImportError as error:
            raise TorchcapsError(
                f"Exporting needs {module}, which did not load ({error}). In your clone of "
                'torchcaps, run: pip install ".[onnx]"'
            ) from error
