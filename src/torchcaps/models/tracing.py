"""Finds the routed layers of any module, and watches what they are given."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn

from torchcaps.nn import CapsuleHead, MatrixCapsules, Routing


def routed_layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost of our layers that report `couplings`, by their dotted names."""
    for name, layer in module.named_children():
        ours = (one for one in type(layer).__mro__ if one.__module__.startswith("torchcaps.nn."))
        if any(hasattr(one, "couplings") for one in ours) and not isinstance(layer, Routing):
            yield prefix + name, layer
        else:
            yield from routed_layers(layer, f"{prefix}{name}.")


def watch_routing(
    module: nn.Module, call: Callable[[], object]
) -> tuple[dict[str, list[Tensor]], dict[str, tuple[int, ...]]]:
    """The couplings of each routed layer that `call` reaches, and the positions of its children.

    Positions are the sizes into which the children unflatten, such as (rows, columns, types).
    Layers that route window by window have none.
    """
    layers = dict(routed_layers(module))
    if not layers:
        return {}, {}
    calls: dict[str, tuple[Any, Any]] = {}
    maps: list[Tensor] = []

    def note_call(name: str, layer: nn.Module, arguments: Any, keywords: Any) -> None:
        calls[name] = arguments, keywords

    def note_map(layer: nn.Module, arguments: Any, result: Any) -> None:
        if isinstance(result, Tensor) and result.ndim == 5:
            maps.append(result)

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hook = partial(note_call, name)
            hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        for layer in module.modules():
            hooks.enter_context(layer.register_forward_hook(note_map))
        call()
    couplings, positions = {}, {}
    for name, (arguments, keywords) in calls.items():
        try:
            couplings[name] = rounds = layers[name].couplings(*arguments, **keywords)
        except NotImplementedError:  # A user's own routing need not report its couplings.
            continue
        if rounds[-1].ndim == 3:
            given = (*arguments, *keywords.values())[0]
            positions[name] = _positions(layers[name], given, maps, rounds[-1].shape[1])
    return couplings, positions


def _positions(layer: nn.Module, given: Any, maps: list[Tensor], children: int) -> tuple[int, ...]:
    if isinstance(layer, CapsuleHead):
        space = given.shape[2:] if layer.channels_first else given.shape[1:-1]
        sizes = (*space, children // math.prod(space))
    elif isinstance(given, MatrixCapsules):
        sizes = tuple(given.activations.shape[1:])
    elif isinstance(given, Tensor):  # Perhaps an earlier layer's map of capsules, flattened.
        alike = (one for one in maps if one.shape[-1] == given.shape[-1] and given.ndim == 3)
        source = next((one for one in alike if one.flatten().equal(given.flatten())), given)
        sizes = tuple(source.shape[1:-1])
    else:
        sizes = ()
    return sizes if math.prod(sizes) == children else (children,)
