"""One child's votes for a block of examples, and their agreements while they are in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchcaps.ops.kernels.simd import (
    FLOAT,
    FLOATS,
    LANES,
    emit_fma,
    emit_load,
    emit_store,
    has_avx512,
)
from torchcaps.ops.kernels.subroutines import typed_subroutine
from torchcaps.ops.kernels.tiles import Operands, emit_tile, moved, row_tiles

ADD = -1
_USUAL_DIM = 8  # Its addresses are constants, in a copy of the code.
_SIGNATURE = types.void(
    FLOATS, FLOATS, FLOATS, types.UniTuple(types.int64, 3), FLOATS, FLOATS, FLOATS, types.int64
)


def _emit_parent(builder: Any, at: Operands, queries: Any, outs: Any, count: Any) -> None:
    zero = ir.Constant(ir.VectorType(FLOAT, LANES), None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(2)] for _ in queries]
    wanted = [builder.icmp_signed(">", count, count.type(k)) for k in range(len(queries))]
    for tile, height in row_tiles(builder, at, (8, 2, 1) if has_avx512() else (4, 1)):
        votes = emit_tile(builder, [tile], height, LANES, paired=has_avx512())
        done = builder.sub(*(builder.ptrtoint(one.c, count.type) for one in (tile, at)))
        for query, pair, asked in zip(queries, sums, wanted, strict=True):
            with builder.if_then(asked):
                start = builder.inttoptr(
                    builder.add(builder.ptrtoint(query, count.type), done), query.type
                )
                for row, vote in enumerate(votes):
                    term = emit_load(builder, moved(builder, start, at.c_row, row), LANES)
                    total = pair[row % 2]  # Two sums hide the latency.
                    builder.store(emit_fma(builder, vote, term, builder.load(total)), total)
    for out, pair, asked in zip(outs, sums, wanted, strict=True):
        with builder.if_then(asked):
            emit_store(builder, out, builder.fadd(*map(builder.load, pair)))


def _emit_parents(builder: Any, args: Any, in_dim: Any) -> None:
    votes, weight, child, shape, logits, *queries, count = args
    out_caps, out_dim, _ = cgutils.unpack_tuple(builder, shape)
    lanes, one = count.type(LANES), count.type(1)
    add = builder.icmp_signed("==", count, count.type(ADD))
    with cgutils.for_range(builder, out_caps) as loop:
        row = builder.mul(loop.index, out_dim)
        c, a = moved(builder, votes, lanes, row), moved(builder, weight, in_dim, row)
        at = Operands(c, lanes, a, in_dim, one, child, lanes, out_dim, lanes, in_dim, add)
        first = moved(builder, logits, lanes, loop.index)
        outs = first, moved(builder, first, lanes, out_caps)
        _emit_parent(builder, at, [moved(builder, q, lanes, row) for q in queries], outs, count)


@intrinsic
def _vote(
    typer: Any, votes: Any, weight: Any, child: Any, shape: Any, logits: Any, first: Any,
    second: Any, count: Any,
) -> Any:  # fmt: skip
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        in_dim = builder.extract_value(args[3], 2)
        usual = in_dim.type(_USUAL_DIM)
        with builder.if_else(builder.icmp_signed("==", in_dim, usual)) as cases:
            for case, dim in zip(cases, (usual, in_dim), strict=True):
                with case:
                    _emit_parents(builder, args, dim)
        return context.get_dummy_value()

    return _SIGNATURE, emit


@typed_subroutine(_SIGNATURE)
def vote(
    votes: Any,
    weight: Any,
    child: Any,
    shape: Any,
    logits: Any,
    first: Any,
    second: Any,
    count: int,
) -> None:
    """Fill `votes`, of `shape` (out_caps, out_dim, in_dim).

    For `count` of the two queries, `logits` gets each parent's product with its votes. A `count` of
    `ADD` adds the votes to what is there.
    """
    _vote(votes, weight, child, shape, logits, first, second, count)
