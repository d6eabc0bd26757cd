import itertools

import numpy as np
import pytest
import torch

from torchcaps import explain
from torchcaps import functional as F
from torchcaps.explain.routing import evenness

TEXTS = ["So RUDE", "the  bit was very salty, and we it", "", "costly"]
VARIANTS = {
    "default": {"model": "capsule-b"},
    "paper": {"preset": "paper"},
    "code": {"preset": "code", "init": "scaled"},
    "direct": {"conv_types": 0, "orphan": False},
}


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request, fit_text):
    return fit_text(**VARIANTS[request.param])


@torch.no_grad()
def test_the_couplings_rebuild_the_class_capsules(variant):
    model, arguments = variant.model, variant.run.config.arguments
    together = explain.connections(explain.examples(variant, TEXTS[:2]))
    for text, found in zip(TEXTS, together, strict=False):
        tokens, rebuilt = explain.examples(variant, text).inputs(), []
        for (branch, primary, _), couplings in zip(
            model._primary_capsules(tokens), found.couplings, strict=True
        ):
            children, layer = branch.children_of_classes(primary)[0].flatten(0, 1), branch.classes
            used = torch.from_numpy(couplings).flatten(0, 1)
            assert not used[len(children) :].any()
            votes = (layer.weight @ children[:, None, :, None])[..., 0]  # (children, parents, dim)
            votes = votes if layer.vote_bias is None else votes + layer.vote_bias
            total = (used[: len(children), :3, None] * votes[:, -3:]).sum(0)
            if arguments["count_scaling"] == "sqrt":
                total = total / used.any(1).sum().sqrt()
            rebuilt.append(F.squash(total, constant=arguments["squash_constant"]))
        torch.testing.assert_close(torch.stack(rebuilt).mean(0), variant.capsules(text)[0])


@torch.no_grad()
def test_a_strength_is_the_product_of_the_couplings_on_its_way(text_capsules):
    example = explain.examples(text_capsules, TEXTS[1])
    (found,) = explain.connections(example)
    couplings = text_capsules.model.trace(example.inputs()).couplings
    lower, upper = (couplings[f"branches.0.{name}"][-1][0] for name in ("conv", "classes"))
    # Two blanks come before the text, so its tokens 3 to 5 are the model's phrase 5.
    expected = sum(
        lower[5 - offset, 2 * offset + own, middle] * upper[2 * (5 - offset) + middle]
        for offset, own, middle in itertools.product(range(3), range(2), range(2))
    )
    index = found.phrases.tolist().index([3, 6])
    assert found.phrase(index) == "very salty,"
    np.testing.assert_allclose(found.strengths[index], expected[[1, 2, 3, 0]] / 6, atol=1e-6)
    np.testing.assert_allclose(found.token_strengths.sum(1), 1, atol=1e-5)


@torch.no_grad()
def test_a_phrase_is_the_tokens_that_its_capsules_see(variant):
    tokens = torch.arange(2, 11)[None]
    changed = tokens.index_fill(1, torch.tensor(4), 12)
    before, after = (list(variant.model._primary_capsules(one)) for one in (tokens, changed))
    for route, (_, old, _), (_, new, _) in zip(
        variant.model.phrase_routes(), before, after, strict=True
    ):
        starts = route.first + route.stride * torch.arange(old.shape[1])
        assert torch.equal(
            (old != new)[0].flatten(1).any(1), (starts <= 4) & (starts + route.size > 4)
        )


def test_strengths_do_not_depend_on_the_other_texts(variant):
    given = explain.examples(variant, TEXTS)
    for row, together in enumerate(explain.connections(given)):
        (alone,) = explain.connections(given[row])
        assert together.text == TEXTS[row] and bool(len(alone.phrases)) == bool(TEXTS[row])
        np.testing.assert_array_equal(together.phrases, alone.phrases)
        np.testing.assert_allclose(together.strengths, alone.strengths, atol=1e-5)


def test_the_strongest_phrases_hold_the_words_that_give_the_label_away(text_capsules, awkward):
    strongest = explain.strongest_phrases(explain.held_out(text_capsules), 5)
    for label, cue in {"food": "salty", "price": "costly", "staff": "rude"}.items():
        assert sum(cue in phrase.text for phrase in strongest.by_label[awkward[label]]) >= 3
    assert 0 < strongest.orphan_share < 0.25


def test_evenness():
    even = evenness([np.array([[0.1, 0.1], [0, 0]])])  # A leak, and a masked child.
    assert even.uniform and even.entropy == pytest.approx(1)
    near, far = (evenness([np.array([[share, 1 - share]])]) for share in (0.55, 0.9))
    assert near.nearly_uniform and not near.uniform and not far.nearly_uniform
    assert far.favourite == pytest.approx(0.9)


@pytest.mark.filterwarnings("ignore:Glyph")  # Fonts are tested in report/.
def test_awkward_text_stays_plain_in_plots(text_capsules, awkward):
    test = explain.held_out(text_capsules)
    (found,) = explain.connections(explain.examples(text_capsules, "$^$ rude"))
    for data in (explain.confusion(test), explain.strongest_phrases(test, 2), found):
        figure = data.plot()
        figure.draw_without_rendering()  # As mathematics, $^$ would raise.
        shown = {one.get_text() for one in figure.findobj(lambda one: hasattr(one, "get_text"))}
        assert {awkward["price"], awkward["staff"]} <= shown
