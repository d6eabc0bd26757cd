"""How a model likes to be trained. Plain data: `torchcaps.training` carries it out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training settings, each of which the user may override.

    Attributes:
        lr: Adam's peak learning rate.
        batch_size: Examples per step.
        schedule: `linear` and `cosine` warm up, then fall to zero at the end of the budget.
            `exponential` is max(min_lr, lr * decay_rate ** (step / decay_steps)).
            `steps` divides the rate by ten at each of `drops`, which are shares of the budget.
        warmup: Share of the budget over which the rate rises, for `linear` and `cosine`.
        betas: Adam's two decay rates.
        muon: Train 2-D and 3-D convolutions by Muon, at this multiple of the rate. 0: by Adam.
        muon_primary: Whether those include the convolutions of primary capsules.
        muon_momentum: The share of its momentum that Muon keeps from step to step.
        sparse_vectors: Train word vectors with no momentum or decay, so that a step costs only
            as much as the words in its batch.
        weight_decay: On parameters with more than one axis.
        decoupled: False adds the decay to Adam's gradient, as older papers do.
        epochs: The default budget. None: as many epochs as `min_steps` takes.
        min_steps: Small data sets get more epochs by default, enough for this many steps.
        augment: Default of `--augment`, such as `shift=2,rotate=10`, or `none`.
        augment_if_suited: Each joins that default if it keeps the training images' labels.
        max_validation: Hold out no more examples than this, unless the user gives a share.
        prefer_last: Keep the last epoch unless validation is clearly for another. On few
            examples the best figure is mostly luck, and annealed weights are the better bet.
        last_fit: When training ends, repeat `Model.fit_directly` with the validation examples too.
        arguments: Model arguments that belong to the recipe. `--set` overrides them.
    """

    lr: float
    batch_size: int
    schedule: Literal["linear", "cosine", "exponential", "steps", "constant"] = "linear"
    warmup: float = 0.1
    decay_rate: float = 0.96
    decay_steps: int = 2000
    min_lr: float = 1e-6
    drops: Sequence[float] = ()
    betas: tuple[float, float] = (0.9, 0.999)
    muon: float = 0.0
    muon_primary: bool = False
    muon_momentum: float = 0.9
    sparse_vectors: bool = False
    weight_decay: float = 0.0
    decoupled: bool = True
    epochs: int | None = None
    min_steps: int = 0
    augment: str = "none"
    augment_if_suited: Sequence[str] = ()
    max_validation: int = 5000
    prefer_last: bool = False
    last_fit: bool = False
    arguments: Mapping[str, Any] = field(default_factory=dict)
