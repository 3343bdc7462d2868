"""Lets any optimizer skip an update that a GradScaler found to overflow, without a wait."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._torch_compat import foreach_copy_, foreach_mul_
from .._undo import replaced

# Tensors are saved in groups of about this many elements, with a few kernels for each group.
_GROUP_ELEMENTS = 1 << 24


def state_tensors(optimizer: Optimizer) -> list[Tensor]:
    states = (state for state in optimizer.state.values() if isinstance(state, dict))
    return [value for state in states for value in state.values() if torch.is_tensor(value)]


def can_fuse(optimizer: Optimizer) -> bool:
    """Whether a GradScaler is stepping it, and a fused kernel, which skips by itself, may serve."""
    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        return False
    if not isinstance(getattr(optimizer, "found_inf", None), Tensor):
        return False
    for group in optimizer.param_groups:
        # Fused SGD leaves its momentum unset if the update that makes it is skipped.
        needs_state = group.get("momentum", True)
        # Nesterov's foreach kernels also change the gradients, which the step may go on to read.
        if (
            group["fused"] is False
            or group.get("nesterov")
            or not all(
                p.is_cuda
                and p.dtype == torch.float32
                and type(p) is torch.nn.Parameter
                and (optimizer.state.get(p) or not needs_state)
                and all(x.stride() == p.stride() for x in _same_shaped(p, optimizer))
                for p in group["params"]
                if p.grad is not None
            )
        ):
            return False
    return True


def _same_shaped(parameter: Tensor, optimizer: Optimizer) -> list[Tensor]:
    """What a fused kernel walks through in step with the parameter."""
    others = [parameter.grad, *optimizer.state.get(parameter, {}).values()]
    return [x for x in others if isinstance(x, Tensor) and x.shape == parameter.shape]


def _groups(tensors: list[Tensor]) -> list[list[Tensor]]:
    """Group by dtype and device. Axes are put in memory order, so that flattening is free."""
    groups: dict[object, list[Tensor]] = {}
    elements = 0
    for tensor in tensors:
        elements += tensor.numel()
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        kind = (tensor.dtype, tensor.device, elements // _GROUP_ELEMENTS)
        groups.setdefault(kind, []).append(tensor.detach().permute(order))
    return list(groups.values())


def _joined(group: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in group])


@contextlib.contextmanager
def skipped_on_overflow(optimizer: Optimizer) -> Iterator[None]:
    """Do for a GradScaler what fused kernels do: unscale, and undo an update that overflowed."""
    overflowed, scale = (getattr(optimizer, name, None) for name in ("found_inf", "grad_scale"))
    if not isinstance(overflowed, Tensor):
        yield
        return
    trained = [p for each in optimizer.param_groups for p in each["params"] if p.grad is not None]
    stateless = [parameter for parameter in trained if not optimizer.state.get(parameter)]
    with torch.no_grad():
        if scale is not None:
            gradients = [p.grad for p in trained if p.grad is not None]
            foreach_mul_(gradients, scale.double().reciprocal().float())
        saved = [(group, _joined(group)) for group in _groups(trained + state_tensors(optimizer))]
    with replaced(optimizer, found_inf=None, grad_scale=None):
        yield
    with torch.no_grad():
        skip = overflowed.bool()
        for group, old in saved:
            chosen = torch.where(skip, old, _joined(group), out=old)
            parts = chosen.split([x.numel() for x in group])
            foreach_copy_(group, [p.view_as(x) for p, x in zip(parts, group, strict=True)])
    # State is made only in eager steps, which may wait for the device.
    if any(optimizer.state.get(parameter) for parameter in stateless) and skip.item():
        for parameter in stateless:
            optimizer.state.pop(parameter, None)
