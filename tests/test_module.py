"""Module: members, the tree, hooks, state dicts, conversions and copies."""

import copy
import pickle

import pytest

import framework as fw
import layers as nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.gain = nn.Parameter(fw.ones(2))
        self.register_buffer("count", fw.tensor(3))
        self.register_buffer("scratch", fw.zeros(2), persistent=False)

    def forward(self, x, shift=0):
        return self.second(self.first(x)) * self.gain + shift


def names(pairs):
    return [name for name, _ in pairs]


def test_a_parameter_is_a_leaf_on_the_same_memory():
    source = fw.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(source)
    source.detach().zero_()
    assert parameter.is_leaf and parameter.requires_grad and parameter.tolist() == [0, 0]
    assert type(parameter + 1) is fw.Tensor
    assert repr(parameter).startswith("Parameter containing:")
    with pytest.raises(TypeError, match="expects a Tensor"):
        nn.Parameter([1.0])


def test_members_are_listed_once_and_in_order():
    model = Tied()
    assert names(model.named_parameters()) == ["gain", "first.weight", "first.bias"]
    assert names(model.named_parameters("m", remove_duplicate=False))[-1] == "m.second.weight"
    assert names(model.named_parameters(recurse=False)) == ["gain"]
    assert names(model.named_buffers()) == ["count", "scratch"]
    assert names(model.named_modules()) == ["", "first", "second"]
    assert list(model.state_dict()) == ["gain", "count", "first.weight", "first.bias", "second.weight"]
    assert model.get_parameter("second.weight") is model.get_submodule("first").weight
    visited = []
    assert model.apply(visited.append) is model
    assert visited == [model.first, model.second, model]


def test_members_can_be_replaced_and_deleted():
    model = Tied()
    model.first.bias = None
    model.scratch = fw.ones(5)
    model.count = nn.Parameter(fw.zeros(1))
    model._modules["second"] = nn.Identity()
    del model.gain
    assert isinstance(model.second, nn.Identity) and not hasattr(model, "gain")
    assert list(model.state_dict()) == ["count", "first.weight"]
    assert [buffer.shape for buffer in model.buffers()] == [(5,)]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda model: setattr(model, "gain", fw.ones(2)), TypeError, "gain must be a Parameter"),
        (lambda model: setattr(model, "first", len), TypeError, "first must be a Module"),
        (lambda model: model.register_buffer("gain", fw.ones(2)), KeyError, "already has"),
        (lambda model: model.add_module("a.b", nn.ReLU()), KeyError, "dot"),
        (lambda model: model.train("eval"), ValueError, "True or False"),
        (lambda model: model.to(fw.int64), TypeError, "floating-point"),
        (lambda model: model.get_submodule("gain"), AttributeError, "not a Module"),
        (lambda model: nn.Module()(1), NotImplementedError, "no forward"),
    ],
)
def test_misuse_is_refused(change, error, words):
    with pytest.raises(error, match=words):
        change(Tied())


def test_modes_freezing_and_zeroing_reach_the_whole_tree():
    model = Tied().eval()
    assert not any(module.training for module in model.modules())
    model(fw.ones(2)).sum().backward()
    model.zero_grad(set_to_none=False)
    assert model.first.bias.grad.tolist() == [0, 0]
    model.zero_grad()
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not model.requires_grad_(False)(fw.ones(2)).requires_grad


def test_casting_keeps_identity_gradients_and_integers():
    model = Tied()
    weight = model.first.weight
    model(fw.ones(2)).sum().backward()
    assert model.double() is model and model.second.weight is weight and weight.is_leaf
    assert weight.dtype == weight.grad.dtype == model.scratch.dtype == fw.float64
    assert model.count.dtype == fw.int64
    model(fw.ones(2).double()).sum().backward()
    assert model.to("cpu", fw.float16).gain.dtype == fw.float16
    assert model.to(fw.ones(1)).gain.grad.dtype == fw.float32


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_keep_ties_and_share_nothing(duplicate):
    model = Tied()
    twin = duplicate(model)
    assert twin.first.weight is twin.second.weight and type(twin.gain) is nn.Parameter
    assert fw.equal(twin(fw.ones(2)), model(fw.ones(2)))
    twin.gain.data.zero_()
    assert model.gain.tolist() == [1, 1]


def test_a_shallow_copy_has_its_own_list_of_members():
    model = Tied()
    twin = copy.copy(model)
    twin.extra = nn.Linear(1, 1)
    assert twin.first is model.first and names(model.named_children()) == ["first", "second"]


def test_a_refused_load_names_every_fault_and_changes_nothing():
    model = Tied()
    state = {**Tied().state_dict(), "gain": fw.zeros(3), "count": 4, "spare": fw.zeros(1)}
    del state["first.bias"]
    before = model.first.weight.tolist()
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*first.bias.*Unexpected.*spare.*gain: got \(3,\).*count must"):
        model.load_state_dict(state)
    assert model.first.weight.tolist() == before


def test_a_lenient_load_reports_keys_and_assign_adopts_tensors():
    model, gain = Tied(), fw.zeros(2).double()
    keys = model.load_state_dict({"gain": gain, "spare": gain}, strict=False)
    assert keys.unexpected_keys == ["spare"] and "count" in keys.missing_keys
    assert model.gain.dtype == fw.float32 and model.gain.tolist() == [0, 0]
    model.load_state_dict({"gain": gain}, strict=False, assign=True)
    gain += 1
    assert model.gain.tolist() == [1, 1] and model.gain.requires_grad


def test_forward_hooks_change_arguments_and_outputs_until_removed():
    model = nn.Identity()
    doubling = model.register_forward_pre_hook(lambda module, args: args[0] * 2)
    model.register_forward_hook(lambda module, args, output: output + 1)
    with model.register_forward_hook(lambda module, args, output: output * 10, prepend=True):
        assert model(1) == 21
    doubling.remove()
    doubling.remove()
    assert model(1) == copy.deepcopy(model)(1) == 2


def test_hooks_can_see_named_arguments_and_failures():
    model, seen = Tied(), []
    model.register_forward_pre_hook(lambda module, args, kwargs: (args, {"shift": 2}), with_kwargs=True)
    model.register_forward_hook(lambda *call: seen.append(call[2:]), with_kwargs=True, always_call=True)
    with pytest.raises(RuntimeError):
        model(fw.ones(3))
    assert seen == [({"shift": 2}, None)]


def test_repr_shows_the_tree():
    model = nn.ModuleDict({"body": nn.Sequential(nn.LeakyReLU(0.2), nn.LayerNorm(3, bias=False))})
    assert repr(model).splitlines() == [
        "ModuleDict(",
        "  (body): Sequential(",
        "    (0): LeakyReLU(negative_slope=0.2)",
        "    (1): LayerNorm(normalized_shape=(3,), bias=False)",
        "  )",
        ")",
    ]


def test_weights_from_before_the_batch_count_still_load():
    state = {f"0.{name}": fw.full((2,), 3.0) for name in ("weight", "bias", "running_mean", "running_var")}
    model = nn.Sequential(nn.BatchNorm1d(2))
    assert model.load_state_dict(state) == ([], []) and model[0].running_var.tolist() == [3, 3]


def test_a_memory_format_reaches_only_the_filters():
    model = nn.Conv2d(2, 3, 2).to("cpu", memory_format=fw.channels_last)
    assert model.weight.is_contiguous(memory_format=fw.channels_last) and model.bias.is_contiguous()


@pytest.mark.parametrize("wrap", [lambda step: step, fw.compile], ids=["eager", "compiled"])
def test_a_backward_hook_replaces_the_gradients_of_the_inputs(wrap):
    model, x = nn.LeakyReLU(0.5), fw.tensor([-1.0, 1.0], requires_grad=True)
    model.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] + 10 * outputs[0],))
    wrap(lambda: model(x).sum().backward())()
    assert x.grad.tolist() == [10.5, 11]


def test_extra_state_goes_through_a_checkpoint(tmp_path):
    class Counting(nn.Linear):
        seen = 0

        def get_extra_state(self):
            return {"seen": self.seen}

        def set_extra_state(self, state):
            self.seen = state["seen"]

    first, second = (nn.Sequential(Counting(1, 1)) for _ in range(2))
    first[0].seen = 3
    fw.save(first.state_dict(), tmp_path / "run")
    saved = fw.load(tmp_path / "run")
    assert list(saved) == ["0.weight", "0.bias", "0._extra_state"]
    second.load_state_dict(saved)
    assert second[0].seen == 3
    del saved["0._extra_state"]
    assert second.load_state_dict(saved, strict=False).missing_keys == ["0._extra_state"]


@pytest.mark.parametrize("name", ["_save_to_state_dict", "_load_from_state_dict"])
def test_an_override_that_would_be_ignored_is_refused(name):
    model = nn.Sequential(type("Renaming", (nn.Linear,), {name: lambda *arguments: None})(1, 1))
    with pytest.raises(NotImplementedError, match=f"Renaming.{name} would never be called"):
        model.load_state_dict(model.state_dict())


def test_a_conversion_reaches_a_childs_override_and_keeps_shared_buffers_shared():
    class Holder(nn.Module):
        def __init__(self, table):
            super().__init__()
            self.plain = fw.ones(1)
            self.register_buffer("table", table)

        def _apply(self, fn):
            self.plain = fn(self.plain)
            return super()._apply(fn)

    table = fw.ones(2)
    first, second = nn.Sequential(Holder(table), Holder(table)).double()
    assert first.plain.dtype == first.table.dtype == fw.float64 and first.table is second.table
