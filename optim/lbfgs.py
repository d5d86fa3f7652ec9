"""L-BFGS and its line search, after algorithms 7.4, 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import framework as fw
from framework import Tensor
from framework.registry import Arg, Registry
from optim.optimizer import Group, Optimizer, Params, Rate, State, options

SUFFICIENT_DECREASE, SUFFICIENT_FLATNESS = 1e-4, 0.9  # the Wolfe conditions' c1 and c2
NARROWEST_BRACKET = 1e-9


@dataclass
class Probe:
    """The loss and its derivatives at a distance along the search direction."""

    distance: float
    loss: float
    slope: float
    grad: Tensor


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum()


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def _cubic_minimum(a: Probe, b: Probe, low: float, high: float) -> float:
    """The distance in [low, high] at which the cubic through two probes is least; the middle if it has no minimum."""
    a, b = sorted((a, b), key=lambda probe: probe.distance)
    width = b.distance - a.distance
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.sqrt(bend * bend - a.slope * b.slope)
        best = b.distance - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        best = math.nan
    return (low + high) / 2 if math.isnan(best) else min(max(best, low), high)


def _line_search(probe: Callable[[float], Probe], start: Probe, distance: float, reach: float, tries: int) -> Probe:
    """Find a point that meets the strong Wolfe conditions. `reach` is the direction's largest magnitude."""

    def too_high(point: Probe) -> bool:
        return not point.loss <= start.loss + SUFFICIENT_DECREASE * point.distance * start.slope

    def flat(point: Probe) -> bool:
        return abs(point.slope) <= -SUFFICIENT_FLATNESS * start.slope

    # Go outwards until a minimum lies between two probes.
    last, point, used = start, probe(distance), 0
    while used < tries and not too_high(point) and (used < 2 or point.loss < last.loss):
        if flat(point):
            return point
        if point.slope >= 0:
            break
        nearest = point.distance + 0.01 * (point.distance - last.distance)
        last, point, used = point, probe(_cubic_minimum(last, point, nearest, 10 * point.distance)), used + 1

    # Narrow that bracket. One probe may fall near an end; the next is kept away, or progress would stall.
    best, other, was_near_end = start if used == tries else last, point, False
    while True:
        if other.loss < best.loss:
            best, other = other, best
        low, high = sorted((best.distance, other.distance))
        if used >= tries or (high - low) * reach < NARROWEST_BRACKET:
            return best
        distance, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
        near_end = min(distance - low, high - distance) < margin
        if near_end and (was_near_end or distance in (low, high)):
            distance, near_end = min(max(distance, low + margin), high - margin), False
        point, used, was_near_end = probe(distance), used + 1, near_end
        if too_high(point) or point.loss >= best.loss:
            other = point
        elif flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.distance - best.distance) >= 0 else other


def _direction(grad: Tensor, state: State, history_size: int) -> Tensor:
    """Learn from the last move, then multiply the downhill direction by the estimated inverse Hessian."""
    if "d" in state:
        change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
        curvature = _dot(change, move)
        if curvature > 1e-10:
            for name, newest in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
                state[name] = [*state[name], newest][-history_size:]
            state["H_diag"] = curvature / _dot(change, change)
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, weights = -grad, []
    for change, move, scale in reversed(history):
        weights.append(_dot(move, direction) * scale)
        direction = direction - weights[-1] * change
    direction = direction * state["H_diag"]
    for change, move, scale in history:
        direction = direction + (weights.pop() - _dot(change, direction) * scale) * move
    return direction


@Registry.get("optimizer").register("LBFGS")
class LBFGS(Optimizer):
    """Take quasi-Newton steps over all parameters at once. `step` needs a closure that computes loss and gradients."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1,
        max_iter: Annotated[int, Arg("Most iterations in one step.", ge=1)] = 20,
        max_eval: Annotated[int | None, Arg("Most closure calls in one step; 1.25 * max_iter if None.", ge=1)] = None,
        tolerance_grad: Annotated[float, Arg("Stop when no gradient is larger.", ge=0)] = 1e-7,
        tolerance_change: Annotated[float, Arg("Stop when the loss or the parameters change by less.", ge=0)] = 1e-9,
        history_size: Annotated[int, Arg("Number of past moves that estimate the curvature.", ge=1)] = 100,
        line_search_fn: Annotated[Literal["strong_wolfe"] | None, Arg("Line search; None moves by lr.")] = None,
    ) -> None:
        max_eval = max_eval or max_iter * 5 // 4
        super().__init__(params, options(locals()))

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS treats all parameters as one vector, so it takes one group; join the groups")
        super().add_param_group(param_group)

    def _evaluate(self, closure: Callable[[], Any], state: State) -> tuple[Any, float, Tensor]:
        """The closure's loss, as returned and as a number, and all gradients as one vector."""
        with fw.enable_grad():
            loss = closure()
        state["func_evals"] += 1
        grads = [fw.zeros_like(param) if param.grad is None else param.grad for param in self._parameters()]
        return loss, float(loss), fw.cat([grad.reshape(-1) for grad in grads])

    def _place(self, vector: Tensor) -> None:
        params = self._parameters()
        for param, part in zip(params, vector.split([param.numel() for param in params]), strict=True):
            param.copy_(part.reshape(param.shape))

    @fw.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Iterate until a limit or a tolerance is met, and return the first loss."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that clears the gradients, calls backward and returns the loss")
        group, params = self.param_groups[0], self._parameters()
        state = self.state[params[0]]
        if not state:
            state.update(func_evals=0, n_iter=0, old_dirs=[], old_stps=[], ro=[], H_diag=1)
        last_eval, tolerance = state["func_evals"] + group["max_eval"], group["tolerance_change"]
        first_loss, loss, grad = self._evaluate(closure, state)

        def probe(distance: float) -> Probe:
            self._place(origin + distance * direction)
            _, loss, grad = self._evaluate(closure, state)
            return Probe(distance, loss, float(_dot(grad, direction)), grad)

        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            direction = _direction(grad, state, group["history_size"])
            distance = float(group["lr"]) * (1 if state["n_iter"] else min(1, 1 / float(grad.abs().sum())))
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=distance, prev_flat_grad=grad, prev_loss=loss)
            point = Probe(0, loss, float(_dot(grad, direction)), grad)
            if point.slope > -tolerance:
                break
            origin, reach = fw.cat([param.reshape(-1) for param in params]), _largest(direction)
            if group["line_search_fn"]:
                point = _line_search(probe, point, distance, reach, last_eval - state["func_evals"])
                distance = state["t"] = point.distance
            elif remaining:
                point = probe(distance)
            self._place(origin + distance * direction)
            if state["func_evals"] >= last_eval or distance * reach <= tolerance or abs(point.loss - loss) < tolerance:
                break
            loss, grad = point.loss, point.grad
        return first_loss
