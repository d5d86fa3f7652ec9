"""NVRTC builds every kind of CUDA kernel. This needs no GPU, and runs nothing: it shows only that they compile."""

import inspect
import re
from functools import cache
from operator import attrgetter
from types import SimpleNamespace

import pytest

import framework as fw
from framework.devices import cuda
from framework.devices.gpu import GPUContext
from framework.kernels.c import CUDA
from framework.kernels.gpu.grid import Limits
from tests.gpu.kernels import PROGRAMS
from tests.gpu.machines import made_up, missing, some
from tests.math.samples import SAMPLES

CORES = {"sm_75": 40, "sm_90": 132}  # of a T4 and an H100


class Compiler(GPUContext):
    """Schedules and builds as the cuda device does. It has no memory, and drops all work."""

    dialect, has_graphs, has_blas = CUDA, True, True

    def __init__(self, device, architecture):
        super().__init__(device)
        self.architecture = architecture
        self.limits = Limits(1024, 48 << 10, CORES[architecture], cuda.ARGUMENT_BYTES)
        self.linked = 0

    def build(self, source, kernels):
        cubin = cuda.build_cubin(source, self.architecture)
        assert cubin.startswith(b"\x7fELF") and all(f".text.{symbol}\0".encode() in cubin for symbol in kernels)
        return dict.fromkeys(kernels)

    def link(self, plan, fixed):
        executable = super().link(plan, fixed)
        executable.run, self.linked = self.describe, self.linked + 1
        return executable

    def reserve(self, nbytes):
        return None, 0

    def describe(self, *args):
        """Nothing happens."""

    write = copy_out = submit = describe


@cache
def _compiler(architecture):
    return made_up("cuda", lambda device: Compiler(device, architecture))


@pytest.fixture
def nvrtc():
    try:
        cuda._cupy().nvrtc.getVersion()
    except (RuntimeError, OSError) as error:
        missing("nvrtc", f"run `make test-nvrtc` ({error})")


@pytest.fixture(params=CORES)
def compiler(request, nvrtc):
    device = _compiler(request.param)
    before = device.ctx.linked
    yield device
    assert device.ctx.linked > before


@pytest.mark.parametrize("name", PROGRAMS)
def test_eager_and_compiled_kernels(compiler, name):
    PROGRAMS[name](compiler)
    fw.compile(PROGRAMS[name])(compiler)


def test_math_functions(compiler):
    for dtype, count in ((fw.float32, len(SAMPLES)), (fw.float64, 30)):
        fw.compile(
            lambda dtype=dtype, count=count: [
                sample.call(sample.tensors(compiler, dtype), compiler) for sample in some(SAMPLES, count)
            ]
        )()


def test_kernels_of_large_tensors(compiler):
    """The largest tiles, the epilogue of a library call, and indices past 2**31."""

    def step():
        x, weight = fw.empty(4096, 4096, device=compiler), fw.empty(256, 256, 3, 3, device=compiler)
        image, huge = fw.empty(32, 256, 32, 32, device=compiler), fw.empty(3, 2**30, device=compiler)
        return (x @ x).relu(), fw.math.Conv(image, weight, None, (1, 1), ((1, 1),) * 2, (1, 1), 1), huge.T + 1

    fw.compile(step)()
    kernels = compiler.ctx.functions([])
    assert any(kernel.index_type is fw.int64 for kernel in kernels)
    assert any(kernel.algorithm.kind == "contract" and kernel.schedule.rows.cells == 8 for kernel in kernels)


def test_a_fault_shows_the_compilers_log(nvrtc):
    with pytest.raises(RuntimeError, match="(?s)sm_75.*nonsense"):
        cuda.build_cubin("nonsense x;", "sm_75")


def test_the_host_side_names_only_what_the_bindings_have(nvrtc):
    """Most of that code cannot run without a GPU."""
    from nvmath import CudaDataType
    from nvmath.bindings import cublas

    found = cuda._cupy()
    roots = SimpleNamespace(cuda=found, runtime=found.runtime, nvrtc=found.nvrtc, cublas=cublas, graph=found.Graph)
    roots.stream, roots.module = found.Stream.null, found.Module
    names = set(re.findall(rf"\b(?:{'|'.join(vars(roots))})(?:\.\w+)+", inspect.getsource(cuda)))
    assert {"cuda.driver.launchKernel", "stream.begin_capture", "cublas.gemm_batched_ex"} < names
    assert None not in attrgetter(*names)(roots)
    assert set(cuda._BLAS_TYPES.values()) < set(CudaDataType.__members__)
