"""The examples give the classifier's own answers, from the exported file alone."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from torchcaps.kinds.image.preprocessing import ImagePreprocessing
from torchcaps.kinds.signal.preprocessing import SignalPreprocessing
from torchcaps.kinds.text.preprocessing import NgramPreprocessing, TextPreprocessing
from torchcaps.kinds.text.vocabulary import RESERVED, Vocabulary

EXAMPLES = Path(__file__).parents[2] / "examples"
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules.update(torch=None, torchcaps=None, transformers=None); "
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)
TEXTS = [
    "It was very SALTY, isn’t it?",
    "",
    "服务员很好，服务好吃！ＳＯ rude",
    "服" * 26,
    "น้ำแข็งน้ำ well-made half-made U.S. cafe\u0301 1,000.5",
    "cost\u00adly\tso\u200brude [SEP] [CLS] 👩‍👩‍👧 İ",
    "so costly " * 40,
]
pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]


def check_answers(script, classifier, file, inputs):
    command = [sys.executable, "-c", WITHOUT_TORCH, EXAMPLES / script, file, *inputs]
    answers = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    key = "label" if classifier.thresholds is None else "labels"
    assert [answer[key] for answer in answers] == classifier.predict(inputs)
    for output in ("scores", "probabilities"):
        found = [[answer[output][label] for label in classifier.labels] for answer in answers]
        np.testing.assert_allclose(found, getattr(classifier, output)(inputs), rtol=0, atol=1e-4)


def rules_of(preprocessing):
    return json.loads(json.dumps(preprocessing.export_metadata()["preprocessing"]))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)

    def noise(width, height):
        return Image.fromarray(rng.integers(0, 256, (9, 7, 4), np.uint8)).resize((width, height))

    for mode in ("RGBA", "RGB", "LA", "L", "P", "1"):
        noise(45, 17).convert(mode).save(folder / f"{mode}.png")
    noise(600, 200).save(folder / "large.png")
    noise(9, 11).convert("CMYK").save(folder / "small.jpg")
    for turn in (3, 5, 6):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = turn
        noise(300, 40).convert("RGB").save(folder / f"turned{turn}.jpg", exif=exif)
    for shade in (0, 255):
        drawing = Image.new("LA", (30, 20), shade)
        drawing.putalpha(noise(30, 20).getchannel(0))
        drawing.save(folder / f"drawing{shade}.png")
    Image.fromarray(rng.integers(0, 4096, (270, 30), np.uint16)).save(folder / "deep.png")
    Image.fromarray(rng.random((25, 30), np.float32)).save(folder / "float.tif")
    return sorted(folder.iterdir())


@pytest.mark.parametrize("name", ["capsnet", "capsule-head-image"])
def test_images(exported, pictures, name):
    check_answers("onnx_image.py", *exported(name), pictures)


@pytest.mark.parametrize("name", ["text-cnn", "bilstm", "capsule-head"])
def test_texts(exported, name):
    check_answers("onnx_text.py", *exported(name), TEXTS)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"channels": 1, "background": 0.0, "bits": 12},
        {"height": 260, "value_range": (0, 16), "background": 0.9},
        {"value_range": (-100, 3000)},
    ],
)
def test_pixels_are_the_librarys(pictures, settings):
    example = runpy.run_path(str(EXAMPLES / "onnx_image.py"))
    preprocessing = replace(ImagePreprocessing(channels=3, height=20, width=32), **settings)
    for path in pictures:
        found = example["prepare"](example["read"](path), rules_of(preprocessing))
        expected = preprocessing.encode(path)
        np.testing.assert_allclose(found, expected, atol=2e-5, err_msg=path.name, strict=True)


def test_tokens_are_the_librarys():
    rng = np.random.default_rng(0)
    letters = [*"服务员好ーน้ำแabn't-.,/1 Ａß’İ\u0301\u200b\u200d\u00ad\ufe0f\t\x00\ud800½👩"]
    texts = [*TEXTS, *("".join(rng.choice(letters, 20)) for _ in range(500))]
    words = ["服" * 25, "服服", "服务", "服务员好", "员好", "น้", "น้ำ", "a-b", "n't", "'t", "ss"]
    vocabulary = Vocabulary((*RESERVED, *words, *letters))
    preprocessing = TextPreprocessing(vocabulary, max_length=15)
    example = runpy.run_path(str(EXAMPLES / "onnx_text.py"))
    encode = example["Words"](rules_of(preprocessing), vocabulary.words)
    for text in texts:
        assert encode(text) == preprocessing.encode(text).ids, text

    names = NgramPreprocessing(vocabulary, 15).ngrams.commonest(texts[::2], classes=2)
    preprocessing = NgramPreprocessing(vocabulary, 15, names)
    encode = example["WordsAndNgrams"](rules_of(preprocessing), vocabulary.words, names)
    for text in [*texts, "ab" * 99]:
        assert encode(text) == preprocessing.encode(text).ids, text


@pytest.mark.parametrize("length", [7, 40])
def test_signals_fold_as_the_docs_say(length):
    moments = {"mean": [[1.0], [2.0]], "scale": [[3.0], [4.0]]}
    preprocessing = SignalPreprocessing(channels=2, length=length, side=4, **moments)
    rules, signal = rules_of(preprocessing), np.random.default_rng(0).normal(size=(2, length))
    side, depth = rules["side"], -(-length // rules["side"] ** 2)
    line = ((signal - rules["mean"]) / rules["scale"]).repeat(max(1, side**2 // length), axis=1)
    line = np.pad(line, [(0, 0), (0, side**2 * depth - line.shape[1])])
    square = np.moveaxis(line.reshape(2, side, side, depth), 3, 1).reshape(-1, side, side)
    np.testing.assert_allclose(square, preprocessing.encode(signal), atol=1e-6)
