import numpy as np
import pytest
import torch

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.kinds.text import vocabulary
from torchcaps.kinds.text.preprocessing import TextPreprocessing
from torchcaps.kinds.text.vocabulary import build_vocabulary, build_with_vectors, vectors_for


def encoded(preprocessing, *texts):
    return preprocessing.collect([preprocessing.encode(text) for text in texts])


def test_words_are_kept_by_frequency(monkeypatch):
    texts = ["b a a! rare", "A b c c c c"]
    assert build_vocabulary(texts, 100).words[2:] == ("c", "a", "b", "!", "rare")
    monkeypatch.setattr(vocabulary, "MAX_TRAINED_WORDS", 2)
    assert build_vocabulary(texts, 100).words[2:] == ("c", "a")


def test_vectors_bring_fixed_words(tmp_path, write_vectors, monkeypatch, caplog):
    monkeypatch.setattr(vocabulary, "COMMON_WORDS", 3)
    words = ["Common", "<unk>", "good", "unused", "once", "held", "well-made"]
    path = write_vectors(tmp_path / "v.txt", words, dim=2)
    caplog.set_level("INFO", "torchcaps")
    built, vectors = build_with_vectors(
        ["good good good own own once well-made stray"], ["held nowhere nowhere"], 100, path
    )
    assert built.words[2:] == ("good", "own", "once", "well-made", "stray", "common", "held")
    assert built.fixed == 2
    assert vectors.found.tolist() == [False, False, True, False, True, True, False, True, True]
    assert vectors.values[-1] == pytest.approx(np.loadtxt(path, usecols=(1, 2))[5])
    assert "62.5% of the training tokens, and for 3 of their 5 words" in caplog.text
    assert vectors_for(built, path).digest() == vectors.digest()


def test_unspaced_text_is_cut_alike_after_saving(tmp_path, write_vectors, monkeypatch):
    monkeypatch.setattr(vocabulary, "COMMON_WORDS", 1)
    path = write_vectors(
        tmp_path / "v.txt", ["价格", "服务", "服务员", "很", "热情", "冷淡", "无关"]
    )
    built, _ = build_with_vectors(["服务员很热情"], ["很冷淡"], 100, path)
    fitted = TextPreprocessing(built, 100)
    restored = TextPreprocessing.restore(fitted.settings(), fitted.files())
    ids = restored.encode("服务员很冷淡价格无关").ids
    assert ids == fitted.encode("服务员很冷淡价格无关").ids
    assert [built.words[one] for one in ids] == ["服务员", "很", "冷淡", "价格", "<unk>", "<unk>"]
    with pytest.raises(TorchcapsError, match="version 99 of the tokeniser"):
        TextPreprocessing.restore({**fitted.settings(), "tokeniser": 99}, fitted.files())


def test_vectors_of_another_language(tmp_path, write_vectors):
    path = write_vectors(tmp_path / "v.txt", ["the", "!"])
    with pytest.warns(TorchcapsWarning, match="covers only 25%"):
        build_with_vectors(["很好吃!"], [], 100, path)
    with pytest.raises(TorchcapsError, match="none of the words"):
        build_with_vectors(["很好吃"], [], 100, path)


def test_batches_are_padded_and_cut():
    preprocessing = TextPreprocessing(build_vocabulary(["a a a b b"], 3 + 2), 3)
    store = encoded(preprocessing, "b", "", "a,b", "a b a b", "a,b,")
    assert store.batch(np.arange(4)).tolist() == [[3, 0, 0], [0, 0, 0], [2, 1, 3], [2, 3, 2]]
    assert store.batch(np.array([1])).shape == (1, 0)
    assert store.was_truncated(np.arange(5)).tolist() == [False, False, False, True, True]


def test_scoring_batches_hold_a_bounded_number_of_tokens():
    preprocessing = TextPreprocessing(build_vocabulary(["a a"], 9), 5000)
    store = encoded(preprocessing, *["a", "", "a " * 5000] * 30, *["a b"] * 600)
    batches = store.arrange(np.arange(len(store)), 256)
    assert sorted(np.concatenate(batches)) == list(range(len(store)))
    assert max(store.batch(batch).numel() for batch in batches) <= 8192
    assert max(map(len, batches)) == 256


def test_word_dropout_spares_padding():
    preprocessing = TextPreprocessing(build_vocabulary(["a a"], 9), 9)
    ids = torch.tensor([[2] * 4000 + [0] * 100])
    dropped = preprocessing.augmentation("dropout=0.25")(ids, torch.Generator().manual_seed(0))
    assert dropped[0, 4000:].eq(0).all() and 900 < dropped.eq(1).sum() < 1100
    assert preprocessing.augmentation("dropout") == preprocessing.augmentation("dropout=0.1")
    assert preprocessing.augmentation("none") is None
