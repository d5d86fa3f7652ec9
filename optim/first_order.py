"""The optimizers that update each parameter from its own gradient. Their rules are in framework/math/updates.py."""

from typing import Annotated

from framework import Tensor
from framework.math import updates
from framework.registry import Arg, Registry
from optim.optimizer import Group, Optimizer, Params, Rate, State, fresh_state, options

Amsgrad = Annotated[bool, Arg("Divide by the largest mean square so far, as AMSGrad does.")]
Betas = Annotated[tuple[float, float], Arg("Decay of the gradient's running mean and of its running size.", ge=0, lt=1)]
Capturable = Annotated[bool, Arg("Speed hint with no effect: every step can be compiled.")]
Differentiable = Annotated[bool, Arg("Differentiate through the update. Only False is supported.")]
Eps = Annotated[float, Arg("Added to the divisor, to keep it from zero.", ge=0)]
Fused = Annotated[bool | None, Arg("Speed hint with no effect: updates are always fused.")]
Maximize = Annotated[bool, Arg("Climb the gradient instead of descending it.")]
Momentum = Annotated[float, Arg("Share of the last move that is added to the next.", ge=0)]
WeightDecay = Annotated[float, Arg("Strength of the pull of each weight towards zero.", ge=0)]

register = Registry.get("optimizer").register


@register("Adadelta")
class Adadelta(Optimizer):
    """Scale each gradient by the ratio of recent moves to recent gradients."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1.0,
        rho: Annotated[float, Arg("Decay of the running mean squares.", ge=0, le=1)] = 0.9,
        eps: Eps = 1e-6,
        weight_decay: WeightDecay = 0,
        foreach: Fused = None,
        *,
        capturable: Capturable = False,
        maximize: Maximize = False,
        differentiable: Differentiable = False,
    ) -> None:
        super().__init__(params, options(locals()))

    def make_state(self, param: Tensor, group: Group) -> State:
        return fresh_state(param, "step", "square_avg", "acc_delta")

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        tensors = state["step"], state["square_avg"], state["acc_delta"]
        numbers = group["lr"], group["rho"], group["eps"], group["weight_decay"] or None
        updates.AdadeltaUpdate(param, grad, *tensors, *numbers, group["maximize"])


@register("Adagrad")
class Adagrad(Optimizer):
    """Divide each gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-2,
        lr_decay: Annotated[float, Arg("After n steps, the rate is divided by 1 + n * lr_decay.", ge=0)] = 0,
        weight_decay: WeightDecay = 0,
        initial_accumulator_value: Annotated[float, Arg("Where the sum of squares starts.", ge=0)] = 0,
        eps: Eps = 1e-10,
        foreach: Fused = None,
        *,
        maximize: Maximize = False,
        differentiable: Differentiable = False,
        fused: Fused = None,
    ) -> None:
        super().__init__(params, options(locals()))

    def make_state(self, param: Tensor, group: Group) -> State:
        return fresh_state(param, "step", "sum", fill=group["initial_accumulator_value"])

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        numbers = group["lr"], group["lr_decay"], group["eps"], group["weight_decay"] or None
        updates.AdagradUpdate(param, grad, state["step"], state["sum"], *numbers, group["maximize"])


@register("Adam")
class Adam(Optimizer):
    """Move by each gradient's running mean, divided by its running root mean square."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: Eps = 1e-8,
        weight_decay: WeightDecay = 0,
        amsgrad: Amsgrad = False,
        *,
        foreach: Fused = None,
        maximize: Maximize = False,
        capturable: Capturable = False,
        differentiable: Differentiable = False,
        fused: Fused = None,
        decoupled_weight_decay: Annotated[bool, Arg("Shrink the weights directly, as AdamW does.")] = False,
    ) -> None:
        super().__init__(params, options(locals()))

    def make_state(self, param: Tensor, group: Group) -> State:
        return fresh_state(param, "step", "exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if group["amsgrad"] else []))

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        peak = state["max_exp_avg_sq"] if group["amsgrad"] else None
        tensors = state["step"], state["exp_avg"], state["exp_avg_sq"], peak
        numbers = group["lr"], *group["betas"], group["eps"], group["weight_decay"] or None
        updates.AdamUpdate(param, grad, *tensors, *numbers, group["decoupled_weight_decay"], group["maximize"])


@register("Adamax")
class Adamax(Optimizer):
    """Move by each gradient's running mean, divided by its decaying largest magnitude."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 2e-3,
        betas: Betas = (0.9, 0.999),
        eps: Eps = 1e-8,
        weight_decay: WeightDecay = 0,
        foreach: Fused = None,
        *,
        maximize: Maximize = False,
        differentiable: Differentiable = False,
        capturable: Capturable = False,
    ) -> None:
        super().__init__(params, options(locals()))

    def make_state(self, param: Tensor, group: Group) -> State:
        return fresh_state(param, "step", "exp_avg", "exp_inf")

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        tensors = state["step"], state["exp_avg"], state["exp_inf"]
        numbers = group["lr"], *group["betas"], group["eps"], group["weight_decay"] or None
        updates.AdamaxUpdate(param, grad, *tensors, *numbers, group["maximize"])


@register("AdamW")
class AdamW(Adam):
    """Adam, with a weight decay that shrinks the weights directly instead of joining the gradient."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: Eps = 1e-8,
        weight_decay: WeightDecay = 1e-2,
        amsgrad: Amsgrad = False,
        *,
        maximize: Maximize = False,
        foreach: Fused = None,
        capturable: Capturable = False,
        differentiable: Differentiable = False,
        fused: Fused = None,
    ) -> None:
        super().__init__(params, **options(locals()), decoupled_weight_decay=True)


@register("RMSprop")
class RMSprop(Optimizer):
    """Divide each gradient by its running root mean square."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-2,
        alpha: Annotated[float, Arg("Decay of the running mean square.", ge=0)] = 0.99,
        eps: Eps = 1e-8,
        weight_decay: WeightDecay = 0,
        momentum: Momentum = 0,
        centered: Annotated[bool, Arg("Divide by the running standard deviation instead.")] = False,
        capturable: Capturable = False,
        foreach: Fused = None,
        maximize: Maximize = False,
        differentiable: Differentiable = False,
    ) -> None:
        super().__init__(params, options(locals()))

    def make_state(self, param: Tensor, group: Group) -> State:
        optional = [name for name, used in (("momentum_buffer", "momentum"), ("grad_avg", "centered")) if group[used]]
        return fresh_state(param, "step", "square_avg", *optional)

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        mean = state["grad_avg"] if group["centered"] else None
        velocity = state["momentum_buffer"] if group["momentum"] else None
        tensors = state["step"], state["square_avg"], mean, velocity
        numbers = group["lr"], group["alpha"], group["eps"], group["momentum"], group["weight_decay"] or None
        updates.RMSpropUpdate(param, grad, *tensors, *numbers, group["maximize"])


@register("SGD")
class SGD(Optimizer):
    """Descend the gradient, with or without momentum."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-3,
        momentum: Momentum = 0,
        dampening: Annotated[float, Arg("Share of each gradient but the first that the momentum leaves out.")] = 0,
        weight_decay: WeightDecay = 0,
        nesterov: Annotated[bool, Arg("Look one move ahead, as Nesterov's method does.")] = False,
        *,
        maximize: Maximize = False,
        foreach: Fused = None,
        differentiable: Differentiable = False,
        fused: Fused = None,
    ) -> None:
        if nesterov and (dampening or not momentum):
            raise ValueError(f"nesterov=True needs a momentum and no dampening, got {momentum=} and {dampening=}")
        super().__init__(params, options(locals()))

    def make_state(self, param: Tensor, group: Group) -> State:
        if not group["momentum"]:
            return {}
        # Only dampening treats the first step differently from the rest.
        return fresh_state(param, "momentum_buffer", *(["step"] if group["dampening"] else []))

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        tensors = state.get("step"), state["momentum_buffer"] if group["momentum"] else None
        numbers = group["lr"], group["momentum"], group["dampening"], group["weight_decay"] or None
        updates.SGDUpdate(param, grad, *tensors, *numbers, group["nesterov"], group["maximize"])
