"""Elementwise formulas of several steps, which eager code runs as one."""

from framework.math.arithmetic import Exp, Log1p, Maximum, Minimum, Sigmoid, Where
from framework.math.operand import Operand
from framework.math.records import composite


@composite
def AddProduct(in1: Operand, in2: Operand, in3: Operand, alpha: Operand) -> Operand:
    """Compute in1 + alpha * in2 * in3."""
    return in1 + alpha * in2 * in3


@composite
def AddQuotient(in1: Operand, in2: Operand, in3: Operand, alpha: Operand) -> Operand:
    """Compute in1 + alpha * in2 / in3."""
    return in1 + alpha * in2 / in3


@composite
def AddScaled(in1: Operand, in2: Operand, alpha: Operand) -> Operand:
    """Compute in1 + alpha * in2."""
    return in1 + alpha * in2


@composite
def LogAddExp(in1: Operand, in2: Operand) -> Operand:
    """Compute log(exp(in1) + exp(in2)) without overflow."""
    larger = Maximum(in1, in2)
    gap = Minimum(in1, in2) - larger
    return larger + Log1p(Exp(Where(gap == gap, gap, 0)))  # equal infinities have no gap


AddProduct.differentiate(
    (
        lambda g: g,
        lambda g, in3, alpha: g * alpha * in3,
        lambda g, in2, alpha: g * alpha * in2,
        lambda g, in2, in3: g * in2 * in3,
    )
)
AddScaled.differentiate((lambda g: g, lambda g, alpha: g * alpha, lambda g, in2: g * in2))
LogAddExp.differentiate(lambda g, in1, in2: (g * Sigmoid(in1 - in2), g * Sigmoid(in2 - in1)))
