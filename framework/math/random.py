"""Random numbers. The state is an int64 tensor [seed, offset]; a call takes one offset, and an element one counter."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from framework.devices import Layout
from framework.devices.blob import dense_strides
from framework.dtypes import DType, arithmetic_type, float32, int32, int64
from framework.graph.builder import Domain, GraphBuilder, Ref
from framework.kernels.expr import Expr, apply, cast, unary
from framework.kernels.functions import cos_half_turns, log, philox
from framework.math.copies import CastCopy, Iota
from framework.math.dispatch import Call
from framework.math.operand import Operand
from framework.math.records import Primitive, composite
from framework.math.views import Expand
from framework.math.writes import assign

Shape = tuple[int, ...]
_PRECISION = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


def _fraction(bits: Expr, low: int, count: int, dtype: DType) -> Expr:
    """`count` of the bits, from bit `low` up, as a number in [0, 1)."""
    whole = (bits >> low) & ((1 << count) - 1)
    return cast(cast(whole, int32) if count < 32 else whole, dtype) * 2.0**-count


@cache  # a formula is traced once for each function object
def _uniform(dtype: DType) -> Callable[[Expr], Expr]:
    """Only as many bits as the type holds, so that rounding cannot reach 1."""
    return lambda bits: _fraction(bits, 0, _PRECISION[dtype.name], arithmetic_type(dtype))


@cache
def _gaussian(dtype: DType) -> Callable[[Expr], Expr]:
    def box_muller(bits: Expr) -> Expr:
        radius, turn = (_fraction(bits, low, 31, arithmetic_type(dtype)) for low in (0, 32))
        return unary("sqrt", log(radius + 2.0**-32) * -2) * cos_half_turns(turn)

    return box_muller


@cache
def _bits(dtype: DType) -> Callable[[Expr], Expr]:
    return lambda bits: bits & (2**63 - 1)


def _draw_layout(state: Layout, *, shape: Shape, dtype: DType, distribution: Any) -> Layout:
    if (state.dtype, state.shape) != (int64, (2,)):
        raise RuntimeError(f"a random state is two int64 numbers, got {state.dtype.name} of shape {state.shape}")
    if distribution is not _bits and not dtype.is_floating_point:
        raise RuntimeError(f"uniform and normal numbers need a floating-point dtype, got {dtype.name}")
    return Layout(state.ctx, arithmetic_type(dtype), shape)


_Draw = Primitive(_draw_layout, "Draw")


@_Draw.lowers
def _lower_draw(graph: GraphBuilder, call: Call, state: Ref) -> Ref:
    shape, dtype, distribution = call.attributes
    domain, formula = Domain(shape), distribution(dtype)
    seed, offset = (domain.load(state.with_axis(0, (), (), word)) for word in (0, 1))
    bits = apply(philox, seed, offset, domain.index(0, dense_strides(shape)))
    return graph.state(domain, graph.new(call.outputs[0].dtype, shape), apply(formula, bits))


def _draw(state: Operand, shape: Shape, dtype: DType, distribution: Any) -> Any:
    drawn = _Draw(state, shape, dtype, distribution)
    assign(state, state + Iota(2, state.device))
    return drawn


@composite
def Bernoulli(state: Operand, p: Operand, *, shape: Shape, dtype: DType) -> Any:
    """Draw ones with probability p, and zeros otherwise."""
    return CastCopy(_draw(state, shape, float32, _uniform) < Expand(p, shape if p.shape else ()), dtype)


@composite
def Gaussian(state: Operand, mean: Operand, std: Operand, *, shape: Shape, dtype: DType) -> Any:
    """Draw from a normal distribution."""
    return CastCopy(_draw(state, shape, dtype, _gaussian) * std + mean, dtype)


@composite
def RandomBits(state: Operand, *, shape: Shape) -> Any:
    """Draw int64 numbers from 0 up to 2**63."""
    return _draw(state, shape, int64, _bits)


@composite
def Uniform(state: Operand, low: Operand, high: Operand, *, shape: Shape, dtype: DType) -> Any:
    """Draw evenly from low up to high."""
    return CastCopy(_draw(state, shape, dtype, _uniform) * (high - low) + low, dtype)


Bernoulli.differentiable = Gaussian.differentiable = Uniform.differentiable = False
