import shutil

import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError

pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore:The model predicts"),
]
TEXTS = ["very salty", "so rude today"]


def test_a_copy_is_a_whole_run(finished_run, bars_folder, tmp_path):
    classifier = torchcaps.load(finished_run)
    assert classifier.save(tmp_path / "copy") == tmp_path / "copy"
    for file in (*finished_run.glob("*.safetensors"), finished_run / "history.csv"):
        assert (tmp_path / "copy" / file.name).read_bytes() == file.read_bytes(), file.name
    assert torchcaps.load(tmp_path / "copy").evaluate() == classifier.evaluate()
    with pytest.raises(TorchcapsError, match=r"Replace it with overwrite=True, or .* path="):
        classifier.save(tmp_path / "copy")
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(TorchcapsError, match="which no torchcaps run wrote"):
        classifier.save(tmp_path, overwrite=True)


@pytest.mark.parametrize("target", ["run", "other"])
def test_changed_weights_and_thresholds_are_saved(target, tiny_text, tmp_path):
    data = (TEXTS * 10, [["food"], ["staff", "food"]] * 10)
    classifier = torchcaps.train(data, out=tmp_path / "run", **tiny_text | {"epochs": 1})
    classifier.thresholds["food"] = 1
    with torch.no_grad():
        classifier.model.embedding.weight.mul_(2)
    loaded = torchcaps.load(classifier.save(tmp_path / target, overwrite=True))
    assert loaded.thresholds == classifier.thresholds
    assert loaded.probabilities(TEXTS).equal(classifier.probabilities(TEXTS))


@pytest.mark.parametrize(
    "options", [{}, {"backbone": "bert"}, {"backbone": "bert", "finetune": True}]
)
def test_it_needs_no_folder_of_its_own(options, reviews_csv, tiny_text, request, tmp_path):
    options = {**options, "backbone": request.getfixturevalue("bert")} if options else tiny_text
    classifier = torchcaps.train(reviews_csv, out=tmp_path / "gone", **options | {"epochs": 1})
    shutil.rmtree(tmp_path / "gone")
    loaded = torchcaps.load(classifier.save(tmp_path / "saved"))
    assert loaded.probabilities(TEXTS).equal(classifier.probabilities(TEXTS))
    with pytest.raises(TorchcapsError, match="saved without its split"):
        loaded.evaluate()
