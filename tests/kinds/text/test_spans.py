import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps.kinds.text.preprocessing import TextPreprocessing
from torchcaps.kinds.text.vocabulary import RESERVED, Vocabulary

PREPROCESSING = TextPreprocessing(Vocabulary((*RESERVED, "好吃")), max_length=8)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("  They’re\tSTRAẞE, ﬁn", "They ’re STRAẞE , ﬁn"),
        ("Cafe\u0301 İyi soft\u00adware ½ x", "Cafe\u0301 İyi soft\u00adware ½ ½ ½ x"),
        ("很好吃，ok👍🏽 ｶﾞ ㄱㅏ end", "很 好吃 ， ok 👍🏽 ｶﾞ ㄱㅏ end"),
        ("a b c d e f g h i j", "a b c d e f g h"),
    ],
)
def test_spans_point_into_the_text_as_written(text, written):
    assert [text[start:end] for start, end in PREPROCESSING.spans(text)] == written.split()


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text() | st.text("iİn't½¨好吃 \u0301\u0307\u0345\u00ad\u200d\ud800"))
def test_every_token_has_a_span_in_order(text):
    spans = PREPROCESSING.spans(text)
    assert len(spans) == len(PREPROCESSING.encode(text).ids)
    assert spans == sorted(spans) and all(0 <= start < end <= len(text) for start, end in spans)
