"""CUDA graphs for a PyTorch training step, or for a part of it. docs/python.md is the guide.

Use `graphed` for a loop of your own, and `graphed_module` where a trainer owns the loop. The
examples below follow these lines. With the model on a GPU, their steps are replayed.

>>> import stepgraph, torch
>>> model = torch.nn.Linear(4, 1)
>>> optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
>>> x = torch.ones(8, 4)
>>> def step(x):
...     optimizer.zero_grad()
...     loss = model(x).square().mean()
...     loss.backward()
...     optimizer.step()
...     return loss.detach()
"""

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
