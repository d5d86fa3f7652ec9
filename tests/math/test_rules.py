"""The nine rules of the math layer, and the promise that a new function is one record."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import framework as fw
from framework import math as M
from framework import reference
from framework.devices import Blob, Context, Layout, Storage
from framework.kernels.cpu.kernel import schedule
from framework.kernels.cpu.target import host_target
from framework.math.dispatch import placeholder
from framework.math.operand import wrap
from tests.gpu.machines import usable
from tests.graph.programs import algorithms, program_of

REGISTRY = fw.Registry.get("math")
NAMES = REGISTRY.names()
BLAS = {"Amax", "Amin", "Asum", "Axpy", "DGMM", "Dot", "GEMM", "GEMMBatched", "GEMV", "Nrm2", "Scale"}
SINGA = """Abs Acos Acosh Add Amax Amin Asin Asinh Asum Atan Atanh Axpy Bernoulli CastCopy Ceil Clamp
ComputeCrossEntropy Cos Cosh DGMM Div Dot EltwiseMult EQ Erf Exp Floor Gaussian GE GEMM GEMMBatched GEMV GT LE Log LT
Nrm2 Pow ReLU ReLUBackward Round RoundE RowMax Scale Set Sigmoid Sign Sin Sinh SoftMax SoftMaxBackward
SoftmaxCrossEntropyBwd SoftPlus SoftSign Sqrt Square Sub Sum Tan Tanh Transform Uniform""".split()

each_name = pytest.mark.parametrize("name", NAMES)


def blob_names(name):
    return [field.name for field in REGISTRY.find(name).arguments if field.takes(Blob) or field.type == list[Blob]]


def source_of(algorithm, fixed=True):
    return schedule(algorithm, host_target(), fixed).kernel.render(algorithm.name)


def test_singas_functions_exist():
    assert set(SINGA) <= set(NAMES)


def test_1_names_are_capitalized_words():
    assert [name for name in NAMES if not re.fullmatch(r"[A-Z][A-Za-z0-9]+", name)] == []


def test_2_files_are_in_alphabetical_order():
    seen = []
    for path in Path(M.__file__).parent.glob("*.py"):
        defined = [
            node.name if isinstance(node, ast.FunctionDef) else getattr(node.targets[0], "id", None)
            for node in ast.parse(path.read_text()).body
            if isinstance(node, ast.FunctionDef | ast.Assign)
        ]
        defined = [name for name in defined if name in NAMES]
        assert defined == sorted(defined, key=str.lower), path.name
        seen += defined
    assert sorted(seen) == sorted(NAMES)


@each_name
def test_3_4_6_arguments_are_num_scalars_inputs_outputs_and_ctx(name):
    entry, blobs = REGISTRY.find(name), blob_names(name)
    names = [field.name for field in entry.arguments]
    assert names == list(inspect.signature(entry.body).parameters)
    assert names[0] == "num" and names[-1 - len(blobs) :] == [*blobs, "ctx"] and entry.arguments[-1].type is Context
    inputs, outputs = blobs[: blobs.index("out")], blobs[blobs.index("out") :]
    assert outputs == ["out", *(f"out{at + 1}" for at in range(1, len(outputs)))]
    if name in BLAS:
        assert set(inputs) <= {"A", "B", "C", "x", "y"}
    else:
        assert inputs in (["ins"], [f"in{at + 1}" for at in range(len(inputs))])


@each_name
def test_everything_is_described(name):
    entry = REGISTRY.find(name)
    assert entry.description
    assert [field.name for field in entry.arguments if not field.description[:1].strip()] == []


def test_5_pointers_are_named_after_their_blobs():
    (algorithm,) = algorithms(program_of(M.Add, fw.ones(9), fw.ones(9)))
    assert re.findall(r"%(\w+) = load ptr", source_of(algorithm)) == ["in1Ptr", "in2Ptr", "outPtr"]


def test_7_kernels_are_named_after_their_parts():
    program = program_of(lambda a, b: M.ReLU(M.GEMM(2.0, 0.0, a, b) + 1), fw.ones(32, 32), fw.ones(32, 32))
    assert [algorithm.name for algorithm in algorithms(program)] == ["KernelGEMMAddReLU"]


def test_8_offsets_reach_past_32_bits():
    """The pages between the elements are never touched, so they take no memory."""
    ctx, step = fw.device("cpu").ctx, 2**31 + 3
    storage = Storage(2 * step + 1)
    storage.block, storage.ptr = ctx.reserve(storage.nbytes)
    far = wrap(Blob(storage, Layout(ctx, fw.uint8, (3,), (step,))))
    for run in (lambda function: function, fw.compile):
        run(M.assign)(far, fw.tensor([1, 2, 3]))
        whole = wrap(Blob(storage, Layout(ctx, fw.uint8, (storage.nbytes,))))
        assert run(M.Take)(whole, fw.tensor([2 * step, 0, step]), 0).tolist() == [3, 1, 2]


def test_8_counts_reach_past_32_bits():
    assert M.Sum(fw.ones((), dtype=fw.int64).expand(2**31 + 5)).item() == 2**31 + 5
    huge = wrap(placeholder(Layout(fw.device("cpu").ctx, fw.float32, (2**33,))))
    (algorithm,) = algorithms(program_of(M.Exp, huge))
    assert algorithm.extents == (2**33,)


@each_name
def test_9_the_name_is_the_same_on_tensors(name):
    function, entry = getattr(M, name), REGISTRY.find(name)
    assert function.name == name and name in M.__all__
    taken = set(function.operands + function.attributes)
    assert not taken & {"num", "out", "ctx"}
    assert {each.source for each in entry.body.arguments} - {None} == taken - {"shape", "dtype", "device", "state"}


def test_axes_default_to_all_and_an_axis_to_the_last():
    x = np.arange(6.0).reshape(2, 3)
    assert M.Sum(fw.tensor(x)).tolist() == [[15]]
    np.testing.assert_allclose(M.SoftMax(fw.tensor(x)).numpy(), np.exp(x) / np.exp(x).sum(1, keepdims=True))


class TestANewFunctionIsOneRecord:
    X = np.linspace(-1, 2, 7)
    BUMPED = np.exp(-(X.clip(0) ** 2))

    @pytest.fixture(scope="class")
    @classmethod
    def Bump(cls):
        yield M.elementwise(
            "Bump",
            "Take exp(-x * x) of positive elements, and 1 of the others.",
            lambda in1: M.select(in1 > 0, M.exp(-in1 * in1), 1),
            gradient=lambda g, in1, out: g * out * -2 * M.ReLU(in1),
            result="float",
        )
        REGISTRY.remove("Bump")

    @pytest.mark.parametrize("device", ["cpu", "opencl"])
    def test_on_tensors_on_blobs_and_fused(self, Bump, device):
        x = fw.tensor(self.X, device=usable(device))
        out = fw.empty_like(x)
        REGISTRY.find("Bump").body(7, x.blob, out.blob, x.device.ctx)
        step = fw.compile(lambda x: Bump(x * 2) + 1)
        for result in (out, Bump(x), step(x / 2) - 1):
            np.testing.assert_allclose(result.tolist(), self.BUMPED)
        assert re.findall(r"Kernel\w+", step.explain()) == ["KernelEltwiseMultBumpAdd"]

    @pytest.mark.parametrize("device", ["cpu", "opencl"])
    def test_to_second_order(self, Bump, device):
        x = fw.tensor([-1, 0.5, 2], dtype=fw.float64, device=usable(device), requires_grad=True)
        (slope,) = fw.autograd.grad(Bump(x).sum(), x, create_graph=True)
        (bend,) = fw.autograd.grad(slope.sum(), x)
        np.testing.assert_allclose(slope.tolist(), [0, -np.exp(-0.25), -4 * np.exp(-4)])
        np.testing.assert_allclose(bend.tolist(), [0, -np.exp(-0.25), 14 * np.exp(-4)])

    def test_in_onnx(self, Bump, tmp_path):
        runtime, x = pytest.importorskip("onnxruntime"), self.X.astype(np.float32)
        fw.onnx.export(Bump, (fw.tensor(x),), tmp_path / "bump.onnx")
        session = runtime.InferenceSession(tmp_path / "bump.onnx")
        np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: x})[0], self.BUMPED, rtol=1e-6)

    def test_in_the_docs(self, Bump):
        section = reference.page("math").partition("## Bump")[2].partition("##")[0]
        assert Bump.description in section and re.findall(r"^\| `(\w+)`", section, re.M) == ["num", "in1", "out", "ctx"]
