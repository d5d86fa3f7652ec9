"""Kernels for other processors than this one: narrower vectors are run, and other instruction sets are built."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import framework as fw
from framework import math as M
from framework.devices import native
from framework.kernels.cpu.driver import render_driver
from framework.kernels.cpu.kernel import schedule
from framework.kernels.cpu.target import Target, host_target
from tests.graph.programs import algorithms, program_of

TARGETS = {
    "avx512": Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32),
    "sse2": Target("x86_64-unknown-linux-gnu", "x86-64", "", 16, 16),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32),
}
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


def every_kind(x, index):
    product = M.ReLU(M.MatMul(x, x.mT))
    narrow = M.CastCopy(x.mT, fw.float16), M.CastCopy(x, fw.bfloat16), x > 0, M.Sin(x)
    indexed = M.Gather(x, index, 1), M.Scatter(x, index, x, 1, "add")
    return product, M.SoftMax(x), M.CumSum(x, 0), M.Transform(x.mT), narrow, indexed


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_driver_and_every_kind_of_kernel_build(target):
    found = algorithms(program_of(every_kind, fw.ones(37, 67), fw.zeros(37, 67, dtype=fw.int64)))
    assert {algorithm.kind for algorithm in found} == {"map", "contract", "scan", "scatter"}
    sources = [schedule(each, target, fixed).kernel.render("Kernel") for each in found for fixed in (True, False)]
    for source in (render_driver(target), *sources):
        code = native.build_object(source, target)
        assert (code[:4], code[18]) == (b"\x7fELF", ELF_MACHINES[target.triple.split("-")[0]])


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 has several vector widths")
@pytest.mark.parametrize("bits", [256, 128])
def test_narrower_vectors(bits):
    if bits >= 8 * host_target().vector_bytes:
        pytest.skip("the other tests run at this width, or the processor lacks it")
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "tests/kernels/test_shapes.py"]
    environment = os.environ | {"FUSEGRAD_VECTOR_BITS": str(bits)}
    result = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("asked", "error"), [("128", None), ("64", ValueError)])
def test_the_width_can_be_asked_for(monkeypatch, asked, error):
    monkeypatch.setenv("FUSEGRAD_VECTOR_BITS", asked)
    if error:
        with pytest.raises(error, match="128, 256 or 512"):
            host_target.__wrapped__()
    else:
        assert host_target.__wrapped__().vector_bytes == 16
