"""What torchcaps raises, and warns of, when the cause lies in its input."""


class TorchcapsError(ValueError):
    """A mistake that the user can mend. The message names the cause and the fix.

    The command line prints it without a traceback and exits with status 2.
    """


class TorchcapsWarning(UserWarning):
    """The work goes on, but its result may not be what the user expects."""
