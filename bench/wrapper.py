#!/usr/bin/env python3
"""Time the PyTorch wrapper's own work in a replay, beside a hand-written loop of the same calls.

Graphs, streams and events do nothing here, so no GPU is needed, and none is measured.
"""

import statistics
import time
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from stepgraph.torch import graphed
from stepgraph.torch._runtime import shared_gpu

CALLS, PAIRS = 2000, 11


class Inert:
    """A graph, a stream or an event."""

    def __init__(self, *_: object, **__: object) -> None: ...
    def nothing(self, *_: object, **__: object) -> None: ...
    def replay(self) -> None: ...
    def record(self, stream: object) -> None: ...
    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> float:
        return 1.0

    capture_begin = capture_end = pool = reset = synchronize = wait_stream = nothing
    __enter__ = __exit__ = nothing


def microseconds(step: Callable[..., Any], *args: torch.Tensor) -> float:
    begin = time.perf_counter()
    for _ in range(CALLS):
        step(*args)
    return (time.perf_counter() - begin) / CALLS * 1e6


def measure(layers: int, on_gpu: bool) -> None:
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(layers)))
    optimizer = torch.optim.Adam(model.parameters())

    def train(x: torch.Tensor, y: torch.Tensor) -> Any:
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    x, y, fixed_x, fixed_y, loss = (torch.ones(8, 4) for _ in range(5))
    graph = Inert()

    def by_hand(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        fixed_x.copy_(x)
        fixed_y.copy_(y)
        graph.replay()
        return loss.clone()

    # On the CPU the step itself would run, and drown the wrapper's time.
    train(x, y)
    step = graphed(train if on_gpu else by_hand, model=model, optimizer=optimizer)
    microseconds(step, x, y)
    pairs = [(microseconds(step, x, y), microseconds(by_hand, x, y)) for _ in range(PAIRS)]
    assert (step.report().to_dict()["totals"]["replays"] > CALLS * PAIRS) == on_gpu
    own = sorted(ours - theirs for ours, theirs in pairs)
    hand = statistics.median(theirs for _, theirs in pairs)
    print(
        f"{'replay' if on_gpu else 'CPU':6} {2 * layers:3} parameter tensors: "
        f"{statistics.median(own):.1f} µs a step ({own[0]:.1f} to {own[-1]:.1f}) "
        f"above {hand:.1f} by hand"
    )


def main() -> None:
    for layers in (1, 150):
        measure(layers, on_gpu=False)
    stream = Inert()
    cuda: dict[str, Any] = dict.fromkeys(["CUDAGraph", "Event", "Stream", "stream"], Inert)
    cuda["mem_get_info"] = lambda _: (1, 1)
    cuda["get_per_process_memory_fraction"] = lambda _: 1
    cuda["memory_snapshot"] = list
    cuda["graph_pool_handle"] = Inert
    cuda["current_stream"] = lambda _: stream
    cuda["get_device_properties"] = lambda _: types.SimpleNamespace(name="none", major=0, minor=0)
    with (
        mock.patch.multiple(
            shared_gpu,
            is_gpu=lambda _: True,
            is_on_host=lambda _: False,
            own_stream=Inert,
            default_stream_guard=Inert,
        ),
        mock.patch.multiple(torch.cuda, create=True, **cuda),
    ):
        for layers in (1, 150):
            measure(layers, on_gpu=True)


if __name__ == "__main__":
    main()
