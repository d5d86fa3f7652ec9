"""Checks that walk the registry, so that every layer and loss gets them."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import framework as fw
import layers as nn
from tests.layers.samples import FIRST, HOLDERS, SAMPLES, flatten, weighted_sum

ENTRIES = [
    entry
    for registry in map(fw.Registry.get, ("layer", "loss", "initializer"))
    for entry in map(registry.find, registry.names())
    if entry.body.__module__.startswith("layers.")
]
MODULES = {entry.name for entry in ENTRIES if isinstance(entry.body, type)}
# With these options the gradient is, by design, not the derivative.
BENT_GRADIENTS = {"padding_idx", "max_norm", "scale_grad_by_freq"}


def test_every_exported_module_is_an_entry_with_a_sample():
    exported = {name for name, value in vars(nn).items() if isinstance(value, type) and issubclass(value, nn.Module)}
    assert exported - {"Module"} == MODULES
    assert MODULES - HOLDERS == set(FIRST)


def test_every_entry_and_argument_is_described():
    assert [entry.name for entry in ENTRIES if not entry.description] == []
    assert [(entry.name, field.name) for entry in ENTRIES for field in entry.arguments if not field.description] == []


@pytest.mark.parametrize("sample", [s for s in SAMPLES if not BENT_GRADIENTS & s.kwargs.keys()], ids=str)
def test_two_orders_of_gradients_match_finite_differences(sample):
    module = sample.build(fw, nn, "float64")
    args, kwargs, leaves = sample.arguments(fw, "float64")
    leaves += module.parameters()
    rng, step = np.random.default_rng(3), 1e-6
    directions = [fw.tensor(rng.uniform(-1, 1, tuple(leaf.shape))) for leaf in leaves]

    def value_and_gradients():
        fw.manual_seed(0)
        # Squaring gives even a linear layer a second derivative.
        value = weighted_sum(fw, [out * out + out for out in flatten(module(*args, **kwargs))])
        return value, fw.autograd.grad(value, leaves, create_graph=True)

    def along_directions(gradients):
        return sum((gradient * direction).sum() for gradient, direction in zip(gradients, directions, strict=True))

    def after_moving(distance):
        with fw.no_grad():
            for leaf, direction in zip(leaves, directions, strict=True):
                leaf += distance * direction
        value, gradients = value_and_gradients()
        return np.concatenate([each.detach().numpy().ravel() for each in (value, *gradients)])

    slope = along_directions(value_and_gradients()[1])
    bends = fw.autograd.grad(slope, leaves)
    exact = np.concatenate([each.detach().numpy().ravel() for each in (slope, *bends)])
    measured = (after_moving(step) - after_moving(-2 * step)) / (2 * step)
    np.testing.assert_allclose(exact, measured, rtol=1e-5, atol=1e-6 * max(1, np.abs(exact).max()))


@pytest.mark.parametrize("sample", FIRST.values(), ids=str)
def test_compiled_equals_eager(sample):
    def run(wrap):
        def seeded(step):
            fw.manual_seed(0)
            return wrap(step)

        return sample.run(fw, nn, wrap=seeded)

    for compiled, eager in zip(run(fw.compile), run(lambda step: step), strict=True):
        np.testing.assert_allclose(compiled, eager, rtol=1e-4, atol=1e-5, strict=True)


def test_no_layer_reads_a_value_on_the_host(monkeypatch):
    """A read would split a compiled step."""

    def refuse(tensor):
        raise AssertionError(f"{sample} read a tensor")

    monkeypatch.setattr(fw.math, "download", refuse)
    monkeypatch.setattr(fw.math, "expose", refuse)
    monkeypatch.setattr("framework.tensors.exchange._SCALARS", {})  # or item() would go round download
    for sample in SAMPLES:
        module, (args, kwargs, leaves) = sample.build(fw, nn, "float64"), sample.arguments(fw, "float64")
        weighted_sum(fw, flatten(module(*args, **kwargs))).backward()
        nn.utils.clip_grad_norm_([*leaves, *module.parameters()], 1.0, error_if_nonfinite=True)
    with pytest.raises(AssertionError, match="read a tensor"):
        fw.ones(1).item()


@pytest.mark.parametrize("sample", FIRST.values(), ids=str)
def test_copies_and_pickles_compute_the_same(sample):
    module = sample.build(fw, nn).eval()
    args, kwargs, _ = sample.arguments(fw)
    expected = flatten(module(*args, **kwargs))
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert repr(twin) == repr(module)
        assert all(map(fw.equal, flatten(twin(*args, **kwargs)), expected))
        assert not {id(p) for p in twin.parameters()} & {id(p) for p in module.parameters()}


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (nn.HuberLoss, "delta", 0.1),
        (nn.MSELoss, "reduction", "sum"),
        (nn.ELU, "alpha", 3.0),
        (lambda: nn.MaxPool1d(2), "stride", 1),
    ],
)
def test_a_compiled_step_sees_a_changed_argument(make, name, value):
    module = make()
    inputs = [-fw.arange(4.0)[None], fw.ones(1, 4)][: 1 + hasattr(module, "reduction")]
    step = fw.compile(lambda *inputs: module(*inputs))
    before = [step(*inputs).tolist() for _ in range(10)][-1]
    assert step.skipped_python
    setattr(module, name, value)
    assert step(*inputs).tolist() == module(*inputs).tolist() != before


@pytest.mark.parametrize("sample", [sample for name, sample in FIRST.items() if name != "Identity"], ids=str)
def test_an_array_is_refused_by_name(sample):
    (first, *rest), kwargs, _ = sample.arguments(fw)
    with pytest.raises(TypeError, match="ndarray"):
        sample.construct(fw, nn)(first.detach().numpy(), *rest, **kwargs)


@pytest.mark.parametrize("base", [nn.ReLU, nn.Dropout, nn.MSELoss, nn.Flatten])
def test_a_layer_of_fields_constructs_the_next_base_too(base):
    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(fw.ones(1))

    class Both(base, Gain):
        pass

    assert list(Both().state_dict()) == ["gain"]


def test_generated_functions_look_like_written_ones():
    for function in (nn.functional.conv2d, nn.functional.max_pool1d, nn.ReLU.forward):
        assert inspect.isfunction(function) and pickle.loads(pickle.dumps(function)) is function
    assert list(inspect.signature(nn.functional.conv2d).parameters)[:2] == ["input", "weight"]
    assert "F.leaky_relu(input, negative_slope=self.negative_slope" in inspect.getsource(nn.LeakyReLU.forward)
    assert "element while training.', ge=0, le=1)] = 0.5" in str(inspect.signature(nn.Dropout))
    with pytest.raises(TypeError, match=r"^max_pool\(\) missing .* 'kernel_size'"):
        nn.functional.max_pool2d(fw.ones(1, 2, 2))


def test_a_subclass_of_batch_norm_with_its_own_ranks_and_a_tensor_for_a_default():
    sizes = fw.ones(3)

    class AnyRank(nn.BatchNorm1d):
        def __init__(self, width=sizes):
            super().__init__(1, eps=0)
            self.width = len(width)

        def _check_input_dim(self, input):
            pass

    assert repr(AnyRank()) == "AnyRank(width=3)"
    assert AnyRank()(fw.tensor([1.0, 3.0]).reshape(1, 1, 2, 1)).flatten().tolist() == [-1, 1]
