"""`Function`: an operation whose gradient the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from framework import math as M
from framework.autograd.grad_mode import no_grad
from framework.math.reductions import fit_gradient

if TYPE_CHECKING:
    from framework.tensors import Tensor


class FunctionCtx:
    """What `forward` passes on to `backward`. It takes attributes of any name."""

    saved_tensors: tuple[Any, ...]  # there while `backward` runs

    def __init__(self, needs_input_grad: tuple[bool, ...] = ()) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Any, ...] = ()
        self._dirty: set[int] = set()
        self._non_differentiable: set[int] = set()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, with a check that nothing overwrites them before then."""
        if not all(tensor is None or isinstance(tensor, M.Operand) for tensor in tensors):
            raise TypeError("save_for_backward takes tensors and None; keep other things as attributes of ctx")
        self._to_save = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` changed in place. It must return them."""
        self._dirty = set(map(id, tensors))

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs that have no gradient."""
        self._non_differentiable = set(map(id, tensors))

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None instead of zeros for an output that nothing used."""
        self._materialize = value


class _FunctionNode(M.Node):
    """One call of a `Function` in the history."""

    def __init__(
        self, function: type[Function], ctx: FunctionCtx, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        super().__init__()
        self.name, self.function, self.ctx = f"{function.__name__}Backward", function, ctx
        self.input_layouts, self.output_layouts = (
            [each.blob.layout if isinstance(each, M.Operand) else None for each in values]
            for values in (inputs, outputs)
        )
        self.tracked = [
            position
            for position, each in enumerate(outputs)
            if isinstance(each, M.Operand) and each.dtype.is_floating_point and id(each) not in ctx._non_differentiable
        ]
        self.saved: list[Any] | None = []

    def backward(self, grads: list[Any], needs: tuple[bool, ...]) -> Sequence[Any]:
        if self.saved is None:
            raise RuntimeError(f"an earlier backward pass freed what {self.name} needs; give it retain_graph=True")
        given = dict(zip(self.tracked, grads, strict=True))
        arguments = [given.get(position) for position in range(len(self.output_layouts))]
        for position, layout in enumerate(self.output_layouts):
            if arguments[position] is None and layout is not None and self.ctx._materialize:
                arguments[position] = M.Set(0, layout.shape, layout.dtype, layout.ctx.device)
        self.ctx.saved_tensors = tuple(None if each is None else each.unpack(self) for each in self.saved)
        try:
            results = self.function.backward(self.ctx, *arguments)
        finally:
            del self.ctx.saved_tensors  # a saved output refers to this node, which would make a cycle
        results = results if isinstance(results, (tuple, list)) else (results,)
        count = len(self.input_layouts)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise RuntimeError(
                f"{self.name} returned {len(results)} gradients for {count} inputs; give each one or None"
            )
        return [self._fitted(position, results[position]) for position in range(count)]

    def _fitted(self, position: int, grad: Any) -> Any:
        """A gradient that `backward` returned, summed over what was broadcast and cast to its input's type."""
        layout = self.input_layouts[position]
        if grad is None:
            return None
        if layout is None or not isinstance(grad, M.Operand):
            raise TypeError(f"{self.name} must return None or, for a tensor input, a tensor as gradient {position}")
        if not self.ctx.needs_input_grad[position]:
            return None
        found, wanted = grad.blob.layout.shape, (1,) * (grad.ndim - len(layout.shape)) + layout.shape
        if len(found) != len(wanted) or any(want not in (1, size) for want, size in zip(wanted, found, strict=True)):
            raise RuntimeError(f"{self.name} returned shape {found} for input {position} of shape {layout.shape}")
        return fit_gradient(grad, layout)

    def release(self) -> None:
        if self.saved:
            self.saved = None


def _record(function: type[Function], ctx: FunctionCtx, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """Enter a finished call in the history, and return the outputs that carry that history."""
    node, results = _FunctionNode(function, ctx, inputs, outputs), list(outputs)
    if not ctx._dirty <= set(map(id, inputs)) & set(map(id, outputs)):
        raise RuntimeError(f"{function.__name__} must mark only its inputs as dirty, and must return them")
    for position, output in enumerate(outputs):
        if isinstance(output, M.Operand):
            results[position] = M.detach(output)  # it may be an input, whose own history has to stay
    M.attach(node, inputs, [results[position] for position in node.tracked])
    untouched = set(map(id, inputs)) - ctx._dirty
    stand_ins = {id(old): new for old, new in zip(outputs, results, strict=True) if id(old) not in untouched}
    for position in node.tracked:
        if id(outputs[position]) in ctx._dirty:
            M.assign(outputs[position], results[position])  # changes no value, but moves the input's history on
            results[position] = outputs[position]
    node.saved = [None if each is None else M.Saved(stand_ins.get(id(each), each), node) for each in ctx._to_save]
    ctx._to_save = ()
    return results


class Function(FunctionCtx):
    """Subclass this with static `forward` and `backward` methods, and call `apply`.

    Either `forward(ctx, *inputs)` saves what `backward(ctx, *grads)` needs, or `forward(*inputs)` leaves that to
    `setup_context(ctx, inputs, output)`. `backward` returns a gradient, or None, for each input.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function needs a static forward method")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        raise NotImplementedError("setup_context is only for a forward method that takes no ctx")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function needs a static backward method before it can be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and have the backward pass call `backward`."""
        separate_setup = cls.setup_context is not Function.setup_context
        if separate_setup or kwargs:
            bound = inspect.signature(cls.forward).bind(*(args if separate_setup else (None, *args)), **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args if separate_setup else bound.args[1:], bound.kwargs
        ctx = FunctionCtx(tuple(isinstance(each, M.Operand) and M.needs_grad(each) for each in args))
        with no_grad():
            if separate_setup:
                output = cls.forward(*args, **kwargs)
                cls.setup_context(ctx, args, output)
            else:
                output = cls.forward(ctx, *args, **kwargs)
        if not (M.state().grad_enabled and any(ctx.needs_input_grad)):
            return output
        if isinstance(output, tuple):
            return tuple(_record(cls, ctx, args, output))
        return _record(cls, ctx, args, (output,))[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"call {type(self).__name__}.apply(...) instead of an instance")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` method that cannot itself be differentiated, so that an attempt is an error, not a zero."""

    class OnceDifferentiable(Function):
        @staticmethod
        def forward(inner: Any, ctx: Any, count: int, *grads_and_saved: Any) -> Any:
            return backward(ctx, *grads_and_saved[:count])

        @staticmethod
        def backward(inner: Any, *grads: Any) -> Any:
            raise RuntimeError(f"{backward.__qualname__} is marked once_differentiable, so it has no gradient")

    @functools.wraps(backward)
    def guarded(ctx: Any, *grads: Any) -> Any:
        return OnceDifferentiable.apply(ctx, len(grads), *grads, *ctx.saved_tensors)

    return guarded
