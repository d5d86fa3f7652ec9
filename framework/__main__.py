"""The registry and the machine, from the shell."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from framework import reference
from framework.arguments import suggest
from framework.devices import available_devices
from framework.registry import Registry, UnknownNameError


def list_entries(options: argparse.Namespace) -> str:
    return "\n\n".join(map(reference.listing, [options.kind] if options.kind else Registry.kinds()))


def describe(options: argparse.Namespace) -> str:
    """A name may be in several kinds, as ReLU is a math function and a layer; all are shown."""
    name = options.name
    registries = [Registry.get(kind) for kind in ([options.kind] if options.kind else Registry.kinds())]
    texts = [reference.help_text(registry.kind, registry.find(name)) for registry in registries if name in registry]
    if not texts:
        advice = suggest(name, (known for registry in registries for known in registry.names()))
        advice = advice or "; `python -m framework list` prints the names"
        raise UnknownNameError(f"No {options.kind or 'entry'} is named {name!r}{advice}")
    return "\n\n".join(texts)


def list_devices(options: argparse.Namespace) -> str:
    return "\n".join(f"{device!s:10}{device.ctx.describe()}" for device in available_devices())


def write_reference(options: argparse.Namespace) -> str:
    return "\n".join(f"wrote {path}" for path in reference.write_pages(options.folder))


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python -m framework", description=__doc__)
    commands = top.add_subparsers(required=True, dest="command")

    command = commands.add_parser("list", help="print every entry's name and summary")
    command.add_argument("kind", nargs="?", help="only this kind, such as layer or optimizer")
    command.set_defaults(run=list_entries)

    command = commands.add_parser("describe", help="print an entry's description and arguments")
    command.add_argument("name", metavar="NAME")
    command.add_argument("--kind", help="only the entry of this kind")
    command.set_defaults(run=describe)

    command = commands.add_parser("devices", help="print the devices that can be used here")
    command.set_defaults(run=list_devices)

    command = commands.add_parser("reference", help="write a Markdown page for each kind")
    command.add_argument("folder", nargs="?", type=Path, default=Path("docs/reference"), help="default: %(default)s")
    command.set_defaults(run=write_reference)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        print(options.run(options), flush=True)
    except BrokenPipeError:  # `list | head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UnknownNameError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
