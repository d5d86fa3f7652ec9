"""Containers behave as lists and dictionaries, and keep their members registered."""

import pytest

import framework as fw
import layers as nn


@pytest.mark.parametrize("make", [nn.ModuleList, lambda modules: nn.Sequential(*modules)])
def test_lists_of_modules_follow_python_lists(make):
    a, b, c, d = (nn.Linear(1, 1, bias=False) for _ in range(4))
    modules, plain = make([a, b]), [a, b]
    for each in (modules, plain):
        each.append(c)
        each.insert(-1, d)
        each += [a, a]
        each[1] = c
        del each[0]
        assert each.pop(-1) is a
    assert list(modules) == plain and list(modules[1:]) == plain[1:] and modules[-1] is a
    assert list(modules + modules) == plain + plain
    assert list(modules.state_dict()) == [f"{i}.weight" for i in range(4)]
    with pytest.raises(IndexError, match="index 4 is out of range"):
        modules[4]
    with pytest.raises(TypeError, match="must be a Module"):
        modules.append(abs)


def test_a_sequential_keeps_names_in_slices_and_runs_repeats():
    scale = nn.LeakyReLU(0.5)
    model = nn.Sequential({"a": scale, "b": scale, "c": nn.ReLU()})
    assert list(model[:2]._modules) == ["a", "b"]
    assert model[:2](fw.tensor([-4.0])).item() == -1
    assert len(nn.Sequential(scale, scale)[1:].append(scale)) == 2


def test_a_module_dict_follows_python_dicts():
    first, second = nn.Linear(1, 1, bias=False), nn.ReLU()
    modules = nn.ModuleDict([("z", first)])
    modules["a"] = second
    assert list(modules.items()) == [("z", first), ("a", second)] and modules.a is second and "a" in modules
    assert modules.pop("a") is second and list(modules.state_dict()) == ["z.weight"]
    with pytest.raises(KeyError, match="already has"):
        modules["keys"] = second


def test_parameter_containers_turn_tensors_into_parameters():
    listed, named = nn.ParameterList([fw.ones(2)]), nn.ParameterDict({"b": fw.ones(1), "a": fw.ones(3)})
    listed.append(named["a"])
    assert [type(item) for item in listed] == [nn.Parameter] * 2 and listed[1] is named.a
    assert list(listed.state_dict()) == ["0", "1"] and list(named.state_dict()) == ["a", "b"]
    assert "(1): Parameter of shape (3,)" in repr(listed)
