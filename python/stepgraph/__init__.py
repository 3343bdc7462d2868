"""Graph a PyTorch training step, and see where any framework's step spends its time."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._cache import Warning
from ._core import Error, __version__
from ._report import Report
from ._sweep import sweep
from ._timed import Timed, timed

__all__ = ["Error", "Report", "Timed", "Warning", "__version__", "sweep", "timed"]

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        # Only those who use stepgraph.torch need PyTorch.
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
