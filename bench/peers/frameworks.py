"""One float32 Adam step in each peer: frameworks.py PEER CASE FOLDER DEVICE

Prints the first step's seconds and the third's loss. Then, for each number that it reads, it runs
that many steps and prints their seconds.
"""

import importlib
import itertools
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file
from work import LEARNING_RATE, Arrays, Case

# The models in PyTorch are those that the reference cases are made with.
sys.path.append(str(Path(__file__).resolve().parents[2] / "test/reference"))


@dataclass(frozen=True)
class Peer:
    launch: Callable[[], Any]  # Starts the next step, and returns its loss.
    wait: Callable[[], object]  # Returns once the weights are updated.


def is_trained(name: str) -> bool:
    return ".running_" not in name and ".num_batches" not in name


def torch_weights(weights: Arrays, device: str) -> dict[str, Any]:
    import torch

    w = {}
    for name, array in weights.items():
        value = torch.tensor(array, device=device)
        value = value.to(memory_format=torch.channels_last) if value.ndim == 4 else value
        w[name] = torch.nn.Parameter(value) if is_trained(name) else value
    # cuDNN wants the weights of an LSTM in one block, where its module puts them.
    for layer in {name.removesuffix(".weight_ih_l0") for name in w if "weight_ih" in name}:
        width = w[f"{layer}.weight_ih_l0"].shape[1]
        module = torch.nn.LSTM(width, width, device=device)
        module.load_state_dict({part: w[f"{layer}.{part}"] for part in module.state_dict()})
        w.update(module.named_parameters(layer))
    return w


def torch_peer(name: str, case: Case, weights: Arrays, data: list[Arrays], device: str) -> Peer:
    import torch

    torch.set_flush_denormal(True)  # Before its threads start, which inherit it.
    torch.backends.cudnn.allow_tf32 = False
    sys.setrecursionlimit(100_000)  # Inductor overflows the default at 1,000 layers.
    on_gpu = device == "cuda"

    def tensor(array: Any) -> Any:
        value = torch.tensor(array).pin_memory() if on_gpu else torch.tensor(array)
        return value.permute(0, 3, 1, 2) if value.ndim == 4 else value

    w = torch_weights(weights, device)
    trained = [value for key, value in w.items() if is_trained(key)]
    batches = itertools.cycle([[tensor(part) for part in batch.values()] for batch in data])
    adam = torch.optim.Adam(trained, LEARNING_RATE, fused=True, capturable=name == "torch-graph")
    loss_of = getattr(importlib.import_module("workloads"), case.workload)
    mode = {"torch-compile": "default", "torch-reduce-overhead": "reduce-overhead"}.get(name)
    forward = torch.compile(loss_of, fullgraph=True, mode=mode) if mode else loss_of
    names, options = list(data[0]), case.options

    def step(*parts: Any) -> Any:
        adam.zero_grad()
        loss = forward(w, dict(zip(names, parts, strict=True)), options)
        loss.backward()
        adam.step()
        return loss.detach()

    if name == "torch-stepgraph":
        from stepgraph.torch import graphed

        step = graphed(step, model=torch.nn.ParameterList(trained), optimizer=adam)

    def eager() -> Any:
        return step(*(part.to(device, non_blocking=True) for part in next(batches)))

    def replays() -> Any:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            loss = eager()
        torch.cuda.synchronize()
        yield loss
        fixed = [tensor(part).to(device) for part in data[0].values()]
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


def jax_peer(case: Case, weights: Arrays, data: list[Arrays], device: str) -> Peer:
    import jax
    import jax.numpy as jnp
    import jax_workloads
    import optax

    jax.config.update("jax_platforms", device)
    jax.config.update("jax_default_matmul_precision", "highest")
    loss_of = getattr(jax_workloads, case.workload)
    adam = optax.adam(LEARNING_RATE)

    def update(state: Any, batch: Any) -> tuple[Any, Any]:
        w, moments = state
        batch["key"] = jax.random.key(moments[0].count)
        loss, gradients = jax.value_and_grad(loss_of)(w, batch, case.options)
        changes, moments = adam.update(gradients, moments)
        return (optax.apply_updates(w, changes), moments), loss

    jitted = jax.jit(update, donate_argnums=0)
    layout = jax_workloads.in_own_layout
    w = {k: jnp.array(layout(k, v)) for k, v in weights.items() if is_trained(k)}
    batches = itertools.cycle([jax.tree.map(jnp.array, batch) for batch in data])
    state = jax.block_until_ready((w, adam.init(w)))

    def launch() -> Any:
        nonlocal state
        state, loss = jitted(state, next(batches))
        return loss

    return Peer(launch, lambda: jax.block_until_ready(state))


def seconds(peer: Peer, steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        peer.launch()
    peer.wait()
    return time.perf_counter() - start


def main(name: str, case: Case, folder: Path, device: str) -> None:
    given = case, load_file(folder / "init"), case.batches(folder), device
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
