"""Which values become black and white, in training and for other data."""

import numpy as np
import pytest

from torchcaps import TorchcapsWarning
from torchcaps.data import read_dataset
from torchcaps.kinds.image.preprocessing import ImagePreprocessing

UNIT = np.random.default_rng(0).random((4, 6, 6), dtype=np.float32)
UNIT[:, 0, :2] = 0, 1
Y = np.arange(4) % 2


@pytest.fixture
def arrays(tmp_path):
    def read(x, **more):
        np.savez(tmp_path / "set", x_train=x, y_train=Y, **more)
        return read_dataset(tmp_path / "set.npz")

    return read


def fit(dataset):
    fitted = ImagePreprocessing.fit(dataset, dataset.splits["train"], (6, 6))
    return ImagePreprocessing.restore(fitted.settings(), {})


def pixels(preprocessing, dataset):
    return preprocessing.encode_dataset(dataset).batch(np.arange(len(dataset)))[:, 0].numpy()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("trained", "other"), [(1, 255), (255, 1)])
def test_floats_of_the_other_convention(arrays, trained, other):
    dataset = arrays(UNIT * trained, x_test=UNIT * other, y_test=Y)
    np.testing.assert_allclose(pixels(fit(dataset), dataset), [*UNIT, *UNIT], atol=1e-6)
    np.testing.assert_allclose(pixels(fit(dataset), arrays(UNIT * other)), UNIT, atol=1e-6)


@pytest.mark.parametrize(("as_files", "white"), [(False, 255), (False, 20), (True, 20)])
def test_a_dim_image_keeps_the_scale_of_the_rest(arrays, tmp_path, save, as_files, white):
    images = UNIT * np.float32([white, white, white, 0.9])[:, None, None]
    for number, image in enumerate(images):
        save(tmp_path / f"files/{number}/a.tif", image)
    dataset = read_dataset(tmp_path / "files") if as_files else arrays(images)
    fitted = fit(dataset)
    np.testing.assert_allclose(pixels(fitted, dataset), images / white, atol=1e-6)
    np.testing.assert_allclose(fitted.encode(images[3])[0], images[3] / white, atol=1e-6)


@pytest.mark.parametrize("low", [0, -2])
def test_a_bright_image_keeps_the_scale_of_the_rest(arrays, low):
    fitted, image = fit(arrays(UNIT * (4 - low) + low)), UNIT[0] * (4 - low) + low
    image[5, 5] = 10
    with pytest.warns(TorchcapsWarning, match="cut off"):
        np.testing.assert_allclose(fitted.encode(image)[0, :5], UNIT[0, :5], atol=1e-6)


def test_signed_files_share_one_scale(tmp_path, save):
    scans = np.int32([[[-1000, 3000]], [[0, 1000]], [[0, 200]]]).repeat(6, 1).repeat(3, 2)
    for number, scan in enumerate(scans):
        save(tmp_path / f"{number}/a.tif", scan)
    dataset = read_dataset(tmp_path)
    np.testing.assert_allclose(pixels(fit(dataset), dataset), (scans + 1000) / 4000, atol=1e-6)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (np.uint16(UNIT * 4095), np.uint16(UNIT * 65535), "outside 0 to 4095"),
        (np.uint8(UNIT * 255), np.uint16(UNIT * 4095), "nearly black"),
        (UNIT, UNIT * 4 - 2, "outside 0 to 1"),
    ],
)
def test_images_on_another_scale_get_a_warning(arrays, trained, given, message):
    fitted = fit(arrays(trained))
    with pytest.warns(TorchcapsWarning, match=message):
        fitted.encode(given[0])
    with pytest.warns(TorchcapsWarning, match=rf"train\[0\], like 3 more, .*{message}"):
        fitted.encode_dataset(arrays(given))


def test_flat_training_images_get_a_warning(arrays):
    gap = UNIT.copy()
    gap[2, 3, 3] = -9999
    for images in (np.uint8(UNIT > 0.5), gap):
        with pytest.warns(
            TorchcapsWarning, match=r"nearly flat: train\[0\] has values from 0 to 1"
        ):
            fit(arrays(images))
