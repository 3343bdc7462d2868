"""Graph a PyTorch training step, and see where any framework's step spends its time.

`timed` and `sweep` measure a step of any framework. The graphs are in `stepgraph.torch`.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _core
from ._cache import Warning
from ._core import Error
from ._report import Report
from ._sweep import sweep
from ._timed import Timed, timed

__all__ = ["Error", "Report", "Timed", "Warning", "__version__", "sweep", "timed"]

__version__: str = _core.__version__
"""The release, as major.minor.patch."""

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        # Only those who use stepgraph.torch need PyTorch.
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
