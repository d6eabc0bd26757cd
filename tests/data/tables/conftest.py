"""A small table of reviews, and ways to save and read it."""

import csv
import io

import numpy as np
import openpyxl
import pytest

from torchcaps.data import DataOptions, read_dataset

_DISHES = ("soup", "crème brûlée", "steak", "salad", "curry", "pie", "risotto", "fish")
_VERDICTS = {
    "bad": "The {} was cold, and far too salty",
    "fair": 'They call the {} "famous"; it\'s fine',
    "good": "I would walk miles for that {} again",
}


@pytest.fixture
def reviews():
    """24 rows of text and label."""
    return [[text.format(dish), label] for dish in _DISHES for label, text in _VERDICTS.items()]


@pytest.fixture
def save(tmp_path):
    """Writes bytes, a string, or rows as CSV or xlsx."""

    def save(content, name="reviews.csv", encoding="utf-8", **dialect):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list) and path.suffix == ".xlsx":
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path)
            return path
        if isinstance(content, list):
            buffer = io.StringIO()
            csv.writer(buffer, **dialect).writerows(content)
            content = buffer.getvalue()
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read():
    """Gives [text, label] for each example, or [text, labels] where there may be several."""

    def read(path, like=None, **options):
        dataset = read_dataset(path, DataOptions(**options), like=like)
        labels = np.array(dataset.labels)
        pairs = zip(dataset.inputs, dataset.targets, strict=True)
        return [[text, labels[target].tolist()] for text, target in pairs]

    return read
