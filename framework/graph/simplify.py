"""Passes that leave fewer statements: drop dead ones, inline elementwise ones, and write in place of a later copy."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from math import prod

from framework.graph.statements import (
    Access,
    Buffer,
    Host,
    Loop,
    Node,
    Statement,
    carry_view,
    map_accesses,
    rewrite,
    same,
    translation,
)
from framework.kernels.expr import Expr, cast

MOST_NODES = 160  # of an expression, which bounds the time to build a kernel
CHEAP = 10  # vector instructions: less than a trip to memory


def simplify(nodes: list[Node]) -> list[Node]:
    nodes = [replace(node, body=simplify(node.body)) if isinstance(node, Loop) else node for node in drop_dead(nodes)]
    return elide_copies(drop_dead(inline(nodes)))


def drop_dead(nodes: list[Node]) -> list[Node]:
    needed: set[Buffer] = set()
    alive = []
    for node in reversed(nodes):
        if (
            isinstance(node, Host)
            and (node.has_effect or not node.writes)
            or any(buffer.visible or buffer in needed for buffer in node.writes)
        ):
            needed.update(node.reads)
            alive.append(node)
    return alive[::-1]


def inline(nodes: list[Node]) -> list[Node]:
    """Put the expression of an elementwise statement in the place of loads of its result, where that saves work."""
    writers = Counter(buffer for node in nodes for buffer in node.writes)
    readers = Counter(buffer for node in nodes for buffer in node.reads)
    last_write: dict[Buffer, int] = {}
    definitions: dict[Buffer | None, tuple[Statement, int, bool]] = {}  # with its position, and if cheap to repeat
    product: Buffer | None = None  # the latest contraction's result
    epilogues: list[Buffer] = []  # results that combine it with something as large
    result: list[Node] = []
    for position, node in enumerate(nodes):
        if isinstance(node, Statement) and node.kind == "contract":
            # Inlined any later, they would keep both alive, and a running sum of products would keep all its terms.
            for buffer in epilogues:
                del definitions[buffer]
            product, epilogues = node.writes[0], []
        elif isinstance(node, Statement):
            sources: dict[Access, Statement] = {}
            for load in node.loads:
                if load.buffer in definitions and load.buffer not in node.gathered:
                    source, defined_at, cheap = definitions[load.buffer]
                    fresh = all(last_write.get(buffer, -1) < defined_at for buffer in source.reads)
                    safe = node.target.buffer not in source.reads or _in_place(node, load, source)
                    if fresh and safe and _pays(node, load, source, cheap, readers[source.writes[0]] == 1):
                        sources[load] = source
            node = _substitute(node, sources) if sources else node
            buffer = node.writes[0]
            whole = (
                writers[buffer] == 1 and prod(node.extents) == buffer.size and not buffer.state and not buffer.parent
            )
            if whole and node.is_elementwise and not node.transposes:
                large = [load for load in node.loads if node.span(load) == buffer.size > 1]
                at_hand = all(load.buffer.visible or readers[load.buffer] > 1 for load in large if load.buffer)
                cheap = node.cost <= CHEAP and len(large) <= 1 and at_hand and not node.gathered
                definitions[buffer] = node, position, cheap
                epilogues += [buffer] * (len(large) > 1 and product in node.reads)
        last_write.update(dict.fromkeys(node.writes, position))
        result.append(node)
    return result


def _in_place(user: Statement, load: Access, source: Statement) -> bool:
    """Whether `user`, with `source` inlined, reads of its own target only the element that it is about to write."""
    carry = translation(user.extents, load, source.extents, source.target)
    own = [found for found in source.loads if found.buffer is user.target.buffer]
    plain = user.is_elementwise and user.target.buffer not in source.gathered
    return plain and carry is not None and all(carry(found) == user.target for found in own)


def _pays(user: Statement, load: Access, source: Statement, cheap: bool, only_user: bool) -> bool:
    if (
        user.nodes + source.nodes * sum(found.buffer is load.buffer for found in user.loads) > MOST_NODES
        and source.nodes > 4
    ):
        return False
    if cheap and not any(any(found.strides) for found in source.loads):
        return True
    size = source.writes[0].size
    if prod(user.extents) > size:
        return False  # it would be computed again for every use of an element
    visits = sum(prod(user.extents) for found in user.loads if found.buffer is load.buffer)
    return cheap or (only_user and visits <= size and not source.writes[0].visible)


def _substitute(user: Statement, sources: dict[Access, Statement]) -> Statement:
    values: dict[Access, Expr] = {}
    names: list[str] = []
    for load, source in sources.items():
        carry = translation(user.extents, load, source.extents, source.target)
        if carry is not None:
            values[load] = cast(
                source.value if carry is same else map_accesses(source.value, carry), source.writes[0].dtype
            )
            names += source.names

    def change(leaf: Expr) -> Expr:
        return values.get(leaf.detail, leaf) if leaf.op == "load" else leaf

    done: dict[Expr, Expr] = {}
    position = None if user.position is None else rewrite(user.position, change, done)
    joined = tuple(dict.fromkeys([*names, *user.names]))
    origin = user.origin if user.names else next(iter(sources.values())).origin
    return replace(user, names=joined, value=rewrite(user.value, change, done), position=position, origin=origin)


def elide_copies(nodes: list[Node]) -> list[Node]:
    """Where a buffer is copied whole into a part of another, as by padding or joining, let it live there at once."""
    result: list[Node | None] = list(nodes)
    users: dict[Buffer, list[int]] = defaultdict(list)
    for position, node in enumerate(nodes):
        for buffer in {*node.reads, *node.writes}:
            users[buffer].append(position)
    for position in range(len(nodes)):
        copy = result[position]
        if not isinstance(copy, Statement) or not _is_movable_copy(copy):
            continue
        source, others = copy.reads[0], [place for place in users[copy.reads[0]] if place != position and result[place]]
        moved = [_moved(result[place], copy) for place in others]
        if None not in moved:
            for place, changed in zip(others, moved, strict=True):
                result[place] = changed
            result[position] = None
            users[copy.writes[0]] += users.pop(source)
    return [node for node in result if node is not None]


def _is_movable_copy(copy: Statement) -> bool:
    if copy.value.op != "load" or copy.value.args or not copy.is_elementwise:
        return False
    source, target, load = copy.reads[0], copy.writes[0], copy.loads[0]
    if source.visible or source.mutable or target.mutable or source.dtype is not target.dtype:
        return False
    whole = prod(copy.extents) == source.size and load.offset == 0 and all(stride > 0 for stride in load.strides)
    return whole and (1, 1) in zip(load.strides, copy.target.strides, strict=True)


def _moved(node: Node | None, copy: Statement) -> Statement | None:
    source = copy.reads[0]
    if not isinstance(node, Statement) or source in node.gathered or node.kind == "scatter":
        return None
    places = {
        access: carry_view(node.extents, access, copy.extents, copy.loads[0], copy.target)
        for access in (node.target, *node.loads)
        if access.buffer is source
    }
    return None if None in places.values() else node.with_accesses(lambda access: places.get(access) or access)
