"""The math functions on Blobs, as the registry offers them."""

from __future__ import annotations

from typing import Any

from framework.registry import Registry


def register(function: Any) -> None:
    Registry.get("math").register(function.name).describe(function.description).set_body(function)
