"""Export: variable sizes, writes in place, users' functions, and all that must be refused."""

import math

import numpy as np
import onnx
import pytest

import framework as fw
import layers as nn
import layers.functional as F
from framework import math as M
from framework.kernels.expr import select
from framework.kernels.functions import erf, exp, log1p, tanh
from framework.math.pointwise import Elementwise
from framework.math.records import Composite
from framework.onnx import ExportError, exporter
from tests.onnx.runtime import assert_runs_alike, operators_in, real

X = fw.ValueInfo("x", fw.TensorType(fw.float32, ("batch", "length", 4)), "A *batch* of sequences.")
TABLE = fw.arange(32 * 4.0).reshape(32, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def export(model, path, shape=(2, 6, 4), **options):
    fw.onnx.export(model, fw.tensor(real(*shape)), path, **{"inputs": [X], **options})
    onnx.checker.check_model(path, full_check=True)


def write_through_views(x):
    y = fw.zeros(x.shape[0], x.shape[1] + 1, 4)
    row = y[:, 1:]
    y[:, 1:, ::2] = x[..., :2]
    y[:, 0] += 3
    row.mul_(2)
    y.transpose(0, 2)[1] = -1
    y[y > 1] = 0
    return y, row, x.relu_()


def write_by_index(x):
    y = x.clone()
    y[:, :, fw.tensor([3, 0])] = x[..., :2] * 2
    return y


FUNCTIONS_OF_SIZES = {
    "products": lambda x: x.reshape(x.shape[0] * x.shape[1], 2, 2).flatten(),
    "numbers": lambda x: x * x.shape[0] + (3 * x.shape[1] - 1) / 2 + np.int64(4) * x.size(1) ** 2,
    "roots": lambda x: x * x.shape[1] ** -0.5 + x.sum() / x.numel() + 1 / x.shape[0],
    "halves": lambda x: (x[:, : x.shape[1] // 2], x[:, ::3], x[:, -1]),
    "clipped slices": lambda x: (x[:, :9], x[:, 2:], x[:, -3:]),
    "positions": lambda x: x + TABLE[: x.shape[1]] + fw.arange(x.shape[1]).unsqueeze(1),
    "tensor of sizes": lambda x: x.sum() + fw.tensor([x.shape[0], 7, x.shape[1]]),
    "padding to a multiple": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 4)).unflatten(1, (-1, 4)),
    "causal mask": lambda x: (x @ x.mT).masked_fill(fw.ones(x.shape[1], x.shape[1]).tril() == 0, -math.inf).softmax(2),
    "blind rows": lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1] > 0),
    "joins": lambda x: (fw.cat([x, x.flip(1)], 1), fw.stack([x, x]), x.repeat(1, 2, 1), x.roll(1, 2)),
    "statistics": lambda x: (x.var(2), x.mean((0, 1)), x.logsumexp(1), x.norm(dim=1), x.cumsum(1), (x > 0).any(1)),
    "ranks": lambda x: (*x.sort(1), *x.topk(2, 2), *x.max(1), x.argmin(2)),
    "einsum": lambda x: fw.einsum("bte,bse->bts", x, x),
    "diagonal": lambda x: (x @ x.mT).diagonal(0, 1, 2),
    "views written": write_through_views,
    "index written": write_by_index,
}


@pytest.mark.parametrize("name", FUNCTIONS_OF_SIZES)
def test_named_sizes_stay_variable(name, path):
    model = FUNCTIONS_OF_SIZES[name]
    export(model, path)
    for shape in [(1, 1, 4), (11, 23, 4)]:
        assert_runs_alike(model, path, real(*shape), tolerance=1e-4)
    assert_runs_alike(fw.onnx.load(path), path, real(11, 23, 4), tolerance=1e-4)


def test_the_example_may_have_a_batch_of_one_and_the_greatest_length(path):
    model = FUNCTIONS_OF_SIZES["positions"]
    export(model, path, (1, 32, 4))
    assert_runs_alike(model, path, real(3, 19, 4))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv1d(4, 6, 3, 2, 1), nn.BatchNorm1d(6), nn.ReLU(True), nn.Dropout())
        self.core, self.norm = nn.LSTM(6, 5, batch_first=True), nn.LayerNorm(5)
        self.gain = nn.Parameter(fw.tensor(2.0))
        self.register_buffer("offset", fw.ones(5))

    def forward(self, x):
        self.latest = self.core(self.features(x.mT).mT)[0]
        return self.norm(self.latest) * self.gain + self.offset


def test_standard_operators_names_and_descriptions(path):
    model = Mixed()
    y = fw.ValueInfo("y", fw.TensorType(fw.float32, ("batch", "half", 5)), "# States\n")
    export(model, path, outputs=[y])
    assert operators_in(path) >= {"Conv", "BatchNormalization", "Relu", "LSTM", "LayerNormalization"}
    assert model.training and model.features[1].training and not hasattr(model, "latest")
    assert_runs_alike(model.eval(), path, real(5, 13, 4))
    loaded = fw.onnx.load(path)
    assert (loaded.inputs, loaded.outputs) == ([X], [y])
    assert dict(loaded.named_parameters()).keys() == dict(model.named_parameters()).keys()
    assert {"offset", "features.1.running_var"} <= loaded.state_dict().keys()


def test_a_compiled_model_exports_as_the_plain_one(path):
    model = Mixed().eval()
    export(fw.compile(model), path)
    assert "core.weight_hh_l0" in {tensor.name for tensor in onnx.load(path).graph.initializer}
    assert_runs_alike(model, path, real(5, 13, 4))


def test_defaults_describe_the_example(path):
    fw.onnx.export(lambda a, scale, b: {"sum": a + b * scale, "a": a}, (fw.ones(2), 3.0, fw.ones(2)), path)
    loaded = fw.onnx.load(path)
    assert [info.name for info in loaded.inputs + loaded.outputs] == ["input_0", "input_1", "output_0", "output_1"]
    assert loaded(fw.ones(2), fw.ones(2))[0].tolist() == [4, 4]


def test_large_weights_go_to_a_second_file(path, monkeypatch):
    monkeypatch.setattr(exporter, "MOST_INLINE_BYTES", 10)
    model = nn.Linear(4, 3)
    export(model, path)
    assert path.with_name("model.onnx.data").stat().st_size == 15 * 4
    assert_runs_alike(model, path, real(5, 13, 4))
    assert_runs_alike(fw.onnx.load(path), path, real(5, 13, 4))


ELEMENTWISE = [name for name, function in vars(M).items() if isinstance(function, Elementwise)]


@pytest.mark.parametrize("name", [name for name in ELEMENTWISE if not name.startswith("Shift")])
def test_every_elementwise_function_exports(name, path):
    function = getattr(M, name)
    arrays = [real(40) * 2 for _ in function.operands]
    if function.result == "integer" or name in ("FloorDiv", "Fmod", "Remainder", "TruncDiv"):
        integers = [(x * 9).astype(np.int64) | 1 for x in arrays]
        fw.onnx.export(function, tuple(map(fw.tensor, integers)), path)
        assert_runs_alike(function, path, *integers)
    if function.result != "integer":
        arrays[: function.conditions] = [x > 0 for x in arrays[: function.conditions]]
        fw.onnx.export(function, tuple(map(fw.tensor, arrays)), path)
        onnx.checker.check_model(path, full_check=True)
        assert_runs_alike(function, path, *arrays)


def test_a_users_new_functions_export_with_no_work(path):
    bend = Elementwise("Bend", "", lambda in1: select(in1 > 0, tanh(log1p(exp(in1))), erf(in1) * 3), "float", 0)

    @Composite
    def Centre(x, by, *, axis):
        return bend(x) - M.Sum(x, (axis,)) * by / x.shape[axis]

    export(lambda x: Centre(x, 0.5, 1), path)
    assert operators_in(path) >= {"Tanh", "Exp", "Erf", "ReduceSum"}
    assert_runs_alike(lambda x: Centre(x, 0.5, 1), path, real(3, 9, 4))


def test_values_that_do_not_depend_on_the_inputs_may_be_read(path):
    def model(x):
        return x * (TABLE.sum().item() if (TABLE >= 0).all() else 0) / 1000

    export(model, path)
    assert_runs_alike(model, path, real(3, 9, 4))


def count_calls(x, calls=fw.zeros(1)):  # noqa: B008
    return x * calls.add_(1)


def read_what_was_written(x):
    total = fw.zeros(4)
    total[0] = x.sum()
    return x * total.sum().item()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on its inputs"),
        (lambda x: x * x.max().item(), "depends on its inputs"),
        (lambda x: x[x > 0], "depends on its inputs"),
        (lambda x: fw.tensor(x.numpy() * 2), "depends on its inputs"),
        (read_what_was_written, "depends on its inputs"),
        (lambda x: x * np.random.rand(), "same arguments differ"),
        (lambda x: x + fw.randn_like(x), "random numbers"),
        (count_calls, "in place"),
        (lambda x: x.cumprod(1), "CumProd has no ONNX form"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_a_graph_cannot_do_is_refused(model, message, path):
    with pytest.raises(ExportError, match=message):
        export(model, path)
    assert not path.exists()
    assert count_calls.__defaults__[0].item() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": [X, X]}, "2 inputs are described"),
        ({"inputs": ["x"]}, "list of fw.ValueInfo"),
        ({"inputs": [fw.ValueInfo("x", fw.TensorType(fw.float32, ("n", "n", 4)))]}, "'n' is 2 elsewhere"),
        ({"outputs": [X]}, "name of its own"),
        ({"outputs": [fw.ValueInfo("y", fw.TensorType(fw.float32, (2, "length", 4)))]}, r"float32\[batch, length, 4\]"),
        ({"outputs": [fw.ValueInfo("y", fw.TensorType(fw.float32, ("length", "batch", 4)))]}, "is really of type"),
        ({"outputs": [fw.ValueInfo("y", fw.TensorType(fw.int64, ("batch", "length", 4)))]}, "is really of type"),
    ],
)
def test_wrong_descriptions_are_refused(options, message, path):
    with pytest.raises((ExportError, TypeError, ValueError), match=message):
        export(fw.tanh, path, **options)
