"""One float32 Adam step in each peer: frameworks.py PEER CASE FOLDER DEVICE

Prints the first step's seconds and the third's loss. Then, for each number that it reads, it runs
that many steps and prints their seconds.
"""

import itertools
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from work import LEARNING_RATE, Array, Case, Pair


@dataclass(frozen=True)
class Peer:
    launch: Callable[[], Any]  # Starts the next step, and returns its loss.
    wait: Callable[[], object]  # Returns once the weights are updated.


def torch_peer(name: str, case: Case, weights: list[Pair], data: list[Pair], device: str) -> Peer:
    import torch
    from torch.nn import functional

    torch.set_flush_denormal(True)  # Before its threads start, which inherit it.
    torch.backends.cudnn.allow_tf32 = False
    sys.setrecursionlimit(100_000)  # Inductor overflows the default at 1,000 layers.
    on_gpu = device == "cuda"

    def tensor(array: Array) -> Any:
        value = torch.tensor(array)
        return value.to(memory_format=torch.channels_last) if value.ndim == 4 else value

    layers = [[torch.nn.Parameter(tensor(part).to(device)) for part in pair] for pair in weights]
    batches = itertools.cycle(
        [[tensor(a).pin_memory() if on_gpu else tensor(a) for a in pair] for pair in data]
    )
    adam = torch.optim.Adam(
        itertools.chain(*layers), LEARNING_RATE, fused=True, capturable=name == "torch-graph"
    )
    criterion = functional.mse_loss if case.workload == "deep" else functional.cross_entropy

    def loss_of(x: Any, y: Any) -> Any:
        for w, b in layers[:-1]:
            if w.ndim == 4:
                x = functional.max_pool2d(functional.conv2d(x, w, b, padding=1).relu(), 2)
            else:
                x = functional.linear(x.flatten(1), w, b).relu()
        return criterion(functional.linear(x, *layers[-1]), y)

    mode = {"torch-compile": "default", "torch-reduce-overhead": "reduce-overhead"}.get(name)
    forward = torch.compile(loss_of, fullgraph=True, mode=mode) if mode else loss_of

    def step(x: Any, y: Any) -> Any:
        adam.zero_grad()
        loss = forward(x, y)
        loss.backward()
        adam.step()
        return loss.detach()

    if name == "torch-stepgraph":
        from stepgraph.torch import graphed

        step = graphed(step, model=torch.nn.ParameterList(itertools.chain(*layers)), optimizer=adam)

    def eager() -> Any:
        return step(*(part.to(device, non_blocking=True) for part in next(batches)))

    def replays() -> Any:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            loss = eager()
        torch.cuda.synchronize()
        yield loss
        fixed = [tensor(part).to(device) for part in data[0]]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            loss = step(*fixed)
        for batch in batches:
            for target, source in zip(fixed, batch, strict=True):
                target.copy_(source, non_blocking=True)
            graph.replay()
            yield loss

    launch = replays().__next__ if name == "torch-graph" else eager
    return Peer(launch, torch.cuda.synchronize if on_gpu else lambda: None)


def jax_peer(case: Case, weights: list[Pair], data: list[Pair], device: str) -> Peer:
    import jax
    import jax.numpy as jnp
    import optax

    jax.config.update("jax_platforms", device)
    jax.config.update("jax_default_matmul_precision", "highest")

    def loss_of(layers: Any, x: Any, y: Any) -> Any:
        for w, b in layers[:-1]:
            if w.ndim == 4:
                layout, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
                x = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)
                x = jax.nn.relu(x + b)
                x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
            else:
                if x.ndim == 4:  # Flatten in PyTorch's order.
                    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
                x = jax.nn.relu(x @ w + b)
        w, b = layers[-1]
        if case.workload == "deep":
            return optax.squared_error(x @ w + b, y).mean()
        return optax.softmax_cross_entropy_with_integer_labels(x @ w + b, y).mean()

    adam = optax.adam(LEARNING_RATE)

    def update(state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        layers, moments = state
        loss, gradients = jax.value_and_grad(loss_of)(layers, x, y)
        changes, moments = adam.update(gradients, moments)
        return (optax.apply_updates(layers, changes), moments), loss

    jitted = jax.jit(update, donate_argnums=0)
    layers = [
        (jnp.array(w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T), jnp.array(b))
        for w, b in weights
    ]
    batches = itertools.cycle(
        [(jnp.array(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x), jnp.array(y)) for x, y in data]
    )
    state = jax.block_until_ready((layers, adam.init(layers)))

    def launch() -> Any:
        nonlocal state
        state, loss = jitted(state, *next(batches))
        return loss

    return Peer(launch, lambda: jax.block_until_ready(state))


def seconds(peer: Peer, steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        peer.launch()
    peer.wait()
    return time.perf_counter() - start


def main(name: str, case: Case, folder: Path, device: str) -> None:
    given = case, case.layers(folder), case.batches(folder), device
    peer = jax_peer(*given) if name == "jax" else torch_peer(name, *given)
    first = seconds(peer, 1)
    peer.launch()
    loss = float(peer.launch())
    seconds(peer, 2)  # A peer that records a graph has done so by now.
    print(first, loss, flush=True)
    for line in sys.stdin:
        print(seconds(peer, int(line)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Case.parse(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
