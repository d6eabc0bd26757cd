"""Every example in the README and the docs runs, in the order in which a reader meets it.

Each page gets a folder of made-up files under the names that the docs use. Named data sets and
hub backbones are local stand-ins, and every training is two steps of a tiny model.
"""

import functools
import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import openpyxl
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import torchcaps
from torchcaps import experiments
from torchcaps.cli import main
from torchcaps.comparison import compare
from torchcaps.data import read_dataset
from torchcaps.data.named_texts import TEXT_SETS
from torchcaps.models import ModelSpec
from torchcaps.models.pretrained import hub
from torchcaps.training.loop import Trainer

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))

# Examples that are checked but not run, with the reason.
NOT_RUN = {
    r"^pip install ": "changes the environment; tests/test_packaging.py installs",
    r"^make ": "sets up an environment, and runs these tests",
    r"^torchrun ": "waits for other machines",
    r"^torchcaps .*--device (cuda|mps)": "needs a GPU",
    r"^torchcaps .*--devices ": "starts processes, which have no stand-ins",
    r"^torchcaps bench": "takes minutes",
    r"^torchcaps reproduce \w": "takes hours; tests/experiments runs the smoke budgets",
    r"^import pydicom$": "needs libraries that we do not depend on",
}
# The data of the runs that a page may use without training them.
RUNS = {"digits": "digits", "mnist": "mnist", "photos": "photos", "reviews": "reviews.csv"}

_TRUNK = {"width": 0.125, "blocks": [1, 1, 1]}
_WORDS = {"kernel_sizes": [3], "filters": 4}
TINY = {
    "capsnet": {"conv_channels": 8, "primary_types": 2, "class_dim": 5, "decoder_widths": [16]},
    "capsule-b": {**_WORDS, "primary_types": 2, "conv_types": 2, "dim": 4, "iterations": 1},
    "cnn": _TRUNK,
    "mff-capsnet": {**_TRUNK, "primary_types": 2, "decoder": False},
    "text-cnn": _WORDS,
}

pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")


def examples(page):
    """The page's Python blocks and shell lines, as (language, code)."""
    if page.suffix == ".ipynb":
        cells = json.loads(page.read_bytes())["cells"]
        yield from (("python", "".join(x["source"])) for x in cells if x["cell_type"] == "code")
        return
    for language, block in re.findall(
        r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M
    ):
        if language == "python":
            yield language, block
        elif language in ("sh", "console"):
            prompt = "$ " * (language == "console")
            for line in block.replace("\\\n", " ").splitlines():
                if line.startswith(prompt) and shlex.split(line, comments=True):
                    yield "sh", line.removeprefix(prompt)
        else:
            assert language in ("", "csv", "json", "text"), f"Nothing runs a block of {language}."


@pytest.fixture(scope="module")
def stock(tmp_path_factory, bars, reviews, write_csv, write_vectors):
    """The files that the docs name."""
    folder = tmp_path_factory.mktemp("stock")
    images, labels = bars((16, 16))
    names = [f"photos/{('cat', 'dog')[label]}/{row}.png" for row, label in enumerate(labels[:24])]
    names += ["other_photos/cat/a.png", "other_photos/dog/b.png", "scans/a.png", "more/a.png"]
    for name, image in zip([*names, "new.jpg", "seven.png"], images, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    np.save(folder / "stack.npy", images[:2])
    write_csv(folder / "list.csv", [("new.jpg",), ("seven.png",)], ["image"])
    rows = [(*review, f"c{number % 20}") for number, review in enumerate(reviews(60))]
    write_csv(folder / "reviews.csv", rows, ["review", "sentiment", "customer"])
    book = openpyxl.Workbook()
    for cell in ("review", "a bit salty today", "so very rude"):
        book.active.append([cell])
    book.save(folder / "new.xlsx")
    write_vectors(folder / "glove.6B.50d.txt", sorted({w for row in rows for w in row[0].split()}))
    write_csv(folder / "prices.csv", [(r[0], n / 7) for n, r in enumerate(rows)], ["text", "price"])
    patients = [(20 + n, 60 + n % 7, "fm"[n % 3 > 0], n % 2) for n in range(40)]
    write_csv(folder / "patients.csv", patients, ["age", "pulse", "sex", "label"])
    noise = np.random.default_rng(0).normal(size=(13, 16, 16, 16))
    np.savez(folder / "shapes.npz", x=noise[1:], y=labels[:12])
    np.save(folder / "shape.npy", noise[0])
    np.savetxt(folder / "new_run.csv", noise[0, :2].ravel())
    for row, (image, label) in enumerate(zip(images[:12], labels, strict=False)):
        for inner in ("cells/images", "cells/masks", f"bearings/{label}"):
            (folder / inner).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"cells/images/{row}.png")
        Image.fromarray(image > 127).save(folder / f"cells/masks/{row}.png")
        np.savetxt(folder / f"bearings/{label}/{row}.csv", noise[row, :2].ravel())
    # A copy, because a script may write beside itself.
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


@pytest.fixture(scope="module")
def stand_ins(request, stock, tmp_path_factory, write_bars):
    images = write_bars(tmp_path_factory.mktemp("named"), (12, 12, 12), (4, 4, 4))
    fetch, resolve, take_step = hub._fetch, ModelSpec.resolve, Trainer._step

    def read_named(name, options, like):
        return replace(
            read_dataset(stock / "reviews.csv" if name in TEXT_SETS else images), source=name
        )

    def fetch_locally(name, kind, find):
        folder = str(request.getfixturevalue("bert" if kind == "text" else "vit"))
        return fetch(folder, kind, hub._finder(folder))

    def resolve_tiny(name, given, base=None):
        return resolve(name, given, base if base is None else TINY.get(name, {}) | base)

    def step_twice(self, *batch):
        take_step(self, *batch)
        if self.state.step == 2:
            self.state.progress = 1

    def compare_briefly(data, *, folds=None, **options):
        brief = {"folds": folds and 2, "seeds": 1, "minutes": None, "epochs": 1}
        return compare(data, **options | brief)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHCAPS_BACKEND", "reference")
        patch.setenv("GLIBC_TUNABLES", "glibc.malloc.check=0")  # Commands keep our allocator.
        patch.setattr("torchcaps.data.sources.read_named", read_named)
        patch.setattr("torchcaps.data.recorded.read_named", read_named)
        patch.setattr("torchcaps.comparison.compare", compare_briefly)
        patch.setattr(hub, "_fetch", fetch_locally)
        patch.setattr(ModelSpec, "resolve", resolve_tiny)
        patch.setattr(Trainer, "_step", step_twice)
        yield


@pytest.fixture(scope="module")
def earlier_run(stand_ins, stock, tmp_path_factory):
    @functools.cache
    def train(name):
        # The docs' MNIST run is a CapsNet, whose layers they name.
        model, out = "capsnet" if name == "mnist" else None, tmp_path_factory.mktemp(name)
        with chdir(stock):
            return torchcaps.train(RUNS[name], model=model, out=out).run.path

    return train


def check_options(words):
    """That a line of `torchcaps` parses."""
    command = main.commands[words[0]]
    with command.make_context(words[0], words[1:]) as context:
        if experiment := context.params.get("experiment"):
            experiments.find(experiment)


def check_without_running(language, code):
    if language == "python":
        compile(code, "example", "exec")
        return
    program, *words = shlex.split(code, comments=True)
    if program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.M)
        assert set(words) <= set(targets)
    elif program == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        for extras in re.findall(r"\[(.*?)\]", " ".join(words)):
            assert set(extras.split(",")) <= set(project["optional-dependencies"])
    else:
        check_options(words[words.index("torchcaps") + 1 :] if program == "torchrun" else words)


def run(language, code, names):
    if language == "python":
        exec(code, names)
        return
    program, *words = shlex.split(code, comments=True)
    assert program in ("torchcaps", "python"), "Teach this test the line, or add it to NOT_RUN."
    if program == "torchcaps":
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", words)
        try:
            runpy.run_path(str(Path(words[0]).resolve()), run_name="__main__")
        except SystemExit as end:
            assert not end.code


@pytest.mark.parametrize(
    "page",
    [page for page in (*PAGES, *NOTEBOOKS) if any(examples(page))],
    ids=lambda page: page.name,
)
def test_examples_run(page, stock, earlier_run, tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(shutil.copytree(stock, tmp_path / "work"))
    torch.manual_seed(0)
    names = {}  # A page's blocks go on from each other.
    for language, code in examples(page):
        print(f"{page.name}: {code}")  # Shown if it fails.
        if any(re.search(pattern, code, re.M) for pattern in NOT_RUN):
            check_without_running(language, code)
            continue
        for module in re.findall(r"^import (lightning|optuna)$", code, re.M):
            pytest.importorskip(module)
        if "onnx" in code:
            for module in ("onnx", "onnxscript", "onnxruntime"):
                pytest.importorskip(module)
        for name in RUNS if not re.search(r"torchcaps[. ]train", code) else ():
            if f"runs/{name}" in code and not Path("runs", name).exists():
                shutil.copytree(earlier_run(name), Path("runs", name))
        run(language, code, names)
    if page.name == "capsules.md":  # It has just redrawn the docs' pictures.
        kept = list((ROOT / "docs" / "pictures").iterdir())
        drawn = {one.name for one in Path("docs/pictures").iterdir()}
        assert drawn | {"multimnist.png"} == {one.name for one in kept}  # `reproduce` draws that.
        assert max(one.stat().st_size for one in kept) < 150_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_within_sentences_name_real_options(page):
    for name, rest in re.findall(r"`torchcaps (\w+)([^`]*)`", page.read_text("utf-8")):
        command = main.commands[name]
        known = {flag for one in command.get_params(click.Context(command)) for flag in one.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= known, f"torchcaps {name}{rest}"


@pytest.mark.parametrize(
    "line",
    [
        "torchcaps bench --round 3",
        "torchcaps reproduce no-such-experiment",
        "torchrun --nnodes 2 -m torchcaps train",
        "pip install .[no-such-extra]",
        "make no-such-target",
    ],
)
def test_a_wrong_line_fails_though_it_is_not_run(line):
    with pytest.raises((AssertionError, click.UsageError, torchcaps.TorchcapsError)):
        check_without_running("sh", line)
