"""Elementwise records that layers and losses need beyond the general ones."""

from typing import Any

from framework.kernels.expr import Expr, maximum, minimum, select
from framework.kernels.functions import expm1, log, log1p
from framework.math.arithmetic import ClampMin, Exp, Expm1, Log, Log1p, Where
from framework.math.operand import Operand
from framework.math.pointwise import elementwise

_LEAST_LOG, _LEAST_VARIANCE = -100, 1e-12  # PyTorch's floors, which keep a saturated prediction trainable


def _binary_cross_entropy(in1: Expr, in2: Expr) -> Expr:
    log_no, log_yes = (select(each < _LEAST_LOG, _LEAST_LOG, each) for each in (log1p(-in1), log(in1)))
    return (in2 - 1) * log_no - in2 * log_yes


def _negative_part(x: Operand) -> Any:
    """Zero where x is positive: an overflow in a branch that is not taken would still make a NaN gradient."""
    return Where(x > 0, 0, x)


BinaryCrossEntropy = elementwise(
    "BinaryCrossEntropy",
    "Take the cross-entropy of the probability in1 against the target in2. Logarithms stop at -100.",
    _binary_cross_entropy,
    gradient=(
        lambda g, in1, in2: g * (in1 - in2) / ClampMin(in1 * (1 - in1), _LEAST_VARIANCE),
        lambda g, in1: g * (Log1p(-in1) - Log(in1)),
    ),
    result="float",
)
ELU = elementwise(
    "ELU",
    "Keep positive elements of in1, and map the rest to in2 * (exp(in1) - 1).",
    lambda in1, in2: select(in1 > 0, in1, in2 * expm1(in1)),
    gradient=(
        lambda g, in1, in2: Where(in1 > 0, g, g * in2 * Exp(_negative_part(in1))),
        lambda g, in1: g * Expm1(_negative_part(in1)),
    ),
    result="float",
)
HardTanh = elementwise(
    "HardTanh",
    "Limit in1 to the range from in2 to in3. Unlike Clamp, it gives in1 no gradient on a bound.",
    lambda in1, in2, in3: minimum(maximum(in1, in2), in3),
    gradient=(
        lambda g, in1, in2, in3: Where((in1 <= in2) | (in1 >= in3), 0, g),
        lambda g, in1, in2: Where(in1 <= in2, g, 0),
        lambda g, in1, in2, in3: Where((in1 > in2) & (in1 >= in3), g, 0),
    ),
    result="number",
)
LeakyReLU = elementwise(
    "LeakyReLU",
    "Keep positive elements of in1, and multiply the rest by in2.",
    lambda in1, in2: select(in1 > 0, in1, in1 * in2),
    gradient=(lambda g, in1, in2: Where(in1 > 0, g, g * in2), lambda g, in1: g * _negative_part(in1)),
    result="float",
    onnx="PRelu",
)
