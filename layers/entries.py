"""What the built-in layers share: their base class, their registration and the arguments that many of them take."""

import dataclasses
import functools
import inspect
import linecache
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, dataclass_transform

import framework as fw
from framework.devices import Device
from framework.dtypes import DType
from framework.module import Module, Parameter
from framework.registry import Arg, Registry
from layers import functional

Class = TypeVar("Class", bound=type)
MOST_LAYERS = 10_000  # in one stack, so that a number in a config file cannot fill the memory with small ones
Sizes = int | tuple[int, ...]

OnDevice = Annotated[Device | str | int | None, Arg("Device of the weights; by default, the default device.")]
OfType = Annotated[DType | None, Arg("Element type of the weights; by default, the default type.")]
Bias = Annotated[bool, Arg("Whether to learn an additive bias.")]
InPlace = Annotated[bool, Arg("Whether to write the result over the input.")]
Chance = Annotated[float, Arg("Chance that dropout zeroes an element while training.", ge=0, le=1)]
Eps = Annotated[float, Arg("Small number that keeps a divisor away from zero.", ge=0)]
BatchFirst = Annotated[bool, Arg("Whether sequences have shape (batch, time, features), not (time, batch, features).")]
KernelSize = Annotated[Sizes, Arg("Size of the window: one number, or one for each spatial axis.", ge=1)]
Padding = Annotated[Sizes, Arg("Width of the margin on both sides of each spatial axis.", ge=0)]
Dilation = Annotated[Sizes, Arg("Distance between the elements of a window.", ge=1)]


def layer(cls: Class) -> Class:
    """Register a class as a layer under its own name."""
    return Registry.get("layer").register(cls.__name__)(cls)


@dataclass_transform(eq_default=False)
def fields(cls: Class) -> Class:
    """Give a layer without weights a constructor that takes and keeps the fields declared at its top."""
    keep = dataclasses.dataclass(eq=False, repr=False)(cls).__init__  # type: ignore[misc]

    @functools.wraps(keep)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        super(Layer, self).__init__()  # a subclass may have another module among its bases
        keep(self, *args, **kwargs)

    cls.__init__ = construct  # type: ignore[misc]
    return cls


@dataclass_transform(eq_default=False)
def layer_of(function: Callable[..., Any], kind: str = "layer") -> Callable[[Class], Class]:
    """Register a layer that keeps its fields and hands them, by name, to a functional form along with its inputs."""

    def register(cls: Any) -> Any:
        if inspect.get_annotations(cls):
            fields(cls)
        kept, taken = {"training", *getattr(cls, "__dataclass_fields__", ())}, inspect.signature(function).parameters
        inputs = ", ".join(name for name, each in taken.items() if name not in kept and each.default is each.empty)
        settings = "".join(f", {name}=self.{name}" for name in taken if name in kept)
        # Written out, because fw.compile learns which attributes a step depends on from the names in its code.
        source = f"def forward(self, {inputs}): return F.{function.__name__}({inputs}{settings})\n"
        filename = f"{__file__} ({cls.__name__})"
        linecache.cache[filename] = len(source), None, [source], filename  # for tracebacks and inspect.getsource
        scope: dict[str, Any] = {"__name__": cls.__module__, "F": functional}
        exec(compile(source, filename, "exec"), scope)
        cls.forward = scope["forward"]
        cls.forward.__qualname__ = f"{cls.__name__}.forward"
        return Registry.get(kind).register(cls.__name__)(cls)

    return register


def new_parameter(shape: tuple[int, ...], device: Any, dtype: DType | None, wanted: bool = True) -> Any:
    """Make a parameter for `reset_parameters` to fill, or None if it is not wanted."""
    return Parameter(fw.empty(shape, device=device, dtype=dtype)) if wanted else None


class Layer(Module):
    """A module whose repr lists those of its constructor's arguments that differ from their defaults."""

    def extra_repr(self) -> str:
        shown, plain = [], int | float | str | tuple | None
        for name, argument in inspect.signature(type(self).__init__).parameters.items():
            value = vars(self).get(name, argument.default)
            if name == "bias" and name in self._parameter_names:
                value = value is not None
            if isinstance(value, plain) and not (isinstance(argument.default, plain) and value == argument.default):
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)
