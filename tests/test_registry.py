"""The registry: declaring entries, validating their arguments, and finding them."""

import copy
import inspect
import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import Field

from framework.registry import Arg, ArgumentError, FunctionRegEntry, ParamFieldInfo, Registry, UnknownNameError

Size = Annotated[int, Arg("A size.", ge=1)]
things = Registry("thing")


class Handle:
    def tolist(self):
        return 0.25


@things.register("Window")
class Window:
    """Look at a part.

    And more.
    """

    def __init__(
        self,
        size: Annotated[int | tuple[int, int], Arg("Height and width.", ge=1)],
        p: Annotated[float, Field(ge=0, le=1, description="A chance.")] = 0.5,
        mode: Annotated[Literal["mean", "sum"], Arg("How to reduce.")] = "mean",
        *,
        bias: Annotated[bool, Arg("Whether to add a bias.")] = True,
        limit: Size | None = None,
        rate: Annotated[float | Handle, Arg("A rate.", gt=0)] = 1.0,
        steps: Annotated[Sequence[int], Field(min_length=1, description="Steps.")] = (1,),
        marks: Annotated[Iterable[int], Arg("Marks.")] = (),
        params: Annotated[Iterable[Handle] | None, Arg("Objects.")] = None,
        act: Annotated[str | Callable[[float], float], Arg("A function or its name.")] = abs,
    ):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})


@things.register("Pane")
class Pane(Window):
    """Inherit the arguments."""


@things.register("scale")
def scale(value: Size, factor: Annotated[float, Arg("The factor.", gt=0)] = 2.0) -> float:
    """Multiply."""
    return value * factor


@pytest.fixture
def registry():
    return Registry("thing")


def test_decorator_reads_docstring_and_signature():
    entry = things.find("Window")
    assert isinstance(entry, FunctionRegEntry)
    assert (entry.body, entry.return_type, entry.summary) == (Window, Window, "Look at a part.")
    assert entry.description == "Look at a part.\n\nAnd more."
    size, p, mode, _, limit = entry.arguments[:5]
    assert (p.name, p.type, p.description) == ("p", float, "A chance.")
    assert p.type_info_str == "float >= 0 and <= 1, default 0.5"
    assert size.type_info_str == "int >= 1 or tuple[int >= 1, int >= 1], required"
    assert mode.type_info_str == "'mean' or 'sum', default 'mean'"
    assert limit.description == "A size."
    assert things.find("scale").return_type is float


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("size", np.int64(3), 3),
        ("size", [2, np.int32(3)], (2, 3)),
        ("size", np.array([2, 3]), (2, 3)),
        ("p", 1, 1.0),
        ("p", np.float32(0.5), 0.5),
        ("bias", 0, False),
        ("bias", np.True_, True),
        ("limit", None, None),
        ("steps", np.arange(2), [0, 1]),
        ("marks", range(2), [0, 1]),
        ("rate", float("inf"), float("inf")),
    ],
)
def test_forms_that_scripts_use_are_converted(name, given, kept):
    value = getattr(Window(**{"size": 1, name: given}), name)
    assert value == kept and type(value) is type(kept)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *(("size", value) for value in (0, "3", True, np.True_, 2.5, None, (1, 0), (1, 2, 3), (1, True))),
        *(("p", value) for value in (-0.1, 1.5, float("nan"), np.float32("nan"), "0.5", True, None)),
        *(("bias", value) for value in ("false", 2, None)),
        *(("rate", value) for value in (0, "1", float("nan"), object())),
        ("limit", 0),
        ("steps", "12"),
        ("act", 3),
    ],
)
def test_bad_values_are_refused_by_name(name, given):
    with pytest.raises(ArgumentError, match=f"Window: argument '{name}' must be"):
        Window(**{"size": 1, name: given})


def test_objects_pass_through_untouched():
    handle, params = Handle(), iter([Handle()])
    for window in (Window(1, rate=handle, params=params), things.create("Window", 1, rate=handle, params=params)):
        assert window.rate is handle and window.params is params
    assert len(list(params)) == 1


def test_only_create_parses_strings():
    window = things.create("Window", ["2", 3], p="1e-3", bias="false", act="12")
    assert (window.size, window.p, window.bias, window.act) == ((2, 3), 0.001, False, "12")
    for bad in ("nan", "2", "half", True):
        with pytest.raises(ArgumentError, match="argument 'p' must be float >= 0 and <= 1"):
            things.create("Window", 1, p=bad)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Window(1, mode="maen"), "must be 'mean' or 'sum', got 'maen'; did you mean 'mean'"),
        (lambda: Window(1, bais=False), "Window has no argument 'bais'.*did you mean 'bias'"),
        (lambda: Window(), "Window is missing argument 'size'"),
        (lambda: Window(1, 0.5, "sum", True), r"takes 3 positional arguments \(size, p, mode\), got 4"),
        (lambda: Window(1, size=2), "'size' both by position and by name"),
        (lambda: Window(1, steps=[]), "at least 1 item"),
        (lambda: Pane(0), "Pane: argument 'size'"),
        (lambda: scale(1, factor=0), "scale: argument 'factor' must be float > 0, got 0"),
    ],
)
def test_errors_say_what_to_do(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


def test_unknown_names_suggest_the_nearest():
    with pytest.raises(UnknownNameError, match="^No thing is named 'windw'; did you mean 'Window'"):
        things.create("windw")
    with pytest.raises(UnknownNameError, match="did you mean 'layer'"):
        Registry.get("layers")


def test_a_name_is_registered_once(registry):
    registry.register("One")
    with pytest.raises(ValueError, match="'One' is already registered"):
        registry.register("One")
    registry.remove("One")
    assert registry.register("One") is registry.find("One")
    with pytest.raises(TypeError, match="takes the name of the entry"):
        registry.register(Window)


def test_registered_classes_stay_ordinary():
    class Child(Window):
        def __init__(self, side):
            super().__init__((side, side))

    assert Child(2).size == (2, 2)
    with pytest.raises(ArgumentError):
        Child(0)
    assert pickle.loads(pickle.dumps(Pane(3))).size == copy.deepcopy(Pane(3)).size == 3
    assert pickle.loads(pickle.dumps(scale)) is scale
    assert list(inspect.signature(Pane).parameters)[:2] == ["size", "p"]
    assert list(inspect.signature(scale).parameters) == ["value", "factor"]


def test_dataclasses_bare_classes_and_starred_arguments(registry):
    @registry.register("Point")
    @dataclass
    class Point:
        x: Size = 1

    @registry.register("Bare")
    class Bare:
        pass

    @registry.register("gather")
    def gather(*sizes: Size, **rates: float):
        return sizes, rates

    assert registry.create("Point", "2") == Point(2)
    assert isinstance(Bare(), Bare) and registry.find("Bare").arguments == []
    assert registry.create("gather", "1", 2, name="0.5") == ((1, 2), {"name": 0.5})
    with pytest.raises(ArgumentError, match="'sizes' must be int >= 1"):
        gather(1, 0)


def test_string_annotations_are_evaluated(registry):
    @registry.register("late")
    def late(size: "Size", other: "OnlyForTypeCheckers" = None):  # noqa: F821
        return size, other

    assert late(1, "anything") == (1, "anything")
    with pytest.raises(ArgumentError):
        late(0)


def test_a_default_outside_its_range_is_reported(registry):
    @registry.register("wrong")
    def wrong(size: Size = 0):
        return size

    with pytest.raises(ArgumentError, match="wrong has a bad default: argument 'size'"):
        wrong()


def test_chained_entries_get_the_same_validation(registry):
    def body(count, rate=0.5):
        return count, rate

    entry = registry.register("Chained").describe("Pair them.").add_argument("count", "int", "How many.")
    entry.add_arguments([ParamFieldInfo("rate", Annotated[float, Arg(le=1)], description="How fast.")])
    entry.set_body(body).set_return_type(tuple)
    assert (entry.body, entry.return_type, entry.description) == (body, tuple, "Pair them.")
    assert [field.type_info_str for field in entry.arguments] == ["int, required", "float <= 1, default 0.5"]
    assert registry.create("Chained", "3") == (3, 0.5)
    with pytest.raises(ArgumentError, match="Chained: argument 'rate' must be float <= 1, got 2"):
        registry.create("Chained", 3, rate=2)


def test_lazy_arguments_are_read_once_when_needed(registry):
    calls = []
    entry = registry.register("Lazy").add_arguments(lambda: calls.append(1) or [ParamFieldInfo("x", int)])
    assert calls == []
    assert [field.name for field in entry.arguments + entry.arguments] == ["x", "x"] and calls == [1]
    with pytest.raises(ValueError, match="has no body"):
        registry.create("Lazy", 1)


def test_kinds_can_be_added(monkeypatch):
    monkeypatch.setattr(Registry, "_by_kind", dict(Registry._by_kind))
    assert Registry.add_kind("metric") is Registry.get("metric")
    assert "metric" in Registry.kinds()
    with pytest.raises(ValueError, match="exists already"):
        Registry.add_kind("metric")
