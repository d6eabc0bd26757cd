import numpy as np
import torch

from torchcaps import explain


@torch.no_grad()
def test_the_strengths_of_a_backbones_tokens_are_the_heads_couplings(
    fit, reviews_csv, bert, selective
):
    with torch.enable_grad():
        classifier = fit(reviews_csv, backbone=str(bert))
    given = explain.examples(classifier, ["Very rudes!", "it was a bit salty today"])
    found, _ = explain.connections(given)
    assert [found.phrase(index) for index in range(4)] == ["Very", "rude", "s", "!"]
    last = classifier.model.trace(given[0].inputs()).couplings["head"][-1]
    # The first and the last token are the tokeniser's own marks.
    np.testing.assert_allclose(found.strengths, last.view(6, -1, 3).mean(1)[1:-1], atol=1e-5)
    page = explain.write_page(classifier, texts=["", "so rude"]).path.read_text("utf-8")
    assert 'id="phrases"' in page and 'id="orphan"' not in page
