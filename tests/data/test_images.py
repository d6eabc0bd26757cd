import numpy as np
import pytest
import torch
from PIL import Image

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import read_dataset
from torchcaps.kinds.image.preprocessing import ImagePreprocessing

GREY = ImagePreprocessing(channels=1, height=12, width=16)
COLOUR = ImagePreprocessing(channels=3, height=12, width=16)
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16), dtype=np.uint8)


@pytest.mark.parametrize("preprocessing", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "F"])
def test_every_mode_gives_the_same_pixels(tmp_path, preprocessing, mode):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / "图.tiff")
    expected = np.broadcast_to(PIXELS / 255, (preprocessing.channels, 12, 16))
    for given in (image, tmp_path / "图.tiff", str(tmp_path / "图.tiff")):
        np.testing.assert_allclose(preprocessing.encode(given), expected, atol=1e-6)


@pytest.mark.parametrize(
    "given",
    [
        PIXELS,
        PIXELS.tolist(),
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.uint16) * 257,
        PIXELS[::-1].copy()[::-1],
        np.stack([PIXELS] * 3, axis=2),
        torch.tensor(PIXELS / 255, requires_grad=True)[None],
    ],
)
def test_every_array_gives_the_same_pixels(given):
    np.testing.assert_allclose(GREY.encode(given)[0], PIXELS / 255, atol=1e-6)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bits_keep_their_precision(tmp_path, suffix):
    deep = PIXELS.astype(np.uint16) * 3 + 30_000
    Image.fromarray(deep).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(GREY.encode(tmp_path / f"a.{suffix}")[0], deep / 65535, atol=1e-6)


def test_sixteen_bits_in_a_tiff_of_thirty_two(tmp_path):
    Image.fromarray(PIXELS.astype(np.int32) * 257).save(tmp_path / "a.tif")
    np.testing.assert_allclose(GREY.encode(tmp_path / "a.tif")[0], PIXELS / 255, atol=1e-6)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_allclose(GREY.encode(tmp_path / "a.png")[0], PIXELS / 255, atol=1e-6)


def test_shrinking_averages_instead_of_sampling():
    stripes = np.zeros((120, 160), np.uint8)
    stripes[:, ::5] = 255
    assert np.abs(GREY.encode(stripes)[..., 1:-1] - 0.2).max() < 0.01


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_transparency_stays_visible(ink):
    on_black = ImagePreprocessing(channels=1, height=12, width=16, background=0.0)
    drawing = np.zeros((12, 16, 2), np.uint8)
    drawing[..., 0], drawing[4:8, 4:8, 1] = ink, 255
    np.testing.assert_allclose(on_black.encode(drawing)[0], drawing[..., 1] / 255)


def test_inverted_image_gets_a_warning(bars_folder):
    dataset = read_dataset(bars_folder)
    preprocessing = ImagePreprocessing.fit(dataset, dataset.splits["train"], (20, 20))
    with pytest.warns(TorchcapsWarning, match="light background"):
        preprocessing.encode(255 - dataset.inputs[0])


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (16, 0), (4095, 0), (4, -2)])
def test_training_and_prediction_share_one_path(tmp_path, write_idx, bars, scale, offset):
    images, labels = bars((3, 3))
    images = images / images.max() * scale + offset
    write_idx(tmp_path / "images.idx", images)
    write_idx(tmp_path / "labels.idx", labels)
    dataset = read_dataset(tmp_path)
    fitted = ImagePreprocessing.fit(dataset, np.arange(6), (28, 24))
    batch = fitted.encode_dataset(dataset).batch(np.arange(6))
    assert batch.shape == (6, 1, 28, 24)
    assert 0 <= batch.min() < 0.05 and 0.9 < batch.max() <= 1
    restored = ImagePreprocessing.restore(fitted.settings(), fitted.files())
    singly = restored.collect([restored.encode(one) for one in restored.separate(images)])
    torch.testing.assert_close(singly.batch(np.arange(6)), batch)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros(784), r"got \(784,\)"),
        (np.zeros((0, 5)), "no pixels"),
        (np.full((5, 5), np.nan), "NaN"),
        (np.full((5, 5), -3.0), "0 to 1 or 0 to 255"),
        (None, "got NoneType"),
        ("absent.png", r"Cannot read absent\.png"),
    ],
)
def test_unusable_inputs(given, message):
    with pytest.raises(TorchcapsError, match=message):
        GREY.encode(given)


def test_damaged_and_oversized_files(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:100])
    with pytest.raises(TorchcapsError, match=r"cut\.png is truncated"):
        GREY.encode(tmp_path / "cut.png")
    for side in (10_000, 100_000):  # Only a header: the size alone must decide.
        (tmp_path / "huge.pgm").write_bytes(b"P5 %d %d 255\n" % (side, side))
        with pytest.raises(TorchcapsError, match="limit of 64,000,000 pixels"):
            GREY.encode(tmp_path / "huge.pgm")
