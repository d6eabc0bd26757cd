"""What every model offers, so that one loop can train them all."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.functional import margin_loss
from torchcaps.models.recipe import Recipe
from torchcaps.models.tracing import watch_routing


class Output(NamedTuple):
    """A model's answer.

    Attributes:
        scores: (batch, classes), from 0 to 1. Capsule lengths, matrix capsules' activations, or a
            baseline's probabilities.
        capsules: (batch, classes, dim), or None for a baseline.
        reconstruction: The shape of the input images. None without a target or a decoder.
    """

    scores: Tensor
    capsules: Tensor | None = None
    reconstruction: Tensor | None = None


class Trace(NamedTuple):
    """What routing did.

    Attributes:
        couplings: By the name of each routed layer, the couplings of each iteration. A dense
            layer's are (batch, in_caps, out_caps).
        branch_weights: (batch, branches), where a model weighs its branches.
        grids: For layers whose children lie over an image, the (rows, columns, types) into which
            their `in_caps` unflatten.
    """

    couplings: dict[str, list[Tensor]]
    branch_weights: Tensor | None = None
    grids: Mapping[str, tuple[int, ...]] = MappingProxyType({})


class Batch(NamedTuple):
    """The arguments of `Model.loss` beside the model's output."""

    inputs: Tensor
    target: Tensor
    progress: float
    class_weight: Tensor | None


@dataclass(frozen=True)
class Margins:
    """The settings of `margin_loss`. Calling it gives that loss."""

    positive_margin: float = 0.9
    negative_margin: float = 0.1
    negative_weight: float = 0.5

    def __post_init__(self) -> None:
        if not (0 <= self.negative_margin < self.positive_margin and self.negative_weight >= 0):
            raise TorchcapsError(
                "negative_margin must be from 0 to below positive_margin, and negative_weight 0 or "
                f"more; got {', '.join(f'{key}={value}' for key, value in asdict(self).items())}"
            )

    def __call__(self, scores: Tensor, target: Tensor, class_weight: Tensor | None) -> Tensor:
        return margin_loss(scores, target, class_weight=class_weight, **vars(self))


class PhraseRoute(NamedTuple):
    """How the phrases of one branch reach the class capsules.

    Phrase p holds the `size` tokens from `first + p * stride`. Position q of the class layer's
    children gathers the `window` phrases from q.

    Attributes:
        classes: The class layer's name in the trace.
        types: Its children at each position.
        conv: The name of the layer between the phrases and those children, if there is one.
    """

    classes: str
    types: int
    conv: str | None = None
    window: int = 1
    first: int = 0
    size: int = 1
    stride: int = 1


def class_length(classes: int) -> float:
    """The length at which class capsules start.

    With many classes, long capsules make the margin loss of the absent ones shrink the whole
    network before it has learned anything, so the lengths start with a bounded sum.
    """
    return min(0.6, 2.5 / classes)


@functools.cache
def _takes_target(forward: Callable[..., Output]) -> bool:
    """A second parameter of another name, such as `mask`, is not for the labels."""
    return list(inspect.signature(forward).parameters)[2:3] == ["target"]


class Model(nn.Module, ABC):
    """A classifier whose constructor takes keyword arguments that JSON can hold.

    A model of your own needs `kind`, `forward`, and an `__init__` that takes `num_classes` and
    either `input_shape` or, for text, `vocab_size`. See `register_model`.

    Attributes:
        kind: The input that it reads, such as `image` or `text`. `any` leaves that to a backbone.
        takes_backbone: Whether it is built on a pretrained encoder.
        convolves_rows: Whether it takes a signal as an image of height 1.
        convolves_volumes: Whether it also takes (channels, depth, height, width).
        segments: Whether it scores each pixel, and not the whole input.
        fits_directly: Whether it has a part for `fit_directly`.
        planned: Whether its inference has a plan, with which kernels pay even for one input.
        recipes: Ways to train it, by name, with one called `default`. Others take its place if the
            model has them: `finetune` when fine-tuning, `scratch` without word vectors, one that is
            named after the kind of input, and `few-images` or else `small` below 5,000 training
            examples. `best-scratch` and `best-small` likewise take the place of `best`.
        size_options: The options of `train` that make it smaller, for when it would not fit.
        smaller_setting: An argument and a value that do so too.
        presets: Named sets of arguments, chosen by the argument `preset`.
        loss_margins: Those of the default `loss`.
    """

    kind: ClassVar[str]
    takes_backbone: ClassVar[bool] = False
    convolves_rows: ClassVar[bool] = False
    convolves_volumes: ClassVar[bool] = False
    segments: ClassVar[bool] = False
    fits_directly: ClassVar[bool] = False
    planned: ClassVar[bool] = False
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": Recipe(lr=3e-3, batch_size=32, epochs=10, min_steps=500)
    }
    size_options: ClassVar[tuple[str, ...]] = ("batch_size",)
    smaller_setting: ClassVar[tuple[str, Any] | None] = None
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    loss_margins = Margins()

    @abstractmethod
    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        """Classify a batch. `target` holds class indices, or is multi-hot.

        Only a model with a decoder needs `target`. Others may leave the parameter out.
        """

    def training_output(self, inputs: Tensor, target: Tensor) -> Output:
        """Call the model, with `target` if its `forward` takes one."""
        out = self(inputs, target) if _takes_target(type(self).forward) else self(inputs)
        if not isinstance(out, Output) or getattr(out.scores, "ndim", 0) < 2:
            raise TorchcapsError(
                f"{type(self).__name__}.forward must return torchcaps.Output(scores), with scores "
                "of shape (batch, classes)."
            )
        return out

    def loss(
        self,
        out: Output,
        inputs: Tensor,
        target: Tensor,
        progress: float = 1.0,
        *,
        class_weight: Tensor | None = None,
    ) -> Tensor:
        """The mean loss of a batch: by default, the margin loss of the scores.

        `progress` runs from 0 to 1 over the training.
        """
        return self._batch_loss(out, Batch(inputs, target, progress, class_weight))

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        return self.loss_margins(out.scores, batch.target, batch.class_weight)

    @classmethod
    def image_sides(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        """The shortest side of an image that fits, and the side to enlarge smaller ones to."""
        return 1, 1

    @classmethod
    def derive(
        cls, arguments: Mapping[str, Any], lengths: Sequence[int], multi_label: bool
    ) -> dict[str, Any]:
        """Arguments that follow from the training texts' token counts and kind of labels."""
        return {}

    @classmethod
    def settled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Values for the arguments that were left to the number of classes. A run stores them."""
        return {}

    def load_vectors(self, vectors: Tensor, found: Tensor) -> None:
        """Start from word vectors (vocab_size, dim), for the words where `found` is true."""
        raise TorchcapsError(f"{type(self).__name__} takes no word vectors")

    def load_encoder(self, weights: Mapping[str, Tensor]) -> None:
        """Put a pretrained encoder's weights in place."""
        raise TorchcapsError(f"{type(self).__name__} takes no backbone")

    def fit_directly(self, batches: Iterable[Tensor], present: np.ndarray, *, keep: bool) -> None:
        """Solve for the weights that gradients do not train, before the first step.

        Args:
            batches: The training inputs, on the CPU. They can be read once.
            present: Their classes, as bool (examples, classes). In regression, the two scores
                that each should get, as floats.
            keep: Build on the present weights, which an earlier run found on other data.
        """
        raise NotImplementedError

    def trace(self, inputs: Tensor) -> Trace | None:
        """What routing does with a batch. By default, hooks find the routed layers."""
        if self.segments:
            return None
        couplings, positions = watch_routing(self, lambda: self(inputs))
        if inputs.is_floating_point() or self.phrase_routes():
            grids = {name: one if one[1:] else (1, 1, *one) for name, one in positions.items()}
            return Trace(couplings, grids=grids) if couplings else None
        # Couplings can be tied to a text's words only where each token has its own children.
        last = next(reversed(couplings), "")
        by_token = positions.get(last, ())[:1] == inputs.shape[1:]
        return Trace({last: couplings[last]}) if by_token else None

    def phrase_routes(self) -> list[PhraseRoute]:
        """Which tokens lie behind the couplings of `trace`. Without any, each has its own."""
        return []

    def decode(self, capsules: Tensor, classes: Tensor) -> Tensor:
        """Draw each input from the capsule of one class, if `can_decode`."""
        raise TorchcapsError(f"{type(self).__name__} has no decoder")

    def can_decode(self) -> bool:
        """Whether it has a decoder."""
        return type(self).decode is not Model.decode

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "decode":  # A user's layer of this name, which the method would hide.
            vars(self)[name] = value

    def class_offsets(self) -> Tensor | None:
        """A buffer (classes,) that is added to the logits of the scores, if the model has one.

        Training sets it after each epoch, so that rare classes are not passed over.
        """
        return None

    def working_bytes(self, batch_size: int) -> int:
        """Roughly the memory that a training step needs beside parameters and optimiser."""
        return 0
