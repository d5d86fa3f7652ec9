"""The opencl device, through PyOpenCL."""

from __future__ import annotations

import atexit
import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from framework.devices.blob import Storage
from framework.devices.context import Context, Traits
from framework.devices.device import Device
from framework.devices.gpu import GPUContext, Segment
from framework.dtypes import DType, float32, float64
from framework.kernels.c import OPENCL
from framework.kernels.gpu.grid import Limits
from framework.kernels.gpu.kernel import GPUKernel

MOST_UPLOADS = 32  # under way at once
_NO_DRIVER = "install your GPU's OpenCL driver, or one for the CPU with: pip install 'pyopencl[pocl]'"


def _devices() -> list[Any]:
    """Those of all drivers, GPUs first."""
    try:
        import pyopencl as cl
    except ImportError as error:
        raise RuntimeError("the opencl device needs PyOpenCL: pip install 'fusegrad[opencl]'") from error
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise RuntimeError(f"found no OpenCL driver ({error}); {_NO_DRIVER}") from error
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def count() -> int:
    try:
        return len(_devices())
    except RuntimeError:
        return 0


def count_alike() -> int:
    """How many devices have the first one's driver and type. The others may be the same hardware, or far slower."""
    found = [(device.platform, device.type) for device in _devices()] if count() else []
    return found.count(found[0]) if found else 0


def open_context(device: Device) -> Context:
    found = _devices()
    if (device.index or 0) >= len(found):
        names = ", ".join(f"opencl:{index} ({each.name})" for index, each in enumerate(found))
        raise RuntimeError(f"there is no device {device}; " + (f"there are only {names}" if found else _NO_DRIVER))
    return OpenCLContext(device, found[device.index or 0])


class OpenCLContext(GPUContext):
    """A storage's block is a buffer, and its address is the offset into that: 0."""

    dialect = OPENCL

    def __init__(self, device: Device, hardware: Any) -> None:
        import pyopencl as cl
        from pyopencl.tools import ImmediateAllocator

        super().__init__(device)
        self.cl, self.hardware = cl, hardware
        self.queue = cl.CommandQueue(cl.Context([hardware]))
        atexit.register(self.queue.finish)  # PoCL crashes if Python ends while a queued kernel is still being built
        self.traits = Traits(widest_float=float64 if "cl_khr_fp64" in hardware.extensions.split() else float32)
        threads = min(hardware.max_work_group_size, hardware.max_work_item_sizes[0])
        self.limits = Limits(threads, hardware.local_mem_size, hardware.max_compute_units, hardware.max_parameter_size)
        self._allocate = ImmediateAllocator(self.queue)  # a plain buffer would report a lack of memory at first use
        self._uploads: deque[Any] = deque(maxlen=MOST_UPLOADS)  # an event keeps its array, and is waited for when freed

    def describe(self) -> str:
        hardware = self.hardware
        return f"{hardware.name}, {hardware.global_mem_size / 2**30:.1f} GiB, {hardware.platform.name}"

    def check_dtype(self, dtype: DType) -> None:
        if dtype is float64 and self.traits.widest_float is not float64:
            raise TypeError(f"{self.device} ({self.hardware.name}) has no float64; convert with .float() first")

    def reserve(self, nbytes: int) -> tuple[Any, Any]:
        if nbytes > self.hardware.max_mem_alloc_size:
            raise MemoryError
        try:
            return self._allocate(max(nbytes, 1)), 0
        except self.cl.Error as error:
            if error.args[0].is_out_of_memory():
                raise MemoryError from error
            raise

    def write(self, storage: Storage, array: np.ndarray, start: int = 0) -> None:
        if array.size:
            private = np.array(array, order="C").reshape(-1).view(np.uint8)  # the caller may change its own at once
            copy = self.cl.enqueue_copy(self.queue, storage.block, private, dst_offset=start, is_blocking=False)
            self._uploads.append(copy)

    def copy_out(self, array: np.ndarray, storage: Storage, start: int) -> None:
        self.cl.enqueue_copy(self.queue, array, storage.block, src_offset=start)
        self._uploads.clear()

    def synchronize(self) -> None:
        self.queue.finish()

    def build(self, source: str, kernels: dict[str, GPUKernel]) -> dict[str, Any]:
        cl, functions = self.cl, {}
        exact = self.hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # some drivers log a success
                program = cl.Program(self.queue.context, source).build(options)
        except cl.RuntimeError as error:
            raise RuntimeError(
                f"the driver of {self.device} ({self.hardware.platform.version}) could not build a kernel; try a newer "
                f"one, such as Debian's pocl-opencl-icd in place of the PoCL wheel. It said: {error}"
            ) from None
        for symbol, kernel in kernels.items():
            if 8 * len(kernel.buffers) + 16 > self.limits.argument_bytes:
                raise RuntimeError(
                    f"{kernel.algorithm.name} joins {len(kernel.buffers)} tensors, more than {self.device} can pass "
                    "to one kernel; stack them, or compute this part outside fw.compile"
                )
            functions[symbol] = function = cl.Kernel(program, symbol)
            last = [None, np.int64] if kernel.tabled else [np.void]
            function.set_scalar_arg_dtypes([None] * len(kernel.buffers) + last)
        return functions

    def submit(self, segment: Segment, words: np.ndarray, blocks: Sequence[Any]) -> None:
        queue, table = self.queue, segment.table and segment.table.block
        for (kernel, groups, start, end, slots, _), function in zip(segment.commands, segment.functions, strict=True):
            assert isinstance(kernel, GPUKernel)
            threads, last = kernel.schedule.threads, (table, start) if kernel.tabled else (words[start:end],)
            function(queue, (groups * threads,), (threads,), *[blocks[slot] for slot in slots], *last)
        queue.flush()
