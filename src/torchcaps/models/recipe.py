"""How a model is trained, and which of its recipes a run takes."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

SMALL_DATA = 5000  # training examples
_RANGES: tuple[tuple[str, tuple[str, ...], Callable[[float], bool]], ...] = (
    ("above 0", ("lr", "batch_size", "decay_steps", "epochs"), lambda x: x > 0),
    (
        "0 or more",
        ("weight_decay", "muon", "min_lr", "min_steps", "max_validation", "frozen_epochs"),
        lambda x: x >= 0,
    ),
    ("at least 0 and below 1", ("betas", "muon_momentum", "warmup"), lambda x: 0 <= x < 1),
    ("from 0 to 1", ("decay_rate", "drops", "average"), lambda x: 0 <= x <= 1),
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training settings, for `train(recipe=Recipe(...))`. `--set recipe.KEY=VALUE` changes one.

    Given to `train` without `arguments`, it trains the network of the model's default recipe.
    Without `epochs` and `min_steps`, it takes that recipe's too.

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
        average: The last epoch gives the mean of the weights over this last share of the budget.
        max_validation: Hold out no more examples than this, unless the user gives a share.
        prefer_last: Keep the last epoch unless validation is clearly for another. On few
            examples the best figure is mostly luck, and annealed weights are the better bet.
        prefer_first: Keep the first epoch unless validation is clearly for another. For a model
            that starts from a solution, which later epochs may only overfit.
        last_fit: When training ends, repeat `Model.fit_directly` with the validation examples too.
        frozen_epochs: With more epochs than this, an encoder or the word vectors are still for the
            first so many. Validation can then keep them as they were.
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
    prefer_first: bool = False
    last_fit: bool = False
    frozen_epochs: int = 0
    average: float = 0.0
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def out_of_range(self) -> str | None:
        """A setting with which training cannot be carried out, and what it must be."""
        for wanted, names, fits in _RANGES:
            for name in names:
                value = getattr(self, name)
                values = value if isinstance(value, Sequence) else [value]
                if value is not None and not all(map(fits, values)):
                    return f"{name} must be {wanted}; got {value}"
        return None


def choose_recipe(
    rows: Container[str], asked: str, *, kind: str, examples: int, vectors: bool, finetune: bool
) -> str:
    """The row of a model's `recipes` that `default` or `best` means. Other names mean themselves.

    Args:
        kind: Of the input.
        examples: How many there are to train on.
        vectors: Whether the model starts from pretrained word vectors.
        finetune: Whether a pretrained encoder is trained too.

    Example:
        >>> data = {"kind": "image", "vectors": False, "finetune": False}
        >>> [choose_recipe({"default", "small"}, "default", examples=n, **data) for n in (9, 9000)]
        ['small', 'default']
    """
    small = examples < SMALL_DATA
    if asked == "best" and not vectors and "best-scratch" in rows:
        return "best-scratch"
    if asked == "best" and small and "best-small" in rows:
        return "best-small"
    if asked != "default":
        return asked
    if finetune and "finetune" in rows:
        return "finetune"
    if not vectors and "scratch" in rows:
        return "scratch"
    if kind in rows:
        return kind
    if small and "few-images" in rows:
        return "few-images"
    if small and "small" in rows:
        return "small"
    return "default" if "default" in rows else "quick"
