"""Scans in the world: orientation, spacing, intensities and the medical formats."""

import csv
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning, explain
from torchcaps.data import read_dataset
from torchcaps.data.formats.volumes import grid_of, read_volume
from torchcaps.data.stored import StoredArrays
from torchcaps.kinds.scan import windows
from torchcaps.kinds.scan.augment import rotation
from torchcaps.kinds.scan.resampling import resized
from torchcaps.kinds.scan.scaling import fit_windows

nibabel = pytest.importorskip("nibabel")
pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")

CNN = {"model": "cnn", "set": {"width": 0.25, "blocks": [1, 1, 1]}, "image_size": 12}
UNET = {"model": "unet", "set": {"channels": [8, 8]}, "lr": 0.02}
SHAPE = (16, 18, 12)
LPS = np.array([[-1, 0, 0, 8], [0, -1, 0, 9], [0, 0, 2, -5], [0, 0, 0, 1.0]])
TURNS = [
    np.c_[axes, signs]
    for axes in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def save(path, values, affine=LPS, turn=TURNS[0]):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, affine).as_reoriented(turn), path)
    return path


def ball(centre, radius, shape=SHAPE, affine=LPS):
    """In millimetres."""
    places = nibabel.affines.apply_affine(affine, np.stack(np.indices(shape), -1))
    return (np.linalg.norm(places - centre, axis=-1) < radius).astype(np.uint8)


def noisy(mask, seed=0):
    return (100 * mask + np.random.default_rng(seed).normal(0, 9, mask.shape)).astype(np.float32)


def tilted(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def dice(one, other):
    return 2 * ((one > 0) & (other > 0)).sum() / ((one > 0).sum() + (other > 0).sum())


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    data, rng = tmp_path_factory.mktemp("scans") / "data", np.random.default_rng(0)
    for number in range(12):
        mask = ball(rng.uniform(-3, 3, 3) + np.array([0, 0, 6]), 4)
        save(data / f"images/{number}.nii.gz", noisy(mask, number), turn=TURNS[number // 10 * 13])
        save(data / f"masks/{number}.nii.gz", mask, turn=TURNS[4 * number])
    return torchcaps.train(data, out=data.parent / "run", epochs=14, **UNET)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    data = tmp_path_factory.mktemp("lesions") / "data"
    for number, (side, size) in enumerate(10 * [*itertools.product((-4, 4), (2.5, 4.5))]):
        label = f"{'left' if side < 0 else 'right'}-{'small' if size < 3 else 'large'}"
        mask = ball((side, number % 3 - 1, 6), size)
        save(data / label / f"{number}.nii", noisy(mask, number))
    options = {**CNN, "epochs": 12, "batch_size": 8, "augment": "none"}
    return torchcaps.train(data, out=data.parent / "run", **options)


def test_orientations_are_named_as_nibabel_names_them(tmp_path):
    for turn in TURNS:
        file = save(tmp_path / "a.nii", ball(0, 3), tilted(25) @ LPS, turn)
        assert grid_of(file).orientation == "".join(nibabel.aff2axcodes(nibabel.load(file).affine))


def test_a_class_is_the_same_in_any_orientation_and_spacing(classifier, tmp_path):
    scan = noisy(ball((-4, 0, 6), 2.5))
    files = [save(tmp_path / f"{n}.nii", scan, turn=turn) for n, turn in enumerate(TURNS)]
    scores = classifier.scores([*files, scan])  # An array is taken to be like the training scans.
    torch.testing.assert_close(scores, scores[:1].expand_as(scores))
    fine = np.array([[0.5, 0, 0, -7.5], [0, 0.5, 0, -8], [0, 0, 1, -5.5], [0, 0, 0, 1]])
    others = [
        save(tmp_path / "fine.nii", noisy(ball((-4, 0, 6), 2.5, (32, 36, 24), fine)), fine),
        save(tmp_path / "oblique.nii", scan, tilted(20) @ LPS),
    ]
    assert classifier.predict([files[0], *others]) == ["left-small"] * 3


def test_importance_lies_on_the_inputs_grid(classifier, tmp_path):
    scan = noisy(ball((-4, 0, 6), 2.5))
    files = [save(tmp_path / f"{n}.nii", scan, turn=TURNS[n]) for n in (0, 29)]
    plain, turned = explain.importance(explain.examples(classifier, files))
    expected = nibabel.orientations.apply_orientation(plain.values, TURNS[29])
    np.testing.assert_allclose(turned.values, expected, atol=1e-5)
    assert turned.plot().axes


def test_what_the_model_cannot_see_is_said(classifier, tmp_path):
    scan = noisy(ball(0, 3))
    with pytest.warns(TorchcapsWarning, match=r"wide\.nii is larger .* central 50%"):
        classifier.predict(save(tmp_path / "wide.nii", scan, LPS * [2, 1, 1, 1]))
    with pytest.warns(TorchcapsWarning, match=r"bright\.nii has intensities up to"):
        classifier.predict(save(tmp_path / "bright.nii", 50 * scan))
    with pytest.raises(TorchcapsError, match="voxels are 1000x1000x2000 mm"):
        classifier.predict(save(tmp_path / "huge.nii", scan, LPS * [1000, 1000, 1000, 1]))
    metres = nibabel.Nifti1Image(scan, LPS * [[0.001], [0.001], [0.001], [1]])
    metres.header.set_xyzt_units("meter")
    nibabel.save(metres, tmp_path / "metres.nii")
    torch.testing.assert_close(classifier.scores(tmp_path / "metres.nii"), classifier.scores(scan))


def test_the_run_stores_the_usual_geometry(segmenter):
    stored = segmenter.run.config.preprocessing
    assert (stored["orientation"], stored["spacing"]) == ("LPS", [1, 1, 2])
    data = read_dataset(segmenter.run.config.source)
    assert all(dice(data.inputs[n][0] > 50, data.masks[n]) > 0.99 for n in range(12))
    assert segmenter.evaluate()["dice"] > 0.9


def test_a_mask_comes_back_on_its_inputs_grid(segmenter, tmp_path):
    scan = noisy(ball((2, -3, 4), 4))
    (expected,) = segmenter.predict(scan)
    for number, turn in enumerate(TURNS):
        (found,) = segmenter.predict(save(tmp_path / f"{number}.nii", scan, turn=turn))
        assert (found == nibabel.orientations.apply_orientation(expected, turn)).all()
    affine = tilted(15) @ np.array([[0, 0.6, 0, -9], [0, 0, -0.7, 9], [3, 0, 0, -6], [0, 0, 0, 1]])
    true = ball((2, -3, 4), 4, (8, 30, 27), affine)
    file = save(tmp_path / "new/thick.nii.gz", noisy(true), affine)
    (answer,) = segmenter.save_predictions([str(file)], tmp_path / "out")
    written = nibabel.load(answer.mask)
    assert (written.affine == nibabel.load(file).affine).all()
    assert dice(written.get_fdata(), true) > 0.85
    assert (segmenter.probabilities(file)[0].argmax(0).numpy() == written.get_fdata()).all()


@pytest.mark.parametrize("size", [(70, 9, 30), (151, 20, 31), (7, 9, 11)])
def test_slabs_give_what_the_whole_volume_would(size):
    values = np.random.default_rng(0).random((1, 70, 9, 30)).astype(np.float16)
    scan = windows.Scan(values, size)
    found = windows.probabilities(
        lambda batch: torch.cat([1 - batch, batch], 1), scan, windows.Tiling([16] * 3)
    )
    expected = resized(torch.from_numpy(values).float(), size, averaged_from=100)
    torch.testing.assert_close(found[1:], expected, atol=1e-4, rtol=0)


def pair(folder, mask, affine):
    save(folder / "images/a.nii", noisy(ball((2, -3, 4), 4)))
    save(folder / "masks/a.nii", mask, affine)
    return folder


def test_a_cropped_or_finer_mask_goes_onto_its_scan(tmp_path):
    true = ball((2, -3, 4), 4)
    cropped = nibabel.Nifti1Image(true, LPS).slicer[1:12, 7:17, 2:9]
    assert (
        read_dataset(pair(tmp_path, np.asarray(cropped.dataobj), cropped.affine)).masks[0] == true
    ).all()
    fine = np.array([[0.5, 0, 0, -7], [0, 0.5, 0, -8], [0, 0, 1, -5], [0, 0, 0, 1]])
    finer = ball((2, -3, 4), 4, (32, 36, 24), fine)
    assert (read_dataset(pair(tmp_path, finer, fine)).masks[0] == true).all()
    assert (read_dataset(pair(tmp_path, true, None)).masks[0] == true).all()  # It has no affine.


@pytest.mark.parametrize(
    ("cut", "affine"),
    [
        (0, np.eye(4)),
        (0, LPS + 3 * np.eye(4, k=3)),
        (0, tilted(10) @ LPS),
        (2, LPS + 90 * np.eye(4, k=3)),
    ],
)
def test_a_mask_that_lies_elsewhere_is_refused(tmp_path, cut, affine):
    with pytest.raises(TorchcapsError, match=r"a\.nii does not lie on images/a\.nii"):
        read_dataset(pair(tmp_path, ball(0, 4)[cut:], affine))


def test_the_sform_comes_before_the_qform(tmp_path):
    image = nibabel.Nifti1Image(ball(0, 3), None)
    for setting, orientation in ((image.set_qform, "LPS"), (image.set_sform, "RAS")):
        setting(LPS if orientation == "LPS" else np.eye(4), 1)
        nibabel.save(image, tmp_path / "a.nii")
        assert grid_of(tmp_path / "a.nii").orientation == orientation


def test_channels_are_turned_together_and_files_are_brought_onto_the_first(tmp_path):
    both = np.stack([noisy(ball(0, 4), seed) for seed in range(2)], -1)
    files = [save(tmp_path / f"{n}.nii", both[..., n], turn=TURNS[21 * n]) for n in range(2)]
    assert (read_volume(files) == read_volume(save(tmp_path / "both.nii", both))).all()
    with pytest.raises(TorchcapsError, match=r"far\.nii does not lie on .*0\.nii"):
        read_volume([files[0], save(tmp_path / "far.nii", both[..., 1], np.eye(4))])
    for number in range(6):
        save(tmp_path / f"data/{number % 2}/{number}.nii", both + number, turn=TURNS[9 * number])
    trained = torchcaps.train(tmp_path / "data", out=tmp_path / "run", epochs=1, **CNN)
    turned = save(tmp_path / "turned.nii", both, turn=TURNS[40])
    torch.testing.assert_close(*trained.scores([files, turned]))


def test_fat_is_told_from_muscle(tmp_path):
    rng = np.random.default_rng(0)
    X = np.stack([rng.normal(level, 15, (16, 16, 16)) for level in (-100, 50) * 16])
    data, options = (X, ["fat", "muscle"] * 16), {**CNN, "epochs": 6, "batch_size": 4}
    trained = torchcaps.train(data, out=tmp_path / "a", **options)
    assert trained.evaluate(data, split="all")["accuracy"] == 1
    apart = torchcaps.train(data, out=tmp_path / "b", epochs=1, intensity="scan", **CNN)
    torch.testing.assert_close(*apart.scores([X[0], X[0] + 150]), atol=1e-3, rtol=0)


def test_each_channel_is_scaled_apart_only_if_its_scales_differ():
    rng = np.random.default_rng(0)

    def scan(number):
        tissue, noise = rng.random((16, 16, 16)), rng.normal(size=(16, 16, 16))
        gain = rng.uniform(50, 400)
        ct = rng.choice([-1000, -100, 20]) * (tissue < 0.3) + rng.uniform(50, 900) * (tissue > 0.8)
        odd_one_out = tissue * (1000 if number == 3 else 1)
        by_class = tissue * (1, 4)[number % 2]
        return np.stack([ct, tissue, by_class, gain * tissue, gain * noise, odd_one_out])

    data = read_dataset(([*map(scan, range(30))], ["a", "b"] * 15))
    kept = [bool(one) for one in fit_windows(data, np.arange(30), None)]
    assert kept == [True, True, True, False, False, False]
    assert all(fit_windows(data, np.arange(30), "dataset"))


def test_the_window_of_a_segmentation_is_that_of_its_organs():
    organ, rng = ball((0, 0, 6), 5), np.random.default_rng(0)
    scans = np.where(organ, 60, rng.choice([-1000, 40, 1500], (4, *SHAPE)))
    data = read_dataset((scans + rng.normal(0, 10, scans.shape), np.stack([organ] * 4)))
    ((low, high),) = fit_windows(data, np.arange(4), None)
    assert -40 < low < 30 and 90 < high < 160


def test_spacing_is_kept_by_resume_and_init(segmenter, tmp_path):
    data, out = segmenter.run.config.source, tmp_path / "a"
    coarse = torchcaps.train(data, out=out, epochs=1, spacing="2", **UNET)
    assert coarse.preprocessing.encode(noisy(ball(0, 4))).values.shape == (1, 8, 9, 12)
    torchcaps.train(data, out=out, resume=True, spacing=(2, 2, 2), intensity="dataset")
    for changed in ({"spacing": 1}, {"intensity": "scan"}):
        with pytest.raises(TorchcapsError, match="Cannot resume"):
            torchcaps.train(data, out=out, resume=True, **changed)
        with pytest.raises(TorchcapsError, match="takes the model and its inputs"):
            torchcaps.train(data, out=tmp_path / "b", init=out, **changed)
    later = torchcaps.train(data, out=tmp_path / "b", init=out, epochs=1)
    assert later.preprocessing == coarse.preprocessing
    for wrong in ("0", "1,2", "fine", float("nan")):
        with pytest.raises(TorchcapsError, match="must be millimetres"):
            torchcaps.train(data, out=tmp_path / "c", spacing=wrong)
    with pytest.raises(TorchcapsError, match="is for scans whose files give theirs"):
        torchcaps.train((np.ones((4, *SHAPE)), [ball(0, 4)] * 4), out=tmp_path / "c", spacing=1)


def test_a_run_on_arrays_gains_geometry_and_new_windows_by_init(segmenter, tmp_path):
    masks = np.stack([ball((n, 0, 6), 4) for n in range(4)])
    first = torchcaps.train((noisy(masks) / 100, masks), out=tmp_path / "a", epochs=1, **UNET)
    assert first.preprocessing.spacing is None
    data = segmenter.run.config.source
    later = torchcaps.train(data, out=tmp_path / "b", init=first, epochs=1).preprocessing
    assert (later.orientation, later.spacing) == ("LPS", [1, 1, 2])
    assert later.windows[0][1] > 100


def as_itk(values, affine=LPS):
    sitk = pytest.importorskip("SimpleITK")
    image, own = sitk.GetImageFromArray(values.T), np.diag([-1, -1, 1, 1]) @ affine
    image.SetSpacing(np.linalg.norm(own[:3, :3], axis=0).tolist())
    image.SetDirection((own[:3, :3] / image.GetSpacing()).ravel().tolist())
    image.SetOrigin(own[:3, 3].tolist())
    return sitk, image


def save_series(folder, values, affine=LPS, series=1):
    """With names that are out of order."""
    sitk, image = as_itk(values.astype(np.int16), affine)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(image.GetDepth()):
        plane, place = image[:, :, number], image.TransformIndexToPhysicalPoint((0, 0, number))
        axes = np.reshape(image.GetDirection(), (3, 3)).T[:2].ravel()
        for key, value in (("0020|0032", place), ("0020|0037", axes)):
            plane.SetMetaData(key, "\\".join(f"{one:.8f}" for one in value))
        plane.SetMetaData("0008|0060", "CT")
        plane.SetMetaData("0020|000e", f"1.2.3.{series}")
        writer.SetFileName(str(folder / f"IM{series}_{number * 5 % 13}"))
        writer.Execute(plane)
    return folder


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".840"])
def test_other_formats_give_the_mask_that_nifti_gives(segmenter, tmp_path, suffix):
    affine = tilted(12) @ LPS[:, [1, 0, 2, 3]] * [1, -1.5, 1, 1]
    scan = noisy(ball((affine @ [7, 8, 5, 1])[:3], 4, affine=affine)).round()
    (expected,) = segmenter.predict(save(tmp_path / "a.nii", scan, affine))
    (sitk, image), file = as_itk(scan, affine), tmp_path / f"new/1.2{suffix}"
    file.parent.mkdir()
    save_series(file, scan, affine) if suffix == ".840" else sitk.WriteImage(image, file)
    for given in (file, file.parent):
        (answer,) = segmenter.save_predictions([str(given)], tmp_path / "out")
        assert expected.any() and (read_volume(answer.mask)[0] == expected).all()
        np.testing.assert_allclose(grid_of(answer.mask).affine, affine, atol=1e-4)
    file.parent.rename(tmp_path / "images")
    (tmp_path / "out").rename(tmp_path / "masks")
    assert segmenter.evaluate(tmp_path)["dice"] == 1


def test_a_series_is_one_example_and_must_be_whole(tmp_path):
    scan = noisy(ball(0, 4)).round()
    for number in range(4):
        folder = save_series(tmp_path / f"{'ab'[number % 2]}/patient{number}", scan + number)
    save_series(folder, scan[..., :1], series=2)  # A scout
    data = read_dataset(tmp_path)
    assert (data.kind, data.labels, len(data)) == ("volume", ("a", "b"), 4)
    assert (data.inputs[3][0] == scan + 3).all()
    shutil.move(folder / "IM1_2", tmp_path.parent / "slice")
    with pytest.raises(TorchcapsError, match="patient3 lie from 2 to 4 mm apart"):
        read_dataset(tmp_path)
    save_series(folder, scan, series=3)
    with pytest.raises(TorchcapsError, match="patient3 holds 2 DICOM series"):
        read_dataset(tmp_path)


def test_the_example_segments_a_whole_scan_with_the_exported_file(segmenter, tmp_path):
    pytest.importorskip("onnxruntime")
    model = torchcaps.export_onnx(segmenter, tmp_path / "model.onnx")
    script = Path(__file__).parents[2] / "examples/onnx_scan.py"
    without_torch = (
        "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__'); "
        "assert 'torch' not in sys.modules"
    )
    # The first is padded on every axis, and the second needs several patches.
    for shape, spacing, agreement in (
        ((33, 19, 5), (0.4, 0.8, 3), 1),
        ((40, 31, 50), (1, 1, 1), 0.97),
    ):
        affine = nibabel.affines.from_matvec(np.diag(spacing), -np.multiply(shape, spacing) / 2)
        values = noisy(ball((1, 2, 0), 5, shape, affine))
        scan, mask = save(tmp_path / "scan.nii", values, affine, TURNS[29]), tmp_path / "mask.nii"
        subprocess.check_call([sys.executable, "-c", without_torch, script, model, scan, mask])
        assert dice(nibabel.load(mask).get_fdata(), segmenter.predict(scan)[0]) >= agreement
        assert (nibabel.load(mask).affine == nibabel.load(scan).affine).all()
        mask.unlink()


def test_distances_and_volumes_are_in_millimetres(segmenter, tmp_path):
    binary = pytest.importorskip("medpy.metric.binary")
    affine = np.array([[0, 0.7, 0, -9], [0, 0, -1.2, 9], [2.5, 0, 0, -6], [0, 0, 0, 1]])
    true = ball((0, 0, 6), 6, (10, 26, 16), affine)
    for name, radius in (("=a", 4), ("b", 0)):
        scan = noisy(ball((1, 1, 6), radius, true.shape, affine))
        save(tmp_path / f"data/images/{name}.nii", scan, affine)
        save(tmp_path / f"data/masks/{name}.nii", true, affine, TURNS[17])
    report = segmenter.evaluate(tmp_path / "data", per_example=tmp_path / "rows.csv")
    found, missed = csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())
    (mask,) = segmenter.predict(tmp_path / "data/images/=a.nii")
    expected = {
        "dice": binary.dc(mask, true),
        "hd95": binary.hd95(mask, true, (2.5, 0.7, 1.2)),
        "true_volume_1": true.sum() * 2.1,
        "predicted_volume_1": mask.sum() * 2.1,
    }
    assert {name: float(found[name]) for name in expected} == pytest.approx(expected, rel=1e-6)
    assert (missed["name"], missed["dice_1"], missed["hd95_1"]) == ("images/b.nii", "0.0", "")
    assert (report["unit"], report["per_class"]["1"]["missed"]) == ("mm", 1)
    assert report["hd95"] == pytest.approx(expected["hd95"]) and report["hd95"] > 2


@pytest.mark.parametrize("axes", [2, 3])
def test_a_turn_is_the_exponential_of_its_angles(axes):
    angles = torch.randn(5, axes, axes, generator=torch.Generator().manual_seed(0)).triu(1)
    skew = (angles - angles.mT) * torch.arange(5)[:, None, None]
    torch.testing.assert_close(rotation(skew), torch.linalg.matrix_exp(skew), atol=1e-5, rtol=0)


@pytest.mark.parametrize("shape", [(2, 9, 7), (2, 6, 9, 7)])
def test_a_box_of_a_stored_array_is_read_alone(shape):
    stored, values = StoredArrays(), np.arange(np.prod(shape), dtype="f2").reshape(shape)
    stored.append(values[::-1])
    stored.append(values)
    for box in ([slice(1, 4), slice(2, 20), slice(0, 3)], [slice(0, 50)] * 3):
        box = box[: len(shape) - 1]
        assert stored.part(1, box).tolist() == values[:, *box].tolist()
