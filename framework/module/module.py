"""Modules: trees of parameters, buffers and submodules, with hooks and state dicts."""

import functools
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import framework as fw
from framework import math as M
from framework.module.hooks import ModuleHook, call_with_hooks
from framework.tensors.tensor import Tensor

# A member's role is the name of the attribute that lists the members of its kind.
PARAMETER, BUFFER, MODULE = ROLES = ("_parameter_names", "_buffer_names", "_module_names")
EXTRA_STATE = "_extra_state"  # the last part of the key for what a subclass's get_extra_state returns


class Parameter(Tensor):
    """A tensor that a module trains. It shares memory with the tensor that it is made from."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if data is None:
            data = fw.empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter expects a Tensor, got {type(data).__name__}; convert it with tensor() first")
        M.Operand.__init__(self, data.blob)
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` looked for in vain, and those that it had no use for."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@dataclass(eq=False)
class Members(MutableMapping[str, Any]):
    """A live view, by name, of one module's parameters, buffers or submodules."""

    module: "Module"
    role: str

    def __getitem__(self, name: str) -> Any:
        if name not in getattr(self.module, self.role):
            raise KeyError(name)
        return vars(self.module)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.module._register_member(self.role, name, value, getattr(self.module, self.role).get(name, True))

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self.module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(tuple(getattr(self.module, self.role)))

    def __len__(self) -> int:
        return len(getattr(self.module, self.role))


class Module:
    """The base of every model and layer. Assign parameters and submodules as attributes, and define `forward`."""

    # Members are ordinary attributes, so reading one runs no Python. These tables only list their names, each with
    # whether state dicts hold it. An instance gets its own table with its first member.
    _parameter_names: Mapping[str, bool] = MappingProxyType({})
    _buffer_names: Mapping[str, bool] = MappingProxyType({})
    _module_names: Mapping[str, bool] = MappingProxyType({})
    _call_hooks: list[ModuleHook] | tuple[()] = ()
    _optional_state: tuple[str, ...] = ()  # members that a state dict may lack
    training = True

    _parameters = property(lambda self: Members(self, PARAMETER))
    _buffers = property(lambda self: Members(self, BUFFER))
    _modules = property(lambda self: Members(self, MODULE))

    def __init__(self) -> None:
        self.training = True

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *args, **kwargs):
            raise NotImplementedError(f"{type(self).__name__} was called, but it has no forward method; define one")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._call_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        role = self._role_of(name)
        if isinstance(value, Parameter | Module):
            wanted = PARAMETER if isinstance(value, Parameter) else MODULE
            if role != wanted and name in vars(self):
                delattr(self, name)
            role = wanted
        if role is None:
            object.__setattr__(self, name, value)
        else:
            self._register_member(role, name, value, getattr(self, role).get(name, True))

    def __delattr__(self, name: str) -> None:
        role = self._role_of(name)
        if role is not None:
            del vars(self)[role][name]
        object.__delattr__(self, name)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update({name: dict(value) if name in ROLES else value for name, value in vars(self).items()})
        return twin

    def _role_of(self, name: str) -> str | None:
        return next((role for role in ROLES if name in getattr(self, role)), None)

    def _register_member(self, role: str, name: str, value: Any, persistent: bool = True) -> None:
        expected = {PARAMETER: Parameter, BUFFER: Tensor, MODULE: Module}[role]
        if not isinstance(name, str):
            raise TypeError(f"the name of a member must be a string, got {name!r}")
        if not name or "." in name:
            raise KeyError(f"the name of a member cannot be empty or hold a dot, got {name!r}")
        if value is not None and not isinstance(value, expected):
            raise TypeError(
                f"{type(self).__name__}.{name} must be a {expected.__name__} or None, got {type(value).__name__}"
            )
        if name not in getattr(self, role) and (name in vars(self) or hasattr(Module, name)):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}; choose another name")
        vars(self).setdefault(role, {})[name] = persistent
        vars(self)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter; None reserves the name."""
        self._register_member(PARAMETER, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained. State dicts hold it if it is persistent."""
        self._register_member(BUFFER, name, tensor, persistent)

    def add_module(self, name: str, module: "Module | None") -> None:
        """Add a submodule."""
        self._register_member(MODULE, name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> "Module":
        """Find the submodule at a dotted path."""
        return self._find_member(target, Module) if target else self

    def get_parameter(self, target: str) -> Parameter:
        """Find the parameter at a dotted path."""
        return self._find_member(target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """Find the buffer at a dotted path."""
        return self._find_member(target, Tensor)

    def _find_member(self, path: str, expected: type) -> Any:
        found = self
        for name in path.split("."):
            found = getattr(found, name)
        if not isinstance(found, expected):
            raise AttributeError(f"{path!r} is a {type(found).__name__}, not a {expected.__name__}")
        return found

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Yield each direct submodule once, with its name."""
        seen = {id(None)}
        for name, child in self._modules.items():
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_modules(
        self, memo: set["Module"] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        """Yield this module and all below it, parents first, with their dotted paths."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name in tuple(self._module_names):
            if (child := vars(self)[name]) is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def _named_tensors(self, role: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, once) if recurse else [(prefix, self)]:
            for name in tuple(getattr(module, role)):
                tensor = vars(module)[name]
                if tensor is not None and not (once and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield _join(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted paths. A tied weight comes once."""
        return self._named_tensors(PARAMETER, prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted paths."""
        return self._named_tensors(BUFFER, prefix, recurse, remove_duplicate)

    def children(self) -> Iterator["Module"]:
        """Yield each direct submodule once."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator["Module"]:
        """Yield this module and all below it, parents first."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield the parameters. A tied weight comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield the buffers."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[["Module"], Any]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        """Put the tree in training mode, or in evaluation mode if `mode` is False."""
        if not isinstance(mode, bool):
            raise ValueError(f"train expects True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Put the tree in evaluation mode: dropout stops, and batch norm uses its running statistics."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> ModuleHook:
        """Call `hook(module, args)` before each call. What it returns replaces the arguments."""
        return self._add_call_hook("before", hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> ModuleHook:
        """Call `hook(module, args, output)` after each call. What it returns replaces the output."""
        return self._add_call_hook("always" if always_call else "after", hook, prepend, with_kwargs)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> ModuleHook:
        """Call `hook(module, grad_output)` when backward reaches the module. What it returns replaces grad_output."""
        return self._add_call_hook("before backward", hook, prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> ModuleHook:
        """Call `hook(module, grad_input, grad_output)` in backward. What it returns replaces grad_input."""
        return self._add_call_hook("after backward", hook, prepend)

    def _add_call_hook(self, event: str, function: Any, prepend: bool, with_kwargs: bool = False) -> ModuleHook:
        if not callable(function):
            raise TypeError(f"a hook must be callable, got {type(function).__name__}")
        hooks = vars(self).setdefault("_call_hooks", [])
        hook = ModuleHook(hooks, event, function, with_kwargs)
        hooks.insert(0 if prepend else len(hooks), hook)
        return hook

    # State dicts

    def _own_state(self) -> dict[str, Tensor]:
        names = {**self._parameter_names, **self._buffer_names}
        return {name: vars(self)[name] for name, kept in names.items() if kept and vars(self)[name] is not None}

    def _refuse_override(self, name: str, advice: str) -> None:
        """PyTorch calls these private methods, so to ignore one would silently save or load other values."""
        if hasattr(type(self), name):
            raise NotImplementedError(f"{type(self).__name__}.{name} would never be called; remove it, and {advice}")

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Map dotted paths to the parameters and persistent buffers. The tensors share the module's memory."""
        self._refuse_override("_save_to_state_dict", "define get_extra_state and set_extra_state")
        destination = OrderedDict() if destination is None else destination
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy in the values of a state dict, or with `assign` adopt its tensors. A refused load changes nothing."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict expects a dict of tensors, got {type(state_dict).__name__}")
        own = Module.state_dict(self, keep_vars=True)
        tree = list(self.named_modules(remove_duplicate=False))
        for _, module in tree:
            module._refuse_override("_load_from_state_dict", "edit the dict before loading it")
        extras = {_join(path, EXTRA_STATE): module for path, module in tree if _join(path, EXTRA_STATE) in own}
        covered = {*state_dict, *(_join(path, name) for path, module in tree for name in module._optional_state)}
        keys = IncompatibleKeys([k for k in own if k not in covered], [k for k in state_dict if k not in own])
        pairs = {
            key: (tensor, state_dict[key]) for key, tensor in own.items() if key in state_dict and key not in extras
        }
        faults = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}"
            for kind, names in zip(("Missing", "Unexpected"), keys, strict=True)
            if strict and names
        ]
        for key, (tensor, value) in pairs.items():
            if not isinstance(value, Tensor):
                faults.append(f"{key} must be a Tensor, got {type(value).__name__}")
            elif value.shape != tensor.shape:
                faults.append(f"size mismatch for {key}: got {tuple(value.shape)}, the model has {tuple(tensor.shape)}")
        if faults:
            raise RuntimeError("\n  ".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *faults]))
        with fw.no_grad():
            for tensor, value in pairs.values():
                if assign:
                    tensor.data = value
                else:
                    tensor.copy_(value)
        for key, module in extras.items():
            if key in state_dict:
                module.set_extra_state(state_dict[key])
        return keys

    # Text

    def extra_repr(self) -> str:
        """Give the text that stands between the brackets of the repr."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if len(lines) <= 1 and not self._module_names:
            return f"{type(self).__name__}({''.join(lines)})"
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        body = textwrap.indent("\n".join(lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"

    # Devices and types (last, because `float` and `type` hide the built-in names for the rest of the class)

    def _apply(self, convert: Callable[[Tensor], Tensor]) -> Self:
        for child in self.children():
            child._apply(convert)  # a subclass may override it, to move tensors that are not members
        # Parameters keep their identity, so that optimizers and tied weights survive the move.
        with fw.no_grad():
            for parameter in self.parameters(recurse=False):
                grad, parameter.grad = parameter.grad, None
                parameter.data = convert(parameter)
                parameter.grad = None if grad is None else convert(grad)
        for name, buffer in self.named_buffers(recurse=False, remove_duplicate=False):
            vars(self)[name] = convert(buffer)
        return self

    def _convert(self, convert: Callable[[Tensor], Tensor]) -> Self:
        """Convert each buffer once, so that one that modules share stays shared."""
        buffers, once = set(self.buffers()), functools.cache(convert)
        return self._apply(lambda tensor: once(tensor) if tensor in buffers else convert(tensor))

    def to(self, *args: Any, memory_format: Any = None, **kwargs: Any) -> Self:
        """Move the tree to a device, or its floating-point tensors to a type. Takes the arguments of `Tensor.to`."""
        if not fw.empty(0, device="cpu").to(*args, **kwargs).is_floating_point():
            raise TypeError("Module.to accepts only floating-point types, since weights need gradients")

        def convert(tensor: Tensor) -> Tensor:
            if memory_format is not None and tensor.ndim in (4, 5):
                tensor = tensor.to(memory_format=memory_format)
            if tensor.is_floating_point():
                return tensor.to(*args, **kwargs)
            return tensor.to(fw.empty(0, device=tensor.device).to(*args, **kwargs).device)

        return self._convert(convert)

    def cpu(self) -> Self:
        """Move the tree to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """Move the tree to a CUDA device."""
        return self._convert(lambda tensor: tensor.cuda(device))

    def type(self, dst_type: Any) -> Self:
        """Cast every parameter and buffer, integer ones too."""
        return self._convert(lambda tensor: tensor.type(dst_type))

    def bfloat16(self) -> Self:
        """Cast the floating-point tensors to bfloat16."""
        return self.to(fw.bfloat16)

    def half(self) -> Self:
        """Cast the floating-point tensors to float16."""
        return self.to(fw.float16)

    def float(self) -> Self:
        """Cast the floating-point tensors to float32."""
        return self.to(fw.float32)

    def double(self) -> Self:
        """Cast the floating-point tensors to float64."""
        return self.to(fw.float64)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
