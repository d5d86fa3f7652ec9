"""One argument of a registry entry: its annotation, put into words and into a pydantic validator."""

from __future__ import annotations

import copy
import enum
import inspect
import reprlib
import types
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union, get_args, get_origin

REQUIRED: Any = inspect.Parameter.empty

_BOUNDS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}
_SCALARS = {scalar.__name__: scalar for scalar in (bool, int, float, str)}
_STARS: dict[Any, str] = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
_UNIONS = (Union, types.UnionType)
# pydantic would wrap an Iterable in a one-shot iterator, so it is read into a list instead.
_CONTAINERS: dict[Any, Any] = {
    tuple: tuple,
    list: list,
    set: set,
    dict: dict,
    abc.Sequence: abc.Sequence,
    abc.Collection: list,
    abc.Iterable: list,
}


class ArgumentError(ValueError, TypeError):
    """An entry was called wrongly. PyTorch raises either base class for that, so handlers of both catch it."""


@dataclass(frozen=True)
class Arg:
    """An argument's description and range, for use in `Annotated`: pydantic's `Field` without the import."""

    description: str = ""
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None

    def __repr__(self) -> str:
        """Short, because `help` prints it for each argument of a constructor."""
        bounds = (f"{key}={limit}" for key in _BOUNDS if (limit := getattr(self, key)) is not None)
        return f"Arg({', '.join([repr(self.description), *bounds])})"


class ParamFieldInfo:
    """One argument: `name`, `type`, `type_info_str` (type, range and default in words) and `description`."""

    def __init__(
        self, name: str, type: Any, type_info_str: str = "", description: str = "", default: Any = REQUIRED
    ) -> None:
        self.name = name
        self.annotation = _SCALARS.get(type, type) if isinstance(type, str) else type
        self.type = _unwrap(type, {})[0]
        self.description = description or next(_descriptions(type), "")
        self.default = default
        self.variadic = ""  # "*" or "**" where the body collects any number of these
        self._type_info_str = type_info_str
        self._validators: dict[bool, Callable[[Any], Any]] = {}

    def __repr__(self) -> str:
        return f"ParamFieldInfo({self.name!r}, {self.type_info_str!r})"

    @property
    def type_info_str(self) -> str:
        if self._type_info_str:
            return self._type_info_str
        if self.variadic:
            return f"{in_words(self.annotation)}, any number of them"
        if self.default is REQUIRED:
            return f"{in_words(self.annotation)}, required"
        return f"{in_words(self.annotation)}, default {getattr(self.default, '__name__', None) or repr(self.default)}"

    def bound_to(self, parameter: inspect.Parameter | None) -> ParamFieldInfo:
        """A copy that knows the default and the stars of the body's parameter. Entries may share the original."""
        if parameter is None:
            return self
        field = copy.copy(self)
        field.variadic = _STARS.get(parameter.kind, "")
        if parameter.default is not REQUIRED:
            field.default = parameter.default
        return field

    def takes(self, wanted: Any) -> bool:
        """Whether the annotation is `wanted`, or a union that lists it."""
        return any(member is wanted for member in _members(self.annotation))

    def validate(self, value: Any, owner: str, parse: bool = False) -> Any:
        """Return `value` as the declared type, or raise in the name of `owner`. `parse` lets strings stand for it."""
        if value is None and self.default is None:
            return None
        if parse not in self._validators:
            self._validators[parse] = _validator(self.annotation, parse)
        try:
            return self._validators[parse](value)
        except ValueError as error:
            message = f"{owner}: argument '{self.name}' must be {in_words(self.annotation)}, got {reprlib.repr(value)}"
            raise ArgumentError(message + self._advice(value, error)) from None

    def _advice(self, value: Any, error: Any) -> str:
        members = _members(self.annotation)
        choices = [choice for member in members if get_origin(member) is Literal for choice in get_args(member)]
        if choices and isinstance(value, str):
            return suggest(value, map(str, choices))
        if _has_own_rules(self.annotation):
            return f" ({error.errors()[0]['msg']})"
        return f" ({type(value).__name__})"


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message: the known name nearest to `name`, if any is near."""
    import difflib

    by_lowercase = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.5)
    return f"; did you mean '{by_lowercase[nearest[0]]}'?" if nearest else ""


def in_words(annotation: Any, outer: Mapping[str, float] | None = None) -> str:
    """Say what an annotation accepts: "float >= 0 and <= 1", "'mean' or 'sum'"."""
    base, bounds, _ = _unwrap(annotation, outer or {})
    origin, parts = get_origin(base), get_args(base)
    if origin in _UNIONS:
        return " or ".join(in_words(part, bounds) for part in parts)
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin in _CONTAINERS and parts:
        inner = ("..." if part is ... else in_words(part, bounds) for part in parts)
        return f"{origin.__name__}[{', '.join(inner)}]"
    if base in (int, float):
        limits = " and ".join(f"{sign} {bounds[key]}" for key, sign in _BOUNDS.items() if key in bounds)
        return f"{base.__name__} {limits}".strip()
    if base in (None, types.NoneType):
        return "None"
    return "anything" if base is Any else getattr(base, "__name__", str(base))


def _unwrap(annotation: Any, outer: Mapping[str, float]) -> tuple[Any, dict[str, float], list[Any]]:
    """Split `Annotated` into its type, its bounds (over the `outer` ones) and the rules left for pydantic."""
    bounds: dict[str, float] = dict(outer)
    rules: list[Any] = []
    if get_origin(annotation) is not Annotated:
        return annotation, bounds, rules
    base, *notes = get_args(annotation)
    for note in notes:
        for rule in getattr(note, "metadata", [note]):  # A pydantic Field keeps its constraints there.
            found = {key: limit for key in _BOUNDS if (limit := getattr(rule, key, None)) is not None}
            bounds |= found
            if not found and not isinstance(rule, Arg | str):
                rules.append(rule)
    return base, bounds, rules


def _members(annotation: Any) -> list[Any]:
    base = _unwrap(annotation, {})[0]
    if get_origin(base) in _UNIONS:
        return [member for part in get_args(base) for member in _members(part)]
    return [base]


def _has_own_rules(annotation: Any) -> bool:
    base, _, rules = _unwrap(annotation, {})
    return bool(rules) or any(_has_own_rules(part) for part in get_args(base))


def _descriptions(annotation: Any) -> Iterator[str]:
    """Outermost first, so that an entry can reword a shared alias."""
    for part in reversed(get_args(annotation)):
        if description := getattr(part, "description", None):
            yield description
        yield from _descriptions(part)


def _validator(annotation: Any, parse: bool) -> Callable[[Any], Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(_for_pydantic(annotation, {}, parse)).validator.validate_python


def _for_pydantic(annotation: Any, outer: Mapping[str, float], parse: bool) -> Any:
    """Rewrite an annotation so that its bounds reach every number in it, and objects pass through untouched."""
    base, bounds, rules = _unwrap(annotation, outer)
    checked = _rewrite(base, bounds, parse)
    return Annotated[checked, *rules] if rules else checked


def _rewrite(base: Any, bounds: Mapping[str, Any], parse: bool) -> Any:
    from pydantic import BeforeValidator, Field, InstanceOf

    origin, parts = get_origin(base), get_args(base)
    if base in (int, float):
        return Annotated[base, Field(strict=not parse, **bounds), BeforeValidator(_as_number)]
    if base is bool:
        return Annotated[bool, BeforeValidator(_as_python if parse else _as_flag)]
    if base in (str, None, types.NoneType) or origin is Literal or isinstance(base, enum.EnumType):
        return base
    if origin in _UNIONS:
        # Objects first: a Tensor given for `float | Tensor` must stay one.
        members = tuple(_for_pydantic(part, bounds, parse) for part in sorted(parts, key=_is_data))
        return Any if Any in members else Union[members]  # noqa: UP007
    if origin in _CONTAINERS and _is_data(base):
        inner = tuple(part if part is ... else _for_pydantic(part, bounds, parse) for part in parts)
        return Annotated[_CONTAINERS[origin][inner], BeforeValidator(_as_python)]
    if abc.Callable in (base, origin):
        return abc.Callable
    if origin in (list, tuple, abc.Sequence):
        return InstanceOf[list] | InstanceOf[tuple]
    if isinstance(base, type) and base is not Any and not getattr(base, "_is_protocol", False):
        return InstanceOf[base]  # type: ignore[misc]
    return Any


def _is_data(annotation: Any) -> bool:
    """Whether an annotation is made of numbers and strings only, so that a converted copy serves as well."""
    base = _unwrap(annotation, {})[0]
    origin, parts = get_origin(base), get_args(base)
    if origin in _UNIONS or origin in _CONTAINERS:
        return bool(parts) and all(map(_is_data, parts))
    return origin is Literal or base in (*_SCALARS.values(), None, types.NoneType, ...)


def _as_python(value: Any) -> Any:
    """NumPy's numbers and arrays, and Tensors, as Python's numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def _as_number(value: Any) -> Any:
    value = _as_python(value)
    if isinstance(value, bool):
        raise ValueError("a bool is not a number")
    return value


def _as_flag(value: Any) -> Any:
    if isinstance(value, str | bytes):
        raise ValueError("a string is not a bool")
    return _as_python(value)
