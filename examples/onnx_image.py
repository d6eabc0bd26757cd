"""Classify image files with an exported run. It needs neither torch nor torchcaps.

    pip install onnxruntime pillow
    python onnx_image.py model.onnx photo.jpg drawing.png

It prints one JSON object for each image.
"""

import argparse
import json
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read(path: str) -> np.ndarray:
    """The upright image as (channels, height, width): grey or RGB, then alpha if it has any."""
    with Image.open(path) as file:
        if file.mode.startswith("RGB") and ";16" in str(file.tile) and file.format != "BMP":
            raise ValueError("Pillow would drop half of the bits of 16-bit colour.")
        image = ImageOps.exif_transpose(file)
        if image.mode == "I" and file.format in ("PNG", "PPM"):
            pixels = np.array(image).astype(np.uint16)
        elif image.mode.startswith(("I", "F")):
            pixels = np.array(image)
        else:
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            pixels = np.array(image.convert(mode + "A" * image.has_transparency_data))
    return np.moveaxis(np.atleast_3d(pixels), 2, 0).astype(pixels.dtype.newbyteorder("="))


def resize(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear, and antialiased when shrinking. The aspect ratio is not kept."""
    planes = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    resized = np.stack(
        [Image.fromarray(one).resize((width, height), Image.Resampling.BILINEAR) for one in planes]
    )
    return (resized.round() if pixels.dtype.kind in "ui" else resized).astype(pixels.dtype)


def black_and_white(pixels: np.ndarray, rules: dict[str, Any]) -> tuple[float, float]:
    """The values that become 0 and 1."""
    if pixels.dtype == np.uint8:
        return 0, 255
    if pixels.dtype == np.uint16 and rules["bits"]:
        return 0, 2 ** rules["bits"] - 1
    trained = rules["value_range"]
    own_scale = trained and (trained[0] < 0 or trained[1] < 2 or rules["dim_images"])
    if pixels.dtype.kind == "f" and not own_scale and np.abs(pixels - 0.5).max() < 0.501:
        return 0, 1
    if trained and pixels.max() <= 2 * trained[1]:
        return trained[0], trained[1]
    if pixels.dtype == np.uint16:
        return 0, 65535
    raise ValueError("Its values are not in the range of the training images. Scale them.")


def match_channels(image: np.ndarray, rules: dict[str, Any]) -> np.ndarray:
    channels = rules["channels"]
    if len(image) == channels:
        return image
    if channels not in (1, 3):
        raise ValueError(f"The model takes {channels} channels.")
    if len(image) in (2, 4):
        background = 1.0 if rules["background"] is None else rules["background"]
        alpha = image[-1:]
        ink = (image[:-1] - background) * alpha
        # A drawing in the background's own colour would vanish, so it gets the opposite one.
        if np.abs(ink).max() < 0.05 and alpha.min() < 0.5:
            ink = alpha * (round(1 - background) - background)
        image = background + ink
    if len(image) > channels:
        return np.tensordot(np.float32(rules["luma"]), image, 1)[None]
    return np.broadcast_to(image, (channels, *image.shape[1:]))


def prepare(pixels: np.ndarray, rules: dict[str, Any]) -> np.ndarray:
    """The model's input: float32 (channels, height, width), from 0 to 1."""
    size, reduced_side = (rules["height"], rules["width"]), rules["reduced_side"]
    # Training kept its images at a bounded size, so large ones shrink in the same two steps.
    reduced = resize(pixels, *(min(side, reduced_side) for side in pixels.shape[1:]))
    black, white = black_and_white(reduced, rules)
    image = (reduced if max(size) <= reduced_side else pixels).astype(np.float32)
    return resize(match_channels((image - black) / (white - black), rules), *size).clip(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify image files with an exported run.")
    parser.add_argument("model")
    parser.add_argument("images", nargs="+")
    arguments = parser.parse_args()

    session = onnxruntime.InferenceSession(arguments.model, providers=["CPUExecutionProvider"])
    stored = session.get_modelmeta().custom_metadata_map
    labels, thresholds, rules = (
        json.loads(stored[key]) for key in ("labels", "thresholds", "preprocessing")
    )
    if rules["kind"] != "image":
        parser.error(f"{arguments.model} takes {rules['kind']} input.")

    for path in arguments.images:
        try:
            image = prepare(read(path), rules)
        except (OSError, ValueError) as error:
            parser.exit(2, f"{path}: {error}\n")
        outputs = session.run(["scores", "probabilities"], {"inputs": image[None]})
        scores, probabilities = (output[0] for output in outputs)
        answer: dict[str, Any] = {"input": path}
        if thresholds is None:
            answer["label"] = labels[scores.argmax()]
        else:
            answer["labels"] = [labels[index] for index in np.flatnonzero(scores >= thresholds)]
        answer["scores"] = dict(zip(labels, scores.tolist(), strict=True))
        answer["probabilities"] = dict(zip(labels, probabilities.tolist(), strict=True))
        print(json.dumps(answer))


if __name__ == "__main__":
    main()
