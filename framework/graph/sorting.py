"""Sorting: by NumPy on the CPU, and by a bitonic network of statements on other devices."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from framework.devices.blob import Blob
from framework.dtypes import arithmetic_type, int32, int64
from framework.graph.builder import Domain, GraphBuilder, Ref
from framework.kernels.expr import Expr, apply, bitcast, cast, select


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


def _packed(key: Expr, place: Expr, flip: Expr) -> Expr:
    """An int64 that orders by a 32-bit key, with its bits flipped by `flip`, and then by place."""
    if key.dtype.is_floating_point:
        bits = bitcast(key, int32)
        key = select(key.ne(key), 0x7FFFFFFF, select(bits < 0, -(bits & 0x7FFFFFFF), bits))
    return ((cast(key, int64) ^ flip) << 32) | place


def host_order(graph: GraphBuilder, x: Ref, axis: int, descending: bool, count: int) -> Ref:
    """The first `count` of the indices that sort `x`. NumPy's vectorized sorts are not stable, and are many times
    faster than its stable one, so they are used wherever no two keys are equal."""
    result = graph.new(int64, tuple([count if each == axis else n for each, n in enumerate(x.shape)]))
    packs = x.dtype.itemsize <= 4 and x.shape[axis] < 2**32

    def sort(values: Blob, order: Blob) -> None:
        keys, found = (graph_ctx.read(blob).swapaxes(axis, -1) for blob in (values, order))
        if packs:
            first = np.partition(keys, count - 1)[..., :count] if 4 * count < keys.shape[-1] else keys
            np.bitwise_and(np.sort(first)[..., :count], 0xFFFFFFFF, out=found)
            return
        if keys.dtype.kind == "i":  # the places ride in the low bits, if the high bits alone settle the order
            low = (1 << (keys.shape[-1] - 1).bit_length()) - 1
            ordered = np.sort((~keys if descending else keys) & ~low | np.arange(keys.shape[-1]))
            if ((ordered[..., 1:] ^ ordered[..., :-1]) & ~low).all():
                np.bitwise_and(ordered[..., :count], low, out=found)
                return
        keys = keys[..., ::-1] if descending else keys
        places = np.argsort(keys)
        ordered = np.take_along_axis(keys, places, -1)
        if not (ordered[..., :-1] < ordered[..., 1:]).all():
            places = np.argsort(keys, kind="stable")
        found[...] = (keys.shape[-1] - 1 - places[..., ::-1] if descending else places)[..., :count]

    graph_ctx, domain = graph.ctx, Domain(x.shape)  # the step must not keep the whole graph alive
    if 0 in result.shape:
        return result
    if packs:
        place = domain.index(0, [int(each == axis) for each in range(len(x.shape))])
        flip = domain.load(graph.constant(-descending, int64))
        source = graph.state(domain, graph.new(int64, x.shape), apply(_packed, domain.load(x), place, flip))
    else:
        source = graph.convert(x, arithmetic_type(x.dtype))
    graph.host(sort, [source], [result])
    return result
