"""The kinds of math function: primitives, which lower themselves; composites, made of others; and views."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, TypeVar, get_type_hints

from framework import math as M
from framework.devices import Blob, Layout
from framework.dtypes import bool_
from framework.graph.tape import Tape
from framework.math.blobs import find, register
from framework.math.dispatch import Call, Function, local, modes, placeholder
from framework.math.history import Node, needs_grad, next_sequence, overwritten_error
from framework.math.operand import Operand, detach, wrap

F = TypeVar("F", bound="Record")


class ByAttribute:
    """Gradient rules that keep different things, chosen by the value of one attribute."""

    def __init__(self, attribute: str, **rules: Any) -> None:
        self.attribute, self.rules = attribute, rules


class Record(Function):
    """A function with a gradient: one rule that returns a gradient for each operand, or a rule for each operand.

    A rule names what it needs, and only that is kept: `g`, `g2`, ... for the outputs' gradients, `out`, `out2`, ... for
    the outputs, operands and attributes by their names, `layouts` for the operands' layouts, and `needs`. What it
    returns is summed and cast to fit the operand. Only the first `tracked_outputs` outputs have gradients. A rule
    that leans on the others is not right to second order, so there the decomposition is differentiated instead.
    """

    tracked_outputs: int | None = 1
    first_order_only = False
    is_elementwise = False
    checks_numbers = False  # it looks at Python numbers when called, which it could not do inside a composite
    check_operands: Callable[..., None] | None = None  # checks the values that kernels take on trust, for Blobs

    def __init__(self, definition: Callable[..., Any], name: str | None = None, description: str | None = None) -> None:
        parameters = inspect.signature(definition).parameters.values()
        attributes = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        operands = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
        variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        description = inspect.cleandoc(definition.__doc__ or "") if description is None else description
        super().__init__(
            name or definition.__name__, description, operands, [each.name for each in attributes], variadic
        )
        self.definition = definition
        self.defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.name,)

    @cached_property
    def hints(self) -> dict[str, Any]:  # type: ignore[override]
        """The definition's annotations. A user's may name types that only a type checker sees."""
        with suppress(NameError):
            return get_type_hints(self.definition)
        return {}

    def named(self, attributes: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.attributes, attributes, strict=True))

    def differentiate(self, rule: Any, tracked_outputs: int | None = 1, first_order_only: bool = False) -> Any:
        self.gradient, self.tracked_outputs, self.first_order_only = rule, tracked_outputs, first_order_only
        self.differentiable = True
        return rule

    def track(self, call: Call, args: tuple[Any, ...], values: list[Any]) -> Any:
        results = self.perform(call, args, values)
        outputs = results if call.returns_tuple else (results,)
        if outputs and outputs[0].blob.layout.dtype.is_floating_point:
            CallNode(call, args, outputs)
        return results

    def keeps(self, operand: int) -> bool:
        """Whether the backward pass may read this operand."""
        unknown = self.gradient is None or self.first_order_only or isinstance(self.gradient, ByAttribute)
        return self.differentiable and (unknown or self.operands[operand] in _wanted(self.gradient))

    @cached_property
    def in_place(self) -> Composite:
        """This function as one that writes its result to its first operand."""
        function = Composite(self.definition, self.name)
        function.operands, function.hints = self.operands, self.hints
        function.definition = lambda *args, **named: M.writes.store_result(args[0], self(*args, **named), self.name)
        return function


def _names(rule: Callable[..., Any]) -> tuple[str, ...]:
    return rule.__code__.co_varnames[: rule.__code__.co_argcount]


def _wanted(gradient: Any, needs: Sequence[bool] | None = None) -> set[str]:
    rules = [gradient] if callable(gradient) else [rule for at, rule in enumerate(gradient) if not needs or needs[at]]
    return {name for rule in rules if rule for name in _names(rule)}


def _numbered(stem: str, index: int) -> str:
    return f"{stem}{index + 1}" if index else stem


class Primitive(Record):
    """`definition` maps the operands' layouts to the outputs'. `lowering` takes the graph, the call and Refs."""

    differentiable = False
    lowering: Callable[..., Any]
    writes: tuple[int, ...] = ()
    replaces = False

    def trace(self, call: Call) -> None:
        found = self.definition(*call.inputs, **self.named(call.attributes))
        call.returns_tuple = isinstance(found, tuple)
        call.outputs = found if call.returns_tuple else () if found is None else (found,)
        call.writes, call.replaces = self.writes, self.replaces

    def lower(self, graph: Any, call: Any, *operands: Any) -> Any:
        return self.lowering(graph, call, *operands)

    def lowers(self, lowering: Callable[..., Any]) -> Callable[..., Any]:
        self.lowering = lowering
        return lowering


class View(Record):
    """`definition` maps the operand's layout to a layout and an offset, or to a list of them."""

    def trace(self, call: Call) -> None:
        found = self.definition(*call.inputs, **self.named(call.attributes))
        call.returns_tuple, call.computes = isinstance(found, list), False
        call.results = [(0, *view) for view in (found if call.returns_tuple else [found])]

    def perform(self, call: Call, args: tuple[Any, ...], values: list[Any]) -> Any:
        source, blob, views = args[0], values[0], []
        base = source._base
        if base is None or (source._requires_grad and source._node is None):
            base = source
        for _, layout, offset in call.results or ():
            view = wrap(Blob(blob.storage, layout, blob.offset + offset))
            if local.state.grad_enabled:
                view._base, view._base_node = base, base._node
            if source._uncounted:
                view._uncounted = True
            views.append(view)
        return tuple(views) if call.returns_tuple else views[0]


class Composite(Record):
    """`definition` computes on operands. It is traced once for each kind of call, which gives its shape rule too."""

    returns_views = False

    def trace(self, call: Call) -> None:
        tape = Tape()
        operands = [None if layout is None else wrap(placeholder(layout)) for layout in call.inputs]
        for operand in operands:
            tape.locate(placeholder(Layout(call.ctx, bool_, ())) if operand is None else operand.blob)
        with modes(tape=tape, grad_enabled=False, listeners=[]):
            found = self.definition(*operands, **self.named(call.attributes))
        if len(tape.found) > len(operands):
            raise RuntimeError(f"{self.name} uses a tensor that is not among its operands; pass it as one")
        if any(type(number) is int and not -(2**63) <= number < 2**63 for number in tape.numbers):
            raise OverflowError(f"{self.name} uses a number that does not fit in 64 bits: {tape.numbers}")
        call.returns_tuple = isinstance(found, tuple | list)
        outputs: list[Layout] = []
        results: list[Any] = []
        for result in found if call.returns_tuple else [] if found is None else [found]:
            slot, offset = (0, 0) if result is None else tape.locate(result.blob)
            if result is None or (slot < 0 and self.returns_views):
                results.append(None if result is None else (~slot, result.blob.layout, offset))
            else:
                results.append(len(outputs))
                outputs.append(self.output_layout(call, result.blob.layout, len(results) - 1))
                call.sources.append((slot, offset, result.blob.layout))
        call.body, call.outputs = tape, tuple(outputs)
        call.writes = tuple(sorted(~slot for slot in tape.written if slot < 0))
        call.results = None if len(outputs) == len(results) else results
        call.computes = bool(outputs or tape.entries)

    def output_layout(self, call: Call, traced: Layout, index: int) -> Layout:
        """Row-major, unless the first operand has the result's shape, or is channels-last like it."""
        first = call.inputs[0] if call.inputs else None
        if first and not first.is_contiguous and first.is_dense and traced.is_dense and not traced.weak:
            channels_last = len(first.shape) == len(traced.shape) > 3 and first.strides[1] == traced.strides[1] == 1
            if channels_last or (first.shape, first.strides) == (traced.shape, traced.strides):
                return traced
        return Layout(traced.ctx, traced.dtype, traced.shape)

    def track(self, call: Call, args: tuple[Any, ...], values: list[Any]) -> Any:
        return self.decompose(call, args) if self.gradient is None else super().track(call, args, values)

    def decompose(self, call: Call, args: Sequence[Any]) -> Any:
        """Run the definition itself, one function after another."""
        return self.definition(*_as_tensors(args[: len(call.inputs)], call), **self.named(call.attributes))


def _as_tensors(operands: Sequence[Any], call: Call) -> list[Any]:
    return [x if x is None or isinstance(x, Operand) else M.copies.Number(x, call.ctx.device) for x in operands]


class Backward(Composite):
    """The gradient of one call as a composite, so that eager code runs it at once, and the recorder notes it once.

    Its operands are the outputs' gradients, then what `kept` lists: an operand's position, or ~ an output's.
    """

    returns_views = True

    def __init__(self, call: Call, needs: tuple[bool, ...], outputs: int) -> None:
        forward = call.function
        assert isinstance(forward, Record)
        Function.__init__(self, forward.name + "Backward", "", (), ())
        self.forward, self.call, self.needs = forward, call, needs
        self.rule = forward.gradient
        if isinstance(self.rule, ByAttribute):
            self.rule = self.rule.rules[forward.named(call.attributes)[self.rule.attribute]]
        wanted = _wanted(self.rule, needs)
        self.grads = outputs if forward.tracked_outputs is None else forward.tracked_outputs
        names = dict(enumerate(forward.operands)) | {~at: _numbered("out", at) for at in range(outputs)}
        self.kept = {at: name for at, name in names.items() if name in wanted}

    def definition(self, *operands: Any) -> tuple[Any, ...]:  # type: ignore[override]
        forward, call = self.forward, self.call
        names = [_numbered("g", at) for at in range(self.grads)] + list(self.kept.values())
        known = {**forward.named(call.attributes), **dict(zip(names, operands, strict=True))}
        known.update(layouts=call.inputs, needs=self.needs, grads=operands[: self.grads])

        def follow(rule: Any) -> Any:
            return rule and rule(*(known[name] for name in _names(rule)))

        if callable(self.rule):
            grads = follow(self.rule)
            grads = grads if isinstance(grads, tuple | list) else [grads]
        else:
            grads = [follow(rule) if need else None for rule, need in zip(self.rule, self.needs, strict=False)]
        grads = [*grads, *[None] * (len(self.needs) - len(grads))]
        return tuple(
            M.reductions.fit_gradient(grad, layout) if need and layout and grad is not None else None
            for grad, layout, need in zip(grads, call.inputs, self.needs, strict=True)
        )

    def output_layout(self, call: Call, traced: Layout, index: int) -> Layout:
        """That of the operand, which is what a parameter's `.grad` must have."""
        operand = self.call.inputs[index]
        return operand if operand and operand.is_dense else Layout(traced.ctx, traced.dtype, traced.shape)


class CallNode(Node):
    """One call in autograd's history."""

    # Set by the backward engine, which stands above this layer.
    differentiate_decomposition: ClassVar[Callable[..., Sequence[Any]]]

    def __init__(self, call: Call, args: tuple[Any, ...], outputs: Sequence[Operand]) -> None:
        # Every differentiable call comes through here, and a comprehension costs a frame.
        edges: list[tuple[Any, int] | None] = []
        needs: tuple[bool, ...] = ()
        for x in args[: len(call.inputs)]:
            need = isinstance(x, Operand) and (x._requires_grad if x._base is None else needs_grad(x))
            edges.append(None if not need else (x, 0) if x._node is None else (x._node, x._index))
            needs += (need,)
        self.call, self.edges, self.needs, self.sequence = call, edges, needs, next_sequence()
        self.plan = plan = call.plans.get(needs) or self._plan(needs, len(outputs))
        kept, self.versions = [], []
        for at in plan.kept:
            kept.append(x := args[at] if at >= 0 else wrap(outputs[~at].blob))
            if isinstance(x, Operand):
                self.versions.append((x, x.blob.storage, x.blob.storage.version))
        self.kept: list[Any] | None = kept
        self.args = args if plan.forward.first_order_only else None
        self.outputs, self.output_count = plan.grads, len(outputs)
        for index in range(plan.grads):
            output = outputs[index]
            output._node, output._index, output._requires_grad = self, index, True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.plan.name

    def _plan(self, needs: tuple[bool, ...], outputs: int) -> Backward:
        if needs not in self.call.plans:
            self.call.plans[needs] = Backward(self.call, needs, outputs)
        return self.call.plans[needs]  # type: ignore[no-any-return]

    def backward(self, grads: list[Any], needs: tuple[bool, ...]) -> Sequence[Any]:
        kept, plan = self.kept, self.plan
        if kept is None:
            raise RuntimeError(
                f"trying to backward through the graph a second time: the first pass freed what {self.name} needs; "
                "give it retain_graph=True, or detach() the tensors that are carried over from an earlier step"
            )
        for x, storage, version in self.versions:
            if storage.version != version:
                raise overwritten_error(self, x)
        if needs != self.needs:
            known, plan = dict(zip(plan.kept, kept, strict=True)), self._plan(needs, self.output_count)
            kept = [known[at] for at in plan.kept]
        if not local.state.grad_enabled:
            return plan.dispatch((*grads, *kept))  # type: ignore[no-any-return]
        if self.args is not None:
            return CallNode.differentiate_decomposition(self.call, self.args, grads, needs)
        kept = _as_tensors(kept, self.call)
        for place, at in enumerate(plan.kept):
            if 0 <= ~at < self.outputs:  # an output was kept without its history, to make no cycle
                output = kept[place] = detach(kept[place])
                output._node, output._index, output._requires_grad = self, ~at, True
        return plan.definition(*grads, *kept)

    def release(self) -> None:
        if self.versions:
            self.kept, self.args, self.versions = None, None, []


def publish(function: F) -> F:
    """Enter a function in the registry."""
    register(function)
    return function


def primitive(definition: Callable[..., Any]) -> Primitive:
    return publish(Primitive(definition))


def view(definition: Callable[..., Any]) -> View:
    return publish(View(definition))


def composite(definition: Callable[..., Any]) -> Composite:
    """Make a function of operands into one node. Its keyword-only arguments are its attributes."""
    return publish(Composite(definition))
