"""A call on Blobs gives the right result or an exception, and BLAS's functions keep BLAS's habits."""

import numpy as np
import pytest

import framework as fw
from framework import math as M
from framework.devices import Blob, Layout, Storage
from framework.devices.cpu import CPUContext
from tests.gpu.machines import opencl_with

CTX = fw.device("cpu").ctx


def call(name, *args):
    fw.Registry.get("math").find(name).body(*(getattr(arg, "blob", arg) for arg in args), CTX)


def test_arguments_can_be_named():
    x, out = fw.arange(3.0), fw.empty(3)
    fw.Registry.get("math").find("Sub").body(ctx=CTX, out=out.blob, in2=x.blob, in1=10, num=np.int64(3))
    assert out.tolist() == [10, 9, 8]


def test_create_parses_scalars():
    out = fw.empty(2)
    fw.Registry.get("math").create("Scale", "2", "1.5", fw.ones(2).blob, out.blob, CTX)
    assert out.tolist() == [1.5, 1.5]


def test_strided_blobs_touch_only_their_elements():
    memory = fw.zeros(4, 4)
    call("Add", 4, fw.tensor([[1.0, 2], [3, 4]]).T, fw.tensor([10.0, 20]), memory[1:3, ::2])
    assert memory.tolist() == [[0, 0, 0, 0], [11, 0, 23, 0], [12, 0, 24, 0], [0, 0, 0, 0]]


def test_an_output_may_be_an_input_or_lie_between_its_elements():
    x, matrix = fw.arange(6.0), fw.tensor([[1.0, 2], [3, 4]])
    call("Square", 6, x, x)
    call("Neg", 3, x[::2], x[1::2])
    call("GEMM", 4, 1, 1, matrix, matrix, matrix, matrix)
    assert x.tolist() == [0, 0, 4, -4, 16, -16] and matrix.tolist() == [[8, 12], [18, 26]]


def test_axes_of_size_one_may_be_left_out():
    out = fw.empty(())
    call("Sum", 6, (0, 1), fw.ones(2, 3), out)
    assert out.item() == 6


def test_empty_blobs_and_unwanted_results():
    call("Exp", 0, fw.empty(0, 3), fw.empty(0, 3))
    out, variance = fw.empty(2), fw.empty(1)
    call("Normalize", 2, (0,), 0.0, fw.tensor([1.0, 5]), None, None, out, None, variance)
    assert (out.tolist(), variance.item()) == ([-1, 1], 4)


def test_a_call_is_recorded_in_a_compiled_step():
    def step(x):
        out = fw.empty(3)
        call("Square", 3, x + 1, out)
        return out * 2

    assert fw.compile(step)(fw.arange(3.0)).tolist() == [2, 8, 18]


def test_a_write_is_seen_by_autograd():
    x = fw.ones(3, requires_grad=True)
    y = x.exp()
    call("Set", 3, 0, y)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_draws_advance_the_contexts_state():
    first, second = fw.empty(50), fw.empty(50)
    for out in (first, second):
        call("Uniform", 50, 2, 3, out)
    assert 2 <= first.min() < first.max() < 3 and not fw.equal(first, second)


def test_draws_follow_the_seed():
    out = fw.empty(5)
    fw.manual_seed(7)
    call("Gaussian", 5, 0, 1, out)
    fw.manual_seed(7)
    assert fw.equal(out, fw.randn(5))


def test_the_first_draw_on_a_device_follows_the_seed():
    device = opencl_with()
    fw.manual_seed(7)
    out = fw.empty(5, device=device)
    fw.Registry.get("math").find("Uniform").body(5, 0, 1, out.blob, device.ctx)
    assert out.tolist() == fw.rand(5).tolist()


def test_empty_leaves_a_blob_readable():
    out = fw.zeros(5, dtype=fw.int32)
    call("Empty", 5, out)
    assert len(out.tolist()) == 5


def bad_calls():
    x, array = fw.ones(4), np.ones(5, np.float32)
    square, steps, short = fw.ones(2, 2), fw.ones(3, 2, 2), fw.ones(2, 2, 1).bool()
    return [
        (("Exp", 3, x, fw.ones(4)), ValueError, "num must be 4"),
        (("Exp", 4.0, x, fw.ones(4)), ValueError, "num must be 4"),
        (("Exp", 5, x, fw.ones(5)), ValueError, "shape"),
        (("Exp", 4, fw.ones(1), x), ValueError, "shape"),
        (("Exp", 4, x, fw.ones(4).long()), TypeError, "float32"),
        (("Exp", 4, None, x), TypeError, "in1"),
        (("Exp", 4, array[:4], x), TypeError, "in1"),
        (("Exp", 4, x, 1.0), TypeError, "out"),
        (("Exp", 4, x), TypeError, "takes .num, in1, out, ctx"),
        (("Exp", 3, x[:3], x[1:]), ValueError, "overlaps"),
        (("Exp", 4, square, square.T), ValueError, "overlaps"),
        (("Exp", 4, fw.from_numpy(array[1:]), fw.from_numpy(array[:4])), ValueError, "overlaps"),
        (("Exp", 4, x, fw.ones(1).expand(4)), RuntimeError, "share memory"),
        (("Exp", 4, Blob(fw.ones(4).blob.storage, x.blob.layout, 1), x), ValueError, "holds 4"),
        (("Exp", 4, x, Blob(fw.ones(4).blob.storage, x.blob.layout, -1)), ValueError, "holds 4"),
        (("Exp", 4, x, Blob(fw.ones(4).blob.storage, Layout(CTX, fw.float64, (4,)))), ValueError, "holds 2"),
        (("Exp", 4, x, Blob(Storage(16), x.blob.layout)), ValueError, "holds 0"),
        (
            ("Exp", 4, x, CPUContext(CTX.device).empty(Layout(CPUContext(CTX.device), fw.float32, (4,)))),
            ValueError,
            "ctx",
        ),
        (("Add", 4, x, fw.ones(3), fw.ones(4)), RuntimeError, "broadcast"),
        (("Sum", 4, (0.5,), x, fw.ones(4)), TypeError, "axes"),
        (("Sum", 4, (1,), x, fw.ones(4)), IndexError, "axis 1"),
        (("Mean", 4, (0, 0), x, fw.ones(1)), RuntimeError, "only once"),
        (("RNN", 12, False, "tanh", steps, *[square] * 3, None, None, short, steps, None), RuntimeError, "active"),
        (("Scale", 4, "2", x, fw.ones(4)), TypeError, "alpha"),
        (("Split", 4, 0, (2, 2), x, [fw.ones(2).blob]), ValueError, "2 results"),
        (("Gather", 4, 0, x, fw.tensor([0, 4]), fw.ones(2)), IndexError, "index 4"),
        (("ScatterInto", 2, 0, "add", fw.tensor([0, -1]), fw.ones(2), x), IndexError, "index -1"),
        (("ComputeCrossEntropy", 4, square, fw.tensor([0, 2]), fw.ones(2)), IndexError, "label 2"),
        (("SoftmaxCrossEntropy", 4, -100, "sum", square, fw.tensor([0, 2]), fw.ones(())), IndexError, "label 2"),
        (("SoftmaxCrossEntropy", 4, -100, "all", square, fw.tensor([0, 1]), fw.ones(())), ValueError, "reduction"),
        (("GEMM", 4, 1, 0, square, fw.ones(3, 2), None, fw.ones(2, 2)), RuntimeError, "cannot be multiplied"),
        (("GEMV", 4, 1, 1, square, fw.ones(2), fw.ones(1), fw.ones(2)), RuntimeError, "addend"),
        (("Axpy", 4, 1, x, fw.ones(1), fw.ones(4)), RuntimeError, "shape"),
    ]


@pytest.mark.parametrize(("args", "error", "message"), bad_calls())
def test_a_bad_call_raises_and_writes_nothing(args, error, message):
    before = [arg.tolist() for arg in args if isinstance(arg, fw.Tensor)]
    with pytest.raises(error, match=message):
        call(*args)
    assert before == [arg.tolist() for arg in args if isinstance(arg, fw.Tensor)]


def test_ctx_must_be_a_context():
    x = fw.ones(2)
    with pytest.raises(TypeError, match="Context"):
        fw.Registry.get("math").find("Exp").body(2, x.blob, x.blob, "cpu")


def test_a_beta_of_zero_ignores_what_the_addend_holds():
    assert M.GEMV(2, 0, fw.eye(2), fw.ones(2), fw.tensor([np.nan, np.inf])).tolist() == [2, 2]


def test_nrm2_neither_overflows_nor_underflows():
    norms = [M.Nrm2(fw.tensor([3.0, 4.0]) * scale).item() for scale in (1e30, 1e-30, 0, np.inf)]
    np.testing.assert_allclose(norms, [5e30, 5e-30, 0, np.inf], rtol=1e-6)
    assert M.Nrm2(fw.empty(0)).item() == 0


def test_an_impossible_label_costs_a_finite_loss():
    loss = M.ComputeCrossEntropy(fw.tensor([[1.0, 0.0]]), fw.tensor([[1]]))
    assert loss.tolist() == pytest.approx([126 * np.log(2)])
