"""The math functions on Blobs, as the registry offers them. Each is derived from its record when first used."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, get_args, get_origin

import numpy as np

from framework import math as M
from framework.devices import Blob, Context, Device
from framework.math import glossary
from framework.math.dispatch import modes
from framework.math.operand import Operand, wrap
from framework.registry import ParamFieldInfo, Registry

if TYPE_CHECKING:
    from framework.math.records import Record

SCALAR, INPUT, OUTPUT = range(3)
_TOLD_BY_OUT = ("shape", "dtype", "device")
_MOST_OVERLAP_WORK = 1 << 20  # NumPy raises rather than try more candidates for a shared element


@dataclass
class Argument:
    """One argument on Blobs. `source` is its name on Tensors, or None where it takes a result."""

    role: int
    source: str | None
    type: Any
    description: str
    name: str = ""


class BlobFunction:
    """`function(num, scalars..., inputs..., outputs..., ctx)`: one launch that computes into the caller's memory."""

    start_stream: ClassVar[Callable[[Device], object]]  # gives a device its random state; set where the seed is kept

    def __init__(self, record: Record) -> None:
        self.record, self.__name__, self.__doc__ = record, record.name, record.description

    def __repr__(self) -> str:
        return f"<math function {self.__name__}({', '.join(self.__signature__.parameters)}) on Blobs>"

    @cached_property
    def _in_place(self) -> bool:
        return self.record.hints.get("return") is type(None)

    def _operand(self, name: str) -> Argument:
        tables = [(OUTPUT, glossary.UPDATED)] * self._in_place + [(SCALAR, glossary.SCALARS), (INPUT, glossary.INPUTS)]
        keys = f"{self.__name__}.{name}", name
        found = [(role, table[key]) for key in keys for role, table in tables if key in table]
        role, description = found[0] if found else (INPUT, "")
        kind: Any = list[Blob] if self.record.variadic else int | float | bool if role == SCALAR else Blob
        return Argument(
            role, name, kind | None if type(None) in get_args(self.record.hints.get(name)) else kind, description
        )

    def _attribute(self, name: str) -> Argument:
        description = glossary.ATTRIBUTES.get(f"{self.__name__}.{name}") or glossary.ATTRIBUTES.get(name, "")
        return Argument(SCALAR, name, self.record.hints.get(name, Any), description)

    def _results(self) -> list[Argument]:
        returned = self.record.hints.get("return")
        if get_origin(returned) is list or (get_origin(returned) is tuple and Operand in get_args(returned)):
            return [Argument(OUTPUT, None, list[Blob], "The results.")]
        descriptions = () if self._in_place else glossary.RESULTS.get(self.__name__, ("The result.",))
        return [Argument(OUTPUT, None, Blob | None if at else Blob, text) for at, text in enumerate(descriptions)]

    @cached_property
    def arguments(self) -> list[Argument]:
        """All but `num` and `ctx`."""
        record = self.record
        found = [self._attribute(name) for name in record.attributes if name not in _TOLD_BY_OUT]
        found += [self._operand(name) for name in record.operands if name != "state"] + self._results()
        found.sort(key=lambda argument: argument.role)
        for at, argument in enumerate(found):
            number = sum(earlier.role == argument.role for earlier in found[: at + 1])
            numbered = f"in{number}" if argument.role == INPUT else f"out{number}" if number > 1 else "out"
            keeps_name = argument.role == SCALAR or record.variadic or record.name in glossary.BLAS
            argument.name = argument.source if argument.source and keeps_name else numbered
            if argument.source not in (None, argument.name):
                argument.description += f" On Tensors it is `{argument.source}`."
        return found

    @cached_property
    def _counted(self) -> Argument:
        """The argument whose elements `num` counts."""
        inputs = [each for each in self.arguments if each.role == INPUT and each.type is Blob]
        outputs = [each for each in self.arguments if each.role == OUTPUT]
        return (outputs if self.record.is_elementwise else inputs + outputs)[0]

    @cached_property
    def fields(self) -> list[ParamFieldInfo]:
        return [
            ParamFieldInfo("num", int, description=f"The number of elements in {self._counted.name}."),
            *(ParamFieldInfo(each.name, each.type, description=each.description) for each in self.arguments),
            ParamFieldInfo("ctx", Context, description="The context of the device that holds the Blobs."),
        ]

    @cached_property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(field.name, kind, annotation=field.annotation) for field in self.fields]
        return inspect.Signature(parameters, return_annotation=None)

    def __call__(self, *args: Any, **named: Any) -> None:
        try:
            given = self.__signature__.bind(*args, **named).arguments
        except TypeError as error:
            raise TypeError(f"{self.__name__} takes ({', '.join(self.__signature__.parameters)}): {error}") from None
        self._check(given)
        ctx = given["ctx"]
        known: dict[str | None, Any] = {each.source: given[each.name] for each in self.arguments}
        outs = [blob for each in self.arguments if each.source is None for blob in _listed(given[each.name])]
        if outs:
            known.update(shape=outs[0].layout.shape, dtype=outs[0].layout.dtype, device=ctx.device)
        if "state" in self.record.operands:
            if ctx.random_state is None:
                BlobFunction.start_stream(ctx.device)
            known["state"] = ctx.random_state.blob
        operands = [operand for name in self.record.operands for operand in _listed(known[name])]
        flat = [wrap(each) if isinstance(each, Blob) else each for each in (*outs, *operands)]
        with modes(grad_enabled=False, listeners=[]):
            self._launcher(flat, len(outs), tuple([known[name] for name in self.record.attributes]))

    def _check(self, given: dict[str, Any]) -> None:
        blobs: list[tuple[Argument, Blob]] = []
        if not isinstance(given["ctx"], Context):
            raise TypeError(f"{self.__name__} takes a Context last, such as tensor.device.ctx; got {given['ctx']!r}")
        for argument, field in zip(self.arguments, self.fields[1:], strict=False):
            value = given[argument.name]
            if type(value) is Blob:  # one of no axes may stand for a number operand
                fits = field.takes(Blob) or (argument.source in self.record.operands and not value.layout.shape)
            else:
                fits = self.record.is_elementwise and argument.role == INPUT and isinstance(value, int | float)
            if not fits:
                value = given[argument.name] = field.validate(value, self.__name__)
            blobs += [(argument, each) for each in _listed(value) if isinstance(each, Blob)]
        for argument, blob in blobs:
            _check_memory(f"{self.__name__}: {argument.name}", blob, given["ctx"])
        num, count = given["num"], sum(blob.layout.numel for argument, blob in blobs if argument is self._counted)
        if isinstance(num, bool) or not isinstance(num, int | np.integer) or num != count:
            raise ValueError(f"{self.__name__}: num must be {count}, the size of {self._counted.name}; got {num!r}")
        for at, (argument, blob) in enumerate(blobs):
            for earlier, other in blobs[:at] if argument.role == OUTPUT else ():
                same = (blob.storage, blob.layout, blob.offset) == (other.storage, other.layout, other.offset)
                if not (same and earlier.role == INPUT) and _overlap(blob, other):
                    raise ValueError(
                        f"{self.__name__}: {argument.name} overlaps {earlier.name}; "
                        "an output must be apart from every other Blob, or be exactly an input"
                    )

    @cached_property
    def _launcher(self) -> Record:
        """The function and the writes of its results as one composite, so that they fuse."""
        record = self.record

        def launch(*blobs: Any, count: int, attributes: tuple[Any, ...]) -> None:
            operands = blobs[count:]
            if record.check_operands is not None:
                record.prepare([*(x.blob.layout for x in operands), *attributes])  # checks the shapes
                record.check_operands(*operands, **record.named(attributes))
            results = _listed(record.dispatch((*operands, *attributes)))
            if len(results) != count and not self._in_place and record.name not in glossary.RESULTS:
                raise ValueError(f"{record.name} has {len(results)} results here, but got {count} Blobs for them")
            for out, result in zip(blobs[:count], results, strict=False):
                if out is not None:
                    _store(record.name, out, result)

        return M.records.Composite(launch, record.name)


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _check_memory(place: str, blob: Blob, ctx: Context) -> None:
    layout, storage = blob.layout, blob.storage
    if layout.ctx is not ctx:
        raise ValueError(f"{place} is on {layout.ctx.device}, but ctx is that of {ctx.device}")
    low, high = (blob.offset + end for end in layout.reach)
    held = 0 if storage.ptr is None and storage.tape is None else storage.nbytes // layout.itemsize
    if layout.numel and not 0 <= low < high <= held:
        raise ValueError(f"{place} reaches the elements {low} to {high - 1} of a storage that holds {held}")


def _footprint(blob: Blob, start: int) -> np.ndarray:
    """An array with the Blob's addresses, for NumPy to reason about. It is never read."""
    size = blob.layout.itemsize
    interface = {
        "version": 3,
        "data": (start + blob.offset * size, True),
        "shape": blob.layout.shape,
        "strides": tuple([stride * size for stride in blob.layout.strides]),
        "typestr": f"V{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _overlap(first: Blob, second: Blob) -> bool:
    """Whether two Blobs have a byte in common. Only memory that NumPy shares can have several storages."""
    if first.storage is second.storage:
        arrays = _footprint(first, 8), _footprint(second, 8)
    elif first.storage.shared and second.storage.shared:
        arrays = _footprint(first, first.storage.ptr), _footprint(second, second.storage.ptr)
    else:
        return False
    return bool(np.shares_memory(*arrays, max_work=_MOST_OVERLAP_WORK))  # type: ignore[arg-type]


def _store(name: str, out: Operand, result: Operand) -> None:
    if out.dtype is not result.dtype:
        raise TypeError(f"{name} gives {result.dtype.name} here, but its output holds {out.dtype.name}")
    if [size for size in out.shape if size != 1] != [size for size in result.shape if size != 1]:
        raise ValueError(f"{name} gives shape {tuple(result.shape)} here, but its output has shape {tuple(out.shape)}")
    M.Assign(out, M.Reshape(result, tuple(out.shape)))


def find(name: str) -> Any:
    """The form on Tensors of the function that is registered under this name."""
    return Registry.get("math").find(name).body.record


def register(record: Record) -> None:
    body = BlobFunction(record)
    entry = Registry.get("math").register(record.name).describe(record.description)
    entry.set_body(body).add_arguments(lambda: body.fields)
