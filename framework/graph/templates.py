"""Kernels with many results from many loads, which are written whole because statements would be slow to fuse."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

from framework.dtypes import DType
from framework.graph.builder import GraphBuilder, Ref
from framework.graph.statements import Kernel, merge_axes
from framework.kernels.algorithm import Algorithm, IndexMap, Step
from framework.kernels.expr import Expr, Listing, fma

Matrix = tuple[tuple[float, ...], ...]


def _weighted_sum(terms: Sequence[tuple[float, Expr]]) -> Expr:
    (weight, first), *rest = sorted(terms, key=lambda term: (term[0] != 1, term[0] == -1))
    total = first if weight == 1 else first * weight
    for weight, term in rest:
        total = total + term if weight == 1 else total - term if weight == -1 else fma(term, weight, total)
    return total


def _times(matrix: Matrix, column: Sequence[Expr]) -> list[Expr]:
    """Rows that differ only in the signs of their odd entries share their two halves, and so do pairs of columns that
    differ only in sign. The listing finds what is shared."""
    results = []
    for row in matrix:
        terms, paired = [], set()
        for at, weight in enumerate(row):
            if weight and at not in paired:
                twin = at + 1 < len(row) and all(abs(each[at]) == abs(each[at + 1]) for each in matrix)
                term = column[at]
                if twin:
                    term = term + column[at + 1] if row[at + 1] == weight else term - column[at + 1]
                    paired.add(at + 1)
                terms.append((at, weight, term))
        mirror = tuple([-weight if at % 2 else weight for at, weight in enumerate(row)])
        opposite = tuple([-weight for weight in mirror])
        halves = [[(weight, term) for at, weight, term in terms if at % 2 == odd] for odd in (0, 1)]
        if all(halves) and (mirror in matrix or opposite in matrix):
            signs = [1 if half[-1][0] > 0 else -1 for half in halves]
            sums = [
                _weighted_sum([(weight * sign, term) for weight, term in half])
                for half, sign in zip(halves, signs, strict=True)
            ]
            results.append(_weighted_sum(list(zip(signs, sums, strict=True))))
        else:
            results.append(_weighted_sum(halves[0] + halves[1]))
    return results


@lru_cache(maxsize=256)
def _transform(name: str, matrix: Matrix, dtype: DType, shape: tuple[int, ...], *strides: tuple[int, ...]) -> Algorithm:
    rank, sides = len(shape), (len(matrix[0]), len(matrix))
    runs = merge_axes(shape, [axis for axis in (*range(rank - 3), rank - 1) if shape[axis] > 1], strides)
    maps = tuple(
        IndexMap(pointer, row * each[-3] + column * each[-2], tuple([each[axis] for axis, _ in runs]))
        for pointer, (each, side) in enumerate(zip(strides, sides, strict=True))
        for row, column in product(range(side), repeat=2)
    )
    loads = [
        [Expr("load", (), dtype, row * sides[0] + column) for row in range(sides[0])] for column in range(sides[0])
    ]
    halfway = [_times(matrix, column) for column in loads]
    listing = Listing()
    for value in (value for column in halfway for value in column):
        listing.add(value)
    values = [listing.add(value) for row in zip(*halfway, strict=True) for value in _times(matrix, row)]
    steps = tuple(
        [Step(target, value, None, None, 0, False, True) for target, value in enumerate(values, sides[0] ** 2)]
    )
    extents = tuple([extent for _, extent in runs])
    return Algorithm(name, "map", extents, len(runs), (dtype, dtype), maps, tuple(listing.positions), steps)


def separable_transform(graph: GraphBuilder, matrix: Matrix, source: Ref, target: Ref) -> None:
    """`matrix @ square @ matrix.T` for each square that the third and second last axes hold."""
    name = f"Kernel{graph.names[0]}Winograd"
    algorithm = _transform(name, matrix, source.dtype, source.shape, source.strides, target.strides)
    pointers = [(source.buffer, source.offset), (target.buffer, target.offset)]
    graph.nodes.append(Kernel(algorithm, pointers, (graph.origin,)))
