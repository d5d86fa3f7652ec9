"""Finds the contractions that a BLAS library can do, and splits off what is fused into them."""

from __future__ import annotations

from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from framework.dtypes import DType, arithmetic_type
from framework.kernels.algorithm import Algorithm, IndexMap
from framework.kernels.gpu.contraction import factors

LEAST_PRODUCTS = 1 << 27  # below this, a fused epilogue should save more than the library gains
LEAST_SIDE = 32
ALIGNMENT = 16  # bytes, which cuBLAS needs of addresses that it cannot see beforehand


class Matrices(NamedTuple):
    """A batch of column-major matrices behind one of an algorithm's pointers, each at one of the element `offsets`."""

    pointer: int
    offsets: tuple[int, ...]
    transposed: bool
    ld: int


class Gemm(NamedTuple):
    """C = op(A) op(B), in BLAS's terms. A and B have `dtype`, and C has its arithmetic type.

    If there is an `epilogue`, C's pointer is a new last one, and that algorithm on all the pointers must follow.
    """

    m: int
    n: int
    k: int
    dtype: DType
    A: Matrices
    B: Matrices
    C: Matrices
    epilogue: Algorithm | None


def _matrices(
    algorithm: Algorithm, found: IndexMap, down: tuple[int, ...], across: tuple[int, ...], batch: tuple[int, ...]
) -> Matrices | None:
    """Matrices whose rows are counted by the axes `down` and columns by `across`, if strides allow it."""
    extents, (pointer, offset, strides) = algorithm.extents, found
    if any(strides[a] != strides[b] * extents[b] for axes in (down, across) for a, b in pairwise(axes)):
        return None
    transposed = strides[down[-1]] != 1
    near, far = (across, down) if transposed else (down, across)
    if pointer is None or strides[near[-1]] != 1 or not prod(extents[a] for a in near) <= strides[far[-1]] < 2**31:
        return None
    steps = [[index * strides[axis] for index in range(extents[axis])] for axis in batch]
    return Matrices(pointer, tuple([offset + sum(each) for each in product(*steps)]), transposed, strides[far[-1]])


def _epilogue(algorithm: Algorithm, sums: IndexMap) -> Algorithm:
    """The contraction as a map that finds its sums done."""
    (first, *others), kept = algorithm.steps, algorithm.kept
    load = algorithm.instructions[first.value]._replace(op="load", args=(), detail=len(algorithm.maps))
    instructions = [
        load if position == first.value or found.op == "result" else found
        for position, found in enumerate(algorithm.instructions)
    ]
    return algorithm._replace(
        kind="map",
        extents=algorithm.extents[:kept],
        dtypes=(*algorithm.dtypes, load.dtype),
        maps=tuple([found._replace(strides=found.strides[:kept]) for found in (*algorithm.maps, sums)]),
        instructions=tuple(instructions),
        steps=(first._replace(combine=None, per_row=True), *others),
    )


def find_gemm(algorithm: Algorithm, may_write: bool) -> Gemm | None:
    """A large contraction as a library call. Unless it `may_write` the result itself, an epilogue does."""
    if algorithm.kind != "contract" or prod(algorithm.extents) < LEAST_PRODUCTS:
        return None
    rows, columns, batch = factors(algorithm)
    extents, maps, depth = algorithm.extents, algorithm.maps, tuple(range(algorithm.kept, len(algorithm.extents)))
    m, n, k = (prod(extents[axis] for axis in axes) for axes in (columns.axes, rows.axes, depth))
    if min(m, n, k) < LEAST_SIDE or max(m, n, k) >= 2**31:
        return None
    # BLAS is column-major, so it is asked for the transposed product.
    a = _matrices(algorithm, maps[columns.index_map], columns.axes, depth, batch)
    b = _matrices(algorithm, maps[rows.index_map], depth, rows.axes, batch)
    if a is None or b is None or algorithm.dtypes[a.pointer] is not algorithm.dtypes[b.pointer]:
        return None
    dtype = algorithm.dtypes[a.pointer]
    c = _matrices(algorithm, maps[algorithm.steps[0].target], columns.axes, rows.axes, batch)
    plain = may_write and len(algorithm.steps) == 1
    if plain and c and not c.transposed and algorithm.dtypes[c.pointer] is arithmetic_type(dtype):
        return Gemm(m, n, k, dtype, a, b, c, None)
    order, strides = (*batch, *rows.axes, *columns.axes), [0] * len(extents)
    for place, axis in enumerate(order):
        strides[axis] = prod(extents[inner] for inner in order[place + 1 :])
    sums = IndexMap(len(algorithm.dtypes), 0, tuple(strides))
    c = _matrices(algorithm, sums, columns.axes, rows.axes, batch)
    return c and Gemm(m, n, k, dtype, a, b, c, _epilogue(algorithm, sums))
