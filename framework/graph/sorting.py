"""Sorting as statements, for devices that should not hand their values to NumPy: a bitonic network."""

from __future__ import annotations

from collections.abc import Iterator

from framework.dtypes import int64
from framework.graph.builder import Domain, GraphBuilder, Ref
from framework.kernels.expr import Expr, apply, select


def _masks(count: int) -> Iterator[int]:
    """In each round, place i meets place i ^ mask. The earlier one always gets the lesser, so no padding is needed."""
    for level in range((count - 1).bit_length()):
        yield (2 << level) - 1
        yield from (1 << bit for bit in reversed(range(level)))


def _partner(place: Expr, mask: Expr, count: Expr) -> Expr:
    return select((place ^ mask) < count, place ^ mask, place)


def _less(a: Expr, b: Expr) -> Expr:
    return (a < b) | (a.eq(a) & b.ne(b))


def _keeps(key: Expr, other_key: Expr, own: Expr, other: Expr, place: Expr, partner: Expr) -> Expr:
    """Of two elements, the one that belongs at `place`. Equal keys stay in the order in which they came."""
    leads = _less(key, other_key) | (~_less(other_key, key) & (own < other))
    return select(leads.eq(place < partner), own, other)


def sorting_order(graph: GraphBuilder, x: Ref, axis: int, descending: bool) -> Ref:
    """The indices that sort `x` along an axis, with NaN as the largest. All rounds run the same kernel."""
    domain, count = Domain(x.shape), x.shape[axis]
    place = domain.index(0, [int(each == axis) for each in range(len(x.shape))])

    def at(ref: Ref, index: Expr) -> Expr:
        return domain.load(ref.with_axis(axis, (1,), (0,)), index * domain.index(ref.strides[axis]))

    order = graph.state(domain, graph.new(int64, x.shape), place)
    for mask in _masks(count):
        partner = apply(_partner, place, domain.load(graph.constant(mask, int64)), domain.index(count))
        pair = at(order, place), at(order, partner)
        keys = [at(x, index) for index in (pair[::-1] if descending else pair)]
        order = graph.state(domain, graph.new(int64, x.shape), apply(_keeps, *keys, *pair, place, partner))
    return order
