"""Finding the GPU devices to test on, making up others, and choosing how much to run on them."""

import itertools
import os
import random
from functools import cache
from unittest.mock import patch

import pytest

import framework as fw
from framework.devices.opencl import OpenCLContext

_spare_indices = itertools.count(100)


def missing(what, reason):
    """Skip the test, unless FUSEGRAD_TEST_REQUIRE names `what`."""
    required = what in os.environ.get("FUSEGRAD_TEST_REQUIRE", "").split()
    (pytest.fail if required else pytest.skip)(f"needs {what}: {reason}")


@cache
def _fault(kind):
    try:
        fw.ones(1, device=kind).item()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None


def usable(kind):
    if fault := _fault(kind):
        missing(kind, fault)
    return fw.device(kind).ctx.device


def made_up(kind, open_context):
    """A device of a new index, whose context `open_context` makes."""
    with patch(f"framework.devices.{kind}.open_context", open_context):
        return fw.device(kind, next(_spare_indices)).ctx.device


def opencl_with(context=OpenCLContext, **changes):
    """The OpenCL device once more, with other attributes on its context."""
    hardware = usable("opencl").ctx.hardware
    device = made_up("opencl", lambda device: context(device, hardware))
    vars(device.ctx).update(changes)
    return device


def some(items, count):
    """A fixed sample, since drivers build kernels slowly; or all of them, if FUSEGRAD_TEST_ALL is set."""
    items = list(items)
    return items if os.environ.get("FUSEGRAD_TEST_ALL") else random.Random(0).sample(items, count)
