"""The transforms of Winograd's F(4, 3) along one axis, unrolled, at the points 0, ±1, ±2 and ∞.

Each is called as `transform(targets, sources, count)` with tuples of pointers, and handles `count`
consecutive floats behind each, a multiple of `LANES`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchcaps.ops.kernels.simd import LANES, emit_load, emit_store


class _Value(NamedTuple):
    """A vector whose arithmetic emits instructions."""

    builder: Any
    vector: Any

    def _emit(self, instruction: str, other: Any) -> "_Value":
        emit = getattr(self.builder, instruction)
        return _Value(self.builder, emit(self.vector, other, flags=["contract"]))

    def __add__(self, other: Any) -> Any:
        return self._emit("fadd", other.vector)

    def __sub__(self, other: Any) -> Any:
        return self._emit("fsub", other.vector)

    def __rmul__(self, factor: Any) -> Any:
        return self._emit("fmul", self.vector.type([float(factor)] * LANES))


def _transform(formula: Callable[..., tuple[Any, ...]]) -> Any:
    def typed(typer: Any, targets: Any, sources: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            outs, ins = (cgutils.unpack_tuple(builder, group) for group in args[:2])
            size = args[2].type
            with cgutils.for_range_slice(builder, size(0), args[2], size(LANES)) as (at, _):
                vectors = [emit_load(builder, builder.gep(source, [at]), LANES) for source in ins]
                results = formula(*(_Value(builder, vector) for vector in vectors))
                for target, result in zip(outs, results, strict=True):
                    emit_store(builder, builder.gep(target, [at]), result.vector)
            return context.get_dummy_value()

        return types.void(targets, sources, types.int64), emit

    return intrinsic(typed)


def _spread(*d: Any) -> tuple[Any, ...]:
    """Six inputs to six points."""
    even, odd, near, far = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], d[3] - d[1]
    first, last = 4 * (d[0] - d[2]) + near, d[5] - d[3] - 4 * far
    return first, even + odd, even - odd, near + 2 * far, near - 2 * far, last


def _collect(*m: Any) -> tuple[Any, ...]:
    """Six points to four outputs."""
    even1, odd1, even2, odd2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return m[0] + even1 + even2, odd1 + 2 * odd2, even1 + 4 * even2, odd1 + 8 * odd2 + m[5]


def _collect_onto(*m: Any) -> tuple[Any, ...]:
    """Six points and four addends to four outputs."""
    return tuple(out + addend for out, addend in zip(_collect(*m[:6]), m[6:], strict=True))


def _expand(*y: Any) -> tuple[Any, ...]:
    """The transpose of `_collect`."""
    even1, odd1, even2, odd2 = y[0] + y[2], y[1] + y[3], y[0] + 4 * y[2], y[1] + 4 * y[3]
    return y[0], even1 + odd1, even1 - odd1, even2 + 2 * odd2, even2 - 2 * odd2, y[3]


def _spread_pair(*d: Any) -> tuple[Any, ...]:
    """Four inputs to the points of F(2, 3): 0, 1, -1 and ∞."""
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]


spread_pair, butterfly = _transform(_spread_pair), _transform(lambda a, b: (a + b, a - b))
spread, collect, collect_onto, expand = map(_transform, (_spread, _collect, _collect_onto, _expand))
