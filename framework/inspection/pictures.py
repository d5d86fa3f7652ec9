"""`fw.draw`: the autograd graph of a tensor, or the fused kernels of a profile, through Graphviz."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from framework.graph.statements import Kernel, Loop
from framework.inspection.profiler import Profile
from framework.math.history import Node, edge_of
from framework.math.operand import Operand
from framework.module import Module

FORMATS = (".dot", ".pdf", ".png", ".svg")


def _box(key: object, colour: str, *lines: str) -> str:
    label = "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return f'n{id(key)} [label="{label}", fillcolor={colour}]'


def _arrow(source: object, target: object) -> str:
    return f"n{id(source)} -> n{id(target)}"


def _history(tensor: Operand, model: Module | None) -> Iterator[str]:
    root = edge_of(tensor)
    if root is None or root[0] is tensor:
        raise ValueError(
            "This tensor has no history to draw; compute it, with gradients on, from one that requires grad"
        )
    names = {id(parameter): name for name, parameter in model.named_parameters()} if model is not None else {}
    yield from (_box(tensor, "palegreen", "result", str(tuple(tensor.shape))), _arrow(root[0], tensor))
    seen, waiting = {id(root[0])}, [root[0]]
    while waiting:
        vertex = waiting.pop()
        if not isinstance(vertex, Node):
            yield _box(vertex, "lightblue", names.get(id(vertex), "leaf"), str(tuple(vertex.shape)))
            continue
        yield _box(vertex, "whitesmoke", vertex.name)
        for source, _ in filter(None, vertex.edges):
            yield _arrow(source, vertex)
            if id(source) not in seen:
                seen.add(id(source))
                waiting.append(source)


def _kernels(profile: Profile) -> Iterator[str]:
    if not profile.compiled:
        raise ValueError("This profile has no fused graph to draw; call a compiled function inside fw.profile()")
    for program, timed in profile.compiled.items():
        # Slicing copies a kernel, and the copy keeps its list of pointers.
        events = {id(kernel.pointers): found for kernel, found in timed.items() if kernel}
        writers: dict[Any, Any] = {}
        for task in program.tasks:
            inner = task.body if isinstance(task, Loop) else [task]
            found = [event for each in inner if isinstance(each, Kernel) for event in events.get(id(each.pointers), ())]
            if found:
                name = f"Loop of {task.turns} turns" if isinstance(task, Loop) else found[0].kernel
                colour = "mistyrose" if found[0].backward else "whitesmoke"
                yield _box(task, colour, name, found[0].module, f"{1e6 * sum(each.seconds for each in found):,.1f} us")
                yield from dict.fromkeys(_arrow(writers[buffer], task) for buffer in task.reads if buffer in writers)
                writers.update(dict.fromkeys(task.writes, task))


def draw(source: Operand | Profile, path: str | os.PathLike[str], model: Module | None = None) -> None:
    """Draw a tensor's history, with the names of `model`'s parameters, or the compiled programs of a profile."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(f"Cannot draw {path}: its name must end in one of {', '.join(FORMATS)}")
    if not isinstance(source, Operand) and (not isinstance(source, Profile) or model is not None):
        raise TypeError(f"draw takes a tensor and maybe its model, or a profile alone; got a {type(source).__name__}")
    lines = _history(source, model) if isinstance(source, Operand) else _kernels(source)
    style = 'node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=10]'
    content = "\n".join(["digraph {", style, *lines, "}\n"]).encode()
    if suffix != ".dot":
        if shutil.which("dot") is None:
            raise FileNotFoundError("Drawing needs Graphviz's dot program; install graphviz, or write a .dot file")
        content = subprocess.run(["dot", f"-T{suffix[1:]}"], input=content, stdout=subprocess.PIPE, check=True).stdout
    path.write_bytes(content)
