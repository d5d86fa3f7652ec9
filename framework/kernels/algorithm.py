"""What a kernel computes, with no word on how a device should walk through it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from framework.dtypes import DType
from framework.kernels.expr import Instruction


class Size(NamedTuple):
    """Stands for the run-time argument at `position`, where a kernel built for one shape has a constant."""

    position: int


class IndexMap(NamedTuple):
    """Element `offset + sum(index * stride)` behind a pointer. With no pointer, that number itself."""

    pointer: int | None
    offset: int
    strides: tuple[int, ...]


class Step(NamedTuple):
    """One result of a kernel: instruction `value`, bound for index map `target`.

    A row is one point of the kept axes. For each row the stages run in turn: first the stage's `per_row` steps, then
    its other steps at every point of the reduced axes. A step with a `combine` reduces its values over those points,
    and later stages see the total as a `result` instruction. A step that is not `stored` only feeds others.
    """

    target: int
    value: int
    combine: str | None
    position: int | None  # the instruction that a scatter adds to its target's index
    stage: int
    per_row: bool
    stored: bool


class Algorithm(NamedTuple):
    """A loop nest in canonical form: the first `kept` axes are independent, the others are reduced, in order.

    `kind` is one of
    - "map": maps, gathers and reductions, in any mix;
    - "contract": the first step sums a product of two loads, and the others are its per-row epilogue;
    - "scan": the only step stores its running total at every point;
    - "scatter": the only step combines with (or, with no `combine`, replaces) what its target holds.

    A `load` instruction's detail is its index map's position, and its argument, if any, adds to the index.
    """

    name: str
    kind: str
    extents: tuple[int, ...]
    kept: int
    dtypes: tuple[DType, ...]  # of the pointers
    maps: tuple[IndexMap, ...]
    instructions: tuple[Instruction, ...]
    steps: tuple[Step, ...]

    @property
    def loaded(self) -> set[int | None]:
        """The pointers that the kernel loads through."""
        return {self.maps[found.detail].pointer for found in self.instructions if found.op == "load"}

    @property
    def written(self) -> set[int | None]:
        """The pointers that the kernel stores through."""
        return {self.maps[step.target].pointer for step in self.steps if step.stored}

    @property
    def factors(self) -> tuple[int, int]:
        """The index maps of a contraction's two operands."""
        first, second = (self.instructions[arg].detail for arg in self.instructions[self.steps[0].value].args)
        return first, second

    def pointer_names(self) -> list[str]:
        """in1Ptr, in2Ptr, ... and outPtr, out2Ptr, ..., in the order of the pointers."""
        written, names, counts = self.written, [], {"in": 0, "out": 0}
        for pointer in range(len(self.dtypes)):
            role = "out" if pointer in written else "in"
            counts[role] += 1
            names.append(f"{role}{counts[role]}Ptr".replace("out1P", "outP"))
        return names

    def span(self, index_map: IndexMap) -> int:
        """How many elements an index map visits, at most."""
        return prod(extent for extent, stride in zip(self.extents, index_map.strides, strict=True) if stride)

    def traffic(self) -> int:
        """The bytes that must pass between the kernel and memory."""
        unstored = {step.target for step in self.steps if not step.stored}
        return sum(
            self.span(found) * self.dtypes[found.pointer].itemsize
            for position, found in enumerate(self.maps)
            if found.pointer is not None and position not in unstored
        )


class Sizes:
    """Collects the numbers that a kernel for any shape takes as arguments. With `fixed`, they stay constants."""

    def __init__(self, fixed: bool) -> None:
        self.fixed = fixed
        self.values: list[int] = []

    def lift(self, values: Sequence[int], keep: tuple[int, ...] = ()) -> tuple[Any, ...]:
        if self.fixed:
            return tuple(values)
        lifted: list[int | Size] = []
        for value in values:
            if value in keep:
                lifted.append(value)
            else:
                lifted.append(Size(len(self.values)))
                self.values.append(value)
        return tuple(lifted)

    def lift_algorithm(self, algorithm: Algorithm) -> Algorithm:
        """The algorithm for all shapes that broadcast, and are contiguous, along the same axes."""
        if self.fixed:
            return algorithm
        maps = tuple(
            IndexMap(found.pointer, self.lift([found.offset], (0,))[0], self.lift(found.strides, (0, 1, -1)))
            for found in algorithm.maps
        )
        return algorithm._replace(extents=self.lift(algorithm.extents), maps=maps)
