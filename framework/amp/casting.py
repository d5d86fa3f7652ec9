"""`autocast`: a listener that chooses the floating-point type of each math call."""

from __future__ import annotations

from contextlib import ContextDecorator
from dataclasses import dataclass
from typing import Any

from framework import dtypes
from framework import math as M
from framework.devices import Device
from framework.math.dispatch import Function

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
