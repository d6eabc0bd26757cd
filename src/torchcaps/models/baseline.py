"""What ordinary networks share: probabilities as scores, and cross-entropy."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Batch, Model, Output
from torchcaps.ops.targets import multi_hot, reduce_losses


def make_dropout(rate: float) -> nn.Dropout:
    if not 0 <= rate < 1:
        raise TorchcapsError(f"a dropout rate must be at least 0 and below 1; got {rate}")
    return nn.Dropout(rate)


class ProbabilityModel(Model):
    """A network whose scores are a softmax or, if `sigmoids`, one probability per class."""

    sigmoids: bool

    def _output(self, logits: Tensor) -> Output:
        # In half precision a confident sigmoid is exactly 1, and has no gradient.
        logits = logits.float() if logits.element_size() < 4 else logits
        return Output(logits.sigmoid() if self.sigmoids else logits.softmax(1), None, None)

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        present = multi_hot(batch.target, out.scores)
        # Unlike binary_cross_entropy, this lets NaN through to the loop's check.
        losses = -(present * (out.scores + 1e-30).log()).sum(1)
        if self.sigmoids:
            losses = losses - ((1 - present) * (1 - out.scores + 1e-7).log()).sum(1)
        return reduce_losses(losses, present, batch.class_weight)

    @classmethod
    def derive(
        cls, arguments: Mapping[str, Any], lengths: Sequence[int], multi_label: bool
    ) -> dict[str, Any]:
        return {"multi_label": multi_label}


class Baseline(ProbabilityModel):
    """An ordinary network, without capsules."""
