"""Unfinished runs, and the means to edit a run as a stranger could: checksums and all."""

import hashlib
import json

import pytest

import torchcaps
from torchcaps.runs import Run
from torchcaps.runs.tensors import read_tensors, write_tensors

TENSOR_FILES = ("split", "checkpoint", "model")


@pytest.fixture(autouse=True)
def _without_kernels(reference_backend):
    pass


class Forgery:
    """A run's content to change at will. `save` writes it back under matching checksums.

    Attributes:
        config: config.json. The checksum is worked out here, from the format's description.
        tensors, notes: Of each of `TENSOR_FILES`.
        files: The content of those that the config lists.
    """

    def __init__(self, path):
        run = Run(path)
        self.path, self.config = path, json.loads(run.config.to_json())
        self.files = {name: run.file(name) for name in run.config.files}
        self.tensors, self.notes = {}, {}
        for name in TENSOR_FILES:
            file = path / f"{name}.safetensors"
            self.tensors[name], self.notes[name] = read_tensors(file, run.config)
        if (file := path / "familiarity.safetensors").exists():
            self.tensors[file.stem], self.notes[file.stem] = read_tensors(file, run.config)

    def save(self):
        config = self.config
        for name, content in self.files.items():
            if content != (self.path / name).read_bytes():
                (self.path / name).write_bytes(content)
                config["files"][name] = hashlib.sha256(content).hexdigest()
        free = ("format", "format_version", "source", "checksum")
        covered = json.dumps({k: config[k] for k in config if k not in free}, sort_keys=True)
        self.checksum = config["checksum"] = hashlib.sha256(covered.encode()).hexdigest()
        (self.path / "config.json").write_text(json.dumps(config))
        for name, tensors in self.tensors.items():
            write_tensors(self.path / f"{name}.safetensors", tensors, self, self.notes[name])
        return self.path


@pytest.fixture(scope="session")
def forge():
    return Forgery


@pytest.fixture(scope="session")
def contents():
    """All that a folder holds, but for the writer's own hidden files."""
    return lambda folder: {
        path.name: path.read_bytes() for path in folder.iterdir() if path.name[0] != "."
    }


@pytest.fixture(scope="session")
def few_tags(tmp_path_factory, write_csv, reviews):
    """40 texts with one or two labels each."""
    return write_csv(tmp_path_factory.mktemp("data") / "tags.csv", reviews(40, several=True))


@pytest.fixture(scope="session")
def brief(tiny_text):
    """Options for two epochs of two steps on `few_tags`."""
    return {**tiny_text, "epochs": 2, "augment": "dropout=0.1", "progress": False}


@pytest.fixture(scope="session")
def unfinished_run(tmp_path_factory, few_tags, brief, train_until):
    """Stopped inside its second epoch. Not to be changed."""
    out = tmp_path_factory.mktemp("runs") / "tags"
    train_until(3, True, few_tags, out=out, **brief)
    return out


@pytest.fixture(scope="session")
def backbone_run(tmp_path_factory, few_tags, bert):
    """On a frozen encoder. Not to be changed."""
    out = tmp_path_factory.mktemp("runs") / "bert"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHCAPS_BACKEND", "reference")
        torchcaps.train(few_tags, out=out, backbone=bert, epochs=1, device="cpu")
    return out
