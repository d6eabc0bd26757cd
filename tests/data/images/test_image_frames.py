import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from torchcaps import TorchcapsWarning
from torchcaps.data import read_dataset
from torchcaps.data.formats.images import decode_image

FRAMES = [Image.new("RGB", (12, 10), (shade,) * 3) for shade in (40, 200)]


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_further_frames_are_mentioned(tree, save, suffix):
    folder = tree("a/0.png", "b/0.png")
    options = {"save_all": True, "append_images": FRAMES[1:], "lossless": True}
    paths = [save(folder / name / f"stack.{suffix}", FRAMES[0], **options) for name in "ab"]
    with pytest.warns(TorchcapsWarning, match=r"only the first.*a.stack.*b.stack") as caught:
        assert len(read_dataset(folder)) == 4
    assert len(caught) == 1
    with pytest.warns(TorchcapsWarning, match=r"only the first.*a.stack"):
        assert np.all(decode_image(paths[0], 3)[:3] == 40)


@pytest.mark.filterwarnings("error")
def test_previews_are_no_frames(tmp_path, save):
    camera = save(tmp_path / "a.jpg", FRAMES[0], format="MPO", save_all=True, append_images=FRAMES)
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "pyramid.tif", new=True) as file:
        for reduced, frame in enumerate(FRAMES):
            frame.save(file, format="TIFF", tiffinfo={254: reduced})
            file.newFrame()
    for path in (camera, tmp_path / "pyramid.tif", save(tmp_path / "still.gif", FRAMES[0])):
        assert np.all(decode_image(path, 3) == 40)
