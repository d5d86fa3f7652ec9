"""Time float32 matmul on an OpenCL device beside CLBlast on the same queue: `python -m benchmarks.matmul_opencl`."""

import argparse
import ctypes
import ctypes.util
import statistics
import sys
from collections.abc import Callable
from ctypes import c_float, c_int, c_size_t, c_void_p
from time import perf_counter
from typing import Any

import numpy as np

import framework as fw
from benchmarks import report

SHAPES = [(256, 256, 256), (512, 512, 512), (1024, 1024, 1024), (128, 512, 784), (1000, 333, 777)]
ROW_MAJOR, NO_TRANSPOSE = 101, 111


def load_sgemm() -> Any:
    library = ctypes.util.find_library("clblast")
    if library is None:
        sys.exit("error: CLBlast is not installed; on Debian: apt-get install libclblast1")
    sgemm = ctypes.CDLL(library).CLBlastSgemm
    matrix: list[Any] = [c_void_p, c_size_t, c_size_t]  # buffer, offset, ld
    sgemm.argtypes = [*[c_int] * 3, *[c_size_t] * 3, c_float, *matrix, *matrix, c_float, *matrix, c_void_p, c_void_p]
    return sgemm


def median_seconds(call: Callable[[], Any], ctx: Any, seconds: float) -> float:
    samples: list[float] = []
    while sum(samples[1:]) < seconds or len(samples) < 4:
        start = perf_counter()
        call()
        ctx.synchronize()
        samples.append(perf_counter() - start)
    return statistics.median(samples[1:])  # the first call builds kernels


def compare(sgemm: Any, device: fw.device, m: int, n: int, k: int, seconds: float) -> list[float]:
    """The GFLOP/s of eager code, compiled code and CLBlast, once each has given NumPy's product."""
    ctx: Any = device.ctx
    a, b, c = fw.randn(m, k, device=device), fw.randn(k, n, device=device), fw.zeros(m, n, device=device)
    matrices = [(x.blob.storage.block.int_ptr, 0, x.shape[1]) for x in (a, b, c)]
    queue, compiled = c_void_p(ctx.queue.int_ptr), fw.compile(fw.matmul)

    def clblast() -> fw.Tensor:
        layout, (left, right, out) = (ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE), matrices
        if status := sgemm(*layout, m, n, k, 1, *left, *right, 0, *out, ctypes.byref(queue), None):
            sys.exit(f"error: CLBlast returned status {status}; it finds only the drivers installed on the system")
        return c

    calls = [lambda: a @ b, lambda: compiled(a, b), clblast]
    for call in calls:
        np.testing.assert_allclose(call().cpu().numpy(), a.cpu().numpy() @ b.cpu().numpy(), atol=1e-5 * k)
    return [2e-9 * m * n * k / median_seconds(call, ctx, seconds) for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl", help="opencl[:n]")
    parser.add_argument("--shape", nargs=3, type=int, action="append", metavar=("M", "N", "K"), help="may be repeated")
    parser.add_argument("--seconds", type=float, default=1, help="spent on each figure (default: 1)")
    options = parser.parse_args()
    if not options.device.startswith("opencl") or min(map(min, options.shape or SHAPES)) < 1:
        parser.error("--device must be opencl[:n], and sizes at least 1")
    sgemm, device = load_sgemm(), fw.device(options.device)
    lines = [["M x N x K", "eager", "compiled", "CLBlast"]]
    for m, n, k in options.shape or SHAPES:
        lines.append([f"{m} x {n} x {k}", *map(report.number, compare(sgemm, device, m, n, k, options.seconds))])
    print(report.markdown(f"Matmul on {device.ctx.describe()}: GFLOP/s", lines))


if __name__ == "__main__":
    main()
