"""Writes each fused group as an Algorithm in canonical form, so that equal kernels are built once."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from typing import TypeAlias

from framework.graph.fuse import Group
from framework.graph.statements import Access, Buffer, Host, Kernel, Loop, Statement, merge_axes
from framework.kernels.algorithm import Algorithm, IndexMap, Step
from framework.kernels.expr import Expr, Instruction, Listing

MOST_NAMES = 5


Task: TypeAlias = "Kernel | Loop | Host"


def to_kernels(groups: list[Group]) -> list[Task]:
    users: dict[Buffer, set[Group]] = defaultdict(set)
    for group in groups:
        for node in (*group.nodes, *group.statements):
            for buffer in (*node.reads, *node.writes):
                users[buffer].add(group)
    tasks: list[Task] = []
    for group in groups:
        if group.statements:
            private = {
                s.writes[0] for s in group.statements if len(users[s.writes[0]]) == 1 and not s.writes[0].visible
            }
            tasks.append(_Writer(group, private).kernel())
        for node in group.nodes:
            assert not isinstance(node, Statement)
            tasks.append(replace(node, body=to_kernels(node.body)) if isinstance(node, Loop) else node)
    return tasks


def _axes(group: Group) -> tuple[list[tuple[int, int]], int]:
    """The kernel's axes as (a group axis, extent), outermost first, and how many of them are kept."""
    first = group.statements[0]
    accesses = [access for member in group.statements for access in (member.target, *member.loads, *member.indices)]
    leader = (
        first.target
        if group.kind == "contract"
        else max(accesses, key=lambda a: first.span(a) * (a.buffer is not None))
    )
    kept = sorted(
        set(range(len(group.extents))) - set(group.reduced), key=lambda axis: (-abs(leader.strides[axis]), axis)
    )
    reduced = list(group.reduced)
    if group.kind == "map":
        reduced.sort(key=lambda axis: -abs(leader.strides[axis]))
    kept_runs, reduced_runs = (
        merge_axes(group.extents, axes, [a.strides for a in accesses]) for axes in (kept, reduced)
    )
    return kept_runs + reduced_runs, len(kept_runs)


class _Writer(Listing):
    """Values that one statement of the group makes for another stay in registers, unless a stage lies between."""

    def __init__(self, group: Group, private: set[Buffer]) -> None:
        super().__init__()
        self.group, self.private = group, private
        self.axes, self.kept = _axes(group)
        self.pointers: dict[Buffer, tuple[int, int]] = {}  # position and offset
        self.maps: dict[IndexMap, int] = {}
        self.forwarded: dict[Access, tuple[int, int | None]] = {}  # instruction, and the only stage that has it
        self.reloaded: set[Buffer | None] = set()
        self.stage = 0

    def index_map(self, access: Access) -> int:
        pointer, start = None, 0
        if access.buffer is not None:
            pointer, start = self.pointers.setdefault(access.buffer, (len(self.pointers), access.offset))
        found = IndexMap(pointer, access.offset - start, tuple([access.strides[axis] for axis, _ in self.axes]))
        return self.maps.setdefault(found, len(self.maps))

    def translate(self, expr: Expr, args: tuple[int, ...]) -> int:
        if expr.op not in ("load", "index"):
            return super().translate(expr, args)
        if expr.detail in self.forwarded:
            instruction, stage = self.forwarded[expr.detail]
            if stage in (None, self.stage):
                return instruction
            self.reloaded.add(expr.detail.buffer)
        return self.append(Instruction(expr.op, args, expr.dtype, self.index_map(expr.detail)))

    def kernel(self) -> Kernel:
        group, steps = self.group, []
        ready: dict[Buffer, int] = {}  # the first stage that may read or overwrite each buffer
        used: dict[Buffer, int] = {}
        for member in group.statements:
            target = member.writes[0]
            per_row = (
                bool(group.reduced)
                and member.is_elementwise
                and not any(member.target.strides[a] for a in group.reduced)
            )
            self.stage = max([ready.get(buffer, 0) for buffer in (*member.reads, target)] + [used.get(target, 0)])
            self.forget()
            value = self.add(member.value)
            position = None if member.position is None else self.add(member.position)
            index_map = self.index_map(member.target)
            steps.append(Step(index_map, value, member.combine, position, self.stage, per_row, True))
            dtype = member.value.dtype
            if member.combine:
                value = self.append(Instruction("result", (), dtype, index_map))
            if target.dtype is not dtype:
                value = self.append(Instruction("narrow", (value,), dtype, target.dtype))
            self.forwarded[member.target] = value, None if per_row or member.combine else self.stage
            ready[target] = self.stage + bool(member.combine)
            for buffer in member.reads:
                used[buffer] = max(
                    used.get(buffer, 0), self.stage + (not per_row and _is_row_value(member, buffer, group))
                )
        unstored = self.private - self.reloaded
        steps = [
            step._replace(stored=s.writes[0] not in unstored or s.writes[0].mutable)
            for step, s in zip(steps, group.statements, strict=True)
        ]
        names = list(dict.fromkeys(name for member in group.statements for name in member.names)) or ["Copy"]
        algorithm = Algorithm(
            "Kernel" + re.sub(r"[^A-Za-z0-9]", "", "".join(names[:MOST_NAMES])),
            group.kind,
            tuple([extent for _, extent in self.axes]),
            self.kept,
            tuple([buffer.dtype for buffer in self.pointers]),
            tuple(self.maps),
            tuple(self.positions),
            tuple(steps),
        )
        # A result that never leaves the registers needs no memory, so its pointer gets a buffer of no size.
        needless = {s.writes[0] for step, s in zip(steps, group.statements, strict=True) if not step.stored}
        pointers = [(Buffer(b.dtype, 0) if b in needless else b, start) for b, (_, start) in self.pointers.items()]
        return Kernel(algorithm, pointers, tuple(dict.fromkeys(member.origin for member in group.statements)))


def _is_row_value(member: Statement, buffer: Buffer, group: Group) -> bool:
    """Whether `member` reads one element of `buffer` all along a row, which a per-row write must then wait for."""
    return bool(group.reduced) and any(
        a.buffer is buffer and not any(a.strides[r] for r in group.reduced) for a in member.loads
    )
