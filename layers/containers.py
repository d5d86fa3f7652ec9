"""Modules that hold other modules or parameters: in a chain, in a list or by name."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, MutableMapping, ValuesView
from typing import Annotated, Any, Self

from framework import Tensor
from framework.module import Module, Parameter
from framework.registry import Arg
from layers.entries import layer


class _ModuleHolder(Module):
    """A container of modules."""

    @property
    def _items(self) -> MutableMapping[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)


class _ParameterHolder(Module):
    """A container of parameters. A plain tensor becomes one."""

    @property
    def _items(self) -> MutableMapping[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, Parameter(item) if type(item) is Tensor else item)

    def extra_repr(self) -> str:
        return "\n".join(f"({name}): Parameter of shape {tuple(item.shape)}" for name, item in self.named_parameters())


class _List(Module):
    """A list's methods over members that are named by their positions."""

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter([vars(self)[name] for name in self._items])

    def __getitem__(self, index: int | slice) -> Any:
        return self._slice(index) if isinstance(index, slice) else vars(self)[self._name_at(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._refill(items)

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[Any]) -> Self:
        return type(self)().extend(self).extend(items)

    def _slice(self, index: slice) -> Any:
        return type(self)().extend(list(self)[index])

    def _name_at(self, index: int) -> str:
        names = list(self._items)
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of {len(names)}")
        return names[index]

    def _refill(self, items: list[Any]) -> None:
        self._items.clear()
        self.extend(items)

    def append(self, item: Any) -> Self:
        """Add an item at the end."""
        position = len(self)
        while str(position) in vars(self):  # A slice of a Sequential keeps its old names.
            position += 1
        self._put(str(position), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        """Add several items at the end."""
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        """Add an item before a position, and number all of them anew."""
        *items, added = self.append(item)
        items.insert(index, added)
        self._refill(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove an item and return it."""
        item = self[key]
        del self[key]
        return item


class _Dict(Module):
    """A dictionary's methods over members."""

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        if isinstance(key, str) and hasattr(type(self), key):
            raise KeyError(f"{type(self).__name__} already has an attribute {key!r}; choose another key")
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, items: Any) -> None:
        for key, item in dict(items).items():
            self[key] = item


@layer
class Sequential(_ModuleHolder, _List):
    """Call modules one after another, each on the result of the one before."""

    def __init__(self, *args: Annotated[Any, Arg("The modules, or one dict from names to modules.")]) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args)
        for name, module in named:
            self.add_module(str(name), module)

    def _slice(self, index: slice) -> "Sequential":
        return Sequential(dict(list(self._modules.items())[index]))

    def forward(self, input: Any) -> Any:
        members = self.__dict__
        for name in self._module_names:
            input = members[name](input)
        return input


@layer
class ModuleList(_ModuleHolder, _List):
    """Hold modules in a list, so that their parameters belong to the model."""

    def __init__(self, modules: Annotated[Any, Arg("The first modules, in any iterable.")] = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


@layer
class ModuleDict(_ModuleHolder, _Dict):
    """Hold modules by name, so that their parameters belong to the model."""

    def __init__(self, modules: Annotated[Any, Arg("The first modules: a dict, or pairs.")] = None) -> None:
        super().__init__()
        self.update(modules or ())


@layer
class ParameterList(_ParameterHolder, _List):
    """Hold parameters in a list, so that they belong to the model."""

    def __init__(self, values: Annotated[Any, Arg("The first parameters, in any iterable.")] = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


@layer
class ParameterDict(_ParameterHolder, _Dict):
    """Hold parameters by name, so that they belong to the model."""

    def __init__(self, parameters: Annotated[Any, Arg("The first parameters: a dict, or pairs.")] = None) -> None:
        super().__init__()
        # PyTorch sorts a plain dict, and saved optimizer state depends on the order of the parameters.
        self.update(sorted(parameters.items()) if type(parameters) is dict else parameters or ())
