"""Times the default models: their whole training steps, and their inference."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from torchcaps.bench.speed import compare, taped
from torchcaps.export import export_onnx
from torchcaps.models import create_model, model_class
from torchcaps.ops.backend import use_backend
from torchcaps.training import train

_Times = dict[str, dict[str, float]]


def step(name: str, row: str, shape: Sequence[int], classes: int) -> Callable[[], Tensor]:
    """Forward, loss, backward and fused Adam, with the network and the batch size of a recipe."""
    recipe = model_class(name).recipes[row]
    model = create_model(name, **recipe.arguments, input_shape=shape, num_classes=classes)
    inputs = torch.rand(recipe.batch_size, *shape)
    target = torch.randint(classes, (len(inputs), *(shape[1:] if model.segments else ())))
    # A small rate keeps random labels from driving the weights towards denormal numbers.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)

    def take() -> Tensor:
        loss = model.loss(model.training_output(inputs, target), inputs, target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return take


def _against_reference(name: str, take: Callable[[], Tensor], rounds: int) -> _Times:
    plain = use_backend("reference")(take)
    return {
        f"{name}, in your own loop": compare(plain, take, rounds, warm_up=1),
        f"{name}, in train": compare(plain, taped(take), rounds, warm_up=1),
    }


def images(rounds: int) -> _Times:
    """The defaults for many and for few images, against the reference backend."""
    results: _Times = {}
    for row, side in (("quick", 32), ("few-images", 64)):
        take = step("mff-capsnet", row, (3, side, side), 10)
        results |= _against_reference(f"{row} step on 3x{side}x{side}", take, rounds)
    return results


def segmentation(rounds: int) -> _Times:
    """Against the reference backend."""
    results: _Times = {}
    for name in ("ucaps", "unet"):
        for row, shape in (("default", (3, 128, 128)), ("volume", (1, 48, 48, 48))):
            take, size = step(name, row, shape, 3), "x".join(map(str, shape))
            results |= _against_reference(f"{name} step on {size}", take, rounds)
    return results


def many_classes(rounds: int) -> _Times:
    """The image default with many classes, against itself with ten. Here a low ratio is good."""
    steps = {n: taped(step("mff-capsnet", "quick", (3, 32, 32), n)) for n in (10, 100, 1000)}
    return {
        f"quick step with {n} classes, against 10": compare(steps[n], steps[10], rounds)
        for n in (100, 1000)
    }


def against_onnx(rounds: int) -> _Times:
    """The default for few images, against ONNX Runtime on its export. Each has one thread."""
    import onnxruntime

    torch.set_num_threads(1)
    images = np.random.default_rng(0).integers(256, size=(64, 3, 64, 64), dtype=np.uint8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with TemporaryDirectory(prefix="torchcaps-") as folder:
        data, out = (images, np.arange(len(images)) % 5), Path(folder, "run")
        classifier = train(data, epochs=1, out=out, device="cpu", progress=False)
        session = onnxruntime.InferenceSession(
            export_onnx(classifier, out.with_suffix(".onnx")), options
        )
    results, name = {}, session.get_inputs()[0].name
    with torch.inference_mode():
        for batch in (1, 64):
            inputs = torch.from_numpy(images[:batch]) / 255
            theirs = partial(session.run, None, {name: inputs.numpy()})
            times = compare(theirs, partial(classifier.model, inputs), rounds)
            results[f"few-images inference, batch {batch}, against ONNX Runtime"] = times
    return results
