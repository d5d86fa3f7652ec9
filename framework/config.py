"""Build a model, loss, optimizer and scheduler from a JSON or TOML file, by their names in the registry."""

import json
import os
import re
import tomllib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import framework as fw
from framework import dtypes
from framework.arguments import ParamFieldInfo, suggest
from framework.registry import Registry

MAX_DEPTH = 100  # tables and lists inside one another
MAX_FILE_BYTES = 2**20

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
# tomllib's time and memory grow with the square of a dotted key's length.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_DEPTH}}}"


class ConfigError(ValueError):
    """A config cannot be read or built. The message says where."""


@dataclass
class Setup:
    """What a config describes. A section that it lacks is None."""

    model: Any = None
    loss: Any = None
    optimizer: Any = None
    scheduler: Any = None


def load(path: str | os.PathLike[str]) -> Setup:
    """Read a .json or .toml file and build what it describes."""
    config = read(path)
    try:
        return build(config)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error.__cause__


def read(path: str | os.PathLike[str]) -> Any:
    """The contents of a .json or .toml file, to change or to take one's own sections from before `build`."""
    path = Path(path)
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise ConfigError(f"{path}: a config's name must end in {' or '.join(_PARSERS)}")
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes for a config")
    try:
        return parse(content)
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: {_TOO_DEEP}") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid {path.suffix[1:].upper()}: {error}{_quote(content, error)}") from None


def build(config: Mapping[str, Any]) -> Setup:
    """Build the sections `model`, `loss`, `optimizer` (over the model's parameters) and `scheduler`."""
    _check_depth(config, 0)
    sections = [field.name for field in fields(Setup)]
    expected = f"a config is a table with the sections {', '.join(sections)}"
    if not isinstance(config, Mapping) or not config:
        raise ConfigError(f"{expected}, got {config!r:.80}")
    for section in config:
        if section not in sections:
            raise ConfigError(f"unknown section {section!r}: {expected}{suggest(section, sections)}")
    given = {section: spec for section, spec in config.items() if spec is not None}
    for section, needed in (("optimizer", "model"), ("scheduler", "optimizer")):
        if section in given and needed not in given:
            raise ConfigError(f"the section '{section}' needs a section '{needed}' to work on; add one")

    setup = Setup()
    if "model" in given:
        setup.model = _Builder("layer").entry(given["model"], "model")
    if "loss" in given:
        setup.loss = _Builder("loss").entry(given["loss"], "loss")
    if "optimizer" in given:
        setup.optimizer = _Builder("optimizer", list(setup.model.parameters())).entry(given["optimizer"], "optimizer")
    if "scheduler" in given:
        setup.scheduler = _Builder("scheduler", setup.optimizer).entry(given["scheduler"], "scheduler")
    return setup


class _Builder:
    """Builds the entries of one kind. `leading` goes before each entry's own arguments."""

    def __init__(self, kind: str, *leading: Any) -> None:
        self.registry = Registry.get(kind)
        self.leading = leading

    def entry(self, spec: Any, place: str) -> Any:
        spec = {"name": spec} if isinstance(spec, str) else spec
        if not _is_entry(spec):
            wanted = f"the name of a {self.registry.kind}, or a table with its 'name' and its arguments"
            raise ConfigError(f"{place} must be {wanted}, got {spec!r:.80}")
        keywords = dict(spec)
        with _reported_at(place):
            entry = self.registry.find(keywords.pop("name"))
            declared = {field.name: field for field in entry.arguments}
            args = keywords.pop("args", [])
            if not isinstance(args, list):
                raise ValueError(f"'args' must be a list of positional arguments, got {args!r:.80}")
            args = self.value(args, f"{place}.args")
            if "layers" in keywords and any(field.variadic == "*" for field in entry.arguments):
                args += self.children(keywords.pop("layers"), f"{place}.layers")
            for key, value in keywords.items():
                keywords[key] = _as_declared(self.value(value, f"{place}.{key}"), declared.get(key), entry.name)
            return entry.create(*self.leading, *args, **keywords)

    def children(self, specs: Any, place: str) -> list[Any]:
        """A container's positional arguments: its children, or one dict of them by name."""
        if isinstance(specs, list):
            return [self.entry(spec, f"{place}[{index}]") for index, spec in enumerate(specs)]
        if isinstance(specs, Mapping) and not _is_entry(specs):
            return [OrderedDict((key, self.entry(spec, f"{place}.{key}")) for key, spec in specs.items())]
        raise ConfigError(f"{place} must be a list of entries, or a table of them by name, got {specs!r:.80}")

    def value(self, value: Any, place: str) -> Any:
        """An argument, with the entries nested in it built."""
        if _is_entry(value):
            return self.entry(value, place)
        if isinstance(value, Mapping):
            return {key: self.value(item, f"{place}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, f"{place}[{index}]") for index, item in enumerate(value)]
        return value


def _quote(content: bytes, error: ValueError) -> str:
    """The line that a parser's message points at, with its invisible characters spelled out."""
    lines, found = content.split(b"\n"), re.search(r"line (\d+),? column", str(error))
    if not found or int(found[1]) > len(lines):
        return ""
    return f"; that line is {lines[int(found[1]) - 1].decode(errors='replace')!r:.100}"


def _check_depth(value: Any, depth: int) -> None:
    if isinstance(value, Mapping | list):
        if depth == MAX_DEPTH:
            raise ConfigError(_TOO_DEEP)
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_depth(item, depth + 1)


def _is_entry(value: Any) -> bool:
    return isinstance(value, Mapping) and isinstance(value.get("name"), str)


def _as_declared(value: Any, field: ParamFieldInfo | None, owner: str) -> Any:
    """Files hold no tensors or element types, so lists and names stand for them."""
    if field and isinstance(value, list) and field.takes(fw.Tensor):
        return fw.tensor(ParamFieldInfo(field.name, list[float] | list[list[float]]).validate(value, owner, parse=True))
    if field and isinstance(value, str) and field.takes(dtypes.DType):
        return dtypes.BY_NAME.get(value, value)
    return value


@contextmanager
def _reported_at(place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # An entry's body may raise anything, MemoryError included.
        raise ConfigError(f"{place}: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """json would silently keep the last of two equal keys."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} appears twice in one table; remove one")
        table[key] = value
    return table


def _parse_json(content: bytes) -> Any:
    return json.loads(content, object_pairs_hook=_without_repeats)


def _parse_toml(content: bytes) -> Any:
    text = content.decode("utf-8-sig")
    if re.search(_DEEP_KEY, text):
        raise RecursionError
    return tomllib.loads(text)


_PARSERS = {".json": _parse_json, ".toml": _parse_toml}
