"""What comes of fitting a kind of input to a model."""

from typing import Any, NamedTuple

from torchcaps.data import Preprocessing, Store
from torchcaps.data.text.vocabulary import WordVectors


class Fitted(NamedTuple):
    """The preprocessing, all examples encoded by it, and the model arguments that suit them."""

    preprocessing: Preprocessing
    store: Store
    arguments: dict[str, Any]
    vectors: WordVectors | None = None
