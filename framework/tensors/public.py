"""What a function gains where users meet it: NumPy's argument names, and a clear error for what is not a tensor."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from framework.math import Operand

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_ACCEPTED: dict[Any, Any] = {"Tensor": Operand, "Tensor | None": Operand | None}  # by annotation


def public(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function. Its arguments are compared with its annotations only once it has failed, which costs nothing."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            if "axis" in kwargs or "keepdims" in kwargs:
                renamed = {_NUMPY_NAMES[name]: kwargs.pop(name) for name in _NUMPY_NAMES if name in kwargs}
                return function(*args, **kwargs, **renamed)
            return function(*args, **kwargs)
        except AttributeError:
            for name, value in inspect.signature(function).bind_partial(*args, **kwargs).arguments.items():
                if not isinstance(value, _ACCEPTED.get(function.__annotations__.get(name), object)):
                    found = f"{type(value).__name__}; convert it with fw.tensor()"
                    raise TypeError(f"{wrapper.__name__} takes a Tensor as {name}, got {found}") from None
            raise

    return wrapper


def publish(namespace: Any) -> None:
    """Wrap the functions of a module, or the methods of a class, that take a dim or a tensor.

    Those, and the ones that factories made, are named after their place, so that errors and pickle can find them.
    """
    is_class = isinstance(namespace, type)
    module, prefix = (namespace.__module__, f"{namespace.__name__}.") if is_class else (namespace.__name__, "")
    for name, function in list(vars(namespace).items()):
        if isinstance(function, FunctionType) and name[0] != "_":
            annotations = dict(list(function.__annotations__.items())[is_class:-1])  # less self and the result
            if "dim" in annotations or not _ACCEPTED.keys().isdisjoint(annotations.values()):
                function = public(function)
                setattr(namespace, name, function)
            elif is_class or not (function.__name__[0] == "_" or "<locals>" in function.__qualname__):
                continue
            function.__name__, function.__qualname__, function.__module__ = name, prefix + name, module
