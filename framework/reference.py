"""Registry entries as text: help for the shell, and the Markdown reference pages."""

import textwrap
from pathlib import Path
from typing import Any

from framework.arguments import in_words
from framework.registry import FunctionRegEntry, Registry

_WIDTH = 100


def listing(kind: str) -> str:
    """The entries of one kind, a line each."""
    entries = _entries(kind)
    width = max((len(entry.name) for entry in entries), default=0)
    return "\n".join([f"{kind} ({len(entries)})", *(f"  {entry.name:{width}}  {entry.summary}" for entry in entries)])


def help_text(kind: str, entry: FunctionRegEntry) -> str:
    """One entry with all its arguments."""
    lines = [f"{kind} {entry.name}", "", entry.description, ""]
    for field in entry.arguments:
        lines.append(f"  {field.variadic}{field.name}: {field.type_info_str}")
        lines += textwrap.wrap(field.description, _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join([*lines, "", _returns(entry)]).rstrip()


def page(kind: str) -> str:
    """The reference page of one kind."""
    entries = _entries(kind)
    contents = ", ".join(f"[{entry.name}](#{entry.name.lower()})" for entry in entries)
    head = [f"# Reference: {kind}", "Generated from the registry by `make docs`; change the entries, not this page."]
    return "\n\n".join([*head, contents, *map(_section, entries)]) + "\n"


def write_pages(folder: Path) -> list[Path]:
    """Write KIND.md for every kind that has entries."""
    folder.mkdir(parents=True, exist_ok=True)
    pages = {folder / f"{kind}.md": page(kind) for kind in Registry.kinds() if _entries(kind)}
    for path, text in pages.items():
        path.write_text(text, encoding="utf-8")
    return list(pages)


def _entries(kind: str) -> list[FunctionRegEntry]:
    registry = Registry.get(kind)
    return [registry.find(name) for name in registry.names()]


def _section(entry: FunctionRegEntry) -> str:
    rows = [
        _row(f"`{field.variadic}{field.name}`", f"`{field.type_info_str}`", field.description)
        for field in entry.arguments
    ]
    table = "\n".join([_row("Argument", "Accepts", "Meaning"), _row("---", "---", "---"), *rows]) if rows else ""
    return "\n\n".join(filter(None, [f"## {entry.name}", entry.description, table, _returns(entry)]))


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _returns(entry: FunctionRegEntry) -> str:
    result: Any = entry.return_type
    return "" if result in (None, type(None), entry.body) else f"Returns {in_words(result)}."
