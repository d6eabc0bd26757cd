"""Training's errors, warnings and log lines, as a user of the estimator should get them."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torchcaps.errors import TorchcapsWarning, renamed_options

PARAMETERS = {"seed": "random_state", "set": "model_args", "out": "path", "resume": ""}
"""What the estimator calls the options of `train`, where that differs."""
# These concern figures on the validation split, which the estimator does not report.
_OF_FIGURES = ("The validation split has", "There is only one image of")


@contextmanager
def training_messages(*, verbose: bool) -> Iterator[None]:
    """Within it, options go by the estimator's names, and the log is printed if `verbose`."""
    logger, handler = logging.getLogger("torchcaps"), logging.StreamHandler()
    level = logger.level
    if verbose:
        logger.setLevel(logging.INFO)
        if not logger.hasHandlers():
            logger.addHandler(handler)
    try:
        with warnings.catch_warnings(), renamed_options(**PARAMETERS):
            for start in () if verbose else _OF_FIGURES:
                warnings.filterwarnings("ignore", start, TorchcapsWarning)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
