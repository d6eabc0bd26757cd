import shutil
import subprocess

import numpy as np
import pytest

from torchcaps.report import pictures, plots


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each glyph that it lacks.
def test_chinese_labels_show():
    command = ["fc-list", ":lang=zh"]
    if not shutil.which("fc-list") or not subprocess.run(command, capture_output=True).stdout:
        pytest.skip("needs a Chinese font")
    drawn = {plots.bars({name: [("a", 0.5)]})._repr_png_() for name in ("服务", "价格")}
    assert len(drawn) == 2


def test_pictures_of_any_number_of_channels():
    image = np.linspace(0, 1, 5)[:, None, None] * np.ones((2, 4))
    assert pictures.displayable(image[:3])[0, 0].tolist() == [0, 64, 128]
    assert pictures.displayable(image).tolist() == [[128] * 4] * 2
    assert pictures.sheet(np.zeros((2, 3, 1, 40, 80)), 20).shape == (20, 60)


def test_only_large_pictures_lose_detail():
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), dtype=np.uint8)
    assert pictures.picture_uri(noise[:50]).startswith("data:image/png")
    assert pictures.picture_uri(noise).startswith("data:image/jpeg")
