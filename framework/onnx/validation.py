"""Check that an ONNX model is consistent and within the limits, and spell out its functions.

Each check raises a ValueError, or one of ONNX's own errors. They come in an order in which each can rely on the last.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import defs, inliner, shape_inference

from framework.onnx.errors import UnsupportedError
from framework.onnx.operators.entries import OPERATORS

MOST_NESTING = 24  # of subgraphs and functions; protobuf itself stops near 30
MOST_INLINED_BYTES = 2**24  # that calls of the file's functions may add to it
MOST_SCOPE_COPIES = 2**29  # subgraphs times values: shape inference copies all the types around each subgraph
STANDARD = ("", "ai.onnx")
# Attributes that say yes or no. Runtimes differ on what any other number means.
_FLAGS = """allowzero antialias ceil_mode count_include_pad detect_negative detect_positive exclude_outside exclusive
keepdims largest linear_before_reset noop_with_empty_axes reverse saturate select_last_index sorted storage_order
training_mode upper""".split()


def entry_name(proto: Any) -> str:
    """The name in the registry of a node's operator."""
    return proto.op_type if proto.domain in STANDARD else f"{proto.domain}.{proto.op_type}"


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(graph: Any) -> Iterator[Any]:
    """The NodeProtos of a graph and of the graphs inside it."""
    for node in graph.node:
        yield node
        for subgraph in _subgraphs(node):
            yield from all_nodes(subgraph)


def check_growth(model: Any) -> None:
    """A small file can nest without end, or call functions that each call the next one twice."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    sizes = {key: function.ByteSize() for key, function in functions.items()}
    waiting, inlined = [(model.graph, 0), *((each, 1) for each in model.functions)], 0
    while waiting:
        body, depth = waiting.pop()
        if depth > MOST_NESTING:
            raise ValueError(f"Its functions form a cycle, or they and its subgraphs nest over {MOST_NESTING} deep.")
        for node in body.node:
            if any(each.ref_attr_name and each.type == each.GRAPH for each in node.attribute):
                raise UnsupportedError(f"the function that calls {node.op_type} takes a graph; inline it first")
            waiting += [(subgraph, depth + 1) for subgraph in _subgraphs(node)]
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                waiting.append((functions[key], depth + 1))
                inlined += sizes[key]
        if inlined > MOST_INLINED_BYTES:
            raise ValueError(f"Its functions expand to over {MOST_INLINED_BYTES} bytes; inline them first.")


def _check_order(graph: Any, known: set[str]) -> None:
    """`known` has the values of the graphs around this one, and is left as it was."""
    given = [*graph.input, *graph.initializer, *(each.values for each in graph.sparse_initializer)]
    own = {each.name for each in given} - known
    known |= own
    for values in graph.input, graph.initializer:
        if len({each.name for each in values} - {""}) < len(values):
            raise ValueError("Two inputs or weights have one name, or one has none.")
    for node in graph.node:
        for name in node.input:
            if name not in known:
                is_late = any(name in other.output for other in graph.node)
                why = (
                    "before it is made: the graph has a cycle, or is out of order" if is_late else "that nothing makes"
                )
                raise ValueError(f"A {node.op_type} node uses a value '{name}' {why}.")
        for subgraph in _subgraphs(node):
            _check_order(subgraph, known)
        for name in filter(None, node.output):
            if name in known:
                raise ValueError(f"The value '{name}' is made twice.")
            known.add(name)
            own.add(name)
    for output in graph.output:
        if not output.name or output.name not in known:
            raise ValueError(f"Nothing makes the output '{output.name}'.")
    known -= own


def _inferred(model: Any, **options: bool) -> Any:
    nodes = list(all_nodes(model.graph))
    subgraphs = [subgraph for node in nodes for subgraph in _subgraphs(node)]
    values = sum(len(graph.input) + len(graph.initializer) for graph in (model.graph, *subgraphs))
    values += sum(len(node.output) for node in nodes)
    if len(subgraphs) * values > MOST_SCOPE_COPIES:
        raise UnsupportedError(
            f"the model has {len(subgraphs)} subgraphs and {values} values, which would take too long to check; "
            f"their product may be at most {MOST_SCOPE_COPIES}"
        )
    return shape_inference.infer_shapes(model, **options)


def _lacks_entry(node: Any) -> bool:
    return entry_name(node) != "Constant" and entry_name(node) not in OPERATORS


def _check_values(node: Any) -> None:
    op, given = node.op_type, {each.name: each for each in node.attribute}
    for name in given.keys() & _FLAGS:
        if given[name].i not in (0, 1):
            raise ValueError(f"A {op} node has {name}={given[name].i}, which must be 0 or 1.")
    if {"auto_pad", "pads"} <= given.keys() and given["auto_pad"].s != b"NOTSET" and any(given["pads"].ints):
        raise ValueError(f"A {op} node has both pads and auto_pad.")
    if op == "If" and len(list(filter(None, node.input))) != 1:
        raise ValueError("An If node needs one condition.")
    if "num_outputs" in given and given["num_outputs"].i != len(node.output):  # Shape inference would count to it.
        raise ValueError(f"A {op} node has {len(node.output)} outputs, but num_outputs={given['num_outputs'].i}.")


def _check_attributes(model: Any, opsets: dict[str, int]) -> None:
    """Also state the defaults of an operator without an entry, since its definition may refer to them."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, opsets
    for node in all_nodes(model.graph):
        if node.domain in STANDARD:
            _check_values(node)
        if node.domain == "" and defs.has(node.op_type) and not _subgraphs(node):
            onnx.checker.check_node(node, context)
            known = defs.get_schema(node.op_type, opsets[""]).attributes if _lacks_entry(node) else {}
            absent = sorted(known.keys() - {each.name for each in node.attribute})
            node.attribute.extend(known[name].default_value for name in absent if known[name].default_value.name)


def expanded(model: Any, opsets: dict[str, int]) -> Any:
    """Check order, types and shapes, and spell out each operator that has no entry but is defined through others."""
    _check_order(model.graph, {""})
    if own := [(f.domain, f.name) for f in model.functions if f"{f.domain}.{f.name}".lstrip(".") not in OPERATORS]:
        model = inliner.inline_selected_functions(model, own)
        _check_order(model.graph, {""})
    _check_attributes(model, opsets)
    model.graph.ClearField("value_info")  # Tools that edit a graph leave these stale.
    model = _inferred(model, check_type=True, strict_mode=True)
    while missing := sorted({(x.domain, x.op_type) for x in all_nodes(model.graph) if _lacks_entry(x)}):
        inlined = inliner.inline_selected_functions(model, missing, inline_schema_functions=True)
        if inlined.graph.node == model.graph.node:
            break
        model = _inferred(inlined)  # Some definitions depend on their operands' types.
    return model
