"""What the text models' recipes share. Each model gives its own rate."""

from functools import partial

from torchcaps.models.recipe import Recipe

default = partial(
    Recipe, batch_size=32, betas=(0.9, 0.99), epochs=4, min_steps=800, augment="dropout=0.05"
)
# Trained word vectors overfit within an epoch, so `best` freezes them.
best = partial(
    default, batch_size=50, weight_decay=0.1, epochs=8, max_validation=200, prefer_last=True,
    arguments={"embeddings": "frozen", "unit_vectors": True, "embedding_dropout": 0.5},
)  # fmt: skip
best_scratch = partial(
    default, epochs=6, augment="dropout=0.15", max_validation=200, prefer_last=True,
    arguments={"embedding_dropout": 0.5},
)  # fmt: skip
paper = partial(Recipe, lr=1e-3, batch_size=25, schedule="constant", epochs=20)
