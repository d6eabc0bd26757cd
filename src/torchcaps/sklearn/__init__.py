"""Capsule networks as a scikit-learn estimator."""

from torchcaps.sklearn._estimator import CapsuleClassifier

__all__ = ["CapsuleClassifier"]

# Pickles name the public module, so that they outlive a move of the private one.
CapsuleClassifier.__module__ = __name__
