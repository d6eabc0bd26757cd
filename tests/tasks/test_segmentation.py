"""Masks, from reading to writing."""

import json
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.cli import main
from torchcaps.data import read_dataset
from torchcaps.kinds.scan import patches, windows
from torchcaps.kinds.scan.augment import ScanAugmentation
from torchcaps.tasks import Segmentation

TINY = {"model": "unet", "set": {"channels": [8, 8]}}


def command(*words, status=0):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output if status else result.stdout


def scene(seed, shape=(20, 26)):
    """A box of class 1 with a core of class 2, and a noisy picture of them."""
    rng, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    corner = rng.integers(0, np.array(shape) - 9)
    mask[*(slice(at, at + 9) for at in corner)] = 1
    mask[*(slice(at + 2, at + 7) for at in corner)] = 2
    return (20 + 100 * mask + rng.integers(0, 20, shape)).astype(np.uint8), mask


def grey(mask):
    return Image.fromarray(np.array([0, 128, 255], np.uint8)[mask])


def palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    return image


def write(root, count=6, inputs="images", masks="masks", coding=grey, name="{}.png"):
    for folder in (inputs, masks):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for seed in range(count):
        picture, mask = scene(seed, (20, 26 + seed % 3))
        Image.fromarray(picture).save(root / inputs / f"{seed}.bmp")
        coding(mask).save(root / masks / name.format(seed))
    return root


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = write(tmp_path_factory.mktemp("cells") / "data", 20)
    return torchcaps.train(data, out=data.parent / "run", epochs=30, lr=0.02, **TINY).run.path


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, ("0", "128", "255")),
        ({"coding": Image.fromarray, "name": "{}_mask.PNG"}, ("0", "1", "2")),
        (
            {"coding": palette, "inputs": "JPEGImages", "masks": "SegmentationClass"},
            ("0", "1", "2"),
        ),
        ({"coding": lambda mask: grey(mask).convert("RGB"), "masks": "gt"}, ("0", "128", "255")),
        ({"inputs": "data/train/images", "masks": "data/train/labels"}, ("0", "128", "255")),
        ({"inputs": "train_images", "masks": "train_masks"}, ("0", "128", "255")),
        ({"inputs": "images/train", "masks": "masks/train"}, ("0", "128", "255")),
    ],
)
def test_codings_and_layouts_give_the_same_masks(tmp_path, options, labels):
    data = read_dataset(write(tmp_path, **options))
    assert (data.kind, data.task, data.labels) == ("image", "segment", labels)
    assert (data.masks[1] == scene(1, (20, 27))[1]).all()


def test_colours_splits_and_blur(tmp_path):
    write(tmp_path / "a/train", coding=lambda mask: palette(mask).convert("RGB"))
    write(tmp_path / "a/val", 2, coding=lambda mask: palette(0 * mask).convert("RGB"))
    data = read_dataset(tmp_path / "a")
    assert data.labels == ("#000000", "#00c800", "#c80000")
    assert {name: len(rows) for name, rows in data.splits.items()} == {"train": 6, "validation": 2}
    assert not data.masks[6].any()
    write(tmp_path / "b", coding=lambda mask: grey(2 * (mask > 0)), name="{}.jpg")
    with pytest.warns(TorchcapsWarning, match="shades between 0, 255"):
        assert (read_dataset(tmp_path / "b").masks[0] == (scene(0)[1] > 0)).all()


def test_a_missing_or_ill_fitting_mask_is_named(tmp_path):
    (write(tmp_path) / "masks/3.png").unlink()
    with pytest.raises(TorchcapsError, match=r"no mask for images/3\.bmp"):
        read_dataset(tmp_path)
    Image.new("L", (5, 7)).save(tmp_path / "masks/3.png")
    with pytest.raises(TorchcapsError, match=r"3\.png is 7x5, but images/3\.bmp is 20x26"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("shape", [(20, 26), (12, 14, 16)])
def test_arrays(tmp_path, shape):
    X, y = map(np.stack, zip(*(scene(seed, shape) for seed in range(4)), strict=True))
    np.savez(tmp_path / "a.npz", images=X[..., None], masks=y)
    np.savez(tmp_path / "b.npz", x=X[:, None], y=y[..., None].astype(np.float32))
    for data in (tmp_path / "a.npz", tmp_path / "b.npz", (X, y), {"train": ([*X], [*y])}):
        found = read_dataset(data)
        assert (found.kind, found.inputs.shape) == (
            ("image", "volume")[len(shape) - 2],
            X[:, None].shape,
        )
        assert (found.masks[3] == y[3]).all()


def test_dice_is_the_mean_over_classes_and_examples():
    true, predicted = (
        np.array([[0, 1, 1, 2, -1], [0, 1, 0, 0, 0]]),
        np.array([[0, 1, 2, 2, 2], [0, 1, 0, 0, 0]]),
    )
    scores = np.stack([patches.overlaps(*pair, 3) for pair in zip(predicted, true, strict=True)])
    found = Segmentation("abc").report(scores, true, None)
    assert found["per_class"]["b"]["dice"] == pytest.approx((2 / 3 + 1) / 2)
    assert found["dice"] == pytest.approx((5 / 6 + 2 / 3) / 2)


@pytest.mark.parametrize("size", [(5, 9), (70, 41), (20, 50, 9)])
def test_windows_cover_every_pixel(size):
    values = np.random.default_rng(0).random((1, *size)).astype(np.float16)
    scan, patch = windows.Scan(values, size), [16] * len(size)
    shares = windows.probabilities(
        lambda batch: torch.cat([1 - batch, batch], 1), scan, windows.Tiling(patch)
    )
    assert shares[1].numpy() == pytest.approx(values[0], abs=1e-5)


@pytest.mark.parametrize("side", [48, 72, 73, 100, 121, 500])
def test_windows_are_as_few_as_the_widest_and_no_wider_than_needed(side):
    (width, starts), (widest, fewest) = (windows.Tiling([48], on).along(side, 0) for on in (1, 0))
    assert len(starts) == len(fewest) and 48 <= width <= widest == min(side, 72)
    assert starts[-1] + width == side and np.diff(starts).max(initial=0) <= width * 2 / 3
    assert width == 48 or width - 1 + (len(starts) - 1) * (width - 1) * 2 / 3 < side + len(starts)


def test_blank_windows_are_scored_once():
    values, calls = np.zeros((1, 200, 200), np.float16), []
    values[0, :4, :4] = 1

    def run(batch):
        calls.append(batch.max().item())
        return torch.cat([0.75 - batch / 2, 0.25 + batch / 2], 1)

    shares = windows.probabilities(run, windows.Scan(values, (200, 200)), windows.Tiling([16, 16]))
    assert calls == [1, 0]
    assert shares[1].numpy() == pytest.approx(0.25 + values[0] / 2, abs=1e-5)


@pytest.mark.parametrize("size", [(40, 11), (12, 30, 14)])
def test_masks_follow_their_patches_and_are_never_interpolated(size):
    mask = 2 * (scene(0, size)[1] > 0).astype(np.int16)
    scan = windows.Scan((mask[None] / 2).astype(np.float16), size)
    batch = patches.PatchStore([scan], [mask], 3, windows.Tiling([16] * len(size))).batch(
        np.zeros(16, int)
    )
    assert ((batch[:, 0] == 1) == (batch[:, 1] == 3)).all()
    vary = ScanAugmentation.parse("shift,rotate=30,scale,flip,vflip", masked=True)
    light, masks = vary(batch, torch.Generator().manual_seed(0)).unbind(1)
    assert masks.unique().tolist() == [0, 1, 3]
    assert ((light > 0.5) == (masks == 3)).float().mean() > 0.97


def test_predict_writes_masks_and_replaces_only_its_own(run, tmp_path):
    report = json.loads(command("evaluate", run, "--json"))
    assert report["dice"] > 0.85
    assert list(report["per_class"]) == ["128", "255"]
    assert "Dice" in command("evaluate", run)
    picture, mask = scene(99, (61, 33))
    (tmp_path / "new/deep").mkdir(parents=True)
    Image.fromarray(picture).convert("RGB").save(tmp_path / "new/deep/cell.png")
    for _ in range(2):
        command("predict", run, tmp_path / "new", "--out", tmp_path / "masks")
    found = np.asarray(Image.open(tmp_path / "masks/deep/cell.png"))
    assert (found == np.asarray(grey(mask))).mean() > 0.97
    assert (found == torchcaps.load(run).predict(picture)[0]).all()
    before = (tmp_path / "new/deep/cell.png").read_bytes()
    assert "would be lost" in command(
        "predict", run, tmp_path / "new", "--out", tmp_path / "new", status=2
    )
    assert (tmp_path / "new/deep/cell.png").read_bytes() == before
    corrected = (tmp_path / "masks/deep/cell.png").read_bytes() + b"!"
    (tmp_path / "masks/deep/cell.png").write_bytes(corrected)
    command("predict", run, tmp_path / "new", "--out", tmp_path / "masks", status=2)
    assert (tmp_path / "masks/deep/cell.png").read_bytes() == corrected
    command("explain", run, tmp_path / "new")
    assert "Where it overlaps least" in (run / "explain.html").read_text("utf-8")


def test_an_interrupted_run_resumes_exactly(run, tmp_path):
    def stop(row):
        raise KeyboardInterrupt

    data, options = run.parent / "data", {"epochs": 2, "window": 16, **TINY}
    whole = torchcaps.train(data, out=tmp_path / "a", **options)
    with pytest.raises(KeyboardInterrupt):
        torchcaps.train(data, out=tmp_path / "b", callbacks=[stop], **options)
    resumed = torchcaps.train(data, out=tmp_path / "b", resume=True)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_other_masks_are_numbered_as_the_runs(run, tmp_path):
    write(tmp_path / "a", coding=lambda mask: grey(2 * (mask == 2)))
    per_class = torchcaps.load(run).evaluate(tmp_path / "a")["per_class"]
    assert per_class["255"]["dice"] > 0.8 > per_class["128"]["dice"]
    with pytest.raises(TorchcapsError, match="has the value 1, which the run never saw"):
        torchcaps.load(run).evaluate(write(tmp_path / "b", coding=palette))
    with pytest.raises(TorchcapsError, match="does not predict masks"):
        torchcaps.train(tmp_path / "a", model="cnn", out=tmp_path / "run")


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_nifti_keeps_its_affine(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    affine = np.array([[0, -2, 0, 9], [1.5, 0, 0, 4], [0, 0, 3, 1], [0, 0, 0, 1]])
    for seed in range(6):
        pair = scene(seed, (12, 17 + seed, 11))
        for folder, values in zip(("imagesTr", "labelsTr"), pair, strict=True):
            (tmp_path / folder).mkdir(exist_ok=True)
            image = nibabel.Nifti1Image(values.astype(np.float32), affine)
            nibabel.save(image, tmp_path / folder / f"case_{seed}.nii.gz")
    shutil.copytree(tmp_path / "imagesTr", tmp_path / "imagesTs")
    (tmp_path / "dataset.json").write_text('{"labels": {"0": "air", "1": "shell", "2": "core"}}')
    segmenter = torchcaps.train(tmp_path, out=tmp_path / "run", epochs=1)
    assert (segmenter.labels, segmenter.run.config.model) == (["air", "shell", "core"], "ucaps")
    command("predict", tmp_path / "run", tmp_path / "imagesTs", "--out", tmp_path / "out")
    mask = nibabel.load(tmp_path / "out/case_5.nii.gz")
    assert (mask.shape, mask.get_data_dtype()) == ((12, 22, 11), np.uint8)
    assert (mask.affine == affine).all()
    command("explain", tmp_path / "run")
    assert "A slider starts at the slice" in (tmp_path / "run/explain.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_compare_and_export(run, tmp_path):
    result = torchcaps.compare(run.parent / "data", seeds=1, epochs=1, out=tmp_path / "a.html")
    assert (result["metric"], list(result["models"])) == ("dice", ["capsule", "uniform", "unet"])
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(torchcaps.export_onnx(run, tmp_path / "a.onnx"))
    (shares,) = session.run(["probabilities"], {"inputs": np.ones((1, 1, 24, 32), np.float32)})
    assert shares.shape == (1, 3, 24, 32)
