"""The pages in headless Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

import torchcaps
from torchcaps import explain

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
def show(browser, tmp_path):
    """Opens a run's page, and at the end checks what every page must satisfy."""
    page, path = browser.new_page(), tmp_path / "page.html"
    said, requested = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: said.append(message))
    page.on("request", lambda request: requested.append(request.url))

    def open_page(classifier, *inputs, write=explain.write_page, **options):
        write(classifier, *inputs, out=path, **options)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert not page.evaluate(CUT_OFF)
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
    page, test = show(capsnet, data=(images, labels)), explain.held_out(capsnet, (images, labels))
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


def test_150_classes(show, fit, noise_folder):
    small = {"channels": [4, 4, 4], "blocks": [1, 1, 1]}
    folder = noise_folder(150, (8, 8, 1), each=2)
    classifier = fit(folder, model="cnn", set=small, test_fraction=0, val_fraction=0)
    page, test = show(classifier, importance_seconds=1e-9), explain.held_out(classifier)
    assert "Time ran out before" in page.locator("#examples").inner_text()
    assert page.locator("#mistakes .card:has(.evidence)").count() == 2
    actual, given, _ = explain.confusion(test).commonest(1)[0]
    true, taken = test.labels.index(actual), test.labels.index(given)
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        page.locator(".pairs a").first.click()
        assert captions(page) == confused(test, true, taken)
        page.locator("#unfilter").click()
    page.set_viewport_size(DESKTOP)
    cell = page.locator(".matrix").bounding_box()["width"] / 150
    page.locator(".matrix").click(position={"x": (taken + 0.5) * cell, "y": (true + 0.5) * cell})
    assert captions(page) == confused(test, true, taken)


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_a_comparison_opens_with_its_recommendation_in_either_theme(show, bars_folder, tiny):
    page = show(bars_folder, write=torchcaps.compare, epochs=1, seeds=1, **tiny)
    assert page.locator("header h2").inner_text().startswith("Use c")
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
