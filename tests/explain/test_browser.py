"""The pages in headless Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from torchcaps import explain

PHONE = {"width": 360, "height": 740}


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

    def open_page(classifier, *inputs, **options):
        explain.write_page(classifier, *inputs, out=path, **options)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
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


def test_a_label_shades_its_words_and_all_text_stays_plain(show, text_capsules, awkward):
    text = "</p><script>alert(2)</script> {{x}} $a_b$ ½ 很好吃 we it there and so very salty"
    page = show(text_capsules, texts=[text, "", "x" * 5000])
    card = page.locator("#examples .card").first
    assert card.locator(".text").inner_text() == text
    assert set(card.locator("button bdi").all_inner_texts()) == set(awkward.values())
    assert set(page.locator("#phrases h3").all_inner_texts()) == set(awkward.values())
    assert "{{y}}&<i>.csv" in page.locator("header").inner_text()

    (found,) = explain.connections(explain.examples(text_capsules, text))
    pictures = set()
    for parent, label in enumerate([*text_capsules.labels, "orphan"]):
        card.locator("button", has_text=label).click()
        strength = float(card.locator(".text span").last.get_attribute("title").removesuffix("%"))
        assert strength == pytest.approx(100 * found.token_strengths[-1, parent], abs=0.06)
        pictures.add(pixels(card.locator(".text")).tobytes())
    assert len(pictures) > 1


def test_branches(show, mff):
    page = show(mff)
    assert page.locator("#votes .panel:visible .votes").count() == 3
    shown = [float(one) for one in page.locator("#branches .meter").all_inner_texts()]
    weights = explain.branch_weights(explain.typical(explain.held_out(mff))).weights
    assert shown == pytest.approx(weights.ravel().tolist(), abs=1e-3)


def test_several_labels(show, several_labels):
    page = show(several_labels)
    assert f"{several_labels.evaluate()['exact_match']:.2%}" in page.locator(".stats").inner_text()
    page.get_by_role("link", name="Orphan").click()
    assert page.url.endswith("#orphan")
