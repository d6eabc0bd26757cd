"""Our faster relatives of MFF-CapsNet, as named presets, and the recipes that train them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from torchcaps.errors import TorchcapsError
from torchcaps.models import trunk_recipes
from torchcaps.models.base import Batch, Output
from torchcaps.models.mff_capsnet import MFFCapsNet
from torchcaps.models.quick_trunk import trunk_class
from torchcaps.models.recipe import Recipe
from torchcaps.models.residual import Trunk
from torchcaps.models.routings import RoutingName
from torchcaps.nn import Routing, ShortListRouting
from torchcaps.ops.targets import multi_hot, reduce_losses

_SMOOTHING = 0.1
_MANY_CLASSES = 50
_NARROW = {"width": 0.25, "primary_types": 8}
_SHALLOW = {**_NARROW, "blocks": (1, 1, 1)}
# The first stage has the largest map, so its channels cost the most and buy the least.
_WIDENING = {"channels": (64, 256, 512)}


class MFFVariant(MFFCapsNet):
    """`MFFCapsNet` with the changes that our presets make. By default it makes none.

    It also takes signals as (channels, 1, length), and volumes as (channels, depth, height, width).

    Args:
        preset: Other defaults. `quick` learns many images in the least time. `few-images` has no
            per-position weights, which overfit on small data sets.
        halvings: Stride-2 convolutions ahead of the stages. None: until no side exceeds 48.
        quick: For images, a trunk with a wider stem that halves until no side exceeds 24 and starts
            as whitening filters, and with blocks that start near the identity.
        max_pool: Stages halve the map by max pooling, in place of a stride.
        shared: One matrix per class for all of a branch's primary capsules. Signals always share.
        pooled: Primary capsules read the average of their square of the map. A signal's always do.
        shared_norms: The two shallow branches have no norm of their own. They read their stage's
            map as the next stage has normalised and pooled it.
        redrawn_share: The share of each training batch that the decoder draws.
        logit_gain: If not 0, the loss adds a smoothed cross-entropy of the scores times this.
        short_list: Dynamic routing is `ShortListRouting`, and the decoder has no weights for each
            class. None: from 50 classes on.
        class_dim: Components of one branch's class capsule. None: 16, or 8 with a short list.
    """

    convolves_rows = convolves_volumes = True
    # fmt: off
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "quick": {
            "channels": (64, 192, 256), "width": 0.5, "blocks": (1, 1, 1), "primary_types": 8,
            "quick": True, "max_pool": True, "pooled": True, "logit_gain": 9.0,
            "reconstruction_weight": 1e-4, "redrawn_share": 0.125, "short_list": None,
            "class_dim": None,
        },
        "few-images": {
            "width": 0.25, "blocks": (1, 1, 1), "primary_types": 4, "shared": True, "pooled": True,
            "reconstruction_weight": 1e-4, "redrawn_share": 0.25,
        },
    }
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "quick": replace(
            trunk_recipes.QUICK,
            arguments={
                "preset": "quick", "decoder_layers": "thin", "shared_norms": True, "class_dim": 8,
            },
        ),
        "few-images": replace(trunk_recipes.FEW_IMAGES, arguments={"preset": "few-images"}),
        "signal": replace(trunk_recipes.SIGNAL, arguments=_SHALLOW),
        "volume": replace(
            trunk_recipes.VOLUME, arguments={"preset": "few-images", "shared": False}
        ),
        "best": replace(
            trunk_recipes.BEST,
            arguments={**_NARROW, **_WIDENING, "primary_types": 4, "reconstruction_weight": 1e-4},
        ),
        "best-small": replace(
            trunk_recipes.BEST_SMALL, arguments={"preset": "few-images", **_WIDENING}
        ),
        "narrow": replace(trunk_recipes.NARROW, arguments=_NARROW),
        "small": replace(trunk_recipes.SMALL, arguments=_SHALLOW),
        "paper": Recipe(
            lr=1e-3, batch_size=128, schedule="steps", drops=(75 / 150, 115 / 150), epochs=150,
            weight_decay=5e-5, decoupled=False, augment="shift=4,flip", arguments={"init": "paper"},
        ),
    }
    # fmt: on

    def __init__(
        self,
        *,
        preset: Literal["default", "quick", "few-images"] = "default",
        halvings: int | None = None,
        quick: bool = False,
        max_pool: bool = False,
        shared: bool = False,
        pooled: bool = False,
        shared_norms: bool = False,
        redrawn_share: float = 1.0,
        logit_gain: float = 0.0,
        short_list: bool | None = False,
        class_dim: int | None = 16,
        **paper: Any,
    ) -> None:
        if not 0 < redrawn_share <= 1:
            raise TorchcapsError(
                f"redrawn_share must be above 0, and at most 1; got {redrawn_share}"
            )
        if not logit_gain >= 0:
            raise TorchcapsError(f"logit_gain must be 0 or more; got {logit_gain}")
        self.halvings, self.quick, self.max_pool = halvings, quick, max_pool
        self.shared, self.pooled, self.shared_norms = shared, pooled, shared_norms
        self.redrawn_share, self.logit_gain = redrawn_share, logit_gain
        found = self.settled({**paper, "short_list": short_list, "class_dim": class_dim})
        self.short_list = found["short_list"]
        super().__init__(class_dim=found["class_dim"], **paper)
        if shared_norms:
            self.trunk.activate_early()
            for branch in self.branches[:-1]:
                branch.norm = nn.Identity()

    @classmethod
    def settled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        short, dim = arguments["short_list"], arguments["class_dim"]
        short = arguments.get("num_classes", 0) >= _MANY_CLASSES if short is None else short
        return {"short_list": short, "class_dim": (8 if short else 16) if dim is None else dim}

    def _make_trunk(self, channels: Sequence[int], blocks: Sequence[int], residual: bool) -> Trunk:
        make = trunk_class(self.input_shape, self.quick)
        trunk = make(self.input_shape, channels, blocks, self.halvings, residual, self.max_pool)
        if trunk.axes == 1:  # Per-position weights would memorise where in a signal an event lay.
            self.shared = self.pooled = True
        return trunk

    def _make_routing(self, name: RoutingName, iterations: int) -> Routing:
        if name == "dynamic" and self.short_list:
            return ShortListRouting(iterations=iterations)
        return super()._make_routing(name, iterations)

    def _make_pool(self, step: int) -> tuple[nn.Module, int]:
        if self.shared_norms and self.max_pool:  # Shallow maps come halved.
            step = max(2, step // 2)
        if not self.pooled:
            return super()._make_pool(step)
        if self.trunk.axes == 3:
            return nn.AvgPool3d((step, step, step)), 1
        return nn.AvgPool2d((step if self.trunk.axes == 2 else 1, step)), 1

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        loss = super()._batch_loss(out, batch)
        if not self.logit_gain:
            return loss
        present = multi_hot(batch.target, out.scores)
        shares = present / present.sum(1, keepdim=True).clamp(min=1)
        logits = self.logit_gain * out.scores
        entropies = cross_entropy(logits, shares, reduction="none", label_smoothing=_SMOOTHING)
        return loss + reduce_losses(entropies, present, batch.class_weight)
