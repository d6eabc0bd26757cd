"""Capsule-A and Capsule-B: Zhao et al. (2018), "Investigating Capsule Networks with Dynamic
Routing for Text Classification"."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchcaps.errors import TorchcapsError
from torchcaps.functional import spread_loss
from torchcaps.models import text_recipes
from torchcaps.models.base import Batch, Margins, Output, PhraseRoute, Trace, class_length
from torchcaps.models.baseline import make_dropout
from torchcaps.models.recipe import Recipe
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.models.text import TYPICAL_TOKENS, Embeddings, TextModel, WordVectors, text_lengths
from torchcaps.models.text_presets import CODE, PAPER
from torchcaps.nn import ConvCaps1d, DenseCaps, PrimaryCaps1d
from torchcaps.ops.routing.settings import CountScaling
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.targets import multi_hot, reduce_losses

_CODE_LENGTH = 200
# A text has few children, so weights that gave longer parents would make routing all or nothing
# from the first step, and training at the default rate would often collapse to one class.
_INITIAL_LENGTH = 0.3
_NGRAM_RMS = 0.5  # of the n-gram features before their ReLU, at first


class _OutputWithOrphan(Output):
    """Carries the orphan's length, (batch, 1), from `forward` to `loss` outside the tuple."""

    orphan: Tensor


class _Branch(nn.Module):
    """The layers for one size of n-gram."""

    def __init__(
        self, ngrams: nn.Conv1d, primary: PrimaryCaps1d, conv: ConvCaps1d | None, classes: DenseCaps
    ) -> None:
        super().__init__()
        self.ngrams, self.primary, self.conv, self.classes = ngrams, primary, conv, classes

    def children_of_classes(self, primary: Tensor) -> Tensor:
        return primary if self.conv is None else self.conv(primary)


class CapsuleB(TextModel):
    """For each size of n-gram: a convolution, primary, convolutional and class capsules.

    The branches' class capsules are averaged, and then measured.

    Args:
        preset: `paper` or `code`: other defaults, from the publication or its released program.
        kernel_sizes: The n of each branch's n-grams. None: 3 for Capsule-A; 3, 4, 5 for B.
        filters: Filters of the n-gram convolution.
        stride: The stride of the n-gram convolution.
        dropout: Dropout on the n-gram features.
        primary_types: Primary capsules at each position.
        primary_scale: The `scale` of `PrimaryCaps1d`.
        conv_types: Convolutional capsules at each position. 0 leaves that layer out.
        conv_kernel_size: Positions in a window of that layer.
        dim: Components of every capsule.
        shared: One matrix per parent. Otherwise one per child and parent, which fixes `length`.
            None: separate in the convolutional layer and shared in the class layer.
        vote_bias: Learn a bias for the votes.
        orphan: One more class capsule, for words that speak for no class.
        routing: The routing algorithm.
        iterations: Routing iterations.
        leaky: The leaky softmax.
        amend: Multiply couplings by their child's length.
        squash_constant: Replaces the 1 in the squash.
        count_scaling: How the class layer allows for a text's length. See `dynamic_routing`.
        loss: `spread` raises its margin from 0.2 to 0.9; `cross-entropy` has lengths as logits.
        positive_margin, negative_margin, negative_weight: The margin loss's m+, m- and lambda.
        pad_ends: Surround each text with blanks, so that its first and last words count fully.
        mask_padding: Off, padding is a word like any other, which fixes `length`.
        length: Pad or cut every text to so many tokens. None: any length where that is possible,
            and otherwise the longest training text.
        typical_length: Tokens in a typical text. It sets the scale of initial weights.
        init: `scaled` derives initial weights from the sizes; `xavier` is the released code's.
    """

    _kernel_sizes: ClassVar[tuple[int, ...]] = (3, 4, 5)
    smaller_setting = ("primary_types", 2)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": PAPER, "code": CODE}
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": text_recipes.default(lr=7e-3),
        "scratch": text_recipes.default(lr=2e-3, arguments={"embedding_std": 0.002}),
        "best": text_recipes.best(lr=4e-3),
        "best-scratch": text_recipes.best_scratch(
            lr=2e-3, arguments={"embedding_std": 0.002, "embedding_dropout": 0.5}
        ),
        "paper": text_recipes.paper(arguments={"preset": "paper"}),
        "code": text_recipes.paper(arguments={"preset": "code"}),
    }

    def __init__(
        self,
        *,
        vocab_size: int,
        num_classes: int = 2,
        preset: Literal["default", "paper", "code"] = "default",
        fixed_words: int = 0,
        embedding_dim: int = 64,
        embeddings: Embeddings = "tuned",
        embedding_std: float = 0.01,
        unit_vectors: bool = False,
        embedding_dropout: float = 0.1,
        kernel_sizes: Sequence[int] | None = None,
        filters: int = 64,
        stride: int = 1,
        dropout: float = 0.0,
        primary_types: int = 4,
        primary_scale: float = 0.2,
        conv_types: int = 4,
        conv_kernel_size: int = 3,
        dim: int = 16,
        shared: bool | None = None,
        vote_bias: bool = False,
        orphan: bool = True,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        leaky: bool = False,
        amend: bool = False,
        squash_constant: float = 0.5,
        count_scaling: CountScaling = "sqrt",
        loss: Literal["margin", "spread", "cross-entropy"] = "margin",
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        negative_weight: float = 0.5,
        pad_ends: bool = True,
        mask_padding: bool = True,
        length: int | None = None,
        typical_length: int = 20,
        init: Literal["scaled", "xavier"] = "scaled",
    ) -> None:
        super().__init__()
        sizes = self._kernel_sizes if kernel_sizes is None else tuple(kernel_sizes)
        if min(sizes, default=0) < 1:
            raise TorchcapsError(f"kernel_sizes must be positive integers; got {kernel_sizes}")
        if length is None and (shared is False or not mask_padding):
            length = _CODE_LENGTH
        check_positive(num_classes=num_classes, filters=filters, stride=stride, dim=dim)
        check_positive(typical_length=typical_length, length=1 if length is None else length)
        self.length, self.mask_padding, self.orphan = length, mask_padding, orphan
        self.stride, self.loss_name = stride, loss
        self.loss_margins = Margins(positive_margin, negative_margin, negative_weight)
        self.embedding = WordVectors(
            vocab_size,
            fixed_words,
            embedding_dim,
            embeddings,
            embedding_std,
            mask_padding,
            unit=unit_vectors,
        )
        self.embedding_dropout = make_dropout(embedding_dropout)
        self.dropout = make_dropout(dropout)
        window = conv_kernel_size if conv_types else 1
        # The tokens that one child of the class layer sees, and the blanks around each text.
        self.reach = [size + (window - 1) * stride for size in sizes]
        self.ends = [reach // 2 if pad_ends else 0 for reach in self.reach]
        options: dict[str, Any] = {
            "leaky": leaky,
            "amend": amend,
            "squash_constant": squash_constant,
        }
        to_windows = make_routing(routing, iterations, **options)
        to_classes = make_routing(routing, iterations, count_scaling=count_scaling, **options)
        self.branches = nn.ModuleList()
        for size, reach, end in zip(sizes, self.reach, self.ends, strict=True):
            ngrams = nn.Conv1d(embedding_dim, filters, size, stride)
            primary = PrimaryCaps1d(
                filters, primary_types, dim, 1, scale=primary_scale, squash_constant=squash_constant
            )
            conv = None
            if conv_types:
                conv = ConvCaps1d(
                    primary_types,
                    dim,
                    conv_types,
                    dim,
                    window,
                    shared=bool(shared),
                    routing=to_windows,
                    vote_bias=vote_bias,
                    initial_length=_INITIAL_LENGTH,
                )
            positions = max((length or typical_length) + 2 * end - reach, 0) // stride + 1
            children = positions * (conv_types or primary_types)
            classes = DenseCaps(
                children if shared is False else None,
                dim,
                num_classes + orphan,
                dim,
                routing=to_classes.for_classes(),
                vote_bias=vote_bias,
                expected_caps=children,
                initial_length=min(_INITIAL_LENGTH, class_length(num_classes + orphan)),
            )
            self.branches.append(_Branch(ngrams, primary, conv, classes))
        self.init = init
        if not self.embedding.weight.is_meta:
            self._initialise()

    def _initialise(self) -> None:
        for branch in self._branches():
            assert branch.ngrams.bias is not None
            nn.init.zeros_(branch.ngrams.bias)
            if self.init == "scaled":
                terms = branch.ngrams.weight[0].numel()
                nn.init.normal_(
                    branch.ngrams.weight, std=_NGRAM_RMS / self.embedding.rms / terms**0.5
                )
                # The ReLU's mean is the same at every position. Left in, it would add up through
                # shared matrices and drown what the words say, the more so the longer the text.
                weight = branch.primary.weight.detach().div_(_NGRAM_RMS)
                if weight.shape[1] > 1:
                    weight -= weight.mean(1, keepdim=True)
                continue
            # TensorFlow counts a kernel's whole window, words by components, in both fans.
            filters, terms = len(branch.ngrams.weight), branch.ngrams.weight[0].numel()
            bound = math.sqrt(6 / (terms * (1 + filters)))
            nn.init.uniform_(branch.ngrams.weight, -bound, bound)
            nn.init.xavier_uniform_(branch.primary.weight)
            for layer in filter(None, (branch.conv, branch.classes)):
                out_caps, out_dim, in_dim = layer.weight.shape[-3:]
                bound = math.sqrt(6 / (in_dim + out_caps * out_dim))
                nn.init.uniform_(layer.weight, -bound, bound)

    def load_vectors(self, vectors: Tensor, found: Tensor) -> None:
        before = self.embedding.rms
        super().load_vectors(vectors, found)
        if self.init == "scaled":  # so that capsules start as long as they would have
            for branch in self._branches():
                branch.ngrams.weight.detach().mul_(before / self.embedding.rms)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        capsules = self._class_capsules(inputs)
        lengths = torch.linalg.vector_norm(capsules, dim=-1)
        if not self.orphan:
            return Output(lengths, capsules, None)
        out = _OutputWithOrphan(lengths[:, 1:], capsules[:, 1:], None)
        out.orphan = lengths[:, :1]
        return out

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        scores, target, class_weight = out.scores, batch.target, batch.class_weight
        if self.orphan:  # a class that is never present
            if (orphan := getattr(out, "orphan", None)) is None:
                raise TorchcapsError(
                    "loss needs the very output of forward, which carries the orphan's length; "
                    "a rebuilt tuple has lost it. Or build the model with orphan=False."
                )
            target = pad(multi_hot(target, scores), (1, 0))
            scores = torch.cat([orphan, scores], 1)
            class_weight = None if class_weight is None else pad(class_weight, (1, 0))
        if self.loss_name == "spread":  # the paper's 0.1 an epoch, over its 20 epochs
            margin = min(0.9, 0.2 + 2 * batch.progress)
            return spread_loss(scores, target, margin=margin, class_weight=class_weight)
        if self.loss_name == "margin":
            return self.loss_margins(scores, target, class_weight)
        present = multi_hot(target, scores)
        return reduce_losses(-(present * scores.log_softmax(1)).sum(1), present, class_weight)

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of each branch's `conv` and `classes`.

        The orphan, if there is one, is parent 0 of `classes`, whose children run over positions
        and then types.
        """
        couplings = {}
        for index, (branch, capsules, mask) in enumerate(self._primary_capsules(inputs)):
            if branch.conv is not None:
                couplings[f"branches.{index}.conv"] = branch.conv.couplings(capsules)
            found = branch.classes.couplings(branch.children_of_classes(capsules), mask)
            couplings[f"branches.{index}.classes"] = found
        return Trace(couplings)

    def phrase_routes(self) -> list[PhraseRoute]:
        """Which tokens lie behind the couplings of `trace`, for each branch."""
        return [
            PhraseRoute(
                classes=f"branches.{index}.classes",
                types=(branch.conv or branch.primary).out_types,
                conv=f"branches.{index}.conv" if branch.conv else None,
                window=branch.conv.kernel_size[0] if branch.conv else 1,
                first=-end,
                size=branch.ngrams.kernel_size[0],
                stride=self.stride,
            )
            for index, (branch, end) in enumerate(zip(self._branches(), self.ends, strict=True))
        ]

    def _class_capsules(self, inputs: Tensor) -> Tensor:
        found = [
            branch.classes(branch.children_of_classes(capsules), mask)
            for branch, capsules, mask in self._primary_capsules(inputs)
        ]
        return torch.stack(found).mean(0)

    def _primary_capsules(self, inputs: Tensor) -> Iterator[tuple[_Branch, Tensor, Tensor | None]]:
        """Each branch, its primary capsules, and the mask over the positions that reach classes.

        Those positions see only a text and its own blanks, so nothing before needs a mask.
        """
        lengths = text_lengths(inputs)
        if self.length is not None:
            inputs = pad(inputs, (0, self.length - inputs.shape[1]))
            lengths = text_lengths(inputs)
        width, before = inputs.shape[1], max(self.ends)
        words = self.embedding(pad(inputs, (before, before + max(self.reach))))
        words = self.embedding_dropout(words).mT
        for branch, reach, end in zip(self._branches(), self.reach, self.ends, strict=True):
            padded = words.narrow(2, before - end, torch.sym_max(width + 2 * end, reach))
            capsules = branch.primary(self.dropout(branch.ngrams(padded).relu()))
            starts = torch.arange(0, padded.shape[2] - reach + 1, self.stride, device=words.device)
            # However short a text, its first position counts.
            mask = starts <= (lengths[:, None] + 2 * end - reach).clamp(min=0)
            yield branch, capsules, mask if self.mask_padding else None

    def _branches(self) -> list[_Branch]:
        return cast(list[_Branch], list(self.branches))

    @classmethod
    def derive(
        cls, arguments: Mapping[str, Any], lengths: Sequence[int], multi_label: bool
    ) -> dict[str, Any]:
        derived = {"typical_length": max(1, round(median(lengths)))}
        if arguments["shared"] is False or not arguments["mask_padding"]:
            derived["length"] = max(1, int(max(lengths)))
        return derived

    def working_bytes(self, batch_size: int) -> int:
        primary, conv = self._branches()[0].primary, self._branches()[0].conv
        floats = primary.out_dim * (8 * primary.out_types + 12 * (conv.out_types if conv else 0))
        return 4 * floats * len(self.branches) * batch_size * (self.length or TYPICAL_TOKENS)


class CapsuleA(CapsuleB):
    """Capsule-B with one branch, over 3-grams."""

    _kernel_sizes = (3,)
