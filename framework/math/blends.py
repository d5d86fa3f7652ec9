"""Elementwise formulas of several steps, which eager code runs as one."""

from framework.kernels.expr import maximum, select
from framework.kernels.functions import exp, log1p
from framework.math.arithmetic import Sigmoid
from framework.math.operand import Operand
from framework.math.pointwise import elementwise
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


LogAddExp = elementwise(
    "LogAddExp",
    "Compute log(exp(in1) + exp(in2)) without overflow.",
    lambda in1, in2: maximum(in1, in2) + log1p(exp(select(in1.eq(in2), 0, -abs(in1 - in2)))),  # infinities may be equal
    gradient=lambda g, in1, in2: (g * Sigmoid(in1 - in2), g * Sigmoid(in2 - in1)),
    result="float",
)

AddProduct.differentiate(
    (
        lambda g: g,
        lambda g, in3, alpha: g * alpha * in3,
        lambda g, in2, alpha: g * alpha * in2,
        lambda g, in2, in3: g * in2 * in3,
    )
)
AddScaled.differentiate((lambda g: g, lambda g, alpha: g * alpha, lambda g, in2: g * in2))
