"""Schedules that move the learning rates of an optimizer's groups, which are numbers or 0-d tensors."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from inspect import isroutine
from typing import Annotated, Any, Literal, TypeVar

from framework import Tensor
from framework.registry import Arg, Registry
from optim.optimizer import Optimizer

Gamma = Annotated[float, Arg("Factor of each decay.", ge=0)]
LastEpoch = Annotated[int, Arg("Index of the last epoch done, when resuming; -1 starts afresh.", ge=-1)]
Lambdas = Annotated[Any, Arg("Function from the epoch to a factor, or a list with one for each group.")]
LeastRate = Annotated[float, Arg("Rate at the bottom of the cosine.")]
Scheduled = Annotated[Optimizer, Arg("Optimizer whose rates are moved.")]
Schedulers = Annotated[Sequence[Any], Arg("Schedulers of the same optimizer.")]
TotalIters = Annotated[int, Arg("Number of epochs after which the rate stays as it is.", ge=0)]

Class = TypeVar("Class", bound=type)


def _scheduler(cls: Class) -> Class:
    """Register a class as a scheduler under its own name."""
    return Registry.get("scheduler").register(cls.__name__)(cls)


def _for_each_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} values for {count} parameter groups; give one, or one for each")
    return values


def _snapshot(rate: Any) -> Any:
    """A rate that is a tensor changes in place."""
    return rate.clone() if isinstance(rate, Tensor) else rate


def _cosine(progress: float) -> float:
    """Fall smoothly from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class LRScheduler:
    """The base of all schedules. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"To resume at {last_epoch=}, group {number} needs 'initial_lr'; load its state first")
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self._start(last_epoch)

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__} schedules an Optimizer, got a {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _start(self, last_epoch: int = -1) -> None:
        """Set the rates of the epoch after `last_epoch`, as a scheduler that has never stepped."""
        self.last_epoch, self._step_count = last_epoch, 0
        self.step()

    def _rates(self) -> list[float]:
        return [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        """Compute each group's rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def _get_closed_form_lr(self) -> list[float]:
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """Return the rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Move to the next epoch, or jump to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def state_dict(self) -> dict[str, Any]:
        """Return every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from what `state_dict()` returned. The rates themselves are in the optimizer's state."""
        vars(self).update(state_dict)


_LRScheduler = LRScheduler  # the name that older scripts subclass


@dataclass(eq=False, repr=False)
class _Declared(LRScheduler):
    """A schedule whose constructor takes and keeps the fields declared at its top."""

    optimizer: Scheduled

    def __post_init__(self) -> None:
        LRScheduler.__init__(self, self.optimizer, self.last_epoch)


class _Scaling(_Declared):
    """A schedule that is a factor of the base rate's height above `eta_min`.

    Each step applies only the factor's change, so that schedules chain and a rate that was set by hand is kept.
    """

    eta_min = 0.0
    _changes_on_resume = False  # as in PyTorch, some schedules step when built with a last_epoch

    def _scale(self, epoch: int) -> float:
        raise NotImplementedError

    def _move(self, epoch: int) -> tuple[float, float]:
        """The factors before and after the step to `epoch`."""
        return self._scale(epoch - 1) if epoch else 1, self._scale(epoch)

    def get_lr(self) -> list[float]:
        (before, now), floor = self._move(self.last_epoch), self.eta_min
        if now == before or (self._step_count == 1 and self.last_epoch and not self._changes_on_resume):
            return self._rates()
        if before == 0:
            return [rate + (base - floor) * now for rate, base in zip(self._rates(), self.base_lrs, strict=False)]
        return [floor + (rate - floor) * (now / before) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * self._scale(self.last_epoch) for base in self.base_lrs]


class _Decaying(_Scaling):
    """A schedule whose factor is `gamma` to the power of the number of decays so far."""

    gamma: float

    def _decays(self, epoch: int) -> int:
        return epoch

    def _scale(self, epoch: int) -> float:
        return self.gamma ** self._decays(epoch)

    def _move(self, epoch: int) -> tuple[float, float]:
        # Only the ratio counts, and the factors themselves underflow in a long run.
        return 1, self.gamma ** (self._decays(epoch) - (self._decays(epoch - 1) if epoch else 0))


@_scheduler
@dataclass(eq=False, repr=False)
class ConstantLR(_Scaling):
    """Scale the rate by a constant for the first epochs."""

    _changes_on_resume = True
    factor: Annotated[float, Arg("Factor of the rate at the start.", ge=0, le=1)] = 1 / 3
    total_iters: TotalIters = 5
    last_epoch: LastEpoch = -1

    def _scale(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


@_scheduler
@dataclass(eq=False, repr=False)
class CosineAnnealingLR(_Scaling):
    """Lower the rate along half a cosine."""

    T_max: Annotated[float, Arg("Number of epochs to the bottom.", gt=0)]
    eta_min: LeastRate = 0.0
    last_epoch: LastEpoch = -1

    def _scale(self, epoch: int) -> float:
        return _cosine(epoch / self.T_max)


@_scheduler
@dataclass(eq=False, repr=False)
class ExponentialLR(_Decaying):
    """Decay the rate every epoch."""

    gamma: Gamma
    last_epoch: LastEpoch = -1


@_scheduler
@dataclass(eq=False, repr=False)
class LinearLR(_Scaling):
    """Move the rate's factor along a straight line, as a warm-up does."""

    start_factor: Annotated[float, Arg("Factor of the rate at the start.", gt=0, le=1)] = 1 / 3
    end_factor: Annotated[float, Arg("Factor of the rate at the end.", ge=0, le=1)] = 1.0
    total_iters: TotalIters = 5
    last_epoch: LastEpoch = -1

    def _scale(self, epoch: int) -> float:
        progress = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return self.start_factor * (1 - progress) + self.end_factor * progress


@_scheduler
@dataclass(eq=False, repr=False)
class MultiStepLR(_Decaying):
    """Decay the rate at chosen epochs."""

    _changes_on_resume = True
    milestones: Annotated[Iterable[int | float], Arg("Epochs at which the rate decays: whole numbers.")]
    gamma: Gamma = 0.1
    last_epoch: LastEpoch = -1

    def __post_init__(self) -> None:
        if any(milestone % 1 for milestone in self.milestones):
            raise ValueError(f"MultiStepLR: milestones must be whole numbers of epochs, got {self.milestones}")
        self.milestones = Counter(map(int, self.milestones))
        super().__post_init__()

    def _decays(self, epoch: int) -> int:
        return sum(times for milestone, times in Counter(self.milestones).items() if milestone <= epoch)


@_scheduler
@dataclass(eq=False, repr=False)
class PolynomialLR(_Scaling):
    """Lower the rate to zero as a power of the epochs that are left."""

    total_iters: TotalIters = 5
    power: Annotated[float, Arg("The power; 1 gives a straight line.", ge=0)] = 1.0
    last_epoch: LastEpoch = -1

    def _scale(self, epoch: int) -> float:
        return max(1 - epoch / self.total_iters, 0) ** self.power if self.total_iters else 1


@_scheduler
@dataclass(eq=False, repr=False)
class StepLR(_Decaying):
    """Decay the rate at regular intervals."""

    _changes_on_resume = True
    step_size: Annotated[int, Arg("Number of epochs between decays.", ge=1)]
    gamma: Gamma = 0.1
    last_epoch: LastEpoch = -1

    def _decays(self, epoch: int) -> int:
        return epoch // self.step_size


@_scheduler
class LambdaLR(LRScheduler):
    """Set the rate to the base rate times a function of the epoch."""

    def __init__(self, optimizer: Scheduled, lr_lambda: Lambdas, last_epoch: LastEpoch = -1) -> None:
        self.lr_lambdas: list[Callable[[int], float]] = _for_each_group(optimizer, "lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"lr_lambda is a function from the epoch to a factor, or a list of them; got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * scale(self.last_epoch) for base, scale in zip(self.base_lrs, self.lr_lambdas, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """Return the state. Functions are left out; of callable objects, the attributes are kept."""
        kept = [None if isroutine(scale) else dict(getattr(scale, "__dict__", {})) for scale in self.lr_lambdas]
        return {**super().state_dict(), "lr_lambdas": kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for scale, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if attributes:
                vars(scale).update(attributes)


@_scheduler
class MultiplicativeLR(LambdaLR):
    """Multiply the rate, every epoch, by a function of the epoch."""

    def get_lr(self) -> list[float]:
        if self._step_count == 1:
            return self._rates()
        return [rate * scale(self.last_epoch) for rate, scale in zip(self._rates(), self.lr_lambdas, strict=True)]


@_scheduler
@dataclass(eq=False, repr=False)
class CosineAnnealingWarmRestarts(_Declared):
    """Lower the rate along half a cosine, again and again. `step` also takes a fractional epoch."""

    T_0: Annotated[int, Arg("Number of epochs to the first restart.", ge=1)]
    T_mult: Annotated[int, Arg("Factor by which each cycle is longer than the last.", ge=1)] = 1
    eta_min: LeastRate = 0.0
    last_epoch: LastEpoch = -1

    def _start(self, last_epoch: int = -1) -> None:
        self.T_i, self.T_cur = self.T_0, last_epoch  # the length of this cycle, and the place in it
        super()._start(last_epoch)

    def get_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * _cosine(self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        if epoch is not None and epoch < 0:
            raise ValueError(f"The epoch must not be negative, got {epoch}")
        self.T_i, self.T_cur = (self.T_i, self.T_cur + 1) if epoch is None else (self.T_0, epoch)
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i
        super().step(None if epoch is None else math.floor(epoch))


@_scheduler
class OneCycleLR(LRScheduler):
    """Raise the rate to a peak and lower it far below its start, while the momentum does the opposite."""

    def __init__(
        self,
        optimizer: Scheduled,
        max_lr: Annotated[float | list[float], Arg("Rate at the peak, or one for each group.")],
        total_steps: Annotated[int | None, Arg("Number of steps; epochs * steps_per_epoch if None.", ge=1)] = None,
        epochs: Annotated[int | None, Arg("Number of epochs.", ge=1)] = None,
        steps_per_epoch: Annotated[int | None, Arg("Number of steps in an epoch.", ge=1)] = None,
        pct_start: Annotated[float, Arg("Share of the steps in which the rate rises.", ge=0, le=1)] = 0.3,
        anneal_strategy: Annotated[Literal["cos", "linear"], Arg("Shape of each rise and fall.")] = "cos",
        cycle_momentum: Annotated[bool, Arg("Move the momentum, or the first beta, too.")] = True,
        base_momentum: Annotated[float | list[float], Arg("Momentum at the peak of the rate.")] = 0.85,
        max_momentum: Annotated[float | list[float], Arg("Momentum at the start and the end.")] = 0.95,
        div_factor: Annotated[float, Arg("The first rate is max_lr divided by this.", gt=0)] = 25.0,
        final_div_factor: Annotated[float, Arg("The last rate is the first divided by this.", gt=0)] = 1e4,
        three_phase: Annotated[bool, Arg("Fall back to the first rate as fast as it rose, then on.")] = False,
        last_epoch: LastEpoch = -1,
    ) -> None:
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        if not self.total_steps:
            raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
        self.cycle_momentum, self.use_beta1 = cycle_momentum, "betas" in optimizer.defaults
        if cycle_momentum and not self.use_beta1 and "momentum" not in optimizer.defaults:
            raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False")
        self._anneal_func_type, rise = anneal_strategy, pct_start * self.total_steps - 1
        # Each corner is a step, with the names of the group's rate and momentum there.
        self._corners = [
            (0, "initial_lr", "max_momentum"),
            (rise, "max_lr", "base_momentum"),
            *([(2 * rise, "initial_lr", "max_momentum")] if three_phase else []),
            (self.total_steps - 1, "min_lr", "max_momentum"),
        ]
        if last_epoch == -1:
            momenta = {"base_momentum": base_momentum, "max_momentum": max_momentum} if cycle_momentum else {}
            for name, value in {"max_lr": max_lr, **momenta}.items():
                for group, own in zip(optimizer.param_groups, _for_each_group(optimizer, name, value), strict=True):
                    group[name] = own
            for group in optimizer.param_groups:
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, corners = self.last_epoch, self._corners
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR was made for {self.total_steps} steps, and this is step {step}")
        phase = next((i for i in range(1, len(corners)) if step <= corners[i][0]), len(corners) - 1)
        (start, start_lr, start_momentum), (end, end_lr, end_momentum) = corners[phase - 1 : phase + 1]
        progress = (step - start) / (end - start) if end != start else 1
        left = _cosine(progress) if self._anneal_func_type == "cos" else 1 - progress
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = group[end_momentum] + (group[start_momentum] - group[end_momentum]) * left
            group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})
        return [group[end_lr] + (group[start_lr] - group[end_lr]) * left for group in self.optimizer.param_groups]


@_scheduler
class ReduceLROnPlateau(LRScheduler):
    """Decay the rate when the metric that is passed to `step` has stopped improving."""

    def __init__(
        self,
        optimizer: Scheduled,
        mode: Annotated[Literal["min", "max"], Arg("Whether a lower or a higher metric is better.")] = "min",
        factor: Annotated[float, Arg("Factor of each decay.", ge=0, lt=1)] = 0.1,
        patience: Annotated[int, Arg("Number of epochs without a gain that are let pass.", ge=0)] = 10,
        threshold: Annotated[float, Arg("Least gain that counts.")] = 1e-4,
        threshold_mode: Annotated[Literal["rel", "abs"], Arg("Whether threshold is a share or an amount.")] = "rel",
        cooldown: Annotated[int, Arg("Number of epochs after a decay that are not counted.", ge=0)] = 0,
        min_lr: Annotated[float | list[float], Arg("Lowest rate, or one for each group.")] = 0,
        eps: Annotated[float, Arg("A decay smaller than this is left out.", ge=0)] = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = _for_each_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0

    def step(self, metrics: Any, epoch: Any = None) -> None:  # type: ignore[override]
        """End an epoch whose metric was `metrics`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        value, sign = float(metrics), -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        self.num_bad_epochs += 1
        if sign * value > sign * goal:
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            self._decay()
        self._last_lr = self._rates()

    def _decay(self) -> None:
        if self.default_min_lr is not None:  # for the groups that were added since
            self.min_lrs += [self.default_min_lr] * (len(self.optimizer.param_groups) - len(self.min_lrs))
        floors = _for_each_group(self.optimizer, "min_lr", self.min_lrs)
        rates = self._rates()
        lower = [max(rate * self.factor, floor) for rate, floor in zip(rates, floors, strict=True)]
        self._set_rates([new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)])


class _Combined(LRScheduler):
    """A schedule that is made of others."""

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._schedulers = list(schedulers)
        if not schedulers or any(
            not isinstance(s, LRScheduler) or isinstance(s, ReduceLROnPlateau) for s in schedulers
        ):
            raise ValueError(f"Expected one or more schedulers that step without a metric, got {schedulers}")
        self._attach(optimizer or schedulers[0].optimizer)
        if any(scheduler.optimizer is not self.optimizer for scheduler in schedulers):
            raise ValueError(f"The parts of a {type(self).__name__} must all belong to its optimizer")

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(saved)


@_scheduler
class ChainedScheduler(_Combined):
    """Apply several schedules at once."""

    def __init__(
        self,
        schedulers: Schedulers,
        optimizer: Annotated[Optimizer | None, Arg("Their optimizer; the first one's if None.")] = None,
    ) -> None:
        super().__init__(optimizer, schedulers)

    def _start(self, last_epoch: int = -1) -> None:
        for scheduler in self._schedulers:
            scheduler._start(last_epoch)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


@_scheduler
class SequentialLR(_Combined):
    """Apply several schedules one after another, each from its own epoch 0."""

    def __init__(
        self,
        optimizer: Scheduled,
        schedulers: Schedulers,
        milestones: Annotated[Sequence[int], Arg("Epochs at which the next scheduler takes over.")],
        last_epoch: LastEpoch = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, got {milestones}")
        self._milestones = list(milestones)
        self._start(last_epoch)

    def _start(self, last_epoch: int = -1) -> None:
        self.last_epoch = -1
        for _ in range(last_epoch + 2):
            self.step()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch == 0 or self.last_epoch in self._milestones:
            self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
            scheduler._start()
        else:
            scheduler.step()
        self._last_lr = self._rates()
