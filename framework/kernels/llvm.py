"""Renders kernels as LLVM IR with explicit vectors."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from framework.dtypes import DType, arithmetic_type, bfloat16, bool_, float16, float32, int16, int32, int64, uint8
from framework.kernels.builder import Builder, Index, Value
from framework.kernels.functions import VECTORIZED, bfloat16_bits, from_bfloat16_bits

POINTER: Any = "ptr"  # stands where a DType would, for values that are addresses

_TYPES = {"bool": "i1", "float16": "half", "bfloat16": "i16", "float32": "float", "float64": "double"}
# An operation's instruction for floats, signed and unsigned integers.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    **{op: ("", op, op) for op in ("and", "or", "xor", "shl", "udiv", "urem")},
}
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd", **{op: op for op in ("sqrt", "floor", "ceil", "trunc", "rint")}}


def type_name(dtype: DType, lanes: int = 1) -> str:
    scalar = "ptr" if dtype is POINTER else _TYPES.get(dtype.name) or f"i{8 * dtype.itemsize}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def typed(value: Value) -> str:
    return f"{type_name(value.dtype, value.lanes)} {value.text}"


def _suffix(dtype: DType, lanes: int) -> str:
    """How an intrinsic's name spells a type."""
    return (f"v{lanes}" if lanes > 1 else "") + ("f" if dtype.is_floating_point else "i") + str(8 * dtype.itemsize)


def _in_memory(dtype: DType) -> DType:
    return uint8 if dtype is bool_ else int16 if dtype is bfloat16 else dtype


class LLVMBuilder(Builder):
    """Writes one LLVM function."""

    def __init__(self) -> None:
        super().__init__()
        self.declarations: set[str] = set()

    def function(self, header: str) -> str:
        """The finished function, after the declarations that it needs."""
        body = "\n".join(self.scopes[0].lines)
        return "\n".join([*sorted(self.declarations), f"define void {header} nounwind {{", body, "ret void", "}"])

    def name(self) -> str:
        return "%" + super().name()

    def define(self, value: Value, text: str) -> str:
        return f"{value.text} = {text}"

    def wrap_loop(self, counter: Value, start: Value, stop: Value, step: Value, body: list[str]) -> list[str]:
        i, label = counter.text, counter.text[1:]
        return [
            f"br label {i}.guard\n{label}.guard:\n{i}.any = icmp slt {typed(start)}, {stop.text}",
            f"br i1 {i}.any, label {i}.body, label {i}.done",
            f"{label}.body:\n{i} = phi i64 [{start.text}, {i}.guard], [{i}.next, {i}.latch]",
            *body,
            f"br label {i}.latch\n{label}.latch:\n{i}.next = add nsw i64 {i}, {step.text}",
            f"{i}.more = icmp slt i64 {i}.next, {stop.text}",
            f"br i1 {i}.more, label {i}.body, label {i}.done\n{label}.done:",
        ]

    def wrap_branch(self, condition: Value, body: list[str]) -> list[str]:
        label = self.name()
        start = f"br {typed(condition)}, label {label}.then, label {label}.end\n{label[1:]}.then:"
        return [start, *body, f"br label {label}.end\n{label[1:]}.end:"]

    def const(self, value: float, dtype: DType) -> Value:
        if dtype.is_floating_point:
            rounded = float(np.float32(value)) if dtype is float32 else value
            return Value(self, "0x" + struct.pack(">d", rounded).hex(), dtype)
        return Value(self, str(int(value)), dtype)

    def op(self, op: str, args: Sequence[Value], dtype: DType, detail: Any = None) -> Value:
        lanes = max([arg.lanes for arg in args])
        args = [self.spread(arg, lanes) for arg in args]
        first = args[0]
        if op in _INSTRUCTIONS:
            instruction = _INSTRUCTIONS[op]["fi".find(first.dtype.kind)]
            return self.emit(f"{instruction} {typed(first)}, {args[1].text}", dtype, lanes, args)
        if op in _INTRINSICS:
            return self.invoke(f"llvm.{_INTRINSICS[op]}.{_suffix(dtype, lanes)}", args, dtype, lanes)
        if op == "select":
            return self.emit("select " + ", ".join(map(typed, args)), dtype, lanes, args)
        if op == "neg":
            return self.emit(f"fneg {typed(first)}", dtype, lanes, args)
        if op == "narrow":
            return self._unpack(self._pack(first, detail), detail)
        if op == "library" and dtype is float32 and detail in VECTORIZED:
            return self.apply(VECTORIZED[detail], *args)
        if op == "library":
            return self._per_lane(detail + "f" * (dtype is float32), args)
        return self.convert("bitcast", first, dtype) if op == "bitcast" else self._cast(first, dtype)

    def invoke(self, name: str, args: Sequence[Value], dtype: DType | None, lanes: int = 1, pure: bool = True) -> Any:
        """Call an intrinsic or a function of the C library."""
        returned = "void" if dtype is None else type_name(dtype, lanes)
        self.declarations.add(f"declare {returned} @{name}({', '.join(type_name(a.dtype, a.lanes) for a in args)})")
        text = f"call {returned} @{name}({', '.join(map(typed, args))})"
        return self.line(text) if dtype is None else self.emit(text, dtype, lanes, args if pure else None)

    def convert(self, instruction: str, value: Value, dtype: DType) -> Value:
        text = f"{instruction} {typed(value)} to {type_name(dtype, value.lanes)}"
        return self.emit(text, dtype, value.lanes, [value])

    def _cast(self, value: Value, dtype: DType) -> Value:
        source = value.dtype
        if source.is_floating_point and dtype.is_floating_point:
            return self.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", value, dtype)
        if dtype.is_floating_point:
            return self.convert("sitofp" if source.is_signed else "uitofp", value, dtype)
        if source.is_floating_point:
            whole = self.convert("fptosi", value, int64 if dtype is int64 else int32)
            # Out of range, the result is poison: freeze it into some value, so that it is safe as an index.
            return self._cast(self.emit(f"freeze {typed(whole)}", whole.dtype, whole.lanes, [whole]), dtype)
        if source is bool_ or dtype.itemsize > source.itemsize:
            return self.convert("sext" if source.is_signed else "zext", value, dtype)
        return self.convert("trunc" if dtype.itemsize < source.itemsize else "bitcast", value, dtype)

    def _per_lane(self, name: str, args: Sequence[Value]) -> Value:
        dtype, lanes = args[0].dtype, args[0].lanes
        if lanes == 1:
            return self.invoke(name, args, dtype)
        result = Value(self, "poison", dtype, lanes)
        for lane in range(lanes):
            part = self.invoke(name, [self.lane(arg, lane) for arg in args], dtype)
            text = f"insertelement {typed(result)}, {typed(part)}, i32 {lane}"
            result = self.emit(text, dtype, lanes, [result, part])
        return result

    # ---- vectors ----

    def spread(self, value: Value, lanes: int) -> Value:
        """A scalar in every lane."""
        if value.lanes == lanes:
            return value
        if value.text[0] != "%":
            return Value(self, f"splat ({typed(value)})", value.dtype, lanes)
        vector = type_name(value.dtype, lanes)
        first = self.emit(f"insertelement {vector} poison, {typed(value)}, i32 0", value.dtype, lanes, [value])
        text = f"shufflevector {typed(first)}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.emit(text, value.dtype, lanes, [first])

    def ramp(self, lanes: int, dtype: DType = int64) -> Value:
        """0, 1, 2, ..."""
        return Value(self, "<" + ", ".join(f"{type_name(dtype)} {lane}" for lane in range(lanes)) + ">", dtype, lanes)

    def first_lanes(self, count: Index, lanes: int) -> Value | None:
        """A mask of the first `count` lanes; None if that is surely all of them."""
        if isinstance(count, int):
            flags = ", ".join(f"i1 {int(lane < count)}" for lane in range(lanes))
            return None if count >= lanes else Value(self, f"<{flags}>", bool_, lanes)
        limit = self.convert("trunc", self.index(self.least(count, lanes)), int32)
        return self.op("lt", (self.ramp(lanes, int32), limit), bool_)

    def lane(self, value: Value, lane: int) -> Value:
        return self.emit(f"extractelement {typed(value)}, i32 {lane}", value.dtype, 1, [value])

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.emit(f"shufflevector {typed(a)}, {typed(b)}, {mask}", a.dtype, len(picks), [a, b])

    def reverse(self, value: Value) -> Value:
        return self.shuffle(value, value, range(value.lanes)[::-1])

    def fold(self, combine: str, value: Value) -> Value:
        """Reduce the lanes to a scalar, by halves."""
        while value.lanes > 2:
            half = value.lanes // 2
            low, high = (self.shuffle(value, value, range(start, start + half)) for start in (0, half))
            value = self.combine(combine, low, high)
        return value if value.lanes == 1 else self.combine(combine, self.lane(value, 0), self.lane(value, 1))

    def transpose(self, rows: list[Value]) -> list[Value]:
        """A square of vectors, flipped: interleaving the two halves log2(n) times does it."""
        count, half = len(rows), len(rows) // 2
        zips = [[start + lane // 2 + lane % 2 * count for lane in range(count)] for start in (0, half)]
        for _ in range(count.bit_length() - 1):
            rows = [self.shuffle(rows[row], rows[row + half], picks) for row in range(half) for picks in zips]
        return rows

    # ---- memory ----

    def allocate(self, dtype: DType, count: int) -> Value:
        """Stack memory, aligned for any vector."""
        value = Value(self, self.name(), POINTER)
        self.scopes[0].lines.insert(0, f"{value.text} = alloca [{count} x {type_name(_in_memory(dtype))}], align 64")
        return value

    def variable(self, initial: Value) -> Variable:
        return Variable(self, initial)

    def address(self, pointer: Value, dtype: DType, terms: Sequence[Index]) -> Value:
        """`pointer` plus the terms, in elements. Slow-changing terms go first, to be hoisted; constants go last."""
        varying = sorted((term for term in terms if isinstance(term, Value)), key=lambda term: (term.lanes, term.depth))
        fixed = sum(term for term in terms if isinstance(term, int))
        for term in [*varying, self.index(fixed)] if fixed else varying:
            text = f"getelementptr {type_name(_in_memory(dtype))}, {typed(pointer)}, {typed(term)}"
            pointer = self.emit(text, POINTER, max(pointer.lanes, term.lanes), [pointer, term])
        return pointer

    def load(
        self, address: Value, dtype: DType, lanes: int = 1, mask: Value | None = None, pure: bool = False
    ) -> Value:
        """Consecutive elements, or one from each of a vector of addresses. Lanes that are masked off read as zero."""
        stored = _in_memory(dtype)
        if mask is None and address.lanes == 1:
            text = f"load {type_name(stored, lanes)}, {typed(address)}, align {dtype.itemsize}"
            return self._unpack(self.emit(text, stored, lanes, [address] if pure else None), dtype)
        name, args = self._masked("gather" if address.lanes > 1 else "load", address, stored, lanes, mask)
        return self._unpack(
            self.invoke(name, [*args, Value(self, "zeroinitializer", stored, lanes)], stored, lanes, pure), dtype
        )

    def store(self, address: Value, dtype: DType, value: Value, mask: Value | None = None) -> None:
        if mask is not None and address.lanes == 1 and mask.text.count("i1 1") == 1:
            value, mask = self.lane(value, 0), None  # LLVM 22 would write a lone narrowed lane at its former width
        value = self._pack(value, dtype)
        if mask is None and address.lanes == 1:
            self.line(f"store {typed(value)}, {typed(address)}, align {dtype.itemsize}")
        else:
            name, args = self._masked(
                "scatter" if address.lanes > 1 else "store", address, value.dtype, value.lanes, mask
            )
            self.invoke(name, [value, *args], None)

    def prefetch(self, address: Value) -> None:
        """Start to fetch a line into the second-level cache. Any address is safe."""
        self.invoke("llvm.prefetch.p0", [address, *(self.const(flag, int32) for flag in (0, 2, 1))], None)

    def _masked(
        self, verb: str, address: Value, dtype: DType, lanes: int, mask: Value | None
    ) -> tuple[str, list[Value]]:
        name = f"llvm.masked.{verb}.{_suffix(dtype, lanes)}.{f'v{lanes}' if address.lanes > 1 else ''}p0"
        return name, [address, self.const(dtype.itemsize, int32), mask or self.spread(self.const(1, bool_), lanes)]

    def _unpack(self, value: Value, dtype: DType) -> Value:
        if dtype is bool_:
            return self.op("ne", (value, self.const(0, uint8)), bool_)
        if dtype is bfloat16:
            return self.apply(from_bfloat16_bits, value)
        return self._cast(value, arithmetic_type(dtype)) if dtype is float16 else value

    def _pack(self, value: Value, dtype: DType) -> Value:
        if dtype is bfloat16:
            return self.apply(bfloat16_bits, value)
        return self._cast(value, _in_memory(dtype)) if dtype in (bool_, float16) else value


class Variable:
    """A value that changes in a loop. LLVM's SROA pass moves it from the stack into registers."""

    def __init__(self, builder: LLVMBuilder, initial: Value) -> None:
        self.builder, self.dtype, self.lanes = builder, initial.dtype, initial.lanes
        self.slot = builder.name()
        builder.scopes[0].lines.insert(0, f"{self.slot} = alloca {type_name(self.dtype, self.lanes)}")
        self.set(initial)

    def get(self) -> Value:
        return self.builder.emit(f"load {type_name(self.dtype, self.lanes)}, ptr {self.slot}", self.dtype, self.lanes)

    def set(self, value: Value) -> None:
        self.builder.line(f"store {typed(self.builder.spread(value, self.lanes))}, ptr {self.slot}")
