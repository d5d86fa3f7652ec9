"""A damaged or odd ONNX file gives what ONNX Runtime gives, or a clear error, under a cap on memory and time."""

import os
import sys

import numpy as np
import onnx
import pytest
from hypothesis import event, given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from framework.onnx import InvalidModelError, UnsupportedError
from tests.fuzz.onnx_worker import Worker, ours, theirs
from tests.onnx.encoder import encoder
from tests.onnx.runtime import parsed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")

BRANCHES = "then_branch = t () => (float[] r) {r = Neg(x)}, else_branch = e () => (float[] s) {s = Abs(x)}"
STEP = "body = b (float[] v, float[] row) => (float[] next, float[] seen) {next = Add(v, row)  seen = Neg(next)}"
# Each makes y from x, of shape (2, 4, 5, 3), and from the CONSTANTS.
BODIES = [
    "y = Conv <strides = [2, 1], pads = [1, 0, 1, 1], dilations = [1, 2], group = 2> (x, filters, bias)",
    'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2], kernel_shape = [2, 2], group = 2> (x, filters)',
    "y = ConvTranspose <strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 0], group = 2> (x, filters, bias)",
    "y, z = MaxPool <kernel_shape = [2, 2], strides = [2, 1], pads = [1, 0, 0, 1], ceil_mode = 1> (x)",
    "y = AveragePool <kernel_shape = [3, 2], strides = [2, 2], pads = [1, 1, 1, 0], count_include_pad = 1> (x)",
    "y = LpPool <kernel_shape = [2, 2], p = 2> (x)",
    "v = Abs(bias)  y = BatchNormalization <epsilon = 0.1> (x, bias, bias, bias, v)",
    "a = InstanceNormalization(x, bias, bias)  y = LRN <size = 3, alpha = 0.1> (a)",
    "y = LayerNormalization <axis = -1> (x, gain, gain)",
    "a = Flatten <axis = 3> (x)  y = Gemm <transB = 1, alpha = 2.0> (a, matrix, bias)",
    "a = Softmax <axis = 1> (x)  b = LogSoftmax <axis = -1> (a)  y = Hardmax <axis = 2> (x)",
    "a = ReduceSum <keepdims = 0> (x, pair)  y = ReduceMax <keepdims = 1> (a, one)",
    "a = ArgMax <axis = 1, keepdims = 1> (x)  y = GatherElements <axis = 1> (x, a)",
    "a = ArgMin <axis = 2> (x)  b = GatherElements <axis = 2> (x, a)  y = ScatterElements <axis = 2> (x, a, b)",
    "y, z = TopK <axis = 2, largest = 0> (x, one)",
    "y = CumSum <reverse = 1, exclusive = 1> (x, two)",
    "a = Gather <axis = 2> (x, pair)  y = GatherND(a, one)",
    "y = Slice(x, pair, ends, pair, pair)",
    'a = Pad <mode = "reflect"> (x, pair, , one)  y = Pad(a, pair, half, one)',
    "a, b = Split <axis = 3> (x, pair)  y = Concat <axis = -1> (b, a, x)",
    "y, z = Split <axis = 2, num_outputs = 2> (x)",
    "a = Unsqueeze(x, pair)  b = Squeeze(a, one)  y = Transpose <perm = [4, 0, 2, 1, 3]> (b)",
    "s = Shape <start = 1> (x)  t = Concat <axis = 0> (s, pair)  y = Reshape(x, t)",
    "a = ConstantOfShape <value = float[1] {2}> (ends)  b = Tile(a, pair)  y = Expand(b, wide)",
    "a = Range(two, nine, two)  b = Div(a, two)  y = Cast <to = 1> (b)",
    "a = Tile(x, repeats)  b = Trilu <upper = 0> (a, two)  y = Clip(b, , half)",
    "a = SpaceToDepth <blocksize = 1> (x)  y = DepthToSpace <blocksize = 2> (a)",
    'y = Resize <mode = "linear"> (x, , scales)',
    'y = Resize <mode = "nearest", axes = [2, 3]> (x, , , ends)',
    "y = OneHot <axis = 0> (pair, nine, levels)",
    'y = Einsum <equation = "abcd,ed->aec"> (x, matrix)',
    "a = HardSwish(x)  b = LeakyRelu <alpha = 0.2> (a)  y = MeanVarianceNormalization <axes = [0, 2]> (b)",
    'a = Flatten <axis = 2> (x)  b = Reshape(a, series)  y = RNN <hidden_size = 3, direction = "reverse"> (b, w, w)',
    f"y = If(yes) <{BRANCHES}>",
    f"y, z = Scan <num_scan_inputs = 1, scan_input_axes = [1], {STEP}> (start, x)",
    "a = my.Twice(x)  y = my.Twice(a)",
]
TWICE = '<domain: "my", opset_import: ["": 20]> Twice (a) => (b) { b = Add(a, a) }'
SHAPES = {"filters": (4, 2, 2, 2), "bias": (4,), "gain": (3,), "matrix": (4, 3), "w": (1, 3, 3), "start": (2, 5, 3)}
INTEGERS = {"one": [1], "two": 2, "nine": 9, "pair": [1, 2], "ends": [4, 3], "wide": [2, 1, 1], "series": [-1, 2, 3]}
CONSTANTS = {name: np.random.default_rng(0).normal(size=shape).astype("f") for name, shape in SHAPES.items()}
CONSTANTS |= {name: np.array(value, np.int64) for name, value in (INTEGERS | {"repeats": [1, 2, 1, 2]}).items()}
CONSTANTS |= {"half": np.array(0.5, "f"), "levels": np.float32([0, 5]), "scales": np.float32([1, 1, 2, 1.5])}
CONSTANTS |= {"yes": np.array(True)}


def seed(body, functions=TWICE, **more):
    model = parsed(f"g (float[n, 4, 5, 3] x) => (float[] y) {{ {body} }}", functions=functions * ("my." in body))
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in (CONSTANTS | more).items() if name in used
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2
    return model


SEEDS = [*map(seed, BODIES), encoder()]
OPERATORS = sorted({node.op_type for model in SEEDS for node in model.graph.node})
NUMBERS = st.integers(-5, 9) | st.sampled_from([33, 2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 1, -(2**31), -(2**63)])
REALS = st.sampled_from([0.0, -1.0, 0.3, 2.0, 1e9, 1e30, np.inf, np.nan])
WORDS = st.sampled_from(["", "VALID", "SAME_LOWER", "edge", "wrap", "cubic", "bidirectional", "a...,b", "é"])


def changed(draw, numbers, fresh):
    """The list with one element replaced, dropped or added."""
    at = draw(st.integers(0, max(len(numbers) - 1, 0)))
    return [*numbers[:at], *draw(st.sampled_from([1, 1, 1, 0, 2])) * [draw(fresh)], *numbers[at + 1 :]]


def one_of(draw, items):
    return items[draw(st.integers(0, len(items) - 1))]


def change_attribute(draw, model):
    node = one_of(draw, model.graph.node)
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    name = one_of(draw, sorted({*known, *(each.name for each in node.attribute)}) or ["unknown"])
    old = next((each for each in node.attribute if each.name == name), onnx.AttributeProto())
    kinds = {old.INT: NUMBERS, old.FLOAT: REALS, old.STRING: WORDS}
    kind = old.type or (int(known[name].type) if name in known else old.INT)
    value = changed(draw, list(old.ints or [1, 1]), NUMBERS) if kind == old.INTS else draw(kinds.get(kind, st.none()))
    if old.name:
        node.attribute.remove(old)
    if value not in (None, []):
        node.attribute.append(helper.make_attribute(name, value))


def change_constant(draw, model):
    tensors = [*model.graph.initializer, *(x.t for node in model.graph.node for x in node.attribute if x.HasField("t"))]
    tensor = one_of(draw, tensors or [numpy_helper.from_array(np.zeros(1))])
    array = numpy_helper.to_array(tensor)
    numbers = changed(draw, array.ravel().tolist(), REALS if array.dtype.kind == "f" else NUMBERS)
    shape = array.shape if len(numbers) == array.size else -1
    tensor.CopyFrom(numpy_helper.from_array(np.array(numbers).astype(array.dtype).reshape(shape), tensor.name))


def change_declared_shape(draw, model):
    if model.graph.initializer and draw(st.booleans()):
        tensor = one_of(draw, model.graph.initializer)
        tensor.dims[:] = draw(st.permutations(tensor.dims) | st.just(changed(draw, list(tensor.dims), NUMBERS)))
    else:
        shape = one_of(draw, [*model.graph.input, *model.graph.output]).type.tensor_type.shape
        sizes = changed(draw, [each.dim_value or 2 for each in shape.dim], NUMBERS)
        shape.CopyFrom(onnx.TensorShapeProto(dim=[{"dim_value": size} for size in sizes]))


def make_a_weight_an_input(draw, model):
    """Shape inference then knows less, and the operator itself must refuse what is wrong."""
    shape = model.graph.input[0].type.tensor_type.shape
    for each in shape.dim:
        each.dim_param = each.dim_param or ("" if draw(st.booleans()) else f"n{each.dim_value}")
    if model.graph.initializer:
        tensor = one_of(draw, model.graph.initializer)
        model.graph.node.insert(0, helper.make_node("Identity", [f"{tensor.name}_"], [tensor.name]))
        tensor.name += "_"


def rewire(draw, model):
    node = one_of(draw, model.graph.node)
    names = ["", "x", *(x.name for x in model.graph.initializer), *(x for n in model.graph.node for x in n.output)]
    ends = draw(st.sampled_from([node.input, node.input, node.output]))
    ends[:] = changed(draw, list(ends), st.sampled_from(names))


def change_kind(draw, model):
    choice = draw(st.integers(0, 2))
    if choice == 0:
        one_of(draw, model.graph.node).op_type = draw(st.sampled_from(OPERATORS))
    elif choice == 1:
        model.opset_import[0].version = draw(st.integers(6, 26))
    else:
        one_of(draw, [*model.graph.input, *model.graph.output]).type.tensor_type.elem_type = draw(st.integers(0, 17))


def store_outside(draw, model):
    for tensor in model.graph.initializer[:1]:
        places = {"location": draw(st.sampled_from(["weights", "weights", ".", "", "../weights", "none"]))}
        places |= draw(st.dictionaries(st.sampled_from(["offset", "length"]), NUMBERS | st.just(len(tensor.raw_data))))
        tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in places.items())
        tensor.data_location = tensor.EXTERNAL
        tensor.ClearField("raw_data")


VALID_CHANGES = [change_attribute, change_attribute, change_constant, change_constant, make_a_weight_an_input]
CHANGES = [*VALID_CHANGES, change_declared_shape, rewire, change_kind, store_outside]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """Checks one file, and gives the stage that it reached and the message of its error."""
    worker, path = Worker(), tmp_path_factory.mktemp("onnx") / "model.onnx"
    path.with_name("weights").write_bytes(np.arange(32, dtype="f").tobytes())

    def check(content):
        path.write_bytes(content)
        stage, found = worker.ask(ours, path)
        if stage == "load":
            assert found[0] in (InvalidModelError, UnsupportedError), found
        elif stage == "call":
            assert (
                "This was in the" in found[1] or found[1].startswith("expected") or issubclass(found[0], MemoryError)
            ), found
        elif stage == "done":
            try:
                expected = worker.ask(theirs, path, found[0])
            except ChildProcessError:
                expected = None
            if expected is None:
                return "done, but ONNX Runtime refuses", ""
            for got, wanted in zip(found[1], expected, strict=True):
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                usable = abs(wanted.astype(float)) < 1e6  # Runtimes differ on overflow, and on how NaN spreads.
                if usable.all() and np.isfinite(got.astype(float)).all():
                    np.testing.assert_allclose(got, wanted, rtol=1e-2, atol=1e-3 * abs(wanted).max(initial=1))
        return stage, found[1] if stage in ("load", "call") else ""

    yield check
    worker.stop()


def test_the_seeds_are_sound(outcome):
    seeds = SEEDS if os.environ.get("FUSEGRAD_FUZZ_EXAMPLES") else SEEDS[::4]
    assert [outcome(model.SerializeToString()) for model in seeds] == [("done", "")] * len(seeds)


@given(st.data())
def test_changed_graphs(outcome, data):
    model = onnx.ModelProto()
    model.CopyFrom(one_of(data.draw, SEEDS))
    for change in sorted(data.draw(st.lists(st.sampled_from(CHANGES), min_size=1, max_size=3)), key=CHANGES.index):
        change(data.draw, model)
    event(outcome(model.SerializeToString())[0])


@given(st.data())
def test_changed_bytes(outcome, data):
    content = list(one_of(data.draw, SEEDS).SerializeToString())
    for _ in range(data.draw(st.integers(1, 3))):
        content = changed(data.draw, content, st.integers(0, 255))
    event(outcome(bytes(content))[0])


def nested(depth):
    model = seed("y = Identity(x)")
    graph = model.graph
    for level in range(depth):
        node, plain = graph.node[0], helper.make_node("Neg", ["x"], [f"v{level}"])
        branch = helper.make_graph([plain], "branch", [], [helper.make_tensor_value_info(f"v{level}", 1, None)])
        node.CopyFrom(helper.make_node("If", ["yes"], node.output, else_branch=branch, then_branch=branch))
        graph = node.attribute[1].g
    model.graph.initializer.append(numpy_helper.from_array(CONSTANTS["yes"], "yes"))
    return model


def chained(depth, calls):
    head = '<domain: "my", opset_import: ["": 20, "my": 1]>'
    bodies = (
        f"b = my.F{at + 1}(a)" if calls == 1 else f"c = my.F{at + 1}(a) b = my.F{at + 1}(c)" for at in range(depth)
    )
    functions = [f"{head} F{at} (a) => (b) {{ {body} }}" for at, body in enumerate([*bodies, "b = Neg(a)"])]
    return seed("y = my.F0(x)", " ".join(functions))


def huge(body):
    return seed(body, many=np.int64([2**31]), most=np.array(2**31), unit=np.float32([1]), square=np.int64([2**16] * 2))


DOUBLINGS = " ".join(f"a{at + 1} = Concat <axis = 0> (a{at}, a{at})" for at in range(40))
EXTREMES = {
    "deep subgraphs": (lambda: nested(24), "done", ""),
    "deeper subgraphs": (lambda: nested(25), "load", "over 24 deep"),
    "endless subgraphs": (lambda: nested(90), "load", "damaged"),
    "deep functions": (lambda: chained(20, 1), "done", ""),
    "deeper functions": (lambda: chained(3000, 1), "load", "over 24 deep"),
    "doubling functions": (lambda: chained(23, 2), "load", "expand to over"),
    "endless outputs": (lambda: seed("y, z = Split <num_outputs = 1099511627776> (x)"), "load", "num_outputs"),
    "too many arguments": (lambda: seed("y = my.Twice(x, x)"), "load", "Number of actual parameters"),
    "ConstantOfShape": (lambda: huge("y = ConstantOfShape(many)"), "call", ""),
    "Expand": (lambda: huge("a = Expand(half, square)  y = Neg(a)"), "call", ""),
    "Range": (lambda: huge("a = Range(two, most, two)  y = Cast <to = 1> (a)"), "call", ""),
    "Tile": (lambda: huge("y = Tile(unit, many)"), "call", ""),
    "doubling constants": (lambda: seed(f"a0 = Cast <to = 1> (pair) {DOUBLINGS}  y = Neg(a40)"), "call", ""),
    "an unused huge constant": (lambda: huge("a = ConstantOfShape(many)  y = Neg(x)"), "done", ""),
    "a huge rank": (
        lambda: huge("a = ConstantOfShape <value = int64[1] {1}> (many)  y = Expand(x, a)"),
        "call",
        "bytes to compute",
    ),
    "a huge new rank": (
        lambda: huge("a = ConstantOfShape <value = int64[1] {1}> (many)  y = Reshape(x, a)"),
        "call",
        "bytes to compute",
    ),
    "a huge empty rank": (lambda: huge("a = Expand(one, many)  y = ConstantOfShape(a)"), "call", "bytes to compute"),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extremes(outcome, name):
    build, stage, message = EXTREMES[name]
    reached, said = outcome(build().SerializeToString())
    assert reached.startswith(stage) and message in said
