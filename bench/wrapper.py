#!/usr/bin/env python3
"""Time the PyTorch wrapper's own work in a replay, beside a hand-written loop of the same calls.

Graphs, streams and events do nothing here, so no GPU is needed, and none is measured. With
--baseline, another build of the package takes turns with this one, and the ratio is printed too.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import time
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from stepgraph.torch import graphed
from stepgraph.torch._audit import hazards
from stepgraph.torch._runtime import shared_gpu

CALLS, PAIRS = 100, 201  # Short turns, so that both of a pair meet the same load from elsewhere.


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


def linear_layers(layers: int) -> tuple[torch.nn.Module, Callable[..., Any]]:
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(layers)))
    return model, lambda x, y: (model(x) - y).square().mean()


def bert() -> tuple[torch.nn.Module, Callable[..., Any]]:
    """Twelve narrow layers: the wrapper's work depends on their number, and not on their size."""
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(vocab_size=8, hidden_size=8, num_attention_heads=2, intermediate_size=8)
    model = BertForSequenceClassification(config)
    return model, lambda x, y: model(x.long(), labels=y[:, 0].long()).loss


MODELS = {
    "1 linear layer": lambda: linear_layers(1),
    "150 linear layers": lambda: linear_layers(150),
    "BERT": bert,
}


def own_times(name: str, on_gpu: bool) -> Iterator[tuple[float, float]]:
    """Each turn's microseconds a step: the wrapper's own, and the hand-written loop's."""
    model, loss_of = MODELS[name]()
    optimizer = torch.optim.Adam(model.parameters())

    def train(x: torch.Tensor, y: torch.Tensor) -> Any:
        optimizer.zero_grad()
        loss = loss_of(x, y)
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
    for _ in range(PAIRS):
        ours, theirs = microseconds(step, x, y), microseconds(by_hand, x, y)
        yield ours - theirs, theirs
    assert (step.report().to_dict()["totals"]["replays"] > CALLS * PAIRS) == on_gpu


@contextlib.contextmanager
def inert_gpu() -> Iterator[None]:
    stream = Inert()
    cuda: dict[str, Any] = dict.fromkeys(["CUDAGraph", "Event", "Stream", "stream"], Inert)
    cuda["mem_get_info"] = lambda _: (1, 1)
    cuda["get_per_process_memory_fraction"] = lambda _: 1
    cuda["memory_snapshot"] = list
    cuda["graph_pool_handle"] = Inert
    cuda["current_stream"] = lambda _: stream
    cuda["get_device_properties"] = lambda _: types.SimpleNamespace(name="none", major=0, minor=0)
    gpu: dict[str, Any] = {"is_gpu": lambda _: True, "is_on_host": lambda _: False}
    gpu |= dict.fromkeys(["own_stream", "default_stream_guard"], Inert)
    with (
        mock.patch.multiple(shared_gpu, **gpu),
        mock.patch.multiple(torch.cuda, create=True, **cuda),
        # On CPU tensors the audit would assume kernels of other libraries, which cost more.
        mock.patch.object(hazards, "foreign_calls_reported", Inert),
    ):
        yield


def measure(name: str, on_gpu: bool, their_turn: Callable[[], float] | None) -> None:
    turns = [(*times, their_turn() if their_turn else 1) for times in own_times(name, on_gpu)]
    fast, own, slow = statistics.quantiles(turn[0] for turn in turns)
    hand = statistics.median(turn[1] for turn in turns)
    line = (
        f"{'replay' if on_gpu else 'CPU':6} {name:17}: {own:.1f} µs a step "
        f"(quartiles {fast:.1f} and {slow:.1f}) above {hand:.1f} by hand"
    )
    if their_turn:
        low, ratio, high = statistics.quantiles(turn[0] / turn[2] for turn in turns)
        line += f"; {ratio:.2f} times the baseline's ({low:.2f} and {high:.2f})"
    print(line)


def serve(name: str, on_gpu: bool) -> None:
    """Be the baseline: take a turn for each line of input."""
    times = own_times(name, on_gpu)
    for _ in range(PAIRS):
        input()
        print(next(times)[0], flush=True)


@contextlib.contextmanager
def baseline_in(folder: Path) -> Iterator[Callable[[], float]]:
    """Gives a function that has it take a turn. Two builds cannot share a process."""
    command, variables = [sys.executable, "-B", __file__, "--serve"], {"PYTHONPATH": str(folder)}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as other:

        def turn() -> float:
            assert other.stdout
            print(file=other.stdin, flush=True)
            return float(other.stdout.readline())

        yield turn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="a folder with another build's stepgraph/")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.baseline and not (flags.baseline / "stepgraph/__init__.py").is_file():
        parser.error(f"{flags.baseline} holds no package stepgraph")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # Cores may differ in speed.
    warnings.filterwarnings("ignore", ".*not on a CUDA device")
    with baseline_in(flags.baseline) if flags.baseline else contextlib.nullcontext() as their_turn:
        for on_gpu, name in itertools.product((False, True), MODELS):
            with inert_gpu() if on_gpu else contextlib.nullcontext():
                if flags.serve:
                    serve(name, on_gpu)
                else:
                    measure(name, on_gpu, their_turn)


if __name__ == "__main__":
    main()
