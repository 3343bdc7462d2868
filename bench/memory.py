"""The peak memory that PyTorch's allocator takes for some loops, eagerly and graphed.

It is meant for `./dev null-device --memory 60000`, where memory is only mapped. Each loop runs each
way in a process of its own.
"""

import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

ROWS = 1 << 20


class Loop(NamedTuple):
    rows: list[int]  # Of each step.
    layers: int = 16
    width: int = 256
    optimizer: str = "AdamW"
    activation: str = "GELU"
    rate_drops_at: int | None = None


LOOPS = {
    "one shape": Loop([ROWS] * 10),
    "then a smaller batch": Loop([ROWS] * 10 + [ROWS * 3 // 4]),
    "then a tenth of the rate": Loop([ROWS] * 20, rate_drops_at=10),
    "eight growing shapes": Loop([ROWS * size // 8 for size in range(1, 9) for _ in range(6)]),
    "large weights": Loop([64] * 10, 32, 8192, "SGD", "Identity"),
    "large weights and activations": Loop([8192] * 10, 32, 8192, "SGD", "Identity"),
}


def peak_mb(loop: Loop, way: str) -> int:
    import torch
    from stepgraph.torch import graphed
    from torch import Tensor, nn

    activation = getattr(nn, loop.activation)
    with torch.device("cuda"):
        layers = ((nn.Linear(loop.width, loop.width), activation()) for _ in range(loop.layers))
        model = nn.Sequential(*(part for layer in layers for part in layer))
    optimizer = getattr(torch.optim, loop.optimizer)(model.parameters(), lr=0.01)

    def train(x: Tensor) -> None:
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    step: Callable[[Tensor], None] = train
    if way == "graphed":
        step = graphed(train, model=model, optimizer=optimizer)
    for number, rows in enumerate(loop.rows):
        if number == loop.rate_drops_at:
            optimizer.param_groups[0]["lr"] /= 10
        step(torch.empty(rows, loop.width, device="cuda"))
    return torch.cuda.max_memory_reserved() >> 20


def main() -> None:
    for name in LOOPS:
        peaks = {
            way: int(subprocess.check_output([*sys.orig_argv, name, way]))
            for way in ("eager", "graphed")
        }
        print(f"{name:30}", *(f"{way} {mb:6,} MB " for way, mb in peaks.items()), flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(peak_mb(LOOPS[sys.argv[1]], sys.argv[2]))
    else:
        main()
