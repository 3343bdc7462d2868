"""What is known beforehand not to work in a graph, with what to do instead."""

from collections.abc import Iterable

import torch
from torch.optim import Optimizer

from ..._core import Error
from .._torch_compat import COMPILED_CALL

_STEP_OUTSIDE = (
    "Leave it out of optimizer=, graph only the forward and backward passes, and call "
    "optimizer.step() outside"
)
_OPTIMIZERS = {
    "LBFGS": "searches in a loop on the host. Graph the closure instead, without optimizer=",
    "SparseAdam": "needs sparse gradients, whose size varies. Use Adam, and sparse=False",
    "Adafactor": f"reads its step sizes back to the host. {_STEP_OUTSIDE}",
}
COLLECTIVE_REMEDY = (
    "Graph the forward and backward passes of the plain module, all-reduce the gradients outside, "
    "and graph the update as a second function"
)


def require_capturable(optimizer: Optimizer) -> None:
    name = type(optimizer).__name__
    for kind, reason in _OPTIMIZERS.items():
        if isinstance(optimizer, getattr(torch.optim, kind, ())):
            raise Error(f"{name} cannot be captured: it {reason}")
    if any(group.get("differentiable") for group in optimizer.param_groups):
        raise Error(f"{name} cannot be captured with differentiable=True. {_STEP_OUTSIDE}")


def require_no_own_graphs(candidates: Iterable[object]) -> None:
    for candidate in candidates:
        for compiled in (candidate, getattr(candidate, "__dict__", {}).get(COMPILED_CALL)):
            config = getattr(compiled, "__dict__", {}).get("get_compiler_config")
            if config and (config() or {}).get("triton.cudagraphs"):
                raise Error(
                    'torch.compile with mode="reduce-overhead" or "max-autotune" makes CUDA graphs '
                    'of its own. Use its default mode, or "max-autotune-no-cudagraphs"'
                )


def require_no_collectives(modules: Iterable[torch.nn.Module]) -> None:
    if any(isinstance(module, torch.nn.parallel.DistributedDataParallel) for module in modules):
        raise Error(
            "DistributedDataParallel cannot be graphed: one rank may capture while another "
            f"replays, and their collectives would hang. {COLLECTIVE_REMEDY}"
        )
