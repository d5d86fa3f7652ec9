"""Turns LLVM source into functions of this process, through the kernel cache."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from framework.devices import cache as kernel_cache
from framework.kernels.cpu.kernel import CPUKernel
from framework.kernels.cpu.target import Target, host_target

LIBRARY_KERNELS = 256  # of about 20 KB each, which are unloaded together

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _new_machine(target: Target) -> Any:
    import llvmlite.binding as llvm

    if target.triple == llvm.get_process_triple():  # the others' tables would take memory for nothing
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(
        target.cpu, target.features, opt=2, reloc="default", codemodel="jitdefault", jit=True
    )


_machine = cache(_new_machine)


def build_object(source: str, target: Target) -> bytes:
    """Machine code for `source`. Its vectors and hoisting are explicit, so the only pass that it needs is SROA."""
    import llvmlite.binding as llvm

    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
        return bytes(machine.emit_object(module))


class _Library:
    """Loaded code. It is unloaded once it is full and no Address in it is left."""

    latest: _Library | None = None

    def __init__(self) -> None:
        import llvmlite.binding as llvm

        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host_target()))
        self.addresses: dict[object, list[int]] = {}

    def add(self, description: object, render: Callable[[str], str], symbols: tuple[str, ...]) -> None:
        import llvmlite
        import llvmlite.binding as llvm

        name = kernel_cache.digest((description, host_target(), llvmlite.__version__))
        code = kernel_cache.fetch(name, lambda: build_object(render(name), host_target()))
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()
        self.addresses[description] = [self.engine.get_function_address(symbol.format(name)) for symbol in symbols]


_libraries: WeakValueDictionary[object, _Library] = WeakValueDictionary()  # by the descriptions of what they hold


class Address(int):
    """That of a function, whose code stays loaded for as long as this object lives."""

    library: _Library


def load(description: object, render: Callable[[str], str], *symbols: str) -> list[Address]:
    """The addresses of `symbols`. `render` gets the text that replaces {} in their names, and returns the source."""
    with _lock:
        library = _libraries.get(description)
        if library is None:
            library = _Library.latest
            if library is None or len(library.addresses) >= LIBRARY_KERNELS:
                library = _Library.latest = _Library()
            library.add(description, render, symbols)
            _libraries[description] = library
    addresses = [Address(address) for address in library.addresses[description]]
    for address in addresses:
        address.library = library
    return addresses


def kernel_address(kernel: CPUKernel) -> Address:
    symbol = kernel.algorithm.name + "_{}"
    return load(kernel, lambda name: kernel.render(symbol.format(name)), symbol)[0]
