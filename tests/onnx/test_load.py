"""Loading: what the Module can do, old opsets, users' operators, and files that must be refused."""

import copy
import pickle

import numpy as np
import onnx
import pytest

import framework as fw
from framework.onnx import InvalidModelError, UnsupportedError
from tests.onnx.encoder import encoder, sentences
from tests.onnx.runtime import assert_runs_alike, assert_same, operators_in, parsed, real, run


def tensors(batch):
    return tuple(map(fw.tensor, batch.values()))


def test_the_minilm_example_on_a_small_encoder(tmp_path):
    from examples.finetune_minilm import finetune

    source, target = tmp_path / "source.onnx", tmp_path / "target.onnx"
    onnx.save(encoder(), source)
    losses = finetune(source, sentences(8, 7), 20, 0.02, target)  # It compares both files with ONNX Runtime.
    assert losses[-1] < losses[0] / 2
    assert operators_in(target) >= {"LayerNormalization", "Gelu"}


def test_compiles_into_one_program_at_each_shape():
    source = encoder()
    model = fw.compile(fw.onnx.load(source))
    for shape in [(2, 5), (3, 9), (2, 5)]:
        assert_runs_alike(model, source, *sentences(*shape).values())
        assert "ran as 1 program" in model.explain()


def test_a_compiled_model_skips_python_and_still_sees_new_inputs_and_weights():
    plain = fw.onnx.load(encoder())
    model = fw.compile(plain)
    with fw.no_grad():
        for _ in range(30):
            inputs = tensors(sentences(2, 5))
            plain.shift += 1
            assert fw.allclose(model(*inputs), plain(*inputs), atol=1e-5)
    assert "Python is skipped" in model.explain()


def test_gradients_are_right():
    model = fw.onnx.load(encoder()).double()
    assert len(list(model.parameters())) == 6
    assert fw.autograd.gradcheck(model, tensors(sentences(2, 3)))


def test_saves_copies_and_pickles(tmp_path):
    source, batch = encoder(), sentences(2, 5)
    model, other = fw.onnx.load(source), fw.onnx.load(encoder())
    fw.save(model.state_dict(), tmp_path / "weights")
    other.load_state_dict(fw.load(tmp_path / "weights"))
    twins = other, copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model.weight.data.zero_()
    for twin in twins:
        assert_runs_alike(twin, source, *batch.values())


def test_moves_to_another_device():
    if not fw.onnx.backend.supports_device("OPENCL"):
        pytest.skip("needs an OpenCL device")
    source, batch = encoder(), sentences(2, 5)
    model = fw.onnx.load(source).to("opencl")
    assert_same(model(*(x.to("opencl") for x in tensors(batch))), run(source, *batch.values()), 1e-4)
    with pytest.raises(RuntimeError, match="'input_ids'.* on opencl"):
        model(*tensors(batch))


def test_inputs_are_checked_against_their_descriptions():
    source = encoder()
    source.graph.input[1].doc_string = "**1** for a real token."
    model, (ids, mask) = fw.onnx.load(source), tensors(sentences(2, 5))
    assert fw.equal(model(ids, mask), model(attention_mask=mask, input_ids=ids))
    quoted = r"'attention_mask' of type int64\[batch, length\] \(\*\*1\*\* for a real token.\)"
    for wrong in (mask.float(), mask[0], mask[:1], mask.numpy()):
        with pytest.raises((TypeError, ValueError), match=quoted):
            model(ids, wrong)
    for args, kwargs in [
        ((ids,), {}),
        ((ids, mask, mask), {}),
        ((ids,), {"mask": mask}),
        ((ids, mask), {"input_ids": ids}),
    ]:
        with pytest.raises(TypeError, match=quoted):
            model(*args, **kwargs)
    with pytest.raises(IndexError, match="index 20 is out of bounds"):
        model(fw.full_like(ids, 20), mask)


def test_only_weights_become_parameters():
    text = """g (float[1, 2, 3, 3] x) => (float[1, 2, 6, 6] y) {
        a = BatchNormalization(x, scale, bias, mean, variance)
        b = Max(a, floor)
        c = Mul(b, factor)
        y = Resize(c, , scales)
    }"""
    arrays = {name: real(2) ** 2 for name in ("scale", "bias", "mean", "variance")}
    arrays |= {"floor": np.float32([-np.inf, 0, 0]), "factor": np.array(2, "f"), "scales": np.float32([1, 1, 2, 2])}
    source = parsed(text, **arrays)
    model = fw.onnx.load(source)
    assert list(dict(model.named_parameters())) == ["scale", "bias"]
    assert_runs_alike(model, source, real(1, 2, 3, 3))


def test_any_name_can_be_a_weights():
    names = ["a.0.weight", "a", "training", "forward.x", "..", "onnx::MatMul_7"]
    source = parsed("g (float[2] x) => (float[2] y) { y = Sum(x) }", **{name: real(2) for name in names})
    source.graph.node[0].input.extend(names)
    model = fw.onnx.load(source)
    assert len(model.state_dict()) == len(names) and "a.0.weight" in model.state_dict()
    assert_runs_alike(model, source, real(2))


def test_writing_to_a_result_leaves_the_model_alone():
    model = fw.onnx.load(parsed("g () => (float[2] y) { y = Constant <value = float[2] {1, 2}> () }"))
    model().zero_()
    assert model().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, 'y = Upsample <scales = [1.0, 1.0, 2.0, 1.5], mode = "linear"> (x)'),
        (7, "y = Slice <starts = [1, -3], ends = [9, -1], axes = [1, 3]> (x)"),
        (7, "y = Pad <pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 3.0> (x)"),
        (7, "y = Clip <min = -0.5> (x)"),
        (7, "y, z = Dropout <ratio = 0.3> (x)"),
        (9, "y, z = TopK <k = 2, axis = 2> (x)"),
        (9, "y, z = Split <axis = 1, split = [2, 1]> (x)"),
        (10, "s = Constant <value = float[4] {1, 1, 0.6, 1.7}> ()  y = Resize(x, s)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = 2> (x)"),
        (11, "a = ReduceSum <axes = [1]> (x)  b = Squeeze <axes = [1]> (a)  y = Unsqueeze <axes = [-1, 0]> (b)"),
        (14, "y = HardSwish(x)"),
        (13, "y = MeanVarianceNormalization(x)"),
        (12, "y = Celu(x)"),
    ],
)
def test_older_forms_of_operators(opset, nodes):
    source = parsed(f"g (float[2, 3, 5, 4] x) => (float[] y) {{ {nodes} }}", opset)
    assert_runs_alike(fw.onnx.load(source), source, real(2, 3, 5, 4))


@pytest.mark.parametrize(
    ("op", "gates", "options"), [("LSTM", 4, ""), ("GRU", 3, ", linear_before_reset = 1"), ("GRU", 3, "")]
)
def test_recurrence_over_sequences_of_different_lengths(op, gates, options, tmp_path):
    text = f"""g (float[5, n, 2] x, int32[n] lengths) => (float[5, 2, n, 3] y, float[2, n, 3] h) {{
        y, h = {op} <hidden_size = 3, direction = "bidirectional"{options}> (x, w, r, b, lengths)
    }}"""
    source = parsed(text, w=real(2, gates * 3, 2), r=real(2, gates * 3, 3), b=real(2, gates * 6))
    model, arrays = fw.onnx.load(source), (real(5, 3, 2), np.int32([5, 1, 3]))
    assert_runs_alike(model, source, *arrays)
    fw.onnx.export(model, tuple(map(fw.tensor, arrays)), tmp_path / "again.onnx")
    assert_runs_alike(model, tmp_path / "again.onnx", real(5, 2, 2), np.int32([2, 4]))


def test_branches_loops_and_functions():
    text = """g (float[n] x, bool flag) => (float[n] y, float[3, n] all) {
        three = Constant <value = int64 {3}> ()
        a = If(flag) <
            then_branch = t () => (float[n] r) { k = Constant <value = float {2}> ()  r = Mul(x, k) },
            else_branch = e () => (float[n] s) { k = Constant <value = float {5}> ()  r = my.Twice(k) s = Add(r, x) }
        >
        y, all = Loop(three, , a) <body = b (int64 i, bool go, float[n] v) => (bool on, float[n] next, float[n] seen) {
            on = Identity(go)  next = Mul(v, w)  seen = Identity(v)
        }>
    }"""
    functions = '<domain: "my", opset_import: ["": 20]> Twice (a) => (b) { b = Add(a, a) }'
    source = parsed(text, functions=functions, w=real(1))
    model = fw.onnx.load(source)
    for flag in (True, False):
        assert_runs_alike(model, source, real(4), np.array(flag))


def test_a_graph_with_too_many_branches_to_check_is_refused():
    branches = "<then_branch = t () => (float r) {r = Neg(x)}, else_branch = e () => (float s) {s = Abs(x)}>"
    nodes = " ".join(f"y{at} = If(flag) {branches}" for at in range(10_000))
    with pytest.raises(UnsupportedError, match="20000 subgraphs and 30002 values"):
        fw.onnx.load(parsed(f"g (float x, bool flag) => (float y0) {{ {nodes} }}"))


def test_all_that_is_unsupported_comes_in_one_error():
    text = """g (float[2, 2] x, uint32[1] u) => (float[] y) {
        a = Det(x)  e = Invented(x)  b = my.Magic(x)  c = Bernoulli(x)  i = Cast <to = 7> (x)
        d = ScatterElements <reduction = "mul"> (x, i, x)  y = Sum(a, b, c, d)
    }"""
    with pytest.raises(UnsupportedError) as refusal:
        fw.onnx.load(parsed(text))
    for part in ("Det", "Invented", "my.Magic", "RandomUniformLike", "ScatterElements with reduction='mul'", "UINT32"):
        assert part in str(refusal.value)


def test_users_add_operators():
    registry = fw.Registry.get("onnx")

    @registry.register("my.Repeat")
    def repeat(x: fw.Tensor, times: fw.onnx.Host, *, gain: float = 1.0) -> fw.Tensor:
        """Repeat and scale."""
        return x.repeat(times) * gain

    try:
        model = fw.onnx.load(
            parsed("g (float[2] x) => (float[4] y) { n = Shape(x)  y = my.Repeat <gain = 3.0> (x, n) }")
        )
    finally:
        registry.remove("my.Repeat")
    assert model(fw.tensor([1.0, 2.0])).tolist() == [3, 6, 3, 6]
    assert all(registry.find(name).description for name in registry.names())


def saved_with_weights_beside(folder):
    source, path = encoder(), folder / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(copy.deepcopy(source), path, save_as_external_data=True, location="weights", size_threshold=0)
    return source, path


def test_weights_in_a_second_file(tmp_path):
    source, path = saved_with_weights_beside(tmp_path)
    assert_runs_alike(fw.onnx.load(path), source, *sentences(2, 5).values())
    with pytest.raises(InvalidModelError, match="by its path"):
        fw.onnx.load(onnx.load(path, load_external_data=False))
    weights = path.with_name("weights")
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(InvalidModelError, match="cut off"):
        fw.onnx.load(path)


@pytest.mark.parametrize("location", ["../weights", "{folder}/weights", "link", "missing"])
def test_weights_must_be_in_the_models_own_folder(location, tmp_path):
    _, path = saved_with_weights_beside(tmp_path)
    path.with_name("weights").rename(tmp_path / "weights")
    path.with_name("link").symlink_to(tmp_path / "weights")
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(folder=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InvalidModelError, match="model.onnx"):
        fw.onnx.load(path)


def test_a_file_cut_off_anywhere_is_refused(tmp_path):
    whole, path = encoder().SerializeToString(), tmp_path / "cut.onnx"
    for length in [*range(0, len(whole) - 20, 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(InvalidModelError, match="cut.onnx.*cut off"):
            fw.onnx.load(path)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Relu(nothing)", "nothing makes"),
        ("a = Relu(x)", "Nothing makes the output"),
        ("y = Relu(x)  y = Neg(x)", "made twice"),
        ("y = MatMul(x, w)", "Incompatible dimensions"),
        ("i = Cast <to = 7> (x)  y = Add(x, i)", "inconsistent type"),
        ("y = Transpose(x)", "differ"),
        ("y = Relu(x, x)", "input"),
        ("y = Add(x)", "[Ii]nput"),
        ('y = LeakyRelu <alpha = "a lot"> (x)', "alpha"),
        ("y = my.Again(x)", "cycle"),
        ("y = Trilu <upper = 2> (x)", "must be 0 or 1"),
        ('y = MaxPool <kernel_shape = [2], pads = [1, 0], auto_pad = "VALID"> (x)', "both pads and auto_pad"),
        ("n = Constant <value = int64[2] {1, 0}> ()  m = Div(n, n)  y = Tile(x, m)", "Div node"),
    ],
)
def test_an_inconsistent_graph_is_refused(nodes, message):
    functions = '<domain: "my", opset_import: ["my": 1]> Again (a) => (b) { b = my.Again(a) }' * ("Again" in nodes)
    with pytest.raises(InvalidModelError, match=message):
        fw.onnx.load(parsed(f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}", functions=functions, w=real(4, 3)))


@pytest.mark.parametrize("size", [3, 2**40, -1])
def test_a_weight_must_fit_its_shape(size):
    source = parsed("g () => (float[n] y) { y = Relu(w) }", w=real(2))
    source.graph.initializer[0].dims[0] = size
    with pytest.raises(InvalidModelError, match="'w'|Relu"):
        fw.onnx.load(source)


def test_an_opset_before_7_is_refused():
    with pytest.raises(UnsupportedError, match="opset 6"):
        fw.onnx.load(parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }", 6))
