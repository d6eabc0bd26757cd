"""How the residual trunk is trained. `mff-capsnet` and `cnn` share these, so that they compare."""

from functools import partial

from torchcaps.models.recipe import Recipe

muon_recipe = partial(Recipe, betas=(0.9, 0.99), muon=2.0)
_WARPS = "shift=3,rotate=10,scale=0.15"
_IF_SUITED = ("flip", "vflip", "brightness=0.1,contrast=0.2")

# fmt: off
QUICK = muon_recipe(
    lr=1.2e-2, batch_size=256, weight_decay=0.08, epochs=16, min_steps=600, prefer_last=True,
    augment="shift=2", augment_if_suited=("flip",), warmup=0.04, muon=3.0, muon_momentum=0.8,
)
FEW_IMAGES = muon_recipe(
    lr=6e-3, batch_size=32, weight_decay=0.3, epochs=15, min_steps=1000, prefer_last=True,
    augment=f"{_WARPS},unwarped=0.3", augment_if_suited=_IF_SUITED,
)
SIGNAL = muon_recipe(
    lr=6e-3, batch_size=32, weight_decay=0.1, epochs=15, min_steps=600, prefer_last=True,
)
VOLUME = muon_recipe(
    lr=6e-3, batch_size=16, weight_decay=0.1, epochs=8, min_steps=400, prefer_last=True,
    augment="shift=2",
)
BEST = muon_recipe(
    lr=6e-3, batch_size=128, weight_decay=0.1, epochs=10, min_steps=5000, prefer_last=True,
    augment="shift=2", augment_if_suited=("flip",), max_validation=1000,
)
BEST_SMALL = muon_recipe(
    lr=6e-3, batch_size=32, weight_decay=0.3, epochs=60, min_steps=2000, prefer_last=True,
    augment=f"{_WARPS},unwarped=0.3", augment_if_suited=_IF_SUITED, max_validation=1000,
)
NARROW = muon_recipe(
    lr=6e-3, batch_size=128, weight_decay=0.05, epochs=12,
    augment="shift=2", augment_if_suited=("flip",),
)
SMALL = muon_recipe(
    lr=6e-3, batch_size=32, weight_decay=0.05, epochs=15, min_steps=400, augment=_WARPS,
)
# fmt: on
