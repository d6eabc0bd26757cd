"""The pages in headless Chromium."""

import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from PIL import Image

import torchcaps
from torchcaps import explain
from torchcaps.cli import main

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
CUT_OFF = """[...document.querySelectorAll("nav, .scroll")]
    .filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("needs chromium on PATH")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def show(browser, tmp_path, request):
    """Opens a run's page, and at the end checks what every page must satisfy.

    If SCREENSHOTS names a folder, it gets a picture of each page at both widths.
    """
    page, path = browser.new_page(), tmp_path / "page.html"
    said, requested = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: said.append(message))
    page.on("request", lambda sent: requested.append(sent.url))

    def open_page(classifier, *inputs, write=explain.write_page, **options):
        write(classifier, *inputs, out=path, **options)
        page.goto(path.as_uri())
        return page

    yield open_page
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        if folder := os.environ.get("SCREENSHOTS"):
            name = f"{request.node.name}-{size['width']}.png"
            page.screenshot(path=Path(folder, name), full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        assert not page.evaluate(CUT_OFF)
    assert path.stat().st_size < 10_000_000
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.locator("script").count() == 1
    assert not said
    assert [url for url in requested if not url.startswith("data:")] == [path.as_uri()]
    page.close()


def pixels(element, side=None):
    picture = Image.open(io.BytesIO(element.screenshot())).convert("L")
    picture = picture.resize((side, side), Image.Resampling.NEAREST) if side else picture
    return np.asarray(picture, dtype=float)


def test_a_slider_shows_the_decoders_drawing(show, capsnet, bars, tmp_path):
    files = [tmp_path / "<img src=x onerror=alert(1)>.png", tmp_path / "{{x}}.png"]
    for file, counts in zip(files, [(1,), (0, 0, 1)], strict=True):
        Image.fromarray(bars(counts)[0][0]).save(file)
    page = show(capsnet, files)
    for file, name in zip(files, page.locator("#examples .origin").all_inner_texts(), strict=True):
        assert name.endswith(file.name)

    page.locator("#dimensions > details").evaluate("one => one.open = true")
    page.locator("#dimensions .thumbs button").nth(1).click()
    sweep = explain.dimension_sweep(explain.examples(capsnet, files[1]))
    (dimension,) = sweep.strongest(1)
    tile = page.locator("#dimensions .panel:visible label").nth(dimension)
    before = pixels(tile.locator(".sheet"), 20)
    tile.locator("input").press("End")
    after = pixels(tile.locator(".sheet"), 20)
    assert tile.locator("output").inner_text() == "+0.25"
    assert np.abs(after - before).mean() > 1
    for shown, step in ((before, 5), (after, 10)):
        errors = np.abs(255 * sweep.images[:, :, 0] - shown)[..., 1:-1, 1:-1].mean((2, 3))
        assert errors[dimension, step] < min(0.6, errors[dimension, 15 - step])
    page.locator("#dimensions .panel:visible .reset").click()
    assert tile.locator("output").inner_text() == "0"
    assert np.abs(pixels(tile.locator(".sheet"), 20) - before).mean() < 0.3


def test_a_label_shades_its_words_and_all_text_stays_plain(show, text_capsules, awkward, selective):
    text = "</p><script>alert(2)</script> {{x}} $a_b$ ½ 很好吃 we it there and so very salty"
    page = show(text_capsules, texts=[text, "", "x" * 5000])
    card = page.locator("#examples .card").first
    assert card.locator(".text").inner_text() == text
    routed = page.locator("#phrases .texts .card").first
    assert set(routed.locator("button bdi").all_inner_texts()) == set(awkward.values())
    assert set(page.locator("#phrases .card h3").all_inner_texts()) == set(awkward.values())
    assert "{{y}}&<i>.csv" in page.locator("header").inner_text()

    (found,) = explain.connections(explain.examples(text_capsules, text))
    for parent, label in enumerate([*text_capsules.labels, "orphan"]):
        routed.locator("button", has_text=label).click()
        routed.locator(".text span").last.click()
        strength = routed.locator("output").inner_text().removeprefix("salty: ").removesuffix("%")
        assert float(strength) == pytest.approx(100 * found.token_strengths[-1, parent], abs=0.06)

    pictures = set()
    for button in card.locator("button").all():
        label = button.locator("bdi").inner_text()
        (expected,) = explain.importance(explain.examples(text_capsules, text), label)
        button.click()
        card.locator(".text span").last.click()
        page.keyboard.press("ArrowLeft")
        value = float(card.locator("output").inner_text().removeprefix("very: "))
        assert value == pytest.approx(expected.values[-2], abs=0.011)
        shades = card.locator(".text span").evaluate_all(
            "words => words.map(word => +word.style.getPropertyValue('--shade'))"
        )
        assert max(map(abs, shades)) == 1
        pictures.add(pixels(card.locator(".text")).tobytes())
    assert len(pictures) == 2


def captions(page):
    return sorted(page.locator("#mistakes .card:visible .origin").all_inner_texts())


def confused(test, true, given):
    return sorted(test[test.targets[:, true] & test.predicted[:, given]].captions)


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_confusion_leads_to_its_examples(size, show, capsnet, bars):
    images, labels = bars((20, 20, 20), seed=5)
    first, second = (np.flatnonzero(labels == label) for label in (0, 1))
    labels[first[:11]], labels[second[:4]] = 2, 0
    page = show(capsnet, data=(images, labels), importance_seconds=600)
    test = explain.held_out(capsnet, (images, labels))
    page.set_viewport_size(size)
    assert len(captions(page)) == 12
    page.locator("#more").click()
    assert captions(page) == sorted(explain.mistakes(test, 99).captions)

    page.locator(".confusion tbody tr").nth(0).locator("td").nth(1).click()
    assert captions(page) == confused(test, 0, 1) and len(captions(page)) == 4
    card = page.locator("#mistakes .card:visible").first
    assert 0 < card.bounding_box()["y"] < size["height"]
    said = " ".join(card.locator("figcaption").all_inner_texts())
    assert all(words in said for words in ("for 1\npredicted", "for 0\ntrue label", "runner-up"))

    page.locator(".pairs a").first.press("Enter")
    assert captions(page) == confused(test, 2, 0) and len(captions(page)) == 11
    page.locator(".confusion tbody tr").nth(1).locator("td").nth(1).click()
    assert set() < set(captions(page)) <= set(confused(test, 1, 1))
    page.locator("#unfilter").click()
    assert page.locator(".filter output").inner_text() == "15 mistakes on this page"


def test_150_classes(show, fit, noise_folder, small_cnn):
    folder = noise_folder(150, (8, 8, 1), each=2)
    classifier = fit(folder, test_fraction=0, val_fraction=0, **small_cnn)
    page, test = show(classifier, importance_seconds=1e-9), explain.held_out(classifier)
    assert "Time ran out before" in page.locator("#examples").inner_text()
    true, taken = explain.confusion(test).pairs()[0]
    mapped = page.locator("#mistakes .card:has(.evidence) .origin").all_text_contents()
    assert sorted(mapped) == confused(test, true, taken)
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        names = page.locator(".confusion tbody th:visible").all_inner_texts()
        assert names[:2] == [test.labels[true], test.labels[taken]]
        cell = page.locator(".confusion tbody tr").first.locator("td").nth(1)
        assert cell.bounding_box()["width"] >= 20
        for link in (cell, page.locator(".pairs a").first):
            link.click()
            assert captions(page) == confused(test, true, taken)
            page.locator("#unfilter").click()
    areas = sorted(round(one.area, 3) for one in explain.roc(test).by_label.values())
    for expected in (areas, areas[::-1]):
        page.locator("#labels").get_by_role("button", name="AUROC").click()
        shown = page.locator("#labels tbody td:nth-child(5)").all_inner_texts()
        assert list(map(float, shown)) == pytest.approx(expected, abs=0.0011)


def test_all_doubtful_labels_show_and_a_press_enlarges_a_map(show, capsnet, bars):
    images, labels = bars((40, 20, 20), seed=5)
    labels[np.flatnonzero(labels == 0)[:30]] = 1
    page = show(capsnet, data=(images, labels), importance_seconds=1e-9)
    suspects = explain.suspect_labels(explain.held_out(capsnet, (images, labels)), 99)
    assert len(suspects) > 12
    assert page.locator("#suspects .origin:visible").all_inner_texts() == suspects.captions
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        picture = page.locator("#examples .evidence").first
        before = picture.bounding_box()["width"]
        picture.click()
        assert picture.bounding_box()["width"] > max(2 * before, 280)
        assert 0 <= page.locator("#examples .key").bounding_box()["y"] < size["height"]
        picture.press("Enter")
        assert picture.bounding_box()["width"] == before


def test_a_page_opens_with_what_train_found(show, reviews, write_csv, tmp_path):
    (folder := tmp_path / "data").mkdir()
    rows = list(dict(reviews(90)).items())
    write_csv(folder / "train.csv", [*rows[:60], ("no label", "")])
    write_csv(folder / "test.csv", rows[59:])
    (folder / "<i>notes.pdf").write_text("notes")
    options = ["--out", str(run := tmp_path / "run"), "--model=text-cnn", "--epochs=1", "--lr=1e-6"]
    said = CliRunner().invoke(main, ["train", str(folder), *options]).stderr
    with pytest.warns(torchcaps.TorchcapsWarning):
        header = show(torchcaps.load(run), importance_seconds=1e-9).locator("header").inner_text()
    baseline = re.search(r"baseline, (.*): (accuracy \S+)", said)
    expected = [f"{baseline[1]} has {baseline[2]}", "A simple baseline is ahead", "<i>notes.pdf"]
    expected += ["1 row without a label", "with a copy in the data's test split"]
    expected += ["not shown to do better", re.search(r"\((\S+) parameters", said)[1]]
    assert [words for words in expected if words not in header] == []


@pytest.mark.parametrize("shape", [(24, 32), (14, 18, 16)], ids=["pictures", "volumes"])
def test_masks(show, fit, shape, tmp_path):
    rng, masks = np.random.default_rng(0), np.zeros((40, *shape), np.uint8)
    for mask in masks:
        mask[*(slice(at, at + 8) for at in rng.integers(0, 6, len(shape)))] = 1
    images = (20 + 200 * masks + rng.integers(0, 20, masks.shape)).astype(np.uint8)
    masks[0, ..., :2, :] = 1 - masks[0, ..., :2, :]
    masks[0] = np.roll(masks[0], 3, -1)
    for name, some in (("train", slice(20, None)), ("test", slice(20))):
        np.savez(tmp_path / f"{name}.npz", images=images[some], masks=masks[some])
    small = {"model": "unet", "set": {"channels": [4, 4]}, "epochs": 8, "lr": 0.03}
    segmenter = fit(tmp_path, batch_size=4, **small)
    page, report = show(segmenter), segmenter.evaluate()
    likely = "Dice, likely {:.3f} to {:.3f}".format(*report["dice_interval"])
    assert likely in page.locator(".stats").inner_text()
    assert "over 20 cases" in page.locator("#spread").inner_text()

    page.set_viewport_size(DESKTOP)
    (predicted,), card = segmenter.predict([images[0]]), page.locator("#worst .card").first
    wrong = {"Missed": masks[0] > predicted, "Extra": masks[0] < predicted}
    assert all(f"{name} {x.sum():,}" in card.inner_text() for name, x in wrong.items())
    assert card.locator(".pane").first.bounding_box()["height"] > 300
    for number in [2, 9] if shape[2:] else [slice(None)]:
        if shape[2:]:
            card.locator("input").fill(str(number))
            assert card.locator("output").inner_text() == str(number)
        card.evaluate("one => one.scrollIntoView({block: 'end'})")  # Clear of the key.
        picture = Image.open(io.BytesIO(card.locator(".pane").first.screenshot())).convert("RGB")
        seen = np.asarray(picture.resize(shape[:-3:-1], Image.Resampling.NEAREST), int)
        blueness = seen[..., 2] - seen[..., 0]
        np.testing.assert_array_equal(blueness > 100, wrong["Missed"][number])
        np.testing.assert_array_equal(blueness < -100, wrong["Extra"][number])


def test_a_sound_has_an_axis_in_seconds_and_plays(show, sounds, tmp_path):
    files = [tmp_path / "long.wav", tmp_path / "short.wav"]
    for file, samples in zip(files, (24_000, 1600), strict=True):
        soundfile.write(file, np.sin(np.arange(samples)) * np.linspace(0, 0.5, samples), 8000)
    card = show(sounds, files, importance_seconds=1e-9).locator("#examples .card").first
    assert card.locator(".unit").inner_text() == "seconds"
    assert card.locator(".ticks span").all_inner_texts() == ["0", "1", "2"]
    card.locator(".origin").click()  # A browser plays nothing on a page that nobody has touched.
    seconds = card.locator("audio").evaluate("one => one.play().then(() => one.duration)")
    assert seconds == pytest.approx(3, abs=0.2)


def test_numbers_say_whether_they_beat_the_mean(show, fit, small_cnn):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(80, 2, 40)).cumsum(2), rng.normal(size=80)
    regressor = fit(data, **small_cnn)
    page = show(regressor, data=data, importance_seconds=1e-9)
    low, high = regressor.evaluate(data, split="test")["r2_interval"]
    answer = page.locator("#standing").inner_text()
    assert low < 0 < high and f"{low:.3f} to {high:.3f}" in answer
    assert answer.startswith("It is not shown to do better than always predicting the mean.")
    assert page.locator("#worst .card").first.locator(".lanes span").count() == 2


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_a_comparison_with_a_verdict(show, bars_folder, tiny):
    page = show(bars_folder, write=torchcaps.compare, epochs=4, seeds=3, **tiny)
    assert page.locator("#noise .remark").inner_text().startswith("In ")
    assert page.locator("#noise tbody tr").count() >= 2


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_a_comparison_opens_with_its_recommendation_in_either_theme(show, bars_folder, tiny):
    page = show(bars_folder, write=torchcaps.compare, epochs=1, seeds=1, **tiny)
    assert page.locator("header h2").inner_text().startswith("No model can be recommended")
    assert page.locator("header pre").inner_text().startswith("torchcaps train ")
    assert "regression" not in page.locator("body").inner_text()
    light = pixels(page.locator("#results")).mean()
    page.emulate_media(color_scheme="dark")
    assert pixels(page.locator("#results")).mean() < 60 < 200 < light


def test_branches(show, mff, selective):
    page = show(mff)
    assert page.locator("#votes .panel:visible .votes").count() == 3
    shown = [float(one) for one in page.locator("#branches .meter").all_inner_texts()]
    weights = explain.branch_weights(explain.typical(explain.held_out(mff))).weights
    assert shown == pytest.approx(weights.ravel().tolist(), abs=1e-3)


def test_several_labels(show, several_labels, selective):
    page = show(several_labels)
    assert f"{several_labels.evaluate()['exact_match']:.2%}" in page.locator(".stats").inner_text()
    page.get_by_role("link", name="Orphan").click()
    assert page.url.endswith("#orphan")
