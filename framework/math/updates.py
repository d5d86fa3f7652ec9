"""The optimizers' update rules: each changes one parameter and its state in place, as one node.

Rates are number operands, so that a schedule builds nothing new. State or decay that a rule does without is None.
"""

from framework.math.arithmetic import Abs, Maximum, Minimum, Sqrt
from framework.math.copies import CastCopy
from framework.math.normalization import widened
from framework.math.operand import Operand
from framework.math.records import composite
from framework.math.writes import assign


def _slope(param: Operand, grad: Operand, decay: Operand | None, maximize: bool) -> Operand:
    """The gradient of what is minimized, with its L2 penalty."""
    grad = widened("an optimizer", grad)  # in 16 bits, eps would round to zero
    slope = -grad if maximize else grad
    return slope if decay is None else slope + decay * param


def _count(step: Operand) -> Operand:
    """Advance a step count and return it as the widest float: float32 keeps only four digits of 1 - 0.999**count."""
    count = step + 1
    assign(step, count)
    return CastCopy(count, step.device.ctx.traits.widest_float)


def _average(mean: Operand, value: Operand, keep: Operand) -> Operand:
    """Move a running mean towards `value`, and return it."""
    moved = keep * mean + (1 - keep) * value
    assign(mean, moved)
    return moved


@composite
def AdadeltaUpdate(
    param: Operand,
    grad: Operand,
    step: Operand,
    square: Operand,
    delta_square: Operand,
    lr: Operand,
    rho: Operand,
    eps: Operand,
    decay: Operand | None,
    *,
    maximize: bool,
) -> None:
    """Take one Adadelta step in place."""
    _count(step)
    slope = _slope(param, grad, decay, maximize)
    delta = Sqrt(delta_square + eps) / Sqrt(_average(square, slope * slope, rho) + eps) * slope
    _average(delta_square, delta * delta, rho)
    assign(param, param - lr * delta)


@composite
def AdagradUpdate(
    param: Operand,
    grad: Operand,
    step: Operand,
    total: Operand,
    lr: Operand,
    lr_decay: Operand,
    eps: Operand,
    decay: Operand | None,
    *,
    maximize: bool,
) -> None:
    """Take one Adagrad step in place."""
    rate = lr / (1 + (_count(step) - 1) * lr_decay)
    slope = _slope(param, grad, decay, maximize)
    grown = total + slope * slope
    assign(total, grown)
    assign(param, param - rate * slope / (Sqrt(grown) + eps))


@composite
def AdamaxUpdate(
    param: Operand,
    grad: Operand,
    step: Operand,
    mean: Operand,
    peak: Operand,
    lr: Operand,
    beta1: Operand,
    beta2: Operand,
    eps: Operand,
    decay: Operand | None,
    *,
    maximize: bool,
) -> None:
    """Take one Adamax step in place."""
    rate = lr / (1 - beta1 ** _count(step))
    slope = _slope(param, grad, decay, maximize)
    largest = Maximum(beta2 * peak, Abs(slope) + eps)
    assign(peak, largest)
    assign(param, param - rate * _average(mean, slope, beta1) / largest)


@composite
def AdamUpdate(
    param: Operand,
    grad: Operand,
    step: Operand,
    mean: Operand,
    square: Operand,
    peak: Operand | None,
    lr: Operand,
    beta1: Operand,
    beta2: Operand,
    eps: Operand,
    decay: Operand | None,
    *,
    decoupled: bool,
    maximize: bool,
) -> None:
    """Take one Adam step in place: AMSGrad's if there is a `peak`, AdamW's if the decay is `decoupled`."""
    # Both bias corrections go into the rate and eps, which leaves one division and one root for each element.
    count = _count(step)
    correction = Sqrt(1 - beta2**count)
    rate = lr * correction / (1 - beta1**count)
    slope = _slope(param, grad, None if decoupled else decay, maximize)
    spread = _average(square, slope * slope, beta2)
    if peak is not None:
        spread = Maximum(peak, spread)
        assign(peak, spread)
    start = param * (1 - lr * decay) if decoupled and decay is not None else param
    assign(param, start - rate * _average(mean, slope, beta1) / (Sqrt(spread) + eps * correction))


@composite
def RMSpropUpdate(
    param: Operand,
    grad: Operand,
    step: Operand,
    square: Operand,
    mean: Operand | None,
    velocity: Operand | None,
    lr: Operand,
    alpha: Operand,
    eps: Operand,
    momentum: Operand,
    decay: Operand | None,
    *,
    maximize: bool,
) -> None:
    """Take one RMSprop step in place, centered if there is a `mean`."""
    _count(step)
    slope = _slope(param, grad, decay, maximize)
    spread = _average(square, slope * slope, alpha)
    if mean is not None:
        center = _average(mean, slope, alpha)
        spread = spread - center * center
    move = slope / (Sqrt(spread) + eps)
    if velocity is not None:
        move = momentum * velocity + move
        assign(velocity, move)
    assign(param, param - lr * move)


@composite
def SGDUpdate(
    param: Operand,
    grad: Operand,
    step: Operand | None,
    velocity: Operand | None,
    lr: Operand,
    momentum: Operand,
    dampening: Operand,
    decay: Operand | None,
    *,
    nesterov: bool,
    maximize: bool,
) -> None:
    """Take one step of gradient descent in place. With a `step` count, the first step is not dampened."""
    move = slope = _slope(param, grad, decay, maximize)
    if velocity is not None:
        if step is not None:
            dampening = dampening * Minimum(_count(step) - 1, 1)
        move = momentum * velocity + (1 - dampening) * slope
        assign(velocity, move)
        if nesterov:
            move = slope + momentum * move
    assign(param, param - lr * move)
