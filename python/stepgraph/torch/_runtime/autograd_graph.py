"""Adds nodes of our own to autograd's graph, and finds out what lies behind a node."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge, get_gradient_edge

Gradients = Sequence[Tensor | None]
PassBack = Callable[[Gradients], Gradients]


class GraphedFunction(torch.autograd.Function):
    """Its name is what a `grad_fn` shows."""

    @staticmethod
    def forward(ctx: Any, results: Sequence[Tensor], pass_back: PassBack, *_: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.pass_back = pass_back
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return None, None, *ctx.pass_back(gradients)


def joined(
    results: Sequence[Tensor], sources: Sequence[Tensor], pass_back: PassBack
) -> Sequence[Tensor]:
    """Make detached tensors the results of one node over `sources`.

    `pass_back` turns their gradients, with None for each that has none, into the sources'.
    """
    made: Sequence[Tensor] = GraphedFunction.apply(results, pass_back, *sources)
    return made


def linked(values: Tensor, source: Tensor, pass_back: PassBack = tuple) -> Tensor:
    """An alias of `values` whose gradient goes to `source`. It is no view, so it may change."""
    with torch.enable_grad():
        return joined([values.detach()], [source], pass_back)[0]


class _OwningEdge(GradientEdge):
    owner: object


def edge_of(x: Tensor) -> GradientEdge:
    """Where its gradient goes. In PyTorch 2.6, a plain edge to a node of Python's may dangle."""
    edge = _OwningEdge(*get_gradient_edge(x))
    if isinstance(edge.node, BackwardCFunction):
        with torch.enable_grad():
            edge.owner = x.view_as(x).grad_fn
    return edge


def nodes_from(starts: Iterable[Any], ends: Container[Any]) -> set[Any]:
    """The nodes that a backward pass from `starts` comes to, if it stops at `ends`."""
    found = {node for node in starts if node is not None}
    waiting = list(found)
    for node in waiting:
        if node not in ends:
            fresh = {each for each, _ in node.next_functions if each is not None} - found
            found |= fresh
            waiting += fresh
    return found


def leaves_among(nodes: Iterable[Any]) -> list[Tensor]:
    """The tensors whose gradients these nodes add up."""
    return [node.variable for node in nodes if hasattr(node, "variable")]
