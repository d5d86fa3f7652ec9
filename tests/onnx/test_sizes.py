"""Whatever a model does with a named size, the file is right at every size, or export says where it went wrong."""

import functools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import framework as fw
import layers.functional as F
from framework.dim import larger, slice_range, smaller
from framework.onnx import ExportError
from framework.onnx.branches import Judge
from framework.onnx.sizes import least, most, value_at
from tests.onnx.runtime import assert_runs_alike, parsed, real

X = fw.ValueInfo("x", fw.TensorType(fw.float32, ("batch", "length", 4)))
TABLE, FILTERS = fw.randn(20_000, 4), fw.randn(3, 4, 3)


def exported(body, path):
    def model(x):
        return body(x, *x.shape[:2])

    fw.onnx.export(model, fw.randn(2, 6, 4), path / "model.onnx", [X])
    return model, path / "model.onnx"


def asserted(x, b, t):
    assert t <= 20_000, f"a length of {t} is too long"
    if t > 15_000 and b > 3:
        raise ValueError("too large")
    assert x.shape == (b, t, 4) and isinstance(t, int)
    return x + TABLE[:t]


def ignoring(error, attempt, otherwise):
    try:
        return attempt()
    except error:
        return otherwise


RIGHT = {
    "asserts": asserted,
    "another error caught": lambda x, b, t: ignoring(KeyError, lambda: (x + TABLE[:t]).view(b, t, 2, 2).mT * 2, x),
    "what always holds": lambda x, b, t: x if t > 0 and b * t >= 1 and t % 8 < 8 and t else None,
    "a branch to the same graph": lambda x, b, t: x * 2 if t > 100 else x * 2,
    "far bounds of slices": lambda x, b, t: (x[:, :10_000], x[:, 10_000:], x[:, -10_000:], x[:, ::10_000]),
    "bounds that turn negative": lambda x, b, t: (x[:, t - 3 :], x[:, : t - 10_000], x[:, t // 2], x[:, -t:]),
    "far remainders": lambda x, b, t: (x * (t % 10_007) + (t - 9) // 10_000, x.roll(10_000, 1), fw.arange(t) % t),
    "rounding": lambda x, b, t: x * math.ceil(t / 4) + math.floor(t * 2.0) + abs(t - 10_000),
    "fills": lambda x, b, t: (fw.full((b,), 1 / t), x.masked_fill(x > 0, t), x.clamp(max=t), fw.tensor([[b, t / 2]])),
    "tables": lambda x, b, t: (fw.stack([x[0], TABLE[:t]]), fw.einsum("btc,tc->bt", x, TABLE[:t])),
    "indices": lambda x, b, t: (x[fw.arange(b), x[..., 0].argmax(1)], x.flatten().max(0)[1], x.split([t - 1, 1], 1)),
    "diagonals": lambda x, b, t: (x.tril(t - 3), x.triu(b - t)),
    "sections": lambda x, b, t: x.tensor_split(3, 1),
    "halves": lambda x, b, t: (F.interpolate(x.repeat(1, 3, 1).mT, scale_factor=0.5), x * math.ceil(t * 0.25)),
    "an axis that may be empty": lambda x, b, t: (x[:, 1:].mean(1), x[:, 1:].roll(1, 1)),
    "products that are never negative": lambda x, b, t: x if b * (t - 1) >= 0 and (b + 1) * t > b else None,
    "a write to a copy whose source is done with": lambda x, b, t: (x * 2).transpose(0, 1).contiguous().add_(1),
    "aligned corners": lambda x, b, t: F.interpolate(x.mT, scale_factor=2, mode="linear", align_corners=True)[..., :9],
    "padded blocks": lambda x, b, t: F.pad(x, (0, 0, 0, -t % 4)).view(b, -1, 4, 4).mT.reshape(-1, 16),
    "shifted rows": lambda x, b, t: x[:, 1:].reshape(-1, 4),
    "windows": lambda x, b, t: (F.conv1d(x.mT, FILTERS, None, 2, 1), F.interpolate(x.mT, scale_factor=2)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_file_is_right_at_every_size(name, tmp_path):
    model, path = exported(RIGHT[name], tmp_path)
    for shape in [(1, 1, 4), (3, 2, 4), (2, 10_050, 4)]:
        assert_runs_alike(model, path, real(*shape), tolerance=1e-4)


def test_a_large_example_takes_none_of_the_fast_paths_for_its_size(tmp_path):
    filters = fw.randn(16, 16, 3, 3) / 12

    def model(x):
        tokens = F.conv2d(x, filters, padding=1).flatten(2).mT
        return F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)

    image = fw.ValueInfo("x", fw.TensorType(fw.float32, ("batch", 16, "height", "width")))
    fw.onnx.export(model, fw.randn(4, 16, 32, 32), tmp_path / "model.onnx", [image])
    assert_runs_alike(model, tmp_path / "model.onnx", real(1, 16, 5, 3), tolerance=1e-4)


def both(x, first, second):
    return -x if first and second else x


def checked_after_cutting(x):
    assert x.shape[1] == 10_000
    return x


WRONG = {
    "far branch": lambda x, b, t: x.exp() if t > 10_000 else x,
    "one size": lambda x, b, t: -x if t == 123_456 else x,
    "narrow window": lambda x, b, t: -x if 10_000 < t < 10_002 else x,
    "size of one": lambda x, b, t: -x if x.size(1) == 1 else x,
    "product": lambda x, b, t: -x if x.numel() > 2**40 else x,
    "two conditions": lambda x, b, t: both(x, t > 10_000, t % 2 == 1),
    "a branch that fails only on the example": lambda x, b, t: x[:, 10_000] if t > 10_000 else x,
    "an assert inside a branch": lambda x, b, t: checked_after_cutting(x[:, :10_000]) if t > 10_000 else x,
    "derived size": lambda x, b, t: x if x[:, 10_000:].numel() == 0 else -x,
    "shapes": lambda x, b, t: x if x[:, :10_000].shape == x.shape else -x,
    "real number": lambda x, b, t: x if t / 2 < 9999.5 else -x,
    "bool": lambda x, b, t: -x if t // 10_000 else x,
    "comparison as a number": lambda x, b, t: x * (t > 10_000),
    "min": lambda x, b, t: x / min(t, 10_000),
    "max": lambda x, b, t: x / max(t, 2),
    "int": lambda x, b, t: x * int(t),
    "len": lambda x, b, t: x * len(x[0]),
    "range": lambda x, b, t: sum(x[:, time] for time in range(t)),
    "iteration": lambda x, b, t: sum(x[0]),
    "unbind": lambda x, b, t: x.unbind(1)[0],
    "split": lambda x, b, t: x.split(10_000, 1)[-1],
    "squeeze": lambda x, b, t: x.squeeze(1),
    "sqrt": lambda x, b, t: x / math.sqrt(t),
    "round": lambda x, b, t: x * round(t * 0.3),
    "floor": lambda x, b, t: x * math.floor(t * 0.3),
    "bits": lambda x, b, t: x * (t & 1) * t.bit_length(),
    "power": lambda x, b, t: x * 2**t,
    "list": lambda x, b, t: x * [1, 2][t % 2],
    "repeated list": lambda x, b, t: fw.tensor([1] * t),
    "dict": lambda x, b, t: x * {10_000: 2}.get(t, 1),
    "cache": lambda x, b, t: functools.cache(fw.ones)(t),
    "NumPy's shapes": lambda x, b, t: fw.tensor(np.ones(t)),
    "NumPy's functions": lambda x, b, t: x * np.sqrt(t),
    "NumPy's types": lambda x, b, t: x * np.float32(t),
    "values of a table": lambda x, b, t: x * len(TABLE[:t].tolist()),
    "caught refusal": lambda x, b, t: x * ignoring(Exception, lambda: int(t), 1),
    "caught error": lambda x, b, t: ignoring(RuntimeError, lambda: x.view(b, -1, 16), x),
    "error that a larger size would catch": lambda x, b, t: ignoring(RuntimeError, lambda: x + TABLE[:t], x),
    "error that a smaller one would": lambda x, b, t: ignoring(RuntimeError, lambda: F.conv1d(x.mT, FILTERS), x),
    "fixed by a reshape": lambda x, b, t: x.reshape(b, 24),
    "fixed by an operand": lambda x, b, t: x + TABLE[:6],
    "kernel": lambda x, b, t: F.max_pool1d(x.mT, t),
    "resizing by a fraction": lambda x, b, t: F.interpolate(x.mT, scale_factor=1.2, mode="linear"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_refusal_names_the_size_and_the_line(name, tmp_path):
    line = WRONG[name].__code__.co_firstlineno
    with pytest.raises(ExportError, match=rf"'length'.* cannot stay variable: at .*test_sizes.py:{line},"):
        exported(WRONG[name], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("copy", [fw.Tensor.contiguous, fw.flatten, lambda x: x.reshape(-1)])
@pytest.mark.parametrize("written", [0, 1])
def test_a_write_that_reaches_another_tensor_only_at_some_sizes_is_refused(copy, written, tmp_path):
    def body(x, b, t):
        source = x * 2
        pair = source, copy(source[:, -1])
        pair[written].add_(1)
        return pair

    with pytest.raises(ExportError, match=r"write in place at .*test_sizes.py.*clone\(\)"):
        exported(body, tmp_path)


def test_tensors_that_differ_in_shape_only_at_some_sizes_are_not_found_unequal(tmp_path):
    with pytest.raises(ExportError):
        exported(lambda x, b, t: x if fw.equal(x[:, :3], x) else -x, tmp_path)


def test_an_example_that_is_too_small_is_named_as_the_cause(tmp_path):
    with pytest.raises(ExportError, match="the example leaves a tensor empty"):
        fw.onnx.export(lambda x: x[:, 1:].flatten(1).sum(1), fw.randn(1, 1, 4), tmp_path / "model.onnx", [X])


def test_two_names_may_have_to_be_equal(tmp_path):
    def model(x, y):
        return (x + y).reshape(-1, 2).sum(0) / (x + y).numel()

    inputs = [fw.ValueInfo(name, fw.TensorType(fw.float32, (None, 4))) for name in "xy"]
    fw.onnx.export(model, (fw.randn(3, 4), fw.randn(3, 4)), tmp_path / "model.onnx", inputs)
    for first, second in [(5, 5), (1, 5), (5, 1)]:
        assert_runs_alike(model, tmp_path / "model.onnx", real(first, 4), real(second, 4))


def test_a_loaded_graph_cannot_branch_on_a_size_either(tmp_path):
    text = """g (float[n] x) => (float[n] y) {
        far = Constant <value = int64 {10000}> ()  size = Size(x)  test = Equal(size, far)
        y = If(test) <then_branch = t () => (float[n] r) {r = Neg(x)}, else_branch = e () => (float[n] s) {s = Abs(x)}>
    }"""
    with pytest.raises(ExportError, match="'n' cannot stay variable.*`n == 10000`"):
        fw.onnx.export(fw.onnx.load(parsed(text)), fw.ones(3), tmp_path / "model.onnx")


def sliced(start, size):
    return sum(slice_range(slice(start, -2, 3), abs(size)))


OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, smaller, larger, sliced]
FORMULAS = st.recursive(
    st.sampled_from("ab") | st.integers(-9, 9), lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner)
)


def evaluated(formula, sizes):
    if isinstance(formula, tuple):
        return formula[0](*(evaluated(part, sizes) for part in formula[1:]))
    return sizes.get(formula, formula)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(FORMULAS, st.integers(1, 12), st.integers(1, 12))
def test_sizes_compute_as_integers_do_and_keep_their_bounds(formula, a, b):
    try:
        expected = evaluated(formula, {"a": a, "b": b})
    except ZeroDivisionError:
        return
    size = evaluated(formula, Judge({"a": 2, "b": 3}, {}).sizes)
    assert least(size) <= value_at(size, (("a", a), ("b", b))) == expected <= most(size)
