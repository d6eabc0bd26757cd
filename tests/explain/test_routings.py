"""The page and the figures tell the truth about each routing."""

import numpy as np
import pytest
import torch

from torchcaps import TorchcapsError, explain
from torchcaps.explain.images import Votes, as_drawn
from torchcaps.explain.routing import evenness

ITERATING = "starts by splitting its weight evenly"


def page(classifier, folder, **options):
    return explain.write_page(classifier, out=folder / "a.html", **options).path.read_text("utf-8")


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    """Drawing them is most of a tiny page's time."""
    monkeypatch.setattr("torchcaps.explain.sections.training", lambda history: None)


@pytest.mark.parametrize(
    ("routing", "said", "unsaid"),
    [
        ("self-attention", "may be negative", [ITERATING, "holds back", "wins no agreement"]),
        ("inverted-dot-product", "splits it afresh", ["wins no agreement"]),
        ("random", "one fixed random draw", [ITERATING, "connection strength"]),
        ("uniform", "among the labels evenly", [ITERATING, 'id="phrases"']),
    ],
)
def test_a_text_page_describes_its_routing(routing, said, unsaid, fit_text, tmp_path, selective):
    html = page(fit_text(routing=routing), tmp_path)
    assert said in html and not [words for words in unsaid if words in html]


def test_capsules_without_a_place_get_a_cell_each(fit, bars_folder, tmp_path, selective):
    arguments = {"channels": [4, 4, 4], "primary_types": 6}
    classifier = fit(bars_folder, model="efficient-capsnet", set=arguments)
    html = page(classifier, tmp_path)
    assert "6 capsules in one place" in html and "In a single pass" in html
    for words in ("lie on a grid", "Rows are rounds", "stretched over", ITERATING):
        assert words not in html
    votes = explain.votes(explain.held_out(classifier))["classes"]
    assert votes.maps.shape == (1, 3, 1, 1) and as_drawn(votes).maps.shape == (1, 3, 2, 3)
    assert not as_drawn(votes).image.any() and votes.plot().axes


def test_routing_that_is_not_selective_gets_no_pictures(mff, fit_text, tmp_path):
    for classifier in (mff, fit_text(iterations=1)):
        html = page(classifier, tmp_path)
        assert "Routing is not selective here" in html
        assert 'class="votes"' not in html and "strongest phrases" not in html


def test_an_image_control_has_no_maps(fit, bars_folder, tiny, tmp_path):
    html = page(fit(bars_folder, model="capsnet", set=tiny["set"], routing="random"), tmp_path)
    assert "a control, with random routing" in html and 'id="votes"' not in html


def test_negative_couplings_neither_blow_up_a_map_nor_pass_for_uniform():
    places = np.array([[0.75, -0.75], [-0.1, -0.3], [0.1, 0.3]])
    votes = Votes(["a", "b"], np.zeros((1, 4, 4)), places.reshape(1, 1, 3, 1, 2))
    assert pytest.approx(np.array([[1, 0], [0.75, 0.25], [0.25, 0.75]])) == votes.maps[0, :, 0].T
    assert evenness([places[:1]]).favourite == 1


def test_phrases_whose_couplings_sum_below_zero_are_not_taken_for_padding(fit_text):
    classifier = fit_text(routing="self-attention")
    texts = explain.examples(classifier, ["so very rude today", "salty"])
    before = [one.phrases.tolist() for one in explain.connections(texts)]
    with torch.no_grad():
        classifier.model.branches[0].classes.routing.prior.fill_(-1)
    assert all(before) and [one.phrases.tolist() for one in explain.connections(texts)] == before


def test_options_for_tables_reach_the_data(text_capsules, awkward, write_csv, tmp_path):
    rows = [("so rude", "unknown", awkward["staff"]), ("salty", "other", awkward["food"])]
    table = write_csv(tmp_path / "two.csv", rows, ["text", "label", "checked"])
    with pytest.raises(TorchcapsError, match=r"unknown|other"):
        page(text_capsules, tmp_path, data=table)
    assert "Measured on the 2\n" in page(
        text_capsules, tmp_path, data=table, label_column="checked"
    )
    other = write_csv(tmp_path / "new.csv", [("costly",)], ["remark"])
    options = {"inputs": other, "text_column": "remark", "label_column": "checked"}
    assert "costly" in page(text_capsules, tmp_path, data=table, **options)
