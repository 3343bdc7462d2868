"""CUDA graphs for a PyTorch training step, or for a part of it. docs/python.md is the guide."""

from ._check import CheckReport, check
from ._eager import eager
from ._graphed import Graphed, graphed
from ._graphed_module import graphed_module, graphs_of
from ._padding.buckets import Buckets

__all__ = [
    "Buckets",
    "CheckReport",
    "Graphed",
    "check",
    "eager",
    "graphed",
    "graphed_module",
    "graphs_of",
]
