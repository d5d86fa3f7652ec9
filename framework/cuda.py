"""Find, choose and wait for CUDA devices, under the names of `torch.cuda`."""

from __future__ import annotations

from typing import Any, cast

from framework.devices import Device
from framework.devices.device import current_index
from framework.tensors import Tensor, random
from framework.tensors.arguments import DeviceLike, device_of


def _named(device: DeviceLike) -> Device:
    found = device_of("cuda" if device is None else device)
    if found.type != "cuda":
        raise ValueError(f"expected a CUDA device, got {found}")
    return found.ctx.device


def current_device() -> int:
    """The index that a plain "cuda" stands for."""
    return current_index.get("cuda", 0)


def device_count() -> int:
    """How many CUDA devices can be used."""
    from framework.devices import cuda  # only scripts that ask pay for looking for the driver

    return cuda.count()


def empty_cache() -> None:
    """Give the current device's idle memory back, if there is such a device."""
    if is_available():
        _named(None).ctx.release_cached()


def get_device_name(device: DeviceLike = None) -> str:
    """A description of the device."""
    return _named(device).ctx.describe()


def get_rng_state(device: DeviceLike = None) -> Tensor:
    """The state of the device's default generator."""
    return random.get_rng_state(_named(device))


def is_available() -> bool:
    """Whether there is a CUDA device that can be used."""
    return device_count() > 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current device can use bfloat16. All can, but before sm_80 their tensor cores do not."""
    return is_available() and (including_emulation or cast(Any, _named(None).ctx).hardware["major"] >= 8)


def manual_seed(seed: int) -> None:
    """Seed the current CUDA device, if there is one."""
    if is_available():
        random.default_generator(_named(None)).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """Seed every CUDA device that there is."""
    for index in range(device_count()):
        random.default_generator(_named(index)).manual_seed(seed)


def set_device(device: DeviceLike) -> None:
    """Choose the device that a plain "cuda" stands for."""
    current_index["cuda"] = _named(device).index or 0


def set_rng_state(new_state: Tensor, device: DeviceLike = None) -> None:
    """Put the device's default generator back to a state from `get_rng_state`."""
    random.set_rng_state(new_state, _named(device))


def synchronize(device: DeviceLike = None) -> None:
    """Wait until the device has finished all its work."""
    _named(device).ctx.synchronize()
