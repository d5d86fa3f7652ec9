"""The part of a renderer that no language changes: values, nested scopes, and hoisting out of loops."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from framework.dtypes import DType, bool_, int64
from framework.kernels.expr import COMBINERS, Formula, trace_formula


class Value:
    """A named result in kernel source. It is known from scope `depth` inwards. Operators do index arithmetic."""

    __slots__ = ("builder", "depth", "dtype", "lanes", "text")

    def __init__(self, builder: Builder, text: str, dtype: DType, lanes: int = 1, depth: int = 0) -> None:
        self.builder, self.text, self.dtype, self.lanes, self.depth = builder, text, dtype, lanes, depth

    def __add__(self, other: Index) -> Value:
        return self if other == 0 else self.builder.binary("add", self, other)

    def __sub__(self, other: Index) -> Value:
        return self if other == 0 else self.builder.binary("sub", self, other)

    def __rsub__(self, other: int) -> Value:
        return self.builder.binary("sub", other, self)

    def __mul__(self, other: Index) -> Index:
        return 0 if other == 0 else self if other == 1 else self.builder.binary("mul", self, other)

    def __floordiv__(self, other: Index) -> Value:
        return self if other == 1 else self.builder.binary("udiv", self, other)

    def __rfloordiv__(self, other: int) -> Value:
        return self.builder.binary("udiv", other, self)

    def __mod__(self, other: Index) -> Index:
        return 0 if other == 1 else self.builder.binary("urem", self, other)

    def __rmod__(self, other: int) -> Value:
        return self.builder.binary("urem", other, self)

    __radd__, __rmul__ = __add__, __mul__


Index: TypeAlias = "Value | int"


@dataclass
class Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[Any, Value] = field(default_factory=dict)


class Builder(ABC):
    """Writes one function. A pure operation lands in the outermost scope that has its operands, and only once."""

    def __init__(self) -> None:
        self.scopes = [Scope()]
        self._names = 0

    @abstractmethod
    def const(self, value: float, dtype: DType) -> Value: ...

    @abstractmethod
    def op(self, op: str, args: Sequence[Value], dtype: DType, detail: Any = None) -> Value:
        """An operation of `Expr`, or `udiv` or `urem`. Scalars are spread over the lanes of vectors."""

    @abstractmethod
    def define(self, value: Value, text: str) -> str:
        """The line that gives `value` its content."""

    @abstractmethod
    def wrap_loop(self, counter: Value, start: Value, stop: Value, step: Value, body: list[str]) -> list[str]: ...

    @abstractmethod
    def wrap_branch(self, condition: Value, body: list[str]) -> list[str]: ...

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def emit(self, text: str, dtype: DType, lanes: int = 1, after: Sequence[Value] | None = None) -> Value:
        """Name the result of `text`. It is pure if `after` lists its operands; if not, it stays where it is written."""
        depth = len(self.scopes) - 1 if after is None else max([arg.depth for arg in after], default=0)
        scope = self.scopes[depth]
        if after is not None and text in scope.known:
            return scope.known[text]
        value = Value(self, self.name(), dtype, lanes, depth)
        scope.lines.append(self.define(value, text))
        if after is not None:
            scope.known[text] = value
        return value

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def index(self, value: Index) -> Value:
        return value if isinstance(value, Value) else self.const(value, int64)

    def binary(self, op: str, a: Index, b: Index) -> Value:
        return self.op(op, (self.index(a), self.index(b)), bool_ if op in ("lt", "le", "eq", "ne") else int64)

    def least(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.op("select", (self.binary("lt", a, b), self.index(a), self.index(b)), int64)

    def call(self, formula: Formula, args: Sequence[Value]) -> Value:
        values: list[Value] = []
        for op, operands, dtype, detail in formula.instructions:
            if op == "input":
                values.append(args[detail])
            elif op == "const":
                values.append(self.const(detail, dtype))
            elif op == "apply":
                values.append(self.call(detail, [values[operand] for operand in operands]))
            else:
                values.append(self.op(op, [values[operand] for operand in operands], dtype, detail))
        return values[formula.result]

    def apply(self, function: Callable[..., Any], *args: Value) -> Value:
        """A function written on `Expr`s, on values."""
        return self.call(trace_formula(function, tuple(arg.dtype for arg in args)), args)

    def combine(self, combine: str, a: Value, b: Value) -> Value:
        return self.apply(COMBINERS[combine], a, b)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Index]:
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and 0 < stop - start <= step:
            yield start
            return
        counter = Value(self, self.name(), int64, 1, len(self.scopes))
        self.scopes.append(Scope())
        yield counter
        body = self.scopes.pop().lines
        self.scopes[-1].lines += self.wrap_loop(counter, self.index(start), self.index(stop), self.index(step), body)

    @contextmanager
    def branch(self, condition: Value) -> Iterator[None]:
        """Run the block if `condition` holds. Pure operations are still hoisted out of it, so they must be safe."""
        self.scopes.append(Scope())
        yield
        body = self.scopes.pop().lines
        self.scopes[-1].lines += self.wrap_branch(condition, body)
