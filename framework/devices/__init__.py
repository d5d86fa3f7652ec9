"""Devices: memory, and the means to build and launch kernels."""

from framework.devices.blob import Blob, Layout, Storage
from framework.devices.context import Context
from framework.devices.device import Device, available_devices, get_default_device, set_default_device
from framework.devices.pool import get_num_threads, set_num_threads

__all__ = [
    "Blob",
    "Context",
    "Device",
    "Layout",
    "Storage",
    "available_devices",
    "get_default_device",
    "get_num_threads",
    "set_default_device",
    "set_num_threads",
]
