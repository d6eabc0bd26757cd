"""The docs' examples run, and their pictures can be redrawn."""

import re
import runpy
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["capsules.md", "explaining.md"])
def test_examples_run(page, mff, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torchcaps.load", lambda run: mff, raising=False)
    torch.manual_seed(0)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
    exec(example.replace('"classes"', '"branches.0.classes"'), {})


def test_the_script_draws_every_picture(finished_run, tmp_path):
    main = runpy.run_path(ROOT / "examples" / "draw_docs_pictures.py")["main"]
    main([str(finished_run), "--out", str(tmp_path)], standalone_mode=False)
    kept = list((ROOT / "docs" / "pictures").iterdir())
    assert {file.name for file in tmp_path.iterdir()} == {file.name for file in kept}
    assert max(file.stat().st_size for file in kept) < 150_000
