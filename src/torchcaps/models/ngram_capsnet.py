"""The default for text: class capsules that hear routed phrases, and a linear vote of n-grams."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps.models import text_recipes
from torchcaps.models.base import Batch, Output, PhraseRoute, Trace, class_length
from torchcaps.models.baseline import make_dropout
from torchcaps.models.joining import UNDECIDED, joined_scores, length_loss
from torchcaps.models.ngram_vote import NgramVote
from torchcaps.models.recipe import Recipe
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.models.text import Embeddings, TextModel, WordVectors, prefix_mask, text_lengths
from torchcaps.nn import DenseCaps, PrimaryCaps1d
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.squash.reference import with_length

_EMBEDDING_STD = 0.02
_FILTER_RMS = 0.125  # of the phrases' features before their ReLU, at first
_TYPICAL_ENTRIES = 1000
_recipe = partial(
    text_recipes.default, lr=4e-3, batch_size=48, epochs=5, min_steps=400, sparse_vectors=True,
    prefer_last=True,
)  # fmt: skip


class NgramCapsNet(TextModel):
    """A capsule for the phrase around each token, routed to class capsules that n-grams add to.

    A class capsule's pose is the routed capsule, and one more component for the n-grams. Its
    length is sigmoid(2 (margin + phrase_weight (routed length - 0.4)) + offset). The margin is that
    of `NgramVote`, and the offset favours rare classes.

    A row of the input holds a text's token ids, then `vocab_size` + each of its entries for
    `NgramVote`, then zeros.

    Args:
        ngram_count: Known n-grams. With none, the input is token ids alone.
        word_ngram_count: How many of those, from the first, are of tokens and not of characters.
        multi_label: Whether an example may have any number of labels.
        phrase_size: Tokens in a phrase.
        phrase_tokens: Phrases come from the first so many tokens of a text. N-grams come from all.
        filters: Filters of the convolution over phrases.
        phrase_dim: Components of a phrase's capsule.
        class_dim: Components of a routed class capsule.
        routing: The routing algorithm.
        iterations: Routing iterations.
        phrase_weight: How much the routed votes count beside the n-grams' margin.
    """

    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": _recipe(last_fit=True),
        "best": _recipe(last_fit=True),
        "held-out": _recipe(),
    }
    fits_directly = True
    offsets: Tensor

    def __init__(
        self,
        *,
        vocab_size: int,
        num_classes: int = 2,
        ngram_count: int = 0,
        word_ngram_count: int = 0,
        multi_label: bool = False,
        fixed_words: int = 0,
        embedding_dim: int = 48,
        embeddings: Embeddings = "tuned",
        unit_vectors: bool = False,
        embedding_dropout: float = 0.4,
        phrase_size: int = 3,
        phrase_tokens: int = 200,
        filters: int = 96,
        phrase_dim: int = 32,
        class_dim: int = 8,
        routing: RoutingName = "dynamic",
        iterations: int = 2,
        phrase_weight: float = 0.4,
    ) -> None:
        super().__init__()
        check_positive(num_classes=num_classes, filters=filters)
        check_positive(phrase_size=phrase_size, phrase_tokens=phrase_tokens)
        self.vocab_size, self.ngram_count, self.multi_label = vocab_size, ngram_count, multi_label
        self.phrase_tokens, self.phrase_weight = phrase_tokens, phrase_weight
        self.embedding = WordVectors(
            vocab_size, fixed_words, embedding_dim, embeddings, _EMBEDDING_STD, unit=unit_vectors
        )
        self.embedding_dropout = make_dropout(embedding_dropout)
        self.phrases = nn.Conv1d(embedding_dim, filters, phrase_size)
        self.primary = PrimaryCaps1d(filters, 1, phrase_dim, 1, bias=False)
        # Couplings average 1 / classes. Votes long enough to make up for that would saturate
        # routing's softmax, so the squash makes up for it instead.
        to_classes = make_routing(
            routing, iterations, squash_constant=(2 / num_classes) ** 2, count_scaling="sqrt"
        )
        self.classes = DenseCaps(
            None,
            phrase_dim,
            num_classes,
            class_dim,
            routing=to_classes.for_classes(),
            expected_caps=20,
            initial_length=min(0.3, class_length(num_classes)),
        )
        self.ngrams = NgramVote(ngram_count or 1, word_ngram_count, num_classes)
        self.register_buffer("offsets", torch.zeros(num_classes))
        if not self.embedding.weight.is_meta:
            self._initialise()

    def _initialise(self) -> None:
        assert self.phrases.bias is not None
        nn.init.zeros_(self.phrases.bias)
        terms = self.phrases.weight[0].numel()
        nn.init.normal_(self.phrases.weight, std=_FILTER_RMS / _EMBEDDING_STD / terms**0.5)
        weight = nn.init.normal_(self.primary.weight, std=4 / self.primary.weight.numel() ** 0.5)
        if weight.shape[1] > 1:  # The ReLU's mean would add up over a text, as in Capsule-B.
            weight.detach().sub_(weight.detach().mean(1, keepdim=True))

    def load_vectors(self, vectors: Tensor, found: Tensor) -> None:
        super().load_vectors(vectors, found)
        self.phrases.weight.detach().mul_(_EMBEDDING_STD / self.embedding.rms)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        routed = self.classes(*self._phrase_capsules(inputs))  # (batch, classes, class_dim)
        margins = self.ngrams(inputs - self.vocab_size)
        heard = self.phrase_weight * (torch.linalg.vector_norm(routed, dim=-1) - UNDECIDED)
        scores = joined_scores(margins + heard, self.offsets)
        poses = torch.cat([routed, margins.sigmoid()[..., None]], -1)
        return Output(scores, with_length(poses, scores[..., None]))

    def training_output(self, inputs: Tensor, target: Tensor) -> Output:
        """The routed capsules alone. The n-grams know the training texts by heart, so beside
        them the phrases would have nothing left to learn."""
        routed = self.classes(*self._phrase_capsules(inputs))
        return Output(torch.linalg.vector_norm(routed, dim=-1), routed)

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        return length_loss(out.scores, batch, self.multi_label)

    def fit_directly(self, batches: Iterable[Tensor], present: np.ndarray, *, keep: bool) -> None:
        self.ngrams.fit([batch - self.vocab_size for batch in batches], present, keep=keep)

    def class_offsets(self) -> Tensor:
        return self.offsets

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `classes`, whose children are the phrases."""
        return Trace({"classes": self.classes.couplings(*self._phrase_capsules(inputs))})

    def phrase_routes(self) -> list[PhraseRoute]:
        """Which tokens lie behind the couplings of `trace`."""
        size = self.phrases.kernel_size[0]
        return [PhraseRoute("classes", types=1, first=-(size // 2), size=size)]

    def _phrase_capsules(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, tokens, 1, phrase_dim), and the mask of those that belong to a token."""
        words = inputs.masked_fill(inputs >= self.vocab_size, 0) if self.ngram_count else inputs
        lengths, width = text_lengths(words), self.phrase_tokens
        if self.training and not words.is_cpu:  # Asking for the longest would wait for the device.
            width = min(width, max(words.shape[1], 1))
        elif len(words) and not torch.compiler.is_exporting():  # A graph's shapes ignore values.
            width = min(width, max(int(lengths.max()), 1))
        size = self.phrases.kernel_size[0]
        words = pad(pad(words, (0, width))[:, :width], (size // 2, (size - 1) // 2))
        vectors = self.embedding_dropout(self.embedding(words)).mT
        return self.primary(self.phrases(vectors).relu()), prefix_mask(lengths, width)

    @classmethod
    def derive(
        cls, arguments: Mapping[str, Any], lengths: Sequence[int], multi_label: bool
    ) -> dict[str, Any]:
        return {"multi_label": multi_label}

    def working_bytes(self, batch_size: int) -> int:
        votes = self.classes.out_caps * self.classes.out_dim
        phrases = self.phrase_tokens * 4 * (self.phrases.out_channels + votes)
        return 4 * batch_size * (phrases + _TYPICAL_ENTRIES * self.classes.out_caps)
