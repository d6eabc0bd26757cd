import json
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.spatial.distance import mahalanobis

import torchcaps
from torchcaps import TorchcapsError
from torchcaps.cli import main
from torchcaps.data import Item
from torchcaps.inference import strangeness
from torchcaps.inference.predictions import as_cells, as_object
from torchcaps.runs.tensors import read_tensors, write_tensors

FILE = "familiarity.safetensors"
QUICK = {"epochs": 1, "progress": False, "val_fraction": 0.3, "test_fraction": 0}
pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]


def test_the_distance_is_mahalanobiss():
    rows = np.random.default_rng(0).normal(size=(300, 3)) @ [[1, 1, 0], [0, 2, 1], [0, 0, 3]]
    gaussian = strangeness.fit_gaussian(torch.tensor(rows).float())
    inverse = np.linalg.inv(np.cov(rows.T, bias=True))
    expected = [mahalanobis(row, rows.mean(0), inverse) ** 2 for row in rows[:5]]
    found = strangeness.distances(gaussian, torch.tensor(rows[:5]).float()).expm1()[:, 0]
    np.testing.assert_allclose(found, expected, rtol=0.02)


def test_few_examples_cannot_be_drawn_from_the_directions():
    rows = torch.randn(25, 400, generator=torch.Generator().manual_seed(0))
    directions = strangeness.fit_gaussian(rows)["directions"]
    torch.testing.assert_close(directions.T @ directions, torch.eye(2), atol=1e-5, rtol=0)


def test_unknown_shares():
    known = strangeness.known_ngrams(["so salty"])
    shares = strangeness.unknown_shares(known, ["So salty", "salty so", ""])
    # Two words and three pairs, and one more of each that is always new.
    assert shares[:, 0].tolist() == pytest.approx([1 / 6, 4 / 6, 1])
    assert shares[0, 1] == shares[1, 1] < 0.1


def test_images(finished_run, bars):
    classifier, (images, _) = torchcaps.load(finished_run), bars((40, 40, 40), seed=11)
    noise = np.random.default_rng(0).integers(0, 256, images[:5].shape, np.uint8)
    familiarity = classifier.familiarity(images)
    assert 0.25 < familiarity.mean() < 0.75
    assert classifier.familiarity(images[:1])[0] == familiarity[0]
    assert not classifier.familiarity(noise).any()
    assert classifier.predict(noise, min_familiarity=0.01) == [None] * 5
    answers = classifier.predict(images, min_familiarity=0.5)
    assert [answer is not None for answer in answers] == (familiarity >= 0.5).tolist()
    assert classifier.familiarity([]).shape == (0,)


def test_texts_on_the_command_line(text_run, reviews):
    classifier, texts = torchcaps.load(text_run), [text for text, _ in reviews(40, seed=3)]
    usual = texts[classifier.familiarity(texts).argmax()]
    words = ["predict", str(text_run), "--text", usual, "--text", "how old is the universe"]
    words += ["--min-familiarity", "0.05"]
    known, strange = map(
        json.loads, CliRunner().invoke(main, [*words, "--json"]).stdout.splitlines()
    )
    assert (known["label"], strange["label"]) == (classifier.predict(usual)[0], None)
    assert (known["familiarity"] > 0.5, strange["familiarity"]) == (True, 0)
    assert "universe\t(unsure)" in CliRunner().invoke(main, words).stdout
    assert b"salty" not in (text_run / FILE).read_bytes()


@pytest.mark.parametrize(
    ("kind", "shape"), [("features", (5,)), ("signal", (2, 32)), ("volume", (1, 8, 8, 8))]
)
def test_numbers_of_every_kind(kind, shape, tmp_path):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(70, *shape)).astype(np.float32)
    options = {} if kind == "features" else {"model": "cnn", "set": {"width": 0.25}}
    data = (inputs[:60], rng.normal(size=60))
    regressor = torchcaps.train(data, out=tmp_path, kind=kind, **QUICK, **options)
    strange = np.zeros((1, *shape), np.float32)
    strange.reshape(-1)[: strange.size // 2] = 30
    assert regressor.familiarity(inputs[60:]).mean() > 0.2
    assert regressor.predict(strange, min_familiarity=0.01) == [None]
    (answer,) = regressor.predict_files([Item("x", strange[0])], min_familiarity=0.01)
    assert as_object(answer) == {"input": "x", "value": None, "familiarity": 0}
    assert as_cells(answer) == ["(unsure)"]


def test_a_backbone_judges_by_its_features(vit, bars, tmp_path):
    classifier = torchcaps.train(bars((30, 30)), out=tmp_path, backbone=vit, **QUICK)
    images, _ = bars((10, 10), seed=4)
    assert classifier.familiarity(images).mean() > 0.25
    assert not classifier.familiarity(255 - images).any()


def test_a_run_without_it_says_so_and_can_gain_it(run_copy, bars_folder, bars, tmp_path_factory):
    images, stored = bars((2, 2))[0], (run_copy / FILE).read_bytes()
    (run_copy / FILE).unlink()
    classifier = torchcaps.load(run_copy)
    assert next(classifier.predict_files([Item("x", images[0])])).familiarity is None
    for ask in (classifier.familiarity, lambda x: classifier.predict(x, min_familiarity=0.1)):
        with pytest.raises(TorchcapsError, match="stored without familiarity"):
            ask(images)
    resumed = torchcaps.train(bars_folder, out=run_copy, resume=True)
    assert len((run_copy / FILE).read_bytes()) == pytest.approx(len(stored), abs=16)
    shutil.rmtree(run_copy)
    saved = torchcaps.load(resumed.save(tmp_path_factory.mktemp("saved")))
    assert saved.familiarity(images).equal(resumed.familiarity(images))


def test_mistakes(run_copy, bars):
    classifier = torchcaps.load(run_copy)
    with pytest.raises(TorchcapsError, match="min_familiarity= must be a number from 0 to 1"):
        classifier.predict(bars((1, 1))[0], min_familiarity=5)
    tensors, _ = read_tensors(run_copy / FILE, classifier.run.config)
    write_tensors(run_copy / FILE, tensors | {"held": torch.empty(0, 1)}, classifier.run.config, {})
    with pytest.raises(TorchcapsError, match=r"familiarity\.safetensors is damaged"):
        torchcaps.load(run_copy)


def test_masks_are_refused(request):
    segmenter = torchcaps.load(request.config.rootpath / "tests/runs/format_v1/unet")
    with pytest.raises(TorchcapsError, match="not masks"):
        segmenter.familiarity(np.zeros((1, 16, 16)))
