"""Checks of the sizes that layers and models are built with and called on."""

from collections.abc import Sequence
from numbers import Integral

from torchcaps.errors import TorchcapsError
from torchcaps.ops.routing.windows import Window

Size = int | Sequence[int]
AXIS_NAMES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def check_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < 1:
            raise TorchcapsError(f"{name} must be a positive integer; got {size!r}")


def per_axis(axes: int, name: str, size: Size, least: int) -> tuple[int, ...]:
    """From one integer for all axes, or one for each."""
    sizes = tuple(size) if isinstance(size, Sequence) else (size,) * axes
    if len(sizes) != axes or not all(isinstance(n, Integral) and n >= least for n in sizes):
        raise TorchcapsError(
            f"{name} must be an integer of at least {least}, or {axes} of them; got {size!r}"
        )
    return tuple(int(n) for n in sizes)


def make_window(axes: int, kernel_size: Size, stride: Size, padding: Size) -> Window:
    return Window(
        per_axis(axes, "kernel_size", kernel_size, 1),
        per_axis(axes, "stride", stride, 1),
        per_axis(axes, "padding", padding, 0),
    )


def check_fits(layer: object, window: Window, space: Sequence[int]) -> None:
    """Refuse an input that is smaller than the kernel."""
    least = [max(1, k - 2 * p) for k, p in zip(window.kernel_size, window.padding, strict=True)]
    for size, needed in zip(space, least, strict=True):
        if size < needed:
            raise TorchcapsError(
                f"an input of size {'x'.join(map(str, space))} is too small for "
                f"{type(layer).__name__}; the smallest that fits is {'x'.join(map(str, least))}"
            )
