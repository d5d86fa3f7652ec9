"""The machine's GPU, under the names of `torch.accelerator`.

Only CUDA counts. An OpenCL driver may just be a slower way to the CPU, so that device is used only when named.
"""

from framework.cuda import current_device as current_device_index
from framework.cuda import device_count, is_available, synchronize
from framework.cuda import set_device as set_device_index
from framework.devices import Device

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "is_available", "set_device_index", "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> Device | None:
    """The kind of accelerator that can be used, or None. Availability is always checked."""
    return Device("cuda") if is_available() else None
