"""Corners of PNG and TIFF that Pillow leaves to its caller."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data.formats.images import decode_image


def png(path, bits, colour, row, clear):
    """Two pixels in one row."""
    chunks = {
        b"IHDR": struct.pack(">2I5B", 2, 1, bits, colour, 0, 0, 0),
        b"tRNS": struct.pack(f">{len(clear)}H", *clear),
        b"IDAT": zlib.compress(b"\0" + row),
        b"IEND": b"",
    }
    framed = (
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.parametrize(
    ("bits", "colour", "row", "clear", "expected"),
    [
        (1, 0, b"\x80", [1], [[255, 0], [0, 255]]),
        (2, 0, b"\x60", [1], [[85, 170], [0, 255]]),
        (4, 0, b"\x12", [1], [[17, 34], [0, 255]]),
        (8, 0, b"\7\x09", [7], [[7, 9], [0, 255]]),
        (16, 0, b"\1\1\1\2", [257], [[257, 258], [0, 65535]]),
        (8, 2, b"\1\2\3\1\2\4", [1, 2, 3], [[1, 1], [2, 2], [3, 4], [0, 255]]),
        (16, 2, b"\1\1" * 5 + b"\1\2", [257] * 3, [[257] * 2, [257] * 2, [257, 258], [0, 65535]]),
    ],
)
def test_a_transparent_colour(tmp_path, bits, colour, row, clear, expected):
    path = png(tmp_path / "a.png", bits, colour, row, clear)
    assert decode_image(path, 3)[:, 0].tolist() == expected


DEEP = np.random.default_rng(0).integers(0, 2**16, (5, 7, 4), np.uint16)


@pytest.mark.parametrize(
    ("stored", "read"), [([0, 1, 2],) * 2, ([0, 1, 2, 3],) * 2, ([0, 3], [0, 0, 0, 3])]
)
def test_sixteen_bit_colour_in_png(tmp_path, stored, read):
    content = imagecodecs.png_encode(DEEP[..., stored].copy())
    assert decode_image(content, 3).tolist() == DEEP.transpose(2, 0, 1)[read].tolist()
    (tmp_path / "a.png").write_bytes(content[:-60])
    with pytest.raises(TorchcapsError, match=r"a\.png is truncated"):
        decode_image(tmp_path / "a.png", 3)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"byteorder": ">", "tile": (16, 16)}]
)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_sixteen_bit_colour_in_tiff_is_turned_like_any_other(tmp_path, options, orientation):
    def decoded(pixels):
        tags = [(274, "H", 1, orientation)]
        tifffile.imwrite(tmp_path / "a.tif", pixels[..., :3], extratags=tags, **options)
        return decode_image(tmp_path / "a.tif", 3)

    high, low = (decoded(part.astype(np.uint8)) for part in divmod(DEEP, 256))
    assert decoded(DEEP).tolist() == (256 * high.astype(int) + low).tolist()


def test_sixteen_bit_colour_in_planes(tmp_path):
    planes = DEEP.transpose(2, 0, 1)[:3]
    for compression, expected in ((None, planes), ("zlib", planes // 256 * 257)):
        tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", compression=compression)
        assert decode_image(tmp_path / "a.tif", 3).tolist() == expected.tolist()


def test_sixteen_bits_where_white_is_zero(tmp_path):
    Image.fromarray(np.array([[0, 65000]], np.uint16)).save(path := tmp_path / "a.tif")
    black_is_zero = struct.pack("<2H2I", 262, 3, 1, 1)
    path.write_bytes(path.read_bytes().replace(black_is_zero, black_is_zero[:-4] + bytes(4)))
    assert decode_image(path, 1).tolist() == [[[65535, 535]]]


def test_pages_of_an_open_image_and_of_an_imagej_stack(tmp_path):
    page = Image.new("L", (4, 4))
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    page.save(tmp_path / "b.tif", description="ImageJ=1.53\nimages=40\nslices=40\n")
    with Image.open(tmp_path / "a.tif") as opened:
        for image in (opened, tmp_path / "b.tif"):
            with pytest.warns(TorchcapsWarning, match="only the first"):
                decode_image(image, 1)


def test_a_callers_image_is_not_turned(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (4, 2)).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        assert (decode_image(image, 1).shape, image.size) == ((1, 4, 2), (4, 2))
