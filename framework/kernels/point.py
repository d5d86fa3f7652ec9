"""Evaluates an algorithm's instructions at one point of its loop nest. Every schedule is built on this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from framework.kernels.algorithm import Algorithm, Step
from framework.kernels.builder import Builder, Index, Value
from framework.kernels.expr import Instruction


class Point(ABC):
    """A place in the loop nest, with what is known there. A device's subclass says how memory is reached.

    `algorithm` has builder Values where its shape is a run-time argument. `indices` has an entry for every axis.
    """

    def __init__(self, builder: Builder, algorithm: Algorithm, indices: Sequence[Index], row: Point | None) -> None:
        self.builder, self.algorithm, self.indices = builder, algorithm, indices
        self.known: dict[int, Value] = dict(row.known) if row else {}
        self.results: dict[int, Value] = row.results if row else {}  # by target

    @abstractmethod
    def load(self, index_map: int, extra: Value | None = None) -> Value: ...

    @abstractmethod
    def store(self, index_map: int, value: Value, extra: Value | None = None) -> None: ...

    def terms(self, index_map: int) -> list[Index]:
        """The summands of an index map at this point."""
        _, offset, strides = self.algorithm.maps[index_map]
        return [offset, *(index * stride for index, stride in zip(self.indices, strides, strict=True))]

    def position(self, index_map: int) -> Value:
        return self.builder.index(sum(self.terms(index_map)))

    def value(self, position: int) -> Value:
        if position not in self.known:
            self.known[position] = self._compute(self.algorithm.instructions[position])
        return self.known[position]

    def _compute(self, instruction: Instruction) -> Value:
        op, operands, dtype, detail = instruction
        args = [self.value(operand) for operand in operands]
        if op == "load":
            return self.load(detail, *args)
        if op == "index":
            return self.position(detail)
        if op == "result":
            return self.results[detail]
        if op == "const":
            return self.builder.const(detail, dtype)
        return self.builder.call(detail, args) if op == "apply" else self.builder.op(op, args, dtype, detail)

    def run(self, step: Step) -> None:
        """Do a step that needs no running total: a map or a scatter."""
        value = self.value(step.value)
        extra = None if step.position is None else self.value(step.position)
        if step.combine:
            value = self.builder.combine(step.combine, self.load(step.target, extra), value)
        if step.stored:
            self.store(step.target, value, extra)

    def finish(self, step: Step, total: Value) -> None:
        """Hand a reduction's total to the steps after it, and to memory."""
        self.results[step.target] = total
        if step.stored:
            self.store(step.target, total)
