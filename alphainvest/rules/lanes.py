"""A sum that uses vector instructions, and yet gives the same bits in Python and on any processor.

A compiler that is free to reorder a sum picks an order that suits the processor. Here the order is
fixed: each of 16 lanes adds up every 16th product, and the lanes are then folded in halves.
"""

import functools
from typing import Any

import numpy as np

from alphainvest.rules.compiling import when_compiling
from alphainvest.rules.events import Floats
from alphainvest.rules.exponentials import TERMS

_LANES = 16


def sum_of_products(vectors: tuple[Floats, ...]) -> float:
    """Σ vectors[0][k] · vectors[1][k] · …, over the first `TERMS` entries of contiguous arrays."""
    products = functools.reduce(np.multiply, [vector[:TERMS] for vector in vectors])
    lanes = functools.reduce(np.add, products.reshape(-1, _LANES))
    while len(lanes) > 1:
        lanes = np.add(*lanes.reshape(2, -1))
    return float(lanes[0])


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The same sum as LLVM instructions."""
    from llvmlite import ir
    from numba.core.cgutils import unpack_tuple

    of_lanes = ir.VectorType(ir.DoubleType(), _LANES)
    starts = [
        builder.bitcast(
            context.make_array(kind)(context, builder, array).data, of_lanes.as_pointer()
        )
        for kind, array in zip(signature.args[0], unpack_tuple(builder, arguments[0]), strict=True)
    ]

    def products(row: int) -> Any:
        places = [builder.gep(start, [ir.IntType(32)(row)]) for start in starts]
        return functools.reduce(builder.fmul, [builder.load(place, align=8) for place in places])

    def pick(lanes: Any, first: int, count: int) -> Any:
        indexes = ir.VectorType(ir.IntType(32), count)(list(range(first, first + count)))
        return builder.shuffle_vector(lanes, lanes, indexes)

    lanes = functools.reduce(builder.fadd, map(products, range(TERMS // _LANES)))
    while half := lanes.type.count // 2:
        lanes = builder.fadd(pick(lanes, 0, half), pick(lanes, half, half))
    return builder.extract_element(lanes, ir.IntType(32)(0))


def _register() -> None:
    from numba import extending, float64

    emitted = extending.intrinsic(lambda _, vectors: (float64(vectors), _emit))

    def implement(vectors: Any) -> Any:
        if all(kind.layout == "C" and kind.dtype == float64 for kind in vectors):
            return lambda vectors: emitted(vectors)
        return None

    options = {"_nrt": False, "forceinline": True}
    extending.overload(sum_of_products, jit_options=options, strict=False)(implement)


when_compiling(_register)
