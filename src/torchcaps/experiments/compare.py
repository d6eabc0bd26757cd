"""Where release 0.1.0 had `compare`."""

from torchcaps.comparison import compare as compare
