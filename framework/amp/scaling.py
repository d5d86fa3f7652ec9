"""`GradScaler`. Its scale is a tensor and it reads no value, so a compiled step stays one program."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.autograd import no_grad
from framework.devices import Device
from framework.math.records import Composite

_STATE_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


def _unscale(grad: M.Operand, overflowed: M.Operand, scale: M.Operand) -> None:
    """Divide a gradient by `scale` in place, and set `overflowed` if it has an element that is not finite."""
    M.assign(overflowed, overflowed | M.Sum(~(M.Abs(grad) < math.inf), tuple(range(grad.ndim))))
    M.assign(grad, grad * (1 / scale))


_Unscale = Composite(_unscale, "Unscale")


class GradScaler:
    """Scales the loss up, so that small float16 gradients survive, and skips the steps whose gradients overflow.

    The scale shrinks by `backoff_factor` at each skipped step, and grows by `growth_factor` after `growth_interval`
    good ones in a row. It moves to the device of the loss, so one scaler serves any `device`.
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
        self._overflowed: dict[Any, Any] = {}  # a flag for each optimizer that was unscaled since the last update
        self._stepped: list[Any] = []
        self._configure(init_scale, growth_factor, backoff_factor, growth_interval, 0)

    def _configure(self, scale: float, growth: float, backoff: float, interval: int, good_steps: int) -> None:
        if not (0 < scale < math.inf and growth > 1 and 0 < backoff < 1 and interval >= 1):
            raise ValueError(
                "GradScaler needs a finite scale above 0, growth_factor above 1, backoff_factor between 0 and 1 and "
                f"growth_interval of at least 1; got {scale}, {growth}, {backoff} and {interval}"
            )
        self._growth, self._backoff, self._interval = growth, backoff, interval
        self._scale: Any = M.upload(np.array(scale, np.float32), Device("cpu"))
        self._good_steps: Any = M.upload(np.array(good_steps), Device("cpu"))

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale.item() if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each in a list or tuple, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, M.Operand):
            if self._scale.device.type == "cpu" != outputs.device.type:
                self._scale, self._good_steps = self._scale.to(outputs.device), self._good_steps.to(outputs.device)
            return outputs * self._scale.to(outputs.device).clone()  # backward may come after an update
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"GradScaler.scale takes a tensor or an iterable of them, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimizer's gradients by the scale now, for example to clip them before `step`."""
        if not self._enabled:
            return
        if optimizer in self._overflowed:
            raise RuntimeError("unscale_() or step() has already been called for this optimizer; call update() first")
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("float16 gradients cannot be unscaled; keep the parameters in float32 and use autocast")
        flags = {device: M.Set(False, (), dtypes.bool_, device) for device in dict.fromkeys(g.device for g in grads)}
        with no_grad():
            for grad in grads:
                _Unscale(grad, flags[grad.device], self._scale.to(grad.device))
        self._overflowed[optimizer] = self._any(flags.values())

    def _any(self, flags: Iterable[Any]) -> Any:
        found = M.Set(False, (), dtypes.bool_, self._scale.device)
        for flag in flags:
            found = found | flag.to(found.device)
        return found

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale if that has not been done, then call `optimizer.step` unless a gradient overflowed."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError("GradScaler.step cannot take a closure, whose gradients it would not unscale")
        if optimizer in self._stepped:
            raise RuntimeError("step() has already been called for this optimizer; call update() first")
        if optimizer not in self._overflowed:
            self.unscale_(optimizer)
        self._stepped.append(optimizer)
        overflowed = self._overflowed[optimizer]
        if M.state().tape is not None and hasattr(optimizer, "_can_undo") and optimizer._can_undo():
            return optimizer._step_unless(overflowed)
        return None if overflowed else optimizer.step(*args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        """End an iteration: adapt the scale to what the steps found, or set it."""
        if not self._enabled:
            return
        if new_scale is not None:
            self.load_state_dict({**self.state_dict(), "scale": float(new_scale)})
        elif not self._overflowed:
            raise RuntimeError("GradScaler.update() found no gradients to judge by; call step(optimizer) first")
        else:
            overflowed, grown = self._any(self._overflowed.values()), self._scale * self._growth
            self._good_steps.copy_(M.Where(overflowed, 0, (self._good_steps + 1) % self._interval))
            grown = M.Where((self._good_steps == 0) & (grown < math.inf), grown, self._scale)
            self._scale.copy_(M.Where(overflowed, self._scale * self._backoff, grown))
        self._overflowed.clear()
        self._stepped.clear()

    def state_dict(self) -> dict[str, Any]:
        values = self._scale.item(), self._growth, self._backoff, self._interval, self._good_steps.item()
        return dict(zip(_STATE_KEYS, values, strict=True)) if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self._enabled:
            if missing := [key for key in _STATE_KEYS if key not in state_dict]:
                raise RuntimeError(f"the scaler's state lacks {missing}; was it saved from a disabled GradScaler?")
            self._configure(*(state_dict[key] for key in _STATE_KEYS))
