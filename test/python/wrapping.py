"""For tests that put one loop through both `graphed` and `check`, or that need another package."""

import importlib
import unittest

import stepgraph
import torch
from support import DEVICE


def imported(name):
    """The package. Only a GPU host may lack it, and the test is then skipped."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        if DEVICE == "cuda":
            raise unittest.SkipTest(f"needs {name}") from None
        raise
    except ImportError:
        if name.startswith("tensordict") and torch.__version__ < "2.7":
            raise unittest.SkipTest("tensordict needs a newer PyTorch") from None
        raise


class _CheckedError(Exception):
    """Ends the loop."""


def checked(loop):
    """The report of `check` on the first call of the function that `loop(wrap)` wraps."""

    def wrap(step, **options):
        def call(*args):
            raise _CheckedError(stepgraph.torch.check(step, [args], **options))

        return call

    try:
        loop(wrap)
    except _CheckedError as stop:
        return stop.args[0]
    raise AssertionError("the loop called no wrapped function")
