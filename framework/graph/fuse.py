"""Gathers statements that walk the same points into groups, each of which becomes one kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from framework.graph.statements import Access, Buffer, Host, Loop, Node, Statement

MOST_NODES = 400  # of a kernel, which bounds the time to build it
TRANSPOSE_NODES = 64  # what the shuffles of a transposition count for
SCALAR_COST = 20  # a longer formula on the results of a reduction is better off with vectors of its own
LARGE = 256  # elements: sharing a smaller input is no reason to join


@dataclass(eq=False)
class Group:
    """Statements over one list of axes, in order; or a Loop or Host on its own. A statement whose target stands still
    along the reduced axes, yet reduces nothing, is done once for each row."""

    nodes: list[Node]
    position: int
    needed: bool = False  # by a later group
    writes_state: bool = False
    extents: tuple[int, ...] = ()
    reduced: tuple[int, ...] = ()
    kind: str = "opaque"
    statements: list[Statement] = field(default_factory=list)


def fuse(nodes: list[Node]) -> list[Group]:
    """Each statement joins a group that it reads from, or shares an input with, if either can move to meet the other:
    the statement up, past nothing that it needs, or the group down, past nothing that needs it."""
    groups: list[Group] = []
    writers: dict[Buffer, list[Group]] = defaultdict(list)
    readers: dict[Buffer, list[Group]] = defaultdict(list)
    guards: list[Group] = []
    late = _late_statements(nodes)
    for position, node in enumerate(nodes):
        writes_state = any(buffer.state for buffer in node.writes)
        producers = [group for buffer in node.reads for group in writers[buffer]]
        needs = {
            *producers,
            *(g for buffer in node.writes if buffer.mutable for g in writers[buffer] + readers[buffer]),
            *guards * writes_state,
        }
        home = None
        if isinstance(node, Statement):
            sharers = [readers[buffer][-1] for buffer in node.reads if readers[buffer] and buffer.size >= LARGE]
            latest = max((group.position for group in needs), default=-1)
            for group in dict.fromkeys(sorted(producers, key=lambda group: -group.position) + sharers):
                rises = latest <= group.position and (group.writes_state or not writes_state)
                sinks = not group.needed and _may_sink(group, groups)
                if (sinks if node in late and group.kind == "contract" else rises or sinks) and _join(group, node):
                    home, group.position = group, group.position if rises else position
                    break
        if home is None:
            home = _start(node, position)
            groups.append(home)
        home.writes_state |= writes_state
        for group in needs - {home}:
            group.needed = True
        for buffer in node.reads:
            readers[buffer].append(home)
        for buffer in node.writes:
            if buffer.mutable:  # this write waits for all earlier uses, so later ones need only wait for it
                writers[buffer], readers[buffer] = [], []
            writers[buffer].append(home)
        if isinstance(node, Host) and node.guards:
            guards = [home]  # host steps keep their order, so the last stands for all
    return sorted(groups, key=lambda group: group.position)


def _start(node: Node, position: int) -> Group:
    if isinstance(node, Statement):
        return Group([], position, extents=node.extents, reduced=node.reduced, kind=node.kind, statements=[node])
    return Group([replace(node, body=fuse(node.body)) if isinstance(node, Loop) else node], position)


def _late_statements(nodes: list[Node]) -> set[Node]:
    """The elementwise statements that only lead to writes of state, and so will end up at the end of the program."""
    late: set[Node] = set()
    wanted_early: set[Buffer] = set()
    for node in reversed(nodes):
        target = node.writes[0] if isinstance(node, Statement) and node.is_elementwise else None
        if target is not None and (target.state or not (target.visible or target in wanted_early)):
            late.add(node)
        else:
            wanted_early.update(node.reads)
    return late


def _may_sink(group: Group, groups: list[Group]) -> bool:
    """A contraction that moves far keeps its operands alive and lets them go cold, so its result must outweigh them."""
    if group.kind != "contract" or group is groups[-1]:
        return True
    first = group.statements[0]
    return first.span(first.target) >= sum(first.span(load) for load in first.loads)


Factor = tuple[int, int, int, int, int]  # extent, then axis and multiplier in the group and in the statement


def _factors(ours: Sequence[tuple[int, int, int]], theirs: Sequence[tuple[int, int, int]]) -> list[Factor] | None:
    """The axes that two lists of (stride, extent, axis) can both be split into, if they walk the same elements."""
    left, right = ([(*axis, 1) for axis in sorted(axes, reverse=True)] for axes in (ours, theirs))
    factors = []
    while left and right:
        pair = left.pop(), right.pop()
        extent = min(pair[0][1], pair[1][1])
        if pair[0][0] != pair[1][0] or pair[0][1] % extent or pair[1][1] % extent:
            return None
        factors.append((extent, *pair[0][2:], *pair[1][2:]))
        for axes, (stride, length, axis, multiplier) in zip((left, right), pair, strict=True):
            if length > extent:
                axes.append((stride * extent, length // extent, axis, multiplier * extent))
    return None if left or right else factors


def _align(group: Group, ours: Access, statement: Statement, theirs: Access) -> list[Factor] | None:
    """Common axes on which the two accesses are the same. An axis that the statement lacks is -1 there."""

    def moving(extents: tuple[int, ...], access: Access) -> list[tuple[int, int, int]]:
        return [(stride, extents[axis], axis) for axis, stride in enumerate(access.strides) if stride]

    def resting(extents: tuple[int, ...], access: Access) -> list[tuple[int, int, int]]:
        axes = [axis for axis, stride in enumerate(access.strides) if not stride]
        return [(prod(extents[later] for later in axes if later > axis), extents[axis], axis) for axis in axes]

    factors = _factors(moving(group.extents, ours), moving(statement.extents, theirs))
    spare, their_spare = resting(group.extents, ours), resting(statement.extents, theirs)
    if factors is None or ours.offset != theirs.offset:
        return None
    if their_spare:
        more = _factors(spare, their_spare)
    else:
        per_row = tuple(axis for _, _, axis in spare) in ((), group.reduced)
        more = [(extent, axis, 1, -1, 0) for _, extent, axis in spare] if per_row else None
    return None if more is None else sorted(factors + more, key=lambda factor: (factor[1], -factor[2]))


def _anchors(group: Group, statement: Statement) -> Iterator[tuple[Access, Access]]:
    """Pairs of accesses to one buffer, the fullest first."""
    theirs = sorted(statement.loads, key=lambda load: load.strides.count(0))
    for load in theirs:
        for member in group.statements:
            for access in (member.target, *(member.loads if group.kind == "map" else ())):
                if access.buffer is load.buffer and (any(load.strides) or access is member.target):
                    # Two reads may lie at different places, as the gates of a recurrent cell do.
                    yield (access if access is member.target else access._replace(offset=load.offset)), load


def _onto(factors: list[Factor], side: int) -> Callable[[Access], Access]:
    def carry(access: Access) -> Access:
        strides = [access.strides[factor[side]] * factor[side + 1] if factor[side] >= 0 else 0 for factor in factors]
        return Access(access.buffer, access.offset, tuple(strides))

    return carry


def _join(group: Group, statement: Statement) -> bool:
    if group.kind not in ("map", "contract") or statement.kind != "map":
        return False
    if sum(each.nodes + TRANSPOSE_NODES * each.transposes for each in (*group.statements, statement)) > MOST_NODES:
        return False
    anchor = next(_anchors(group, statement), None)
    factors = _align(group, anchor[0], statement, anchor[1]) if anchor else None
    if factors is None:
        return False
    extents = tuple([factor[0] for factor in factors])
    reduced, theirs = (
        tuple([axis for axis, factor in enumerate(factors) if factor[side] in axes])
        for side, axes in ((1, group.reduced), (3, statement.reduced))
    )
    per_row = any(factor[3] < 0 for factor in factors)
    if (theirs and (per_row or reduced not in ((), theirs))) or (group.kind == "contract" and not per_row):
        return False
    if per_row and group.kind == "map" and len(group.statements) == 1 and statement.cost > SCALAR_COST:
        return False
    members = group.statements
    if len(extents) > len(group.extents):
        members = [
            member.with_accesses(_onto(factors, 1), extents=extents, reduced=reduced if member.reduced else ())
            for member in members
        ]
    if [factor[3:] for factor in factors] != [(axis, 1) for axis in range(len(statement.extents))]:
        statement = statement.with_accesses(_onto(factors, 3), extents=extents, reduced=theirs)
    if not _same_elements(members, statement) or not _same_direction(group, members[0], statement):
        return False
    group.extents, group.reduced, group.statements = extents, reduced or theirs, [*members, statement]
    return True


def _same_elements(members: list[Statement], statement: Statement) -> bool:
    """Whether every buffer that one side writes and the other uses is met at the same element."""
    for member in members:
        for writer, user in ((member, statement), (statement, member)):
            buffer = writer.writes[0]
            # Only a mutable buffer is ever written twice at one place.
            used = (*user.loads, user.target) if buffer.mutable else user.loads
            if buffer in user.gathered or any(access.buffer is buffer and access != writer.target for access in used):
                return False
    return True


def _same_direction(group: Group, first: Statement, statement: Statement) -> bool:
    """Whether vectors along the group's axis suit the statement too."""
    leader = first.target if group.kind == "contract" else max((first.target, *first.loads), key=first.span)
    if 1 not in leader.strides:
        return True
    axis = leader.strides.index(1)
    if group.kind == "contract" and first.extents[axis] != group.extents[group.statements[0].target.strides.index(1)]:
        return False
    if statement.reduced and any(member.transposes for member in group.statements):
        return False
    staged = not group.reduced and not statement.reduced
    return all(
        access.strides[axis] in (0, 1)
        for access in (statement.target, *(() if staged else statement.loads))
        if 1 in access.strides
    )
