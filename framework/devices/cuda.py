"""The cuda device: CuPy's bindings of the runtime and NVRTC, and nvmath-python's of cuBLAS."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from framework.devices import cache as kernel_cache
from framework.devices.blob import Storage
from framework.devices.context import Context
from framework.devices.device import Device
from framework.devices.gpu import Command, GPUContext, Segment
from framework.dtypes import arithmetic_type, float64
from framework.kernels.c import CUDA
from framework.kernels.gpu.gemm import Gemm
from framework.kernels.gpu.grid import Limits
from framework.kernels.gpu.kernel import GPUKernel

ARGUMENT_BYTES = 4096
OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation, which CuPy does not export
WORKSPACE_BYTES = 32 << 20  # cuBLAS must not allocate while a graph is captured
MOST_UPLOADS = 32  # under way at once
_BLAS_TYPES = {"float16": "CUDA_R_16F", "bfloat16": "CUDA_R_16BF", "float32": "CUDA_R_32F", "float64": "CUDA_R_64F"}


def _cupy() -> Any:
    try:
        import cupy.cuda
    except ImportError as error:
        raise RuntimeError("the cuda device needs CuPy: pip install 'fusegrad[cuda]'") from error
    return cupy.cuda


def count() -> int:
    try:
        return int(_cupy().runtime.getDeviceCount())
    except RuntimeError:
        return 0


def open_context(device: Device) -> Context:
    runtime = _cupy().runtime
    try:
        found = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"{device} needs an NVIDIA GPU; install its driver, or use another device ({error})"
        ) from error
    if (device.index or 0) >= found:
        raise RuntimeError(f"there is no device {device}; the last one is cuda:{found - 1}")
    return CUDAContext(device)


def build_cubin(source: str, architecture: str) -> bytes:
    """Machine code for an architecture such as "sm_90". This needs neither a GPU nor its driver."""
    nvrtc = _cupy().nvrtc
    options = [f"--gpu-architecture={architecture}", "--fmad=false"]  # kernels say where they want an fma

    def build() -> bytes:
        program = nvrtc.createProgram(source, "kernels.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            return bytes(nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError as error:
            raise RuntimeError(f"NVRTC cannot build for {architecture}:\n{nvrtc.getProgramLog(program)}") from error
        finally:
            nvrtc.destroyProgram(program)

    return kernel_cache.fetch(hashlib.sha256(repr((source, options, nvrtc.getVersion())).encode()).hexdigest(), build)


class CUDAContext(GPUContext):
    """All work goes to one stream. Whatever touches it holds the lock, since a capture would record that too."""

    dialect = CUDA
    has_graphs = has_blas = True

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.cuda = cuda = _cupy()
        self.hardware = found = cuda.runtime.getDeviceProperties(device.index)
        threads, local_bytes = found["maxThreadsPerBlock"], found["sharedMemPerBlock"]
        self.limits = Limits(threads, local_bytes, found["multiProcessorCount"], ARGUMENT_BYTES)
        self._choose()
        self.stream = cuda.Stream(non_blocking=True)
        self._uploads: deque[tuple[Any, Any]] = deque()  # an event, and the pinned memory that is in use until then

    def _choose(self) -> None:
        """CUDA calls go to the device that their thread chose last."""
        self.cuda.runtime.setDevice(self.device.index)

    def describe(self) -> str:
        found = self.hardware
        return f"{found['name'].decode()}, {found['totalGlobalMem'] / 2**30:.1f} GiB, {self.architecture}"

    @property
    def architecture(self) -> str:
        return f"sm_{self.hardware['major']}{self.hardware['minor']}"

    def reserve(self, nbytes: int) -> tuple[Any, Any]:
        runtime = self.cuda.runtime
        with self.lock:
            self._choose()
            try:
                block = self.cuda.Memory(max(nbytes, 1))
            except runtime.CUDARuntimeError as error:
                if error.status == OUT_OF_MEMORY:
                    raise MemoryError from error
                raise
        return block, block.ptr

    def release_cached(self) -> None:
        with self.lock:
            self.synchronize()
            super().release_cached()

    def write(self, storage: Storage, array: np.ndarray, start: int = 0) -> None:
        """Through pinned memory, so that the host goes on while the copy waits its turn."""
        if array.size:
            runtime, uploads = self.cuda.runtime, self._uploads
            with self.lock:
                self._choose()
                while uploads and (len(uploads) >= MOST_UPLOADS or uploads[0][0].done):
                    uploads[0][0].synchronize()
                    uploads.popleft()
                pinned = self.cuda.alloc_pinned_memory(array.nbytes)
                np.ndarray(array.shape, array.dtype, pinned)[...] = array
                target = storage.ptr + start
                runtime.memcpyAsync(target, pinned.ptr, array.nbytes, runtime.memcpyHostToDevice, self.stream.ptr)
                uploads.append((self.stream.record(self.cuda.Event(disable_timing=True)), pinned))

    def copy_out(self, array: np.ndarray, storage: Storage, start: int) -> None:
        runtime, source = self.cuda.runtime, storage.ptr + start
        with self.lock:
            self._choose()
            runtime.memcpyAsync(array.ctypes.data, source, array.nbytes, runtime.memcpyDeviceToHost, self.stream.ptr)
            self.stream.synchronize()

    def synchronize(self) -> None:
        with self.lock:
            self.stream.synchronize()

    def build(self, source: str, kernels: dict[str, GPUKernel]) -> dict[str, Any]:
        self._choose()
        module = self.cuda.Module()
        module.load(build_cubin(source, self.architecture))
        return {symbol: module.get_function(symbol) for symbol in kernels}

    def submit(self, segment: Segment, words: np.ndarray, blocks: Sequence[Any]) -> None:
        """Commands that find all their words in the table never change, so after a first run they become a graph."""
        self._choose()
        if segment.graph is not None:
            segment.graph.launch(self.stream)
            return
        self._launch(segment, words)
        commands = segment.commands
        if len(commands) > 1 and all(isinstance(each.kernel, Gemm) or each.kernel.tabled for each in commands):
            self.stream.begin_capture()
            try:
                self._launch(segment, words)
            finally:
                graph = self.stream.end_capture()
            segment.graph = graph

    def _launch(self, segment: Segment, words: np.ndarray) -> None:
        table = segment.table.ptr if segment.table else 0
        for command, function in zip(segment.commands, segment.functions, strict=True):
            kernel, groups, start = command[:3]
            if isinstance(kernel, Gemm):
                self._multiply(kernel, command, table)
                continue
            # The driver takes the address of each argument: of the table's address and the start, or of the words.
            values = np.array([table, start], np.int64) if kernel.tabled else words[start:]
            arguments = np.array([values.ctypes.data, values.ctypes.data + 8], np.uint64)
            shape = groups, 1, 1, kernel.schedule.threads, 1, 1
            self.cuda.driver.launchKernel(function.ptr, *shape, 0, self.stream.ptr, arguments.ctypes.data, 0)

    @cached_property
    def _cublas(self) -> tuple[int, Storage]:
        """A handle and its workspace. CuPy's own wrappers refuse to be captured."""
        from nvmath.bindings import cublas

        handle, workspace = cublas.create(), self.provide(Storage(WORKSPACE_BYTES))
        cublas.set_stream(handle, self.stream.ptr)  # first, since it resets the workspace
        cublas.set_workspace(handle, workspace.ptr, WORKSPACE_BYTES)
        return handle, workspace

    def _multiply(self, gemm: Gemm, command: Command, table: int) -> None:
        """The batched form reads its addresses from device memory, so a graph can hold it while they change."""
        from nvmath import CudaDataType
        from nvmath.bindings import cublas

        wide, batch = arithmetic_type(gemm.dtype), command.groups
        narrow_type, wide_type = (CudaDataType[_BLAS_TYPES[dtype.name]] for dtype in (gemm.dtype, wide))
        transa, transb = (cublas.Operation.T if each.transposed else cublas.Operation.N for each in (gemm.A, gemm.B))
        aPtr, bPtr, cPtr = (table + 8 * (command.start + position * batch) for position in range(3))
        alpha, beta = np.ones(1, wide.numpy), np.zeros(1, wide.numpy)
        compute = cublas.ComputeType.COMPUTE_64F if wide is float64 else cublas.ComputeType.COMPUTE_32F
        cublas.gemm_batched_ex(
            *(self._cublas[0], transa, transb, gemm.m, gemm.n, gemm.k, alpha.ctypes.data),
            *(aPtr, narrow_type, gemm.A.ld, bPtr, narrow_type, gemm.B.ld, beta.ctypes.data),
            *(cPtr, wide_type, gemm.C.ld, batch, compute, cublas.GemmAlgo.DEFAULT),
        )
