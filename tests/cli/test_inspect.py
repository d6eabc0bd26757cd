"""`torchcaps inspect`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from torchcaps.cli import main


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)])


@pytest.fixture
def table(tmp_path):
    rows = [f"the \x1b[1msoup of day {n} was cold,{('a', 'b', 'a|b')[n % 3]}" for n in range(9)]
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *rows, "no label yet,"]))
    return tmp_path / "a.csv"


def test_a_table(table):
    found = json.loads(inspect(table, "--json").stdout)
    assert (found["kind"], found["task"], found["labels_per_example"]) == (
        "text",
        "classify",
        "any number",
    )
    assert (found["examples"], found["splits"]) == (10, {"train": 10})
    assert found["classes"] == {"a": 6, "b": 6}
    assert (found["samples"][0]["name"], found["samples"][0]["labels"]) == ("a.csv row 2", ["a"])
    assert "a.csv row 11" in found["warnings"][0]
    shown = inspect(table, "--label-separator", "none").stdout
    assert "3, one per example: a (3), a|b (3), b (3)" in shown and "\x1b" not in shown


def test_images_with_a_broken_file_and_a_leak(tmp_path):
    for number, name in enumerate(["train/a/1", "train/b/2", "test/b/3"]):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(np.full((4, 4), number, np.uint8)).save(tmp_path / f"{name}.png")
    shutil.copy(tmp_path / "train/b/2.png", tmp_path / "test/b/4.png")
    (tmp_path / "train/a/5.png").write_bytes(b"no")
    found = json.loads(inspect(tmp_path, "--json").stdout)
    assert (found["splits"], found["classes"]) == ({"train": 2, "test": 2}, {"a": 1, "b": 3})
    unreadable, leak = found["warnings"]
    assert "5.png" in unreadable and "test/b/4.png equals train/b/2.png" in leak


def test_a_doubt_names_the_flags(tmp_path):
    rows = [f"it was soup {n},no it was not soup {n},{n % 2}" for n in range(9)]
    (tmp_path / "a.csv").write_text("\n".join(["premise,hypothesis,label", *rows]))
    result = inspect(tmp_path)
    assert result.exit_code == 2 and "--text-column premise,hypothesis" in result.stderr


def test_it_loads_no_torch(table):
    code = (
        "import sys\n"
        "from torchcaps.cli import main; main(standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, "inspect", table], check=True, capture_output=True)
