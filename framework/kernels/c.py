"""Renders kernels as C. What OpenCL and CUDA spell differently is in a Dialect, mostly as macros."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from framework.dtypes import DType, bfloat16, bool_, float16, float32, int16, int32, int64, uint8
from framework.kernels.builder import Builder, Index, Value
from framework.kernels.functions import bfloat16_bits, from_bfloat16_bits


class Dialect(NamedTuple):
    """`prelude` opens every source file. With `buffers`, an address is an offset into an argument of its own."""

    prelude: str
    buffers: bool


_SHORT_TYPES = """
typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
typedef int i32; typedef unsigned int u32; typedef float f32;
"""

OPENCL = Dialect(
    _SHORT_TYPES
    + """typedef long i64; typedef unsigned long u64;
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define GLOBAL __global
#define LOCAL __local
#define RESTRICT restrict
#define GROUP get_group_id(0)
#define THREAD get_local_id(0)
#define LOCAL_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER barrier(CLK_GLOBAL_MEM_FENCE)
#define f32_from_bits as_float
#define f64_from_bits as_double
#define bits_of_f32 as_int
#define bits_of_f64 as_long
#define i32_from_float convert_int_sat
#define i64_from_float convert_long_sat
f32 f16_from_bits(i16 bits) { return vload_half(0, (const half*)&bits); }
i16 bits_of_f16(f32 x) { i16 bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
""",
    buffers=True,
)

CUDA = Dialect(
    _SHORT_TYPES
    + """typedef long long i64; typedef unsigned long long u64; typedef double f64;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define GLOBAL
#define LOCAL __shared__
#define RESTRICT __restrict__
#define GROUP blockIdx.x
#define THREAD threadIdx.x
#define LOCAL_BARRIER __syncthreads()
#define GLOBAL_BARRIER __syncthreads()
#define f32_from_bits __int_as_float
#define f64_from_bits __longlong_as_double
#define bits_of_f32 __float_as_int
#define bits_of_f64 __double_as_longlong
__device__ inline i32 i32_from_float(f32 x) { return __float2int_rz(x); }
__device__ inline i32 i32_from_float(f64 x) { return __double2int_rz(x); }
__device__ inline i64 i64_from_float(f32 x) { return __float2ll_rz(x); }
__device__ inline i64 i64_from_float(f64 x) { return __double2ll_rz(x); }
__device__ inline f32 f16_from_bits(i16 bits) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
__device__ inline i16 bits_of_f16(f32 x) { i16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
""",
    buffers=False,
)

_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "udiv": "/", "urem": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!="},
}
_WRAPPING = ("add", "sub", "mul", "shl")  # C lets only unsigned numbers overflow
_UNSIGNED = ("udiv", "urem")


def type_name(dtype: DType) -> str:
    return "bool" if dtype is bool_ else f"{dtype.kind}{8 * dtype.itemsize}"


def in_memory(dtype: DType) -> DType:
    return uint8 if dtype is bool_ else int16 if dtype in (float16, bfloat16) else dtype


def indented(lines: Iterable[str]) -> list[str]:
    return ["  " + line for line in lines]


class CBuilder(Builder):
    """Writes the body of one kernel. Index arithmetic is in `index_type`, and must not overflow it."""

    def __init__(self, index_type: DType) -> None:
        super().__init__()
        self.index_type = index_type

    def define(self, value: Value, text: str) -> str:
        return f"{type_name(value.dtype)} {value.text} = {text};"

    def wrap_loop(self, counter: Value, start: Value, stop: Value, step: Value, body: list[str]) -> list[str]:
        i, kind = counter.text, type_name(self.index_type)
        return [f"for ({kind} {i} = {start.text}; {i} < {stop.text}; {i} += {step.text}) {{", *indented(body), "}"]

    def wrap_branch(self, condition: Value, body: list[str]) -> list[str]:
        return [f"if ({condition.text}) {{", *indented(body), "}"]

    def const(self, value: float, dtype: DType) -> Value:
        if not dtype.is_floating_point:
            text = str(int(value)) if abs(value) < 2**31 else f"{int(value) % 2**64:#x}u"
        else:
            with np.errstate(over="ignore"):
                rounded = float(np.float32(value)) if dtype is float32 else float(value)
            special = "0x7fc00000" if math.isnan(rounded) else "0x7f800000" if rounded > 0 else "(i32)0xff800000"
            text = rounded.hex() + "f" * (dtype is float32) if math.isfinite(rounded) else f"f32_from_bits({special})"
        return Value(self, f"({type_name(dtype)}){text}", dtype)

    def index(self, value: Index) -> Value:
        return value if isinstance(value, Value) else Value(self, str(value), self.index_type)

    def binary(self, op: str, a: Index, b: Index) -> Value:
        args = self.index(a), self.index(b)
        cast = f"(u{8 * self.index_type.itemsize})" * (op in _UNSIGNED)
        dtype = bool_ if op in ("lt", "le", "eq", "ne") else self.index_type
        return self.emit(f"{cast}{args[0].text} {_SYMBOLS[op]} {cast}{args[1].text}", dtype, after=args)

    def least(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.op("select", (self.binary("lt", a, b), self.index(a), self.index(b)), self.index_type)

    def op(self, op: str, args: Sequence[Value], dtype: DType, detail: Any = None) -> Value:
        texts, source = [arg.text for arg in args], args[0].dtype
        if op == "narrow":
            return self.unpack(self.pack(args[0], detail), detail)
        if op in _WRAPPING and not dtype.is_floating_point:
            texts = [f"(u{max(8 * dtype.itemsize, 32)}){text}" for text in texts]
        if op in _SYMBOLS:
            text = f"({type_name(dtype)})({texts[0]} {_SYMBOLS[op]} {texts[1]})"
        elif op == "select":
            text = "{} ? {} : {}".format(*texts)
        elif op == "neg":
            text = "-" + texts[0]
        elif op == "bitcast":
            name = f"{type_name(dtype)}_from_bits" if dtype.is_floating_point else f"bits_of_{type_name(source)}"
            text = f"{name}({texts[0]})"
        elif op == "cast":
            # C's own cast is undefined out of range, which would make a clamped index unsafe.
            rounds = source.is_floating_point and not dtype.is_floating_point
            name = f"{type_name(int64 if dtype is int64 else int32)}_from_float" * rounds
            text = f"({type_name(dtype)}){name}({texts[0]})"
        else:
            text = f"{detail if op == 'library' else 'fabs' if op == 'abs' else op}({', '.join(texts)})"
        return self.emit(text, dtype, after=args)

    # ---- memory ----

    def unpack(self, stored: Value, dtype: DType) -> Value:
        """From how a type lies in memory to how it is computed."""
        if dtype is bfloat16:
            return self.apply(from_bfloat16_bits, stored)
        if dtype is float16:
            return self.emit(f"f16_from_bits({stored.text})", float32, after=[stored])
        return self.op("cast", [stored], bool_) if dtype is bool_ else stored

    def pack(self, value: Value, dtype: DType) -> Value:
        if dtype is bfloat16:
            return self.apply(bfloat16_bits, value)
        return self.emit(f"bits_of_f16({value.text})", int16, after=[value]) if dtype is float16 else value

    def array(self, dtype: DType, count: int, local: bool = False) -> Array:
        """Memory of one thread, or of its work-group if `local`."""
        name, space = self.name(), "LOCAL " * local
        self.scopes[0].lines.insert(
            0, f"{space}{type_name(in_memory(dtype))} {name}[{count}] __attribute__((aligned(16)));"
        )
        return Array(self, name, dtype)

    def variable(self, initial: Value) -> Value:
        """A value that `assign` may change. Operations on it would be hoisted, so they take `current(variable)`."""
        return self.emit(initial.text, initial.dtype)

    current = variable

    def assign(self, variable: Value, value: Value) -> None:
        self.line(f"{variable.text} = {value.text};")

    def barrier(self, space: str = "LOCAL") -> None:
        """Wait for the whole work-group, and for its writes to "LOCAL" or "GLOBAL" memory."""
        self.line(f"{space}_BARRIER;")


class Array(NamedTuple):
    """A pointer in the source. Loads and stores stay where they are written."""

    builder: CBuilder
    name: str
    dtype: DType

    def _element(self, place: Index, extra: Value | None) -> str:
        return f"{self.name}[{self.builder.index(place).text}{f' + {extra.text}' if extra else ''}]"

    def load(self, place: Index, extra: Value | None = None) -> Value:
        return self.builder.unpack(self.builder.emit(self._element(place, extra), in_memory(self.dtype)), self.dtype)

    def store(self, place: Index, value: Value, extra: Value | None = None) -> None:
        self.builder.line(f"{self._element(place, extra)} = {self.builder.pack(value, self.dtype).text};")
