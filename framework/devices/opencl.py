"""The opencl device."""

from framework.devices.context import Context
from framework.devices.device import Device


def count() -> int:
    return 0


def open_context(device: Device) -> Context:
    raise RuntimeError(f"{device} is not supported yet; use the cpu device")
