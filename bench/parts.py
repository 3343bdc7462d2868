"""Time the host's work for an encoder's two passes: eagerly, as a graphed module, and as a step.

It is meant for the null device, where PyTorch's CUDA code runs and no kernel does. The ways take
turns, and each ratio is the median of those within a turn.
"""

import os
import statistics
import time
from collections.abc import Callable

import torch
from stepgraph.torch import eager, graphed, graphed_module, graphs_of
from torch import Tensor, nn

CALLS, TURNS = 20, 41
Step = Callable[[Tensor], object]


def encoder() -> nn.TransformerEncoder:
    layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    return nn.TransformerEncoder(layer, 6, enable_nested_tensor=False).cuda()


def passes_of(
    model: nn.Module, calls: int = 1, loss_of: Callable[[Tensor], Tensor] = torch.sum
) -> Step:
    optimizer = torch.optim.SGD(model.parameters())

    def step(x: Tensor) -> None:
        optimizer.zero_grad()
        torch.autograd.backward([loss_of(model(x)) for _ in range(calls)])

    return step


def milliseconds(step: Step, x: Tensor) -> float:
    begin = time.perf_counter()
    for _ in range(CALLS):
        step(x)
    return (time.perf_counter() - begin) / CALLS * 1e3


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # Cores may differ in speed.
    module, twice, whole, with_island = (
        graphed_module(encoder()),
        graphed_module(encoder()),
        encoder(),
        encoder(),
    )
    # Each with the eager way that it is compared to.
    ways: dict[str, tuple[Step, str]] = {
        "eager": (passes_of(encoder()), "eager"),
        "graphed module": (passes_of(module), "eager"),
        "graphed step": (graphed(passes_of(whole), model=whole), "eager"),
        "graphed step with an island": (
            graphed(passes_of(with_island, loss_of=eager(torch.sum)), model=with_island),
            "eager",
        ),
        "eager, two calls": (passes_of(encoder(), 2), "eager, two calls"),
        "graphed module, two calls": (passes_of(twice, 2), "eager, two calls"),
    }
    x = torch.empty(16, 32, 128, device="cuda")
    turns = [
        {name: milliseconds(step, x) for name, (step, _) in ways.items()} for _ in range(TURNS + 1)
    ]
    assert graphs_of(module).report().to_dict()["totals"]["replays"] > 2 * CALLS * TURNS
    for name, (_, baseline) in ways.items():
        median = statistics.median(turn[name] for turn in turns[1:])
        low, ratio, high = statistics.quantiles(turn[name] / turn[baseline] for turn in turns[1:])
        print(f"{name:28}: {median:5.2f} ms, {ratio:.3f} of eager ({low:.3f} and {high:.3f})")


if __name__ == "__main__":
    main()
