"""Described entries, by kind and name: one declaration gives validation, help and construction from a config."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any, ClassVar, Self, TypeVar, get_type_hints

from framework.arguments import REQUIRED, Arg, ArgumentError, ParamFieldInfo, suggest

__all__ = ["Arg", "ArgumentError", "FunctionRegEntry", "ParamFieldInfo", "Registry", "UnknownNameError"]

ENTRY_POINT_GROUP = "fusegrad.registry"

Body = TypeVar("Body", bound=Callable[..., Any])
FieldSource = Callable[[], Iterable[ParamFieldInfo]]


class UnknownNameError(KeyError, ValueError):
    """No entry or kind has the name that was asked for."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the sentence in quotes.


class FunctionRegEntry:
    """A named, described class or function. Fill it in by chaining, or call it as a decorator."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.description = ""
        self.body: Any = None
        self._return_type: Any = None
        self._declared: Callable[..., Any] | None = None
        self._sources: list[FieldSource] = []

    def __repr__(self) -> str:
        return f"FunctionRegEntry({self.name!r})"

    def __call__(self, body: Body) -> Body:
        """Take the description and arguments from a class or function, and validate every call of it."""
        self.description = self.description or inspect.cleandoc(body.__doc__ or "")
        if isinstance(body, type):
            self._declared = body.__init__  # type: ignore[misc]
            self._return_type = body
            self._guard_constructor(body)
        else:
            self._declared = body
            body = self._guard_function(body)
        return self.set_body(body).add_arguments(self._read_signature).body

    def set_body(self, body: Callable[..., Any]) -> Self:
        """Set what `create` calls. Its signature gives the arguments' defaults."""
        if not callable(body):
            raise TypeError(f"The body of entry '{self.name}' must be a class or a function, got {body!r}")
        self.body = body
        return self._changed()

    def describe(self, description: str) -> Self:
        """Set the help text. Its first paragraph is the summary."""
        self.description = description
        return self

    def add_argument(self, name: str, type: Any, description: str = "") -> Self:
        """Declare the next argument. `type` is an annotation, which may carry a range, or a type's name."""
        return self.add_arguments(lambda: [ParamFieldInfo(name, type, description=description)])

    def add_arguments(self, arguments: Iterable[ParamFieldInfo] | FieldSource) -> Self:
        """Declare several arguments: a list, or a function that returns one when it is first needed."""
        self._sources.append(arguments if callable(arguments) else list(arguments).copy)
        return self._changed()

    def set_return_type(self, return_type: Any) -> Self:
        """Declare what the body returns: a type or a type's name."""
        self._return_type = return_type
        return self

    @property
    def return_type(self) -> Any:
        if self._return_type is None and self._declared is not None:
            return _annotations(self._declared).get("return")
        return self._return_type

    @property
    def summary(self) -> str:
        """The description's first paragraph, on one line."""
        return " ".join(self.description.split("\n\n")[0].split())

    @functools.cached_property
    def arguments(self) -> list[ParamFieldInfo]:
        fields: dict[str, ParamFieldInfo] = {}
        for source in self._sources:
            for field in source():
                if field.name in fields:
                    raise ValueError(f"Entry '{self.name}' declares argument '{field.name}' twice; remove one")
                fields[field.name] = field.bound_to(self._parameters.get(field.name))
        return list(fields.values())

    def create(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the body with validated arguments. Strings may stand for numbers and flags."""
        if self.body is None:
            raise ValueError(f"Entry '{self.name}' has no body to call; give it one with set_body")
        values, keywords = self._binder.validate(args, kwargs, parse=True)
        return self.body(*values, **keywords)

    def _changed(self) -> Self:
        for cached in ("arguments", "_parameters", "_binder"):
            vars(self).pop(cached, None)
        return self

    @functools.cached_property
    def _parameters(self) -> Mapping[str, Parameter]:
        if self._declared is object.__init__:
            return {}
        try:
            parameters = list(inspect.signature(self._declared or self.body).parameters.values())
        except (TypeError, ValueError):  # No body yet, or a built-in function that hides its signature.
            return {}
        has_self = self._declared is not None and isinstance(self.body, type)
        return {parameter.name: parameter for parameter in parameters[has_self:]}

    @functools.cached_property
    def _binder(self) -> _Binder:
        return _Binder(self.name, self.arguments, self._parameters)

    def _read_signature(self) -> list[ParamFieldInfo]:
        annotations = _annotations(self._declared)
        return [ParamFieldInfo(name, annotations.get(name, Any)) for name in self._parameters]

    def _guard_function(self, function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            values, keywords = self._binder.validate(args, kwargs)
            return function(*values, **keywords)

        return guarded

    def _guard_constructor(self, cls: Any) -> None:
        """Wrap `__init__` and leave the class itself alone, so that subclasses, pickles and copies work as ever."""
        own = vars(cls).get("__init__")

        @functools.wraps(cls.__init__)
        def guarded(instance: Any, /, *args: Any, **kwargs: Any) -> None:
            values, keywords = self._binder.validate(args, kwargs)
            construct = own.__get__(instance) if own else super(cls, instance).__init__
            construct(*values, **keywords)

        cls.__init__ = guarded


class _Binder:
    """Matches the values of a call to an entry's arguments, and validates each."""

    def __init__(self, owner: str, fields: Sequence[ParamFieldInfo], parameters: Mapping[str, Parameter]) -> None:
        self.owner = owner
        # A chained entry may leave some of its body's parameters undeclared; the body's order rules.
        known = {name: ParamFieldInfo(name, Any).bound_to(parameter) for name, parameter in parameters.items()}
        declared = {field.name: field for field in fields}
        known = known | declared if declared.keys() <= known.keys() else declared
        keyword_only = {name for name, parameter in parameters.items() if parameter.kind is Parameter.KEYWORD_ONLY}
        self.named = {name: field for name, field in known.items() if not field.variadic}
        self.positional = [field for name, field in self.named.items() if name not in keyword_only]
        self.required = [name for name, field in self.named.items() if field.default is REQUIRED]
        self.collectors = {field.variadic: field for field in known.values() if field.variadic}
        for field in self.named.values():
            if field.default is not REQUIRED:
                field.validate(field.default, f"{owner} has a bad default")

    def validate(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], parse: bool = False
    ) -> tuple[list[Any], dict[str, Any]]:
        fields = self._fields_by_position(len(args))
        values = [field.validate(value, self.owner, parse) for field, value in zip(fields, args, strict=True)]
        keywords = {name: self._field_named(name).validate(value, self.owner, parse) for name, value in kwargs.items()}
        given = {field.name for field in fields if not field.variadic}
        if twice := given & kwargs.keys():
            raise ArgumentError(f"{self.owner} got argument '{min(twice)}' both by position and by name; drop one")
        for name in self.required:
            if name not in given and name not in kwargs:
                field = self.named[name]
                raise ArgumentError(f"{self.owner} is missing argument '{name}' ({field.type_info_str})")
        return values, keywords

    def _fields_by_position(self, count: int) -> list[ParamFieldInfo]:
        surplus = count - len(self.positional)
        if surplus <= 0:
            return self.positional[:count]
        if "*" not in self.collectors:
            names = ", ".join(field.name for field in self.positional)
            raise ArgumentError(
                f"{self.owner} takes {len(self.positional)} positional arguments ({names}), got {count}"
            )
        return self.positional + [self.collectors["*"]] * surplus

    def _field_named(self, name: str) -> ParamFieldInfo:
        field = self.named.get(name) or self.collectors.get("**")
        if field is None:
            known = ", ".join(self.named) or "none"
            raise ArgumentError(f"{self.owner} has no argument '{name}' (it takes {known}){suggest(name, self.named)}")
        return field


class Registry:
    """The entries of one kind. `Registry.get(kind)` returns it."""

    _by_kind: ClassVar[dict[str, Registry]] = {}

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._entries: dict[str, FunctionRegEntry] = {}

    def __repr__(self) -> str:
        return f"Registry.get({self.kind!r})"

    def __contains__(self, name: str) -> bool:
        if name not in self._entries:
            _import_providers()
        return name in self._entries

    @classmethod
    def add_kind(cls, kind: str) -> Registry:
        """Start a registry for a new kind of entry."""
        if kind in cls._by_kind:
            raise ValueError(f"The kind '{kind}' exists already; use Registry.get({kind!r})")
        return cls._by_kind.setdefault(kind, cls(kind))

    @classmethod
    def get(cls, kind: str) -> Registry:
        """The registry of one kind: math, layer, loss, optimizer, scheduler, initializer, or one that was added."""
        if kind not in cls._by_kind and kind not in cls.kinds():
            known = f"the kinds are {', '.join(cls._by_kind)}, and Registry.add_kind adds one"
            raise UnknownNameError(f"No kind is named {kind!r} ({known}){suggest(kind, cls._by_kind)}")
        return cls._by_kind[kind]

    @classmethod
    def kinds(cls) -> list[str]:
        """The names of all kinds, those of installed packages too."""
        _import_providers()
        return list(cls._by_kind)

    def register(self, name: str) -> FunctionRegEntry:
        """Add an entry, to be filled in by chaining or used as a decorator."""
        if not isinstance(name, str) or not name:
            raise TypeError(f'register takes the name of the entry, as in register("Name"), got {name!r}')
        if name in self._entries:
            raise ValueError(f"The {self.kind} '{name}' is already registered; choose another name, or remove it first")
        return self._entries.setdefault(name, FunctionRegEntry(name))

    def remove(self, name: str) -> None:
        """Forget an entry, so that its name can be registered again."""
        del self._entries[self.find(name).name]

    def find(self, name: str) -> FunctionRegEntry:
        """The entry of this name. An unknown name raises `UnknownNameError`, with the nearest known one."""
        if name in self:
            return self._entries[name]
        others = [kind for kind, registry in self._by_kind.items() if name in registry._entries]
        advice = suggest(name, self._entries)
        if others:
            advice += f"{' Or' if advice else ';'} it is registered under the kind '{others[0]}'"
        advice = advice or f"; `python -m framework list {self.kind}` prints the names"
        raise UnknownNameError(f"No {self.kind} is named {name!r}{advice}")

    def names(self) -> list[str]:
        """The entries' names in alphabetical order, those of installed packages too."""
        _import_providers()
        return sorted(self._entries, key=str.lower)

    def create(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call an entry by name. Unlike a direct call, this parses strings such as `lr="1e-3"`."""
        return self.find(name).create(*args, **kwargs)


def _annotations(function: Any) -> dict[str, Any]:
    """Evaluate a function's annotations. A name that is imported for type checkers only accepts anything."""
    unknown: dict[str, Any] = {}
    while True:
        try:
            return get_type_hints(function, localns=unknown, include_extras=True)
        except NameError as error:
            if error.name is None or error.name in unknown:
                raise
            unknown[error.name] = Any


@functools.cache
def _import_providers() -> None:
    """Import the installed packages that hold entries, `layers` and `optim` among them."""
    from importlib.metadata import entry_points

    for provider in entry_points(group=ENTRY_POINT_GROUP):
        try:
            provider.load()
        except Exception as error:  # One broken package must not hide the entries of the others.
            warnings.warn(f"The entries of '{provider.value}' are missing: importing it raised {error!r}", stacklevel=3)


for _kind in ("math", "layer", "loss", "optimizer", "scheduler", "initializer"):
    Registry.add_kind(_kind)
