"""What the names of columns say of their content."""

import re

from torchcaps.data.unicode import normal_form


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


TEXT = _words(
    "text texts review reviews sentence body content contents comment comments message tweet "
    "document description abstract question utterance feedback post article narrative phrase "
    "query sms texte texto testo commentaire comentario kommentar avis текст "
    "文本 内容 正文 评论 评价 句子 描述 留言 问题 文章 摘要 本文 テキスト"
)
TITLE = _words("subject title headline summary betreff titel titre título 标题 主题")
LABEL = _words(
    "label labels class classes target y gold étiquette etiqueta klasse 标签 標籤 ラベル"
)
CATEGORY = _words(
    "category categories sentiment polarity topic topics tag tags intent emotion emotions genre "
    "genres type spam classification kategorie catégorie categoría categoria classe категория "
    "类别 分类 类型 情感 情绪 意图 類別"
)
RATING = _words("rating ratings stars star score overall 评分 星级 打分")
ASIDE = _words(
    "id ids uuid index idx no nr unnamed date time timestamp created updated year month url link "
    "user username author name reviewer customer patient by annotator email product source "
    "country city language lang split fold verified count length confidence votes "
    "编号 序号 日期 时间 用户 作者 姓名 昵称 链接 来源"
)
FILE = _words(
    "image images img file files filename filepath path photo picture name bild datei fichier "
    "imagen 图片 图像 文件 路径"
)
SUBJECT = _words(
    "patient subject participant volunteer speaker actor person case lesion study fold kfold group"
)
"""Whose examples must share a split."""
MEASURE = _words("age ages months years price cost score count weight height length size amount")
TIME = _words("time t timestamp seconds sec ms zeit temps 时间")
COUNTER = _words("index sample samples id unnamed frame step")
DERIVED_IMAGE = _words("mask masks segmentation seg thumbnail thumb preview annotation")
DERIVED_TEXT = _words("parse")
PAIRS = (
    {"premise", "hypothesis"}, {"claim", "evidence"}, {"context", "response"},
    {"question", "sentence"}, {"question", "passage"}, {"question", "context"},
    {"question", "answer"}, {"query", "passage"}, {"query", "document"}, {"prompt", "response"},
)  # fmt: skip
"""Of two texts whose label is about how they relate."""
KNOWN = TEXT | TITLE | LABEL | CATEGORY | RATING | ASIDE

_WORD = re.compile(r"[^\W\d_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def name_key(name: str) -> str:
    """The form under which two spellings of a column's name are the same."""
    name = normal_form("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", name) or name.strip()


def says(name: str, words: frozenset[str]) -> bool:
    """Whether one of `words` is part of a name such as reviewText, review_text or 评论内容."""
    for part in _WORD.findall(_HUMP.sub(" ", name[:80]).casefold()):
        if part in words:
            return True
        unspaced = part[-1] >= "\u3040"
        if unspaced and any(word in part for word in words if word[0] >= "\u3040"):
            return True
    return False
