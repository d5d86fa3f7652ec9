"""The base of all optimizers: parameter groups, their state, and the loop of one step."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Annotated, Any

import numpy as np

import framework as fw
from framework import Tensor
from framework import math as M
from framework.registry import Arg

Group = dict[str, Any]
State = dict[str, Any]
Params = Annotated[Iterable[Any], Arg("Tensors to optimize, (name, tensor) pairs, or groups: dicts with 'params'.")]
Rate = Annotated[float | Tensor, Arg("Learning rate.", ge=0)]


class Optimizer:
    """Update parameters from their gradients.

    A subclass defines `make_state` and `update`, or overrides `step` as in PyTorch.
    """

    def __init__(self, params: Params, defaults: Group) -> None:
        self.defaults = defaults
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        if isinstance(params, Tensor | dict | set | fw.Module | MethodType):
            raise TypeError(
                f"An optimizer takes an ordered iterable of tensors or of groups, got a {type(params).__name__}; "
                "pass model.parameters() or a list"
            )
        entries = list(params)
        if not entries:
            raise ValueError("The optimizer got an empty parameter list; pass model.parameters() or a list of tensors")
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)

    def make_state(self, param: Tensor, group: Group) -> State:
        """Return the state that `param` starts with."""
        return {}

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """Change one parameter and its state in place. Gradients are off."""
        raise NotImplementedError(f"{type(self).__name__} must define update() or step()")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A `closure` is called first, and its loss is returned."""
        loss = None
        if closure is not None:
            with fw.enable_grad():
                loss = closure()
        with fw.no_grad():
            for group in self.param_groups:
                for param in group["params"]:
                    grad = param._grad
                    if grad is not None:
                        self.update(param, grad, self.state.get(param) or self._start(param, group), group)
        return loss

    def _can_undo(self) -> bool:
        """Whether a step is known to change nothing but tensors, as the built-in updates do."""
        own_step = "step" in vars(self) or type(self).step is not Optimizer.step
        return not own_step and type(self).update.__module__ == "optim.first_order"

    @fw.no_grad()
    def _step_unless(self, skip: Tensor) -> None:
        """Step, and put the old values back if `skip` is set. Reading it instead would split a compiled step."""
        changed = []
        for group in self.param_groups:
            for param in group["params"]:
                if param._grad is not None:
                    changed += [param, *(self.state.get(param) or self._start(param, group)).values()]
        kept = [(each, each.clone()) for each in changed if isinstance(each, Tensor)]
        self.step()
        for tensor, before in kept:
            tensor.copy_(M.Where(skip.to(tensor.device), before, tensor))

    def _start(self, param: Tensor, group: Group) -> State:
        state = self.make_state(param, group)
        if state:
            self.state[param] = state
        return state

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param._grad = None
                elif param._grad is not None:
                    param._grad = param._grad.detach().zero_() if param._grad.requires_grad else param._grad.zero_()

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more tensors, given as `{"params": tensors, **options}`. Missing options take the defaults."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"A parameter group is a dict with a 'params' entry, got {param_group!r:.80}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("A group's parameters must keep their order between runs, got a set; pass a list")
        entries = [given] if isinstance(given, Tensor) else list(given)
        if entries and all(isinstance(entry, tuple) for entry in entries):
            param_group["param_names"] = [name for name, _ in entries]
            entries = [param for _, param in entries]
        taken = set(self._parameters())
        for param in entries:
            if not isinstance(param, Tensor):
                raise TypeError(f"An optimizer can only optimize tensors, got a {type(param).__name__}")
            if not param.is_leaf:
                raise ValueError("Can't optimize a non-leaf tensor; pass tensor.detach().requires_grad_()")
            if param in taken:
                raise ValueError(f"A parameter of shape {tuple(param.shape)} is given twice; put it in one group, once")
            taken.add(param)
        param_group["params"] = entries
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        if param_group.get("differentiable"):
            raise ValueError("differentiable=True is not supported; write the update with out-of-place operations")
        self.param_groups.append(param_group)

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """Return the state and the groups, with numbers in place of parameters. The tensors are not copied."""
        numbers = {param: number for number, param in enumerate(self._parameters())}
        return {
            "state": {numbers.get(key, key): state for key, state in self.state.items()},
            "param_groups": [{**group, "params": [numbers[p] for p in group["params"]]} for group in self.param_groups],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take a copy of what `state_dict()` returned, on the devices of this optimizer's parameters."""
        saved_groups = copy.deepcopy(state_dict["param_groups"])
        sizes, saved_sizes = ([len(g["params"]) for g in groups] for groups in (self.param_groups, saved_groups))
        if sizes != saved_sizes:
            raise ValueError(f"The optimizer has groups of {sizes} parameters, but the saved one had {saved_sizes}")
        state, groups = defaultdict(dict, state_dict["state"]), []
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            groups.append({**self.defaults, **saved, "params": group["params"]})
            for number, param in zip(saved["params"], group["params"], strict=True):
                if number in state:
                    state[param] = self._restore(state.pop(number), param, groups[-1], number)
        self.__setstate__({"state": state, "param_groups": groups})

    def _restore(self, saved: State, param: Tensor, group: Group, number: int) -> State:
        for name, fresh in self.make_state(param, group).items():
            if isinstance(fresh, Tensor) and name in saved and np.shape(saved[name]) != fresh.shape:
                raise ValueError(
                    f"The saved {name!r} of parameter {number} has shape {tuple(np.shape(saved[name]))}, not "
                    f"{tuple(fresh.shape)}; give the optimizer the same parameters in the same order"
                )
        return {name: _copy_for(param, value, cast=name != "step") for name, value in saved.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])


def _copy_for(param: Tensor, value: Any, cast: bool) -> Any:
    """A copy of a piece of state on the device of `param`, with floats in its type if `cast`."""
    if isinstance(value, Tensor):
        dtype = param.dtype if cast and value.dtype.is_floating_point else value.dtype
        return value.detach().to(param.device, dtype).clone()
    if type(value) in (list, tuple):
        return type(value)(_copy_for(param, item, cast) for item in value)
    if isinstance(value, dict):
        return {key: _copy_for(param, item, cast) for key, item in value.items()}
    return copy.deepcopy(value)


def fresh_state(param: Tensor, *names: str, fill: float = 0) -> State:
    """A tensor like `param` for each name, and a 0-d count for "step".

    They are uploaded, not computed, so that a compiled step records the same graph the first time as later.
    """
    filled, count = np.full(param.shape, fill, param.dtype.numpy), np.zeros((), np.float32)
    return {name: M.upload(count if name == "step" else filled, param.device) for name in names}


def options(arguments: dict[str, Any]) -> Group:
    """The defaults of an optimizer's groups, from the `locals()` of its constructor."""
    return {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}
