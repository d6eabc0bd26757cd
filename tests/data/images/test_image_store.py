"""What training gets from a file, and where it is kept."""

import errno
import io
import pickle
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from torchcaps import TorchcapsError
from torchcaps.data import read_dataset, stored
from torchcaps.data.formats.images import decode_file
from torchcaps.kinds.image.preprocessing import ImagePreprocessing

RNG = np.random.default_rng(0)
PHOTO = RNG.integers(0, 256, (270, 300, 3), dtype=np.uint8)
DEEP = RNG.integers(0, 65536, (7, 9, 4), dtype=np.uint16)


def encoded(data, size):
    dataset = read_dataset(data)
    everything = np.arange(len(dataset))
    fitted = ImagePreprocessing.fit(dataset, everything, size)
    return dataset, fitted, fitted.encode_dataset(dataset)


@pytest.fixture(scope="module")
def oddities(tmp_path_factory, save):
    folder = tmp_path_factory.mktemp("oddities")
    exif = Image.Exif()
    exif[0x0112] = 6
    save(folder / "a/large.jpg", PHOTO, exif=exif)
    small = Image.fromarray(PHOTO[:20, :30])
    for mode, suffix in {"1": "bmp", "L": "png", "LA": "png", "P": "gif", "CMYK": "jpg"}.items():
        save(folder / f"a/{mode}.{suffix}", small.convert(mode))
    save(folder / "b/alpha.png", (DEEP >> 8).astype(np.uint8))
    save(folder / "b/deep.png", PHOTO[..., 0].astype(np.uint16) * 257)
    save(folder / "b/unit.tif", PHOTO[:20, :30, 0] / np.float32(255))
    save(folder / "b/wide.tif", PHOTO[:20, :30, 0].astype(np.float32))
    return folder


@pytest.mark.parametrize("size", [(8, 6), (224, 224), (260, 40)])
@pytest.mark.parametrize("in_memory", [0, 2**24])
def test_a_file_gives_one_tensor_in_training_and_prediction(oddities, monkeypatch, size, in_memory):
    monkeypatch.setattr(stored, "IN_MEMORY_BYTES", in_memory)
    dataset, fitted, store = encoded(oddities, size)
    restored = ImagePreprocessing.restore(fitted.settings(), {})
    order = np.random.default_rng(0).permutation(10)
    batch = dict(zip((dataset.names[i] for i in order), store.batch(order).numpy(), strict=True))
    for name, trained in batch.items():
        np.testing.assert_array_equal(restored.encode(oddities / name), trained)
        with Image.open(oddities / name) as image:
            np.testing.assert_array_equal(restored.encode(image), trained)
    np.testing.assert_allclose(batch["b/unit.tif"], batch["b/wide.tif"], atol=1e-6)


def test_each_file_is_opened_once(oddities, monkeypatch):
    opened, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path: opened.append(path) or real(path))
    _, _, store = encoded(oddities, (224, 224))
    store.batch(np.arange(10))
    assert len(opened) == len(set(opened)) == 10


@pytest.mark.filterwarnings("ignore:Most training images are nearly flat")
@pytest.mark.parametrize(("offset", "white"), [(3000, 4095), (40_000, 65535)])
def test_sixteen_bit_steps_reach_the_model(tmp_path, save, offset, white):
    ramp = np.arange(24, dtype=np.uint16).reshape(4, 6) + offset
    save(tmp_path / "a/1.png", ramp)
    save(tmp_path / "b/1.tif", ramp.astype(">u2"))
    batch = encoded(tmp_path, (4, 6))[2].batch(np.arange(2))
    np.testing.assert_allclose(batch[:, 0] * white, [ramp, ramp], atol=0.01)


@pytest.mark.parametrize(
    ("colour_type", "kept"), [(2, [0, 1, 2]), (6, [0, 1, 2, 3]), (4, [0, 0, 0, 1])]
)
def test_sixteen_bit_colour_png(tmp_path, colour_type, kept):
    rows = DEEP[..., : max(kept) + 1].astype(">u2")
    chunks = {
        b"IHDR": struct.pack(">2I5B", 9, 7, 16, colour_type, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        b"IEND": b"",
    }
    content = b"\x89PNG\r\n\x1a\n"
    for kind, data in chunks.items():
        content += len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
    (tmp_path / "a.png").write_bytes(content)
    np.testing.assert_array_equal(decode_file(tmp_path / "a.png"), np.moveaxis(DEEP, 2, 0)[kept])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
def test_sixteen_bit_colour_tiff(tmp_path, order, deflate):
    data = DEEP[..., :3].astype(order + "u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {
        256: 9,
        257: 7,
        258: 16,
        259: 8 if deflate else 1,
        262: 2,
        273: 122,
        277: 3,
        278: 7,
        279: len(data),
    }
    content = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, len(tags))
    for tag, value in tags.items():
        content += struct.pack(order + "HHIHH", tag, 3, 1, value, 0)
    (tmp_path / "a.tif").write_bytes(content + bytes(4) + data)
    np.testing.assert_array_equal(decode_file(tmp_path / "a.tif"), np.moveaxis(DEEP, 2, 0)[:3])


def test_memory_stays_far_below_the_size_of_the_set(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "IN_MEMORY_BYTES", 2**16)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(stored.tempfile, "tempdir", None)
    images = np.ones((100, 250, 250, 3), np.uint8)
    np.savez_compressed(tmp_path / "set", x=images, y=np.arange(100) % 2)
    tracemalloc.start()
    _, _, store = encoded(tmp_path / "set.npz", (8, 8))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 2
    np.testing.assert_allclose(store.batch(np.array([99])), 1 / 255, rtol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["set.npz"]


def test_a_set_on_disk_reaches_another_process(oddities, monkeypatch):
    monkeypatch.setattr(stored, "IN_MEMORY_BYTES", 0)
    dataset = read_dataset(oddities)
    for sent, got in zip(dataset.inputs, pickle.loads(pickle.dumps(dataset)).inputs, strict=True):
        np.testing.assert_array_equal(got, sent)


def test_full_disk(oddities, monkeypatch):
    class Full(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(stored, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(stored.tempfile, "TemporaryFile", lambda **options: Full())
    with pytest.raises(TorchcapsError, match=r"No space left.*TMPDIR"):
        read_dataset(oddities)
    with pytest.raises(TorchcapsError, match="GB are free"):
        stored.check_room(2**70)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(tmp_path, save, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    with Image.open(save(tmp_path / f"a.{suffix}", exif=exif)) as image:
        expected = np.moveaxis(np.array(ImageOps.exif_transpose(image)), 2, 0)
    np.testing.assert_array_equal(decode_file(tmp_path / f"a.{suffix}"), expected)


def test_flawed_exif_does_not_lose_the_photo(tmp_path, save):
    # The orientation, and a resolution that is text where a fraction belongs.
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"no")
    exif = b"Exif\0\0II" + struct.pack("<HIH", 42, 8, 2) + tags + bytes(4)
    assert decode_file(save(tmp_path / "a.jpg", exif=exif)).shape == (3, 12, 10)
    assert decode_file(save(tmp_path / "a.png", exif=b"Exif\0\0no header")).shape == (3, 10, 12)
