"""What is known beforehand not to work in a graph, with what to do instead."""

import sys
from collections.abc import Iterable, Sequence

import torch
from torch.optim import Optimizer

from ..._core import Error
from .._runtime.autograd_graph import leaves_among, nodes_from
from .._torch_compat import COMPILED_CALL

ISLAND = "a function under @stepgraph.torch.eager"
STEP_OUTSIDE = (
    "Leave it out of optimizer=, graph only the forward and backward passes, and call "
    "optimizer.step() outside"
)
_OPTIMIZERS = {
    "LBFGS": "searches in a loop on the host. Graph the closure instead, without optimizer=",
    "SparseAdam": "needs sparse gradients, whose size varies. Use Adam, and sparse=False",
    "Adafactor": f"reads its step sizes back to the host. {STEP_OUTSIDE}",
}
COLLECTIVE_REMEDY = (
    "Graph the forward and backward passes of the plain module, all-reduce the gradients outside, "
    "and graph the update as a second function"
)
LATE_GRADIENT = (
    "an argument was computed from parameters that the step updates, and its gradient reaches them "
    "only after the step. Compute it inside the step, or detach it"
)
# By module: the classes that keep a part of each parameter on each rank.
_SHARDED = {
    "torch.distributed.fsdp": ("FSDPModule", "FullyShardedDataParallel"),
    "torch.distributed.tensor": ("DTensor",),
}


def require_capturable(optimizer: Optimizer) -> None:
    name = type(optimizer).__name__
    for kind, reason in _OPTIMIZERS.items():
        if isinstance(optimizer, getattr(torch.optim, kind, ())):
            raise Error(f"{name} cannot be captured: it {reason}")
    if any(group.get("differentiable") for group in optimizer.param_groups):
        raise Error(f"{name} cannot be captured with differentiable=True. {STEP_OUTSIDE}")


def require_own_allocator(device: torch.device) -> None:
    if device.type == "cuda" and (backend := torch.cuda.get_allocator_backend()) != "native":
        raise Error(
            f"graphs need the memory pools of PyTorch's own allocator, and this is {backend}. Take "
            "backend: out of PYTORCH_ALLOC_CONF or PYTORCH_CUDA_ALLOC_CONF; "
            "expandable_segments:True works"
        )


def require_no_own_graphs(candidates: Iterable[object]) -> None:
    for candidate in candidates:
        for compiled in (candidate, getattr(candidate, "__dict__", {}).get(COMPILED_CALL)):
            config = getattr(compiled, "__dict__", {}).get("get_compiler_config")
            if config and (config() or {}).get("triton.cudagraphs"):
                raise Error(
                    'torch.compile with mode="reduce-overhead" or "max-autotune" makes CUDA graphs '
                    'of its own. Use its default mode, or "max-autotune-no-cudagraphs"'
                )


def trains_through(arguments: Iterable[torch.Tensor], optimizers: Iterable[Optimizer]) -> bool:
    """Whether a gradient of an argument would flow on to a weight of these optimizers."""
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    updated = {id(parameter) for group in groups for parameter in group["params"]}
    nodes = nodes_from((x.grad_fn for x in arguments if updated), ends=())
    return not updated.isdisjoint(map(id, leaves_among(nodes)))


def require_no_collectives(modules: Sequence[torch.nn.Module]) -> None:
    loaded = ((sys.modules.get(module), names) for module, names in _SHARDED.items())
    sharded = tuple(getattr(module, name, ()) for module, names in loaded for name in names)
    parameters = [p for module in modules for p in module.parameters(recurse=False)]
    if any(isinstance(each, sharded) for each in (*modules, *parameters)):
        raise Error(
            "a model that is sharded, as by FSDP or DTensor, cannot be graphed: its passes run "
            "collectives, which would hang if one rank captured while another replayed. Leave this "
            f"step eager, or keep the whole model on each rank. {COLLECTIVE_REMEDY}"
        )
    if any(isinstance(module, torch.nn.parallel.DistributedDataParallel) for module in modules):
        raise Error(
            "DistributedDataParallel cannot be graphed: one rank may capture while another "
            f"replays, and their collectives would hang. {COLLECTIVE_REMEDY}"
        )
