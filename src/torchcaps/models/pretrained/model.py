"""What the heads on a pretrained encoder share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Batch, Model, Output
from torchcaps.models.joining import UNDECIDED, joined_scores, logit_loss
from torchcaps.models.pretrained.encoder import Features, make_encoder
from torchcaps.models.pretrained.probe import Probe
from torchcaps.models.recipe import Recipe
from torchcaps.models.text import TYPICAL_TOKENS
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.squash.reference import with_length

_ENCODER = "encoder."
_TUNING_GAIN = 1.5  # from the logits of the scores to those of the loss
_recipe = partial(
    Recipe, lr=3e-3, batch_size=32, weight_decay=0.05, epochs=4, last_fit=True,
    arguments={"probe": True},
)  # fmt: skip


class PretrainedModel(Model):
    """An `Encoder`, to which a subclass adds a head.

    A frozen encoder stays out of the state dict, so that checkpoints hold only what changes. The
    model also takes such an encoder's `Features.packed` in place of its inputs.

    Args:
        encoder: `Backbone.description`. `create_model` takes `backbone=ID` in its place.
        input_shape: Of the images that it is trained on. It reads any size.
        finetune: Train the encoder too.
        lr_factor: Then its share of the learning rate.
        grid: Images have at most this many positions a side; more are averaged in blocks.
        probe: Add the head's scores to the margins of a `Probe`, which `train` solves for. All
            recipes do. Without it, the head answers alone.
        head_weight: How much the head's scores count beside those margins.
        ngram_count, word_ngram_count: The n-grams that the probe knows, as in `NgramCapsNet`.
        multi_label: Whether an example may have any number of labels.
    """

    kind = "any"
    takes_backbone = fits_directly = True
    size_options = ("backbone", "batch_size", "image_size", "max_length")
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": _recipe(min_steps=400, prefer_last=True),
        "finetune": _recipe(min_steps=100, frozen_epochs=1),
    }

    def __init__(
        self,
        *,
        num_classes: int,
        encoder: dict,
        input_shape: Sequence[int] | None = None,
        finetune: bool = False,
        lr_factor: float = 0.01,
        grid: int = 8,
        probe: bool = False,
        head_weight: float = 0.4,
        ngram_count: int = 0,
        word_ngram_count: int = 0,
        multi_label: bool = False,
    ) -> None:
        super().__init__()
        check_positive(num_classes=num_classes, grid=grid)
        if not lr_factor > 0:
            raise TorchcapsError(f"lr_factor must be above 0; got {lr_factor}")
        self.input_shape = None if input_shape is None else tuple(input_shape)
        self.finetune, self.head_weight, self.multi_label = finetune, head_weight, multi_label
        self.encoder = make_encoder(encoder, grid)
        self.encoder.lr_factor = lr_factor
        sizes = (self.encoder.view_count, self.encoder.width, ngram_count, word_ngram_count)
        self.probe = Probe(*sizes, num_classes) if probe else None
        if not finetune:
            self.encoder.requires_grad_(False)
            self.register_state_dict_post_hook(_omit_encoder)
            self.register_load_state_dict_post_hook(_excuse_encoder)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and self.finetune)
        return self

    @abstractmethod
    def _head(self, features: Features) -> Output:
        """What the head alone says."""

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        return self._joined(self._features(inputs))

    def training_output(self, inputs: Tensor, target: Tensor) -> Output:
        """The probe knows the training examples by heart, so a frozen encoder's head learns alone.

        An encoder is fine-tuned through the probe too, which keeps the two in step.
        """
        features = self._features(inputs)
        if self.finetune:
            return self._joined(features._replace(entries=None), offset=False)
        return self._head(features)

    def scores_and_views(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and `Encoder.views`, from one pass."""
        features = self._features(inputs)
        return self._joined(features).scores, self.encoder.views(features)

    def _joined(self, features: Features, *, offset: bool = True) -> Output:
        own = self._head(features)
        if self.probe is None:
            return own
        margins = self.probe(self.encoder.views(features), features.entries)
        heard = self.head_weight * (own.scores - UNDECIDED)
        scores = joined_scores(margins + heard, self.probe.offsets * offset)
        if own.capsules is None:
            return Output(scores)
        return Output(scores, with_length(own.capsules.float(), scores[..., None]))

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        if self.probe is not None and self.finetune:
            return logit_loss(_TUNING_GAIN * out.scores.logit(1e-6), batch, self.multi_label)
        return self._head_loss(out, batch)

    def _head_loss(self, out: Output, batch: Batch) -> Tensor:
        return super()._batch_loss(out, batch)

    def fit_directly(self, batches: Iterable[Tensor], present: np.ndarray, *, keep: bool) -> None:
        if self.probe is None:
            return
        views, entries, device = [], [], self.probe.weight.device
        self.encoder.eval()
        with torch.no_grad():
            for part in (one for batch in batches for one in batch.split(self.encoder.batch_size)):
                features = self._features(part.to(device))
                views.append(self.encoder.views(features).cpu())
                entries += [] if features.entries is None else [features.entries.cpu()]
        self.train(self.training)
        self.probe.fit(torch.cat(views), entries, present, keep=keep)

    def class_offsets(self) -> Tensor | None:
        return None if self.probe is None else self.probe.offsets

    @classmethod
    def derive(
        cls, arguments: Mapping[str, Any], lengths: Sequence[int], multi_label: bool
    ) -> dict[str, Any]:
        return {"multi_label": multi_label}

    def load_encoder(self, weights: Mapping[str, Tensor]) -> None:
        self.encoder.load_state_dict(weights)

    def working_bytes(self, batch_size: int) -> int:
        if self.input_shape:
            # ResNet-50 keeps about 100 MB for the backward pass of a 224x224 image.
            kept = 2000 * self.input_shape[1] * self.input_shape[2]
        else:
            layers = self.encoder.network.config.num_hidden_layers
            kept = 100 * TYPICAL_TOKENS * self.encoder.width * layers
        return batch_size * (kept if self.finetune else kept // 8)

    def _features(self, inputs: Tensor) -> Features:
        stored = inputs.is_floating_point() and inputs.ndim == 3
        stored = stored and inputs.shape[2] >= self.encoder.width and not self.finetune
        return self.encoder.unpack(inputs) if stored else self.encoder(inputs)


def _omit_encoder(model: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    for name in [name for name in state if name.startswith(prefix + _ENCODER)]:
        del state[name]


def _excuse_encoder(model: nn.Module, keys: Any) -> None:
    """Let a state dict without the encoder load strictly."""
    keys.missing_keys[:] = [key for key in keys.missing_keys if f"{_ENCODER}network." not in key]
