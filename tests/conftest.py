"""Small data sets and a tiny trained run, shared by the tests."""

import csv
import gzip
import json
import os
import shutil
import signal
import struct
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

SHARED = Path(__file__).parents[2] / "shared"
TINY = {"conv_channels": 8, "primary_types": 2, "decoder_widths": [16]}
CUES = {"food": "salty", "price": "costly", "staff": "rude"}
FILLER = ["the", "was", "very", "we", "it", "there", "and", "so", "today", "a", "bit", "quite"]
WORDS = "the was very we it there and so today a bit quite salty costly rude ##s !"
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
STAGES = {"hidden_sizes": [8, 8, 8, 32], "depths": [1, 1, 1, 1]}
_IDX_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on each test's name, and packed bytes hold the time of packing."""
    return argname if isinstance(val, bytes) else None


def _write_idx(path, array):
    header = bytes([0, 0, _IDX_CODES[array.dtype.name], array.ndim])
    content = header + struct.pack(f">{array.ndim}I", *array.shape)
    content += array.astype(array.dtype.newbyteorder(">")).tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def _bars(counts, seed=0):
    """Noisy 20x20 images in which the height of a bright bar tells the class."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts)).astype(np.uint8)
    images = rng.integers(0, 20, (len(labels), 20, 20), dtype=np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[3 + 5 * label : 6 + 5 * label, 3:17] += 200
    return images, labels


def _write_bars(folder, train=(40, 40, 40), test=(34, 34, 33), seed=0):
    for offset, (split, counts) in enumerate({"train": train, "t10k": test}.items()):
        if counts:
            images, labels = _bars(counts, 2 * seed + offset)
            _write_idx(folder / f"{split}-images-idx3-ubyte.gz", images)
            _write_idx(folder / f"{split}-labels-idx1-ubyte.gz", labels)
    return folder


def _reviews(count, seed=0, several=False):
    """(text, labels) rows of filler words, in which one word gives away each label."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        labels = sorted(rng.choice(list(CUES), rng.integers(1, 3) if several else 1, replace=False))
        words = [*rng.choice(FILLER, rng.integers(4, 9)), *(CUES[label] for label in labels)]
        rows.append((" ".join(rng.permutation(words)), "|".join(labels)))
    return rows


def _write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def _write_vectors(path, words, dim=8):
    """A GloVe file of random vectors."""
    values = np.random.default_rng(0).normal(size=(len(words), dim)).round(3)
    lines = (f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, values, strict=True))
    path.write_text("".join(lines), encoding="utf-8")
    return path


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """The checksums of the tests' files stay out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    """Pyplot keeps each figure, and warns whichever test opens the twenty-first."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def reviews():
    return _reviews


@pytest.fixture(scope="session")
def write_csv():
    return _write_csv


@pytest.fixture(scope="session")
def write_vectors():
    return _write_vectors


@pytest.fixture(scope="session")
def reviews_csv(tmp_path_factory):
    """200 texts of the classes food, price and staff. Not to be changed."""
    return _write_csv(tmp_path_factory.mktemp("data") / "reviews.csv", _reviews(200))


@pytest.fixture(scope="session")
def tiny_text():
    """Options of `train` for a model that learns the reviews in a fraction of a second."""
    options = {"model": "text-cnn", "set": {"embedding_dim": 8, "filters": 8}, "device": "cpu"}
    return {**options, "epochs": 10, "batch_size": 16, "lr": 0.03, "augment": "none"}


@pytest.fixture(scope="session")
def text_run(tmp_path_factory, reviews_csv, tiny_text):
    """Trained on `reviews_csv`, with texts cut to 40 tokens. Not to be changed."""
    import torchcaps

    out = tmp_path_factory.mktemp("runs") / "reviews"
    torchcaps.train(reviews_csv, out=out, max_length=40, **tiny_text)
    return out


@pytest.fixture(scope="session")
def write_idx():
    return _write_idx


@pytest.fixture(scope="session")
def bars():
    return _bars


@pytest.fixture(scope="session")
def write_bars():
    return _write_bars


@pytest.fixture(scope="session")
def bars_folder(tmp_path_factory):
    """Three classes; 120 training and 101 test images. Not to be changed."""
    return _write_bars(tmp_path_factory.mktemp("data") / "bars")


@pytest.fixture(scope="session")
def tiny():
    """Options of `train` for a model that learns the bars in a fraction of a second."""
    options = {"model": "capsnet", "set": TINY, "device": "cpu"}
    return {**options, "batch_size": 16, "lr": 0.01, "augment": "none"}


@pytest.fixture
def reference_backend(monkeypatch):
    """Spares a test that is not about kernels the wait for their compilation."""
    monkeypatch.setenv("TORCHCAPS_BACKEND", "reference")


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, bars_folder, tiny):
    """Not to be changed: see `run_copy`."""
    import torchcaps

    out = tmp_path_factory.mktemp("runs") / "bars"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHCAPS_BACKEND", "reference")
        torchcaps.train(bars_folder, out=out, epochs=6, **tiny)
    return out


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "copy")


class _Killed(BaseException):
    pass


@pytest.fixture(scope="session")
def train_until():
    """`train`, which dies before a given step, having saved just then or not."""
    import torchcaps
    from torchcaps.training.loop import Trainer

    def train(step, saved, data, **options):
        take_step = Trainer._step

        def mortal(self, *batch):
            if self.state.step == step:
                if saved:
                    self._save()
                raise _Killed
            take_step(self, *batch)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(_Killed):
            patch.setattr(Trainer, "_step", mortal)
            torchcaps.train(data, **options)

    return train


@pytest.fixture(scope="session")
def effort():
    """TORCHCAPS_TEST_EFFORT=50 makes the fuzzers try fifty times as many inputs."""
    return int(os.environ.get("TORCHCAPS_TEST_EFFORT", "1"))


@pytest.fixture(scope="session")
def fuzz(effort):
    """The settings of a seeded Hypothesis test with so many examples."""
    from hypothesis import HealthCheck, settings

    fixed = {"derandomize": True, "deadline": None, "database": None}
    return lambda examples: settings(
        max_examples=examples * effort, suppress_health_check=list(HealthCheck), **fixed
    )


@pytest.fixture(scope="session")
def in_child(tmp_path_factory, effort):
    """Runs a function in a fork that has 1 GiB more to allocate, and a minute of processor time.

    So a bomb that goes off fails one test. With `killed`, the function must end by SIGKILL.
    """
    if sys.platform != "linux":
        pytest.skip("needs Linux's fork and limits")
    import resource

    import psutil

    report = tmp_path_factory.mktemp("child") / "traceback"

    def run(function, *, killed=False):
        report.write_text("")
        if (child := os.fork()) == 0:
            try:
                torch.set_num_threads(1)  # The parent's pool of threads is not inherited.
                memory = psutil.Process().memory_info().vms + 2**30
                resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
                resource.setrlimit(resource.RLIMIT_CPU, (60 * effort, 60 * effort + 1))
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(600 * effort)  # For one that waits on a pipe.
                function()
                os._exit(0)
            except BaseException:
                report.write_text(traceback.format_exc(), errors="backslashreplace")
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != (-signal.SIGKILL if killed else 0):
            pytest.fail(f"The child ended with {status}.\n{report.read_text()}", pytrace=False)

    return run


@pytest.fixture(scope="session")
def shared_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return SHARED / "data"


class _Kernels(TorchDispatchMode):
    """Within it, `names` gathers those of our operators that run."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "torchcaps":
            self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


@pytest.fixture(scope="session")
def watch_kernels():
    return _Kernels


@pytest.fixture(scope="session")
def agree():
    """Checks output and all gradients of `fast` against `exact` in float64.

    It fails unless `fast` runs a kernel forward and backward, and `exact` runs none.
    """

    def check(fast, exact, tensors, tolerance):
        results, ran = [], []
        for function, dtype in ((fast, torch.float32), (exact, torch.float64)):
            inputs = [None if t is None else t.detach().to(dtype).requires_grad_() for t in tensors]
            with _Kernels() as kernels:
                out = function(*inputs)
                upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
                wanted = [tensor for tensor in inputs if tensor is not None]
                results.append([out, *torch.autograd.grad(out, wanted, upstream.to(dtype))])
            ran.append(kernels.names)
        assert any(f"{name}_backward" in ran[0] for name in ran[0]), "the kernel did not run"
        assert not ran[1], "the reference ran a kernel"
        for found, expected in zip(*results, strict=True):
            assert found.shape == expected.shape
            assert (found - expected).norm() <= tolerance * expected.norm() + 1e-6

    return check


def _save_encoder(folder, architecture):
    """A tiny encoder with random weights, saved as the hub would hold it."""
    transformers = pytest.importorskip("transformers")
    from torchcaps.models.pretrained.architectures import kind_of

    folder.mkdir(parents=True, exist_ok=True)
    if kind_of({"model_type": architecture}) == "text":
        # As in RoBERTa, id 0 is a real token.
        tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS.split()]
        ids = {token: number for number, token in enumerate(tokens)}
        transformers.BertTokenizer(vocab=ids).save_pretrained(folder)
        settings = {"vocab_size": len(ids), "max_position_embeddings": 24, "pad_token_id": 1}
        settings |= SIZES | {
            "hidden_dim" if architecture == "distilbert" else "intermediate_size": 8
        }
        if architecture == "modernbert":  # Before 5.18 it needs a layer of each of its two types.
            settings["num_hidden_layers"] = 2
    else:
        processor = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.4, 0.3], "size": 32}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
        staged = architecture.startswith(("conv", "re"))
        settings = STAGES if staged else {**SIZES, "image_size": 32, "patch_size": 8}
        if architecture == "vit":  # Large enough for its features to tell positions apart.
            settings["initializer_range"] = 0.5
    config = transformers.AutoConfig.for_model(architecture, **settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = transformers.AutoModel.from_config(config).eval()
    network.save_pretrained(folder)
    return network


@pytest.fixture(scope="session")
def save_encoder():
    return _save_encoder


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """Not to be changed."""
    folder = tmp_path_factory.mktemp("bert")
    _save_encoder(folder, "bert")
    return folder


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """Not to be changed."""
    folder = tmp_path_factory.mktemp("vit")
    _save_encoder(folder, "vit")
    return folder


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers is forgotten after it."""
    from torchcaps.models import registry

    monkeypatch.setattr(registry, "_MODELS", dict(registry._MODELS))
