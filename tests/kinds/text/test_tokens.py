import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps.kinds.text.tokens import Tokeniser, normalise


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("I can't, they’re DON'T", "i ca n't , they 're do n't"),
        ("do n't take John 's or Ann's", "do n't take john 's or ann 's"),
        ("'quoted' o'clock", "' quoted ' o ' clock"),
        ("The U.S. paid $1,000.50... -- ok?!", "the u.s. paid $ 1,000.50 ... -- ok ? !"),
        ("Cafe\u0301 ＣＡＦÉ ﬁn İyi Straße", "café café fin iyi strasse"),
        ("soft\u00adware\u200e a\u200bb\x00c\u00a0d", "software a b c d"),
        ("हिन्दी भाषा। مَرْحَبًا، Привет", "हिन्दी भाषा । مَرْحَبًا ، привет"),
        ("می\u200cخواهم 한국어 좋아요", "می\u200cخواهم 한국어 좋아요"),
        ("ok👍🏽👨\u200d👩\u200d👧🇫🇷🇩🇪❤\ufe0f", "ok 👍🏽 👨\u200d👩\u200d👧 🇫🇷 🇩🇪 ❤"),
        ("买了iPhone15，很好。", "买 了 iphone15 , 很 好 。"),
        ("ｺｰﾋｰが好き", "コ ー ヒ ー が 好 き"),
        ("ที่นี่ดี", "ที่ นี่ ดี"),
        (" \n\t", ""),
    ],
)
def test_tokens(text, tokens):
    assert Tokeniser()(text) == tokens.split()


def test_known_words_stay_whole_by_longest_match():
    cut = Tokeniser(["北京", "北京大学", "大学", "学生", "生活费用", "ที่นี่", "ด", "u.s.-led"])
    assert cut("北京大学生活") == ["北京大学", "生", "活"]
    assert cut("北京大楼的学生") == ["北京", "大", "楼", "的", "学生"]
    assert cut("ที่นี่ดี") == ["ที่นี่", "ดี"]
    assert cut("U.S.-led, UN-led") == ["u.s.-led", ",", "un", "-", "led"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text() | st.text("an't.-1,好吃ดี \u0301\ud800"))
def test_tokens_are_all_of_the_normalised_text_in_order(text):
    tokens = Tokeniser(["好吃", "a-a"])(text)
    assert "".join(tokens) == "".join(normalise(text).split())
    assert all(token.encode() for token in tokens)
