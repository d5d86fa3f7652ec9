"""What an operator's entry is, and how a node finds its own.

An operator is a function that takes a node's inputs by position and its attributes by name. It may also ask, by
name, for the `opset`, the number of `outputs` and the `device`. A `Literal` lists the values that it supports.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from framework.devices import Device
from framework.dtypes import DType
from framework.onnx.errors import InvalidModelError, UnsupportedError
from framework.onnx.nodes import Node
from framework.registry import Registry
from framework.value_info import ONNX_DTYPES

OPERATORS = Registry.add_kind("onnx")

Host = Annotated[Any, "host"]  # An input that arrives as a Python number or list, such as a shape.
HostArray = Annotated[Any, "host array"]  # The same as a NumPy array, which also tells its type.
Scalar = Annotated[Any, "scalar"]  # A Python number where the file fixes it, and a Tensor otherwise.
ON_HOST = (Host, HostArray)
Ints = list[int] | None
Body = TypeVar("Body", bound=Callable[..., Any])


def define(name: str, body: Callable[..., Any], description: str | None = None) -> None:
    OPERATORS.register(name).set_body(body).describe(description or inspect.getdoc(body) or "")


def operator(*names: str) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        for name in names:
            define(name, body)
        return body

    return register


def single(value: Any) -> Any:
    """The one number of a Host input, whatever its rank."""
    while isinstance(value, list):
        (value,) = value
    return value


def dtype_of(code: int) -> DType:
    if code not in ONNX_DTYPES:
        raise UnsupportedError(f"ONNX's element type {code} has no dtype here")
    return ONNX_DTYPES[code]


@cache
def _signature(body: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(body, eval_str=True)


class Operator:
    """An entry with one node's attributes. `roles` says for each input how it is annotated: Host, for one."""

    def __init__(self, node: Node) -> None:
        if node.op not in OPERATORS:
            raise UnsupportedError(node.op)
        self.node, self.body = node, inspect.unwrap(OPERATORS.find(node.op).body)  # checked once, here
        signature = _signature(self.body)
        parameters = signature.parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for name, value in node.attributes.items():
            accepted = parameters[name].annotation if name in parameters else None
            if not (accepted or takes_any) or (get_origin(accepted) is Literal and value not in get_args(accepted)):
                raise UnsupportedError(f"{node.op} with {name}={value!r:.40}")
        if node.op == "Cast":
            dtype_of(node.attributes.get("to", 1))
        facts = {"opset": node.opset, "outputs": len(node.outputs), "device": None}
        self.keywords = {name: fact for name, fact in facts.items() if name in parameters} | node.attributes
        try:
            signature.bind(*node.inputs, **self.keywords)
        except TypeError as error:
            raise InvalidModelError(f"the {node.op} node that makes {node.outputs} is malformed: {error}") from None
        roles = [each.annotation for each in parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self.roles = (roles + [None] * len(node.inputs))[: len(node.inputs)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Operator, (self.node,)

    def run(self, arguments: list[Any], device: Device, bodies: dict[str, Any]) -> Iterable[tuple[str, Any]]:
        """The node's results with their names. `bodies` has a function for each attribute that is a graph."""
        keywords, outputs = self.keywords, self.node.outputs
        if bodies or "device" in keywords:
            keywords = keywords | bodies | ({"device": device} if "device" in keywords else {})
        try:
            results = self.body(*arguments, **keywords)
        except Exception as error:
            error.add_note(f"This was in the {self.node.op} node that makes '{outputs[0]}'.")
            raise
        results = results if isinstance(results, tuple | list) else (results,)
        if len(results) < len(outputs) and any(outputs[len(results) :]):
            raise UnsupportedError(f"{self.node.op} gives {len(results)} outputs here; the model wants {len(outputs)}")
        return zip(outputs, results, strict=False)
