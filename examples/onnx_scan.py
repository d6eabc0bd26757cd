"""Segment a whole NIfTI scan with an exported run. It needs neither torch nor torchcaps.

    pip install onnxruntime nibabel scipy
    python onnx_scan.py model.onnx scan.nii.gz mask.nii.gz

The graph takes one patch, so this slides it over the scan. torchcaps itself uses wider windows, so
the masks are the same for a scan that fits into a patch, and otherwise nearly so.
"""

import argparse
import functools
import itertools
import json
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import onnxruntime
from nibabel import orientations
from scipy import ndimage

MILLIMETRES = {"meter": 1000, "micron": 0.001}


def scale(channel: np.ndarray, window: list[float] | None, percentiles: list[float]) -> np.ndarray:
    """To 0–1, within the run's window or else within the scan's own percentiles."""
    low, high = window or np.percentile(channel.ravel()[:: channel.size // 2**18 | 1], percentiles)
    if not window and high <= low:
        low, high = channel.min(), channel.max()
    return np.clip((channel - low) / (high - low or 1), 0, 1).astype(np.float32)


def resize(values: np.ndarray, size: list[int], averaged_from: float = math.inf) -> np.ndarray:
    """(channels, *space): averaged along axes that shrink by this factor, and else linearly."""
    for axis, (own, new) in enumerate(zip(values.shape[1:], size, strict=True), 1):
        if own >= averaged_from * new:
            spans = (range(at * own // new, -(-(at + 1) * own // new)) for at in range(new))
            values = np.stack([values.take(span, axis).mean(axis) for span in spans], axis)
    zoom = np.divide(size, values.shape[1:])
    return np.stack(
        [ndimage.zoom(x, zoom, order=1, mode="nearest", grid_mode=True) for x in values]
    )


def prepare(values: np.ndarray, spacing: np.ndarray, rules: dict[str, Any]) -> np.ndarray:
    """From (channels, *space) in the run's orientation to what the graph takes patches of."""
    pairs = zip(values, rules["windows"], strict=True)
    scaled = np.stack([scale(channel, window, rules["percentiles"]) for channel, window in pairs])
    sides = np.array(values.shape[1:])
    if rules["spacing"]:
        sides = (sides * spacing / rules["spacing"]).round().clip(1)
    size = np.ceil(sides / rules["shrink"]).astype(int).tolist()
    return resize(scaled, size, 2 if rules["spacing"] else 1)


def slide(session: Any, values: np.ndarray, patch: list[int]) -> np.ndarray:
    """Probabilities (classes, *space), from patches that overlap and fade at their edges."""
    # A side that is shorter than the patch gets zeros at both ends, and loses them afterwards.
    gaps = np.maximum(0, np.subtract(patch, values.shape[1:]))
    padded = np.pad(values, [(0, 0), *((gap // 2, gap - gap // 2) for gap in gaps)])
    starts = [
        np.linspace(0, side - one, math.ceil((side - one) / (one * 2 // 3)) + 1, dtype=int)
        for side, one in zip(padded.shape[1:], patch, strict=True)
    ]
    tents = [np.minimum(np.arange(one), np.arange(one)[::-1]) + 1 for one in patch]
    weight = functools.reduce(np.multiply.outer, tents).astype(np.float32)
    classes = session.get_outputs()[0].shape[1]
    total = np.zeros((classes, *padded.shape[1:]), np.float32)
    for corner in itertools.product(*starts):
        place = (slice(None), *map(slice, corner, np.add(corner, patch)))
        total[place] += weight * session.run(["scores"], {"inputs": padded[place][None]})[0][0]
    total = total[:, *map(slice, gaps // 2, gaps // 2 + values.shape[1:])]
    return total / total.sum(0).clip(1e-30)


def keep_largest(classes: np.ndarray, number: int) -> None:
    components, _ = ndimage.label(classes == number, np.ones((3, 3, 3)))
    sizes = np.bincount(components[components > 0], minlength=1)
    classes[(components > 0) & (sizes[components] < sizes.max())] = 0


def segment(session: Any, scan: Any, stored: dict[str, Any]) -> np.ndarray:
    """The mask on the scan's own grid, in the values of the training masks."""
    rules, own = stored["preprocessing"], orientations.io_orientation(scan.affine)
    wanted = orientations.axcodes2ornt(rules["orientation"]) if rules["orientation"] else own
    turned = scan.as_reoriented(orientations.ornt_transform(own, wanted))
    values = turned.get_fdata(dtype=np.float32).reshape(*turned.shape[:3], -1)
    unit = MILLIMETRES.get(scan.header.get_xyzt_units()[0], 1)
    inputs = prepare(
        np.moveaxis(values, 3, 0), unit * nibabel.affines.voxel_sizes(turned.affine), rules
    )
    classes = resize(slide(session, inputs, rules["patch"]), turned.shape[:3]).argmax(0)
    for number in stored["largest_component"]:
        keep_largest(classes, number)
    classes = orientations.apply_orientation(classes, orientations.ornt_transform(wanted, own))
    return np.array(stored["mask_values"], np.int32)[classes]


def main() -> None:
    parser = argparse.ArgumentParser(description="Segment a NIfTI scan with an exported run.")
    for name in ("model", "scan", "mask"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    if Path(arguments.mask).exists():
        parser.error(f"{arguments.mask} exists. Move it, or choose another name.")

    session = onnxruntime.InferenceSession(arguments.model, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    stored = {key: json.loads(value) for key, value in metadata.items()}
    if (stored["task"], stored["preprocessing"]["kind"]) != ("segment", "volume"):
        parser.error(f"{arguments.model} does not segment volumes.")
    scan = nibabel.load(arguments.scan)
    mask = nibabel.Nifti1Image(segment(session, scan, stored), scan.affine)
    mask.header.set_xyzt_units(*scan.header.get_xyzt_units())
    nibabel.save(mask, arguments.mask)


if __name__ == "__main__":
    main()
