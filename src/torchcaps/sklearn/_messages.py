"""Training's errors, warnings and log lines, as a user of the estimator should get them."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torchcaps.errors import TorchcapsError, TorchcapsWarning, renamed_options

# These concern figures on the validation split, which the estimator does not report.
_OF_FIGURES = re.compile("The validation split has|There is only one image of")
_PARAMETERS = {
    "--set": "model_args",
    "--seed": "random_state",
    "--text-column": "X",
    "--out": "path",
    "--overwrite": "overwrite=True",
}
_SETTING = re.compile(r"--set (\w+)=([\w.]*\w)")
_FLAG = re.compile(r"(?<![\w'\"-])--[a-z][a-z-]*")
_NOT_RESUMABLE = re.compile(
    r"Nothing was saved since.*?one\. |(?<=with )overwrite=True and |Continue it with resume=True, "
)


def reworded(message: str) -> str:
    """With the estimator's parameters in place of the command's flags.

    Example:
        >>> reworded("Choose a smaller --batch-size, or --set width=0.25.")
        "Choose a smaller batch_size, or model_args={'width': 0.25}."
    """

    def setting(match: re.Match[str]) -> str:
        value = repr(match[2]) if match[2].isalpha() else match[2]
        return f"model_args={{{match[1]!r}: {value}}}"

    message = _SETTING.sub(setting, _NOT_RESUMABLE.sub("", message))
    message = _FLAG.sub(lambda m: _PARAMETERS.get(m[0], m[0][2:].replace("-", "_")), message)
    return message.replace(". replace it", ". Replace it")


@contextmanager
def reworded_errors() -> Iterator[None]:
    try:
        with renamed_options(seed="random_state", set="model_args", out="path"):
            yield
    except TorchcapsError as error:
        error.args = (reworded(str(error)),)
        raise


@contextmanager
def training_messages(*, verbose: bool) -> Iterator[None]:
    """Reword errors and warnings, and print the log lines if `verbose`."""
    logger, handler = logging.getLogger("torchcaps"), logging.StreamHandler()
    level = logger.level
    handler.setFormatter(_Rewording())
    if verbose:
        logger.setLevel(logging.INFO)
        if not logger.hasHandlers():
            logger.addHandler(handler)
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught, reworded_errors():
            warnings.simplefilter("always", TorchcapsWarning)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        for one in caught:
            if not issubclass(one.category, TorchcapsWarning):
                warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
            elif verbose or not _OF_FIGURES.match(str(one.message)):
                warnings.warn(reworded(str(one.message)), one.category, stacklevel=4)


class _Rewording(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return reworded(record.getMessage())
