"""Mixed precision: `autocast` chooses the type of each call, and `GradScaler` keeps float16 gradients in range."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import ContextDecorator
from dataclasses import dataclass, field
from typing import Any

from framework import dtypes
from framework import math as M
from framework.autograd import no_grad
from framework.devices import Device
from framework.math.dispatch import Function
from framework.math.records import Composite

# Products run in 16 bits, and sum in float32. What overflows or cancels in 16 bits runs in float32.
_NARROW = frozenset("Attention Contract Conv ConvTranspose GRU Linear LSTM MatMul RNN".split())
_WIDE = frozenset(
    "Acos Asin BinaryCrossEntropy Cosh CumProd CumSum Exp Expm1 Log Log1p LogSoftMax LogSumExp Normalize Pow Prod "
    "Rsqrt Sinh SoftMax SoftmaxCrossEntropy SoftPlus Square Sum Tan VectorNorm".split()
)
_CASTABLE = (dtypes.float16, dtypes.bfloat16, dtypes.float32)


@dataclass(frozen=True)
class _Caster:
    """The listener behind one autocast block."""

    device_type: str
    dtype: dtypes.DType
    enabled: bool

    def __call__(self, function: Function, args: tuple[Any, ...]) -> Any:
        name = function.name
        over_batch = name == "Normalize" and 0 in args[-1] and len(args[-1]) < args[0].ndim  # it keeps its type
        if self.enabled and (name in _NARROW or name in _WIDE) and not over_batch:
            args = tuple([self._cast(x, self.dtype if name in _NARROW else dtypes.float32) for x in args])
        count = len(args) - len(function.attributes)
        return function(args[:count], *args[count:]) if function.variadic else function(*args)

    def _cast(self, x: Any, dtype: dtypes.DType) -> Any:
        ours = isinstance(x, M.Operand) and x.device.type == self.device_type and not x.blob.layout.weak
        return M.CastCopy(x, dtype) if ours and x.dtype in _CASTABLE and x.dtype is not dtype else x


def _caster(device_type: str) -> _Caster:
    """The one in force on this thread, or the device's defaults."""
    kind = Device(device_type).type
    found = (each for each in M.state().listeners if isinstance(each, _Caster) and each.device_type == kind)
    return next(found, _Caster(kind, dtypes.bfloat16 if kind == "cpu" else dtypes.float16, enabled=False))


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside an enabled `autocast` for that kind of device."""
    return _caster(device_type).enabled


def get_autocast_dtype(device_type: str) -> dtypes.DType:
    """The type that `autocast` gives to products on that kind of device."""
    return _caster(device_type).dtype


class autocast(ContextDecorator):  # noqa: N801
    """Run products in `dtype`, and what needs range in float32, for tensors on one kind of device.

    It is a `with` block or a decorator, and holds for one thread. `cache_enabled` is a speed hint.
    """

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if dtype is not None and dtype not in _CASTABLE:
            raise ValueError(f"autocast takes fw.float16, fw.bfloat16 or fw.float32, got {dtype!r}")
        self.device_type, self.dtype, self.enabled = Device(device_type).type, dtype, enabled
        self._outer: list[list[Any]] = []  # one object may be entered again inside itself

    def _recreate_cm(self) -> autocast:
        """A decorated function may run on several threads at once."""
        return autocast(self.device_type, self.dtype, self.enabled)

    def __enter__(self) -> autocast:
        state, replaced = M.state(), _caster(self.device_type)
        self._outer.append(state.listeners)
        others = [each for each in state.listeners if each is not replaced]
        # Even an idle listener slows every call, so a disabled block adds one only to remember an outer block's type.
        if self.enabled or len(others) < len(state.listeners):
            state.listeners = [*others, _Caster(self.device_type, self.dtype or replaced.dtype, self.enabled)]
        return self

    def __exit__(self, *exception: object) -> None:
        M.state().listeners = self._outer.pop()


def _unscale(grad: M.Operand, overflowed: M.Operand, factor: M.Operand) -> None:
    """Multiply a gradient by `factor` in place, and set `overflowed` if it has an element that is not finite."""
    M.assign(overflowed, overflowed | M.Sum(~(M.Abs(grad) < math.inf), tuple(range(grad.ndim))))
    M.assign(grad, grad * factor)


_Unscale = Composite(_unscale, "Unscale")


@dataclass
class _Progress:
    """What has been done for one optimizer since the last update."""

    flags: dict[Device, Any] = field(default_factory=dict)  # whether a gradient on that device overflowed
    stepped: bool = False

    @property
    def overflowed(self) -> bool:
        return any(self.flags.values())


class GradScaler:
    """Scales the loss up, so that small float16 gradients survive, and skips the steps whose gradients overflow.

    The scale shrinks by `backoff_factor` at each skipped step, and grows by `growth_factor` after `growth_interval`
    good ones in a row. It is kept on the host, so one scaler serves any `device`.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self.device, self._enabled = Device(device), enabled
        self._progress: dict[Any, _Progress] = {}
        self._configure(init_scale, growth_factor, backoff_factor, growth_interval, 0)

    def _configure(self, scale: float, growth: float, backoff: float, interval: int, good_steps: int) -> None:
        if not (0 < scale < math.inf and growth > 1 and 0 < backoff < 1 and interval >= 1):
            raise ValueError(
                "GradScaler needs a finite scale above 0, growth_factor above 1, backoff_factor between 0 and 1 and "
                f"growth_interval of at least 1; got {scale}, {growth}, {backoff} and {interval}"
            )
        self._scale, self._growth, self._backoff = float(scale), growth, backoff
        self._interval, self._good_steps = interval, good_steps

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each in a list or tuple, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, M.Operand):
            return outputs * M.Set(self._scale, (), dtypes.float32, outputs.device)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"GradScaler.scale takes a tensor or an iterable of them, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimizer's gradients by the scale now, for example to clip them before `step`."""
        if not self._enabled:
            return
        if optimizer in self._progress:
            raise RuntimeError("unscale_() or step() has already been called for this optimizer; call update() first")
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("float16 gradients cannot be unscaled; keep the parameters in float32 and use autocast")
        flags = {device: M.Set(False, (), dtypes.bool_, device) for device in dict.fromkeys(g.device for g in grads)}
        with no_grad():
            for grad in grads:
                _Unscale(grad, flags[grad.device], 1 / self._scale if self._scale else math.inf)
        self._progress[optimizer] = _Progress(flags)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale if that has not been done, then call `optimizer.step` unless a gradient overflowed."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError("GradScaler.step cannot take a closure, whose gradients it would not unscale")
        if optimizer not in self._progress:
            self.unscale_(optimizer)
        progress = self._progress[optimizer]
        if progress.stepped:
            raise RuntimeError("step() has already been called for this optimizer; call update() first")
        progress.stepped = True
        return None if progress.overflowed else optimizer.step(*args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        """End an iteration: adapt the scale to what the steps found, or set it."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._configure(float(new_scale), self._growth, self._backoff, self._interval, self._good_steps)
        elif not self._progress:
            raise RuntimeError("GradScaler.update() found no gradients to judge by; call step(optimizer) first")
        elif any(progress.overflowed for progress in self._progress.values()):
            self._scale, self._good_steps = self._scale * self._backoff, 0
        else:
            self._good_steps = (self._good_steps + 1) % self._interval
            if self._good_steps == 0 and self._scale * self._growth < 2.0**128:  # it must stay a float32
                self._scale *= self._growth
        self._progress = {}

    def state_dict(self) -> dict[str, Any]:
        values = self._scale, self._growth, self._backoff, self._interval, self._good_steps
        return dict(zip(_STATE_KEYS, values, strict=True)) if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self._enabled:
            if missing := [key for key in _STATE_KEYS if key not in state_dict]:
                raise RuntimeError(f"the scaler's state lacks {missing}; was it saved from a disabled GradScaler?")
            self._configure(*(state_dict[key] for key in _STATE_KEYS))


_STATE_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")
