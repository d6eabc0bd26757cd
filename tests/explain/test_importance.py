import copy
import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import gaussian_filter

from torchcaps import Model, Output, TorchcapsError, explain

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
CUES = {"food": "salty", "price": "costly", "staff": "rude"}


class Corner(Model):
    """Looks at the red of the top right quarter alone, and has no gradient."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, images):
        red = images[:, 0, :8, 12:].mean((1, 2)).detach()
        return Output(torch.stack([red, 1 - red], 1))


def falls(found):
    return np.mean(
        [(x.probability - x.without_top, x.probability - x.without_random) for x in found], 0
    )


def test_it_finds_the_region_that_a_model_reads_at_the_photos_own_size(mff, tmp_path):
    classifier = copy.copy(mff)
    classifier.model = Corner()
    Image.new("RGB", (400, 300), (250, 0, 0)).save(photo := tmp_path / "photo.png")
    given = explain.examples(classifier, photo)
    (found,), (other,) = explain.importance(given), explain.importance(given, "1")
    assert (found.label, found.values.shape) == ("0", (300, 400))
    assert (found.values > np.quantile(found.values, 0.75))[:150, 200:].mean() > 0.8
    assert np.corrcoef(other.values.ravel(), found.values.ravel())[0, 1] < -0.8
    with pytest.raises(TorchcapsError, match="no label '7'"):
        explain.importance(given, "7")


class Cross(Model):
    """Looks for a white cross."""

    def __init__(self):
        super().__init__()
        self.shape = torch.nn.Parameter(
            torch.tensor([[-1.25, 1, -1.25], [1, 1, 1], [-1.25, 1, -1.25]])
        )

    def forward(self, images):
        found = torch.nn.functional.conv2d(images, self.shape[None, None]).amax((1, 2, 3))
        return Output(torch.stack([found, 3 - found], 1).softmax(1))


@pytest.mark.parametrize("background", [None, 0.0, 1.0])
def test_a_map_follows_the_evidence_and_not_the_brightness(capsnet, background):
    classifier = copy.copy(capsnet)
    classifier.model, classifier.labels = Cross(), ["cross", "none"]
    size = {"height": 40, "width": 40, "background": background}
    classifier.preprocessing = replace(capsnet.preprocessing, **size)
    distance = np.hypot(*np.mgrid[-20:20, -20:20])
    image = np.where(distance < 19, 0.3, background or 0) + 0.7 * np.exp(-((distance / 5) ** 4))
    image[9:12, 27] = image[10, 26:29] = 1
    given = explain.examples(classifier, (255 * image).astype(np.uint8))
    values = explain.importance(given, "cross")[0].values
    assert np.unravel_index(values.argmax(), values.shape) == pytest.approx((10, 27), abs=2)
    assert np.abs(values[distance < 4]).mean() < values[9:12, 26:29].mean() / 4


@pytest.mark.parametrize("drawn", [True, False])
def test_the_check_is_what_a_user_would_measure(capsnet, drawn):
    image, background = explain.held_out(capsnet)[0].raw[0][0], capsnet.preprocessing.background
    ink = np.abs(image / 255 - background) > 0.1
    plain = round(255 * background)
    image = np.where(ink, image, plain).astype(np.uint8) if drawn else image
    (found,) = explain.importance(explain.examples(capsnet, image))
    top = ink & (found.values >= np.sort(found.values[ink])[-round(ink.sum() / 4)])
    fill = plain if drawn else gaussian_filter(image / 1, len(image) / 8, mode="nearest").round()
    hidden = np.where(top, fill, image).astype(np.uint8)
    measured = capsnet.probabilities([image, hidden])[:, capsnet.labels.index(found.label)]
    assert measured.tolist() == pytest.approx([found.probability, found.without_top], abs=2e-3)


def test_maps_depend_on_the_weights_and_on_nothing_else(capsnet):
    test = explain.held_out(capsnet)[:2]
    trained = explain.importance(test)[1].values
    np.testing.assert_array_equal(explain.importance(test[1])[0].values, trained)
    other = copy.copy(capsnet)
    other.model = copy.deepcopy(capsnet.model)
    generator = torch.Generator().manual_seed(0)
    for weight in other.model.parameters():
        weight.data = weight.data.std() * torch.randn(weight.shape, generator=generator)
    random = explain.importance(replace(test[1], classifier=other))[0].values
    assert np.abs(random - trained).sum() > 0.5 * np.abs(trained).sum()


def test_the_word_that_gives_a_label_away_leads(text_capsules, awkward):
    texts = [f"It was so  {cue} there today" for cue in CUES.values()]
    found = explain.importance(explain.examples(text_capsules, texts))
    assert [one.label for one in found] == [awkward[label] for label in CUES]
    assert [(len(one.values), one.values.argmax()) for one in found] == [(6, 3)] * 3
    top, random = falls(found)
    assert top > max(2 * random, 0.1)


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_empty_long_and_truncated_texts(text_capsules, awkward):
    limit = text_capsules.preprocessing.max_length
    texts = ["", "the " * 150 + "rude" + " the" * 150, "the " * limit + "salty"]
    given = explain.examples(text_capsules, texts)
    empty, long, cut = explain.importance(given, awkward["staff"])
    assert [len(one.values) for one in (empty, long, cut)] == [0, 301, limit]
    assert long.values[150] == long.values.max() > 0
    assert np.ptp(cut.values) < 0.05  # The word beyond the limit never moves up.
    with pytest.raises(TorchcapsError, match="no tokens"):
        empty.plot()


@pytest.mark.parametrize("model", ["cnn", "capsnet"])
def test_the_samples_of_a_signal_in_a_row_or_folded(model, fit, tiny, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    signals = rng.normal(size=(120, 2, 120)).astype(np.float32)
    signals[:, :, 30:45] += 6 * labels[:, None, None] - 3
    small = tiny["set"] if model == "capsnet" else {"channels": [4, 4, 4], "blocks": [1, 1, 1]}
    classifier = fit((signals, labels), model=model, set=small, epochs=8, lr=0.01, batch_size=16)
    found = explain.importance(explain.examples(classifier, signals[:6]))
    assert found[0].values.shape == (120,) and found[0].plot().axes
    assert 30 <= np.mean([one.values for one in found], 0).argmax() < 45
    page = explain.write_page(classifier, data=(signals, labels), out=tmp_path / "a.html")
    assert "samples speak for a label" in page.path.read_text("utf-8")


def test_pretrained_encoders(fit, reviews_csv, bert, bars_folder, vit):
    classifier = fit(reviews_csv, backbone=str(bert))
    (found,) = explain.importance(explain.examples(classifier, "Very rudes!"))
    assert (found.values != 0).tolist() == [False, True, True, True, True, False]
    (found,) = explain.importance(explain.held_out(fit(bars_folder, backbone=str(vit)))[0])
    assert found.values.shape == (20, 20) and found.values.any()


def test_every_plot_draws_on_given_axes_and_saves_as_pdf(mff, text_capsules, sounds):
    images, texts = explain.held_out(mff, split="all")[:2], explain.held_out(text_capsules)
    single = [*explain.importance(images[0]), *explain.importance(texts[0])]
    single += [explain.confusion(texts), explain.coverage(texts), *explain.connections(texts[0])]
    single += [explain.dimension_sweep(images, dimensions=0), explain.branch_weights(images)]
    single += [explain.roc(texts), explain.precision_recall(texts)]
    single += explain.importance(explain.held_out(sounds)[0])
    several = [explain.history(mff), explain.per_class(texts), explain.reconstructions(images)]
    several += [explain.votes(images)["classes"], explain.strongest_phrases(texts[:3])]
    for data in single + several:
        left, right = (figure := Figure()).subplots(1, 2)
        assert data.plot(ax=right) is figure and not left.has_data()
        drawn = [axes for axes in figure.axes if axes.has_data()]
        assert drawn and min(axes.get_position().x0 for axes in drawn) > 0.5
        assert right.has_data() == any(data is one for one in single)
        figure.savefig(content := io.BytesIO(), format="pdf")
        assert content.getvalue().startswith(b"%PDF")
    with pytest.raises(TorchcapsError, match="one matplotlib Axes"):
        single[0].plot(ax=Figure())


def test_pyplot_shows_a_plot_and_a_notebook_shows_it_once():
    script = """
import sys
from torchcaps.report import canvas, plots
plots.bars({"a": [("b", 1)]})
assert "matplotlib.pyplot" not in sys.modules
import matplotlib.pyplot as plt
plt.switch_backend("agg")
with canvas.canvas(1, 1):  # As for a page.
    assert not plt.get_fignums()
figure = plots.bars({"a": [("b", 1)]})
assert plt.get_fignums() and plt.gcf() is figure
figure._repr_mimebundle_()
assert not plt.get_fignums() and figure._repr_png_()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
