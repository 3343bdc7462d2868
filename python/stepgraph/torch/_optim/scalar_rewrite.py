"""Lets an optimizer that was written for numbers compute with scalars on the device."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _torch_compat as compat
from .hyperparameters import LiveValue

_COMPARISONS = {"eq", "ne", "gt", "lt", "ge", "le"}
# By operation: the keyword of its factor, and the operand that this multiplies.
_FACTORS = {
    "add": ("alpha", 1),
    "sub": ("alpha", 1),
    "addcmul": ("value", 1),
    "addcdiv": ("value", 1),
}


def _scaled(operand: Any, factor: Tensor) -> Any:
    if isinstance(operand, tuple | list):
        return compat.foreach_mul(operand, factor.to(operand[0].real.dtype))
    return operand * factor


def _foreach(func: Callable[..., Any], name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call a foreach function in a form that does not read its scalar tensor back to the host."""
    operation = name.removeprefix(compat.FOREACH_PREFIX).rstrip("_")
    if operation == "pow" and isinstance(args[0], Tensor):
        base, exponents = args
        return list(base.pow(torch.stack(list(exponents))).to(exponents[0].dtype).unbind())
    if not isinstance(args[-1], Tensor):
        return func(*args, **kwargs)
    if operation == "lerp":
        starts, ends, weight = args
        add = compat.foreach_add_ if name.endswith("_") else compat.foreach_add
        return add(starts, _scaled(compat.foreach_sub(ends, starts), weight))
    scalar = args[-1].to(args[0][0].real.dtype)
    if operation in ("mul", "div") or "alpha" in kwargs:
        return func(*args[:-1], scalar, **kwargs)
    return func(*args[:-1], [scalar] * len(args[0]), **kwargs)


class LiveScalars(TorchFunctionMode):
    """Rewrites the calls that take a number, such as `add_(x, alpha=-lr)`, when given a tensor."""

    def __init__(self, live_values: Iterable[LiveValue], *, counts_on_device: bool) -> None:
        """With `counts_on_device`, `step.item()` stays a tensor, as under torch.compile."""
        super().__init__()
        self._counts_on_device = counts_on_device
        self._live_values = {
            id(t): (live, i) for live in live_values for i, t in enumerate(live.tensors)
        }

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        args, kwargs = list(args), dict(kwargs or {})
        name = getattr(func, "__name__", "")
        operation = name.removeprefix(compat.FOREACH_PREFIX).strip("_")
        if args and id(args[0]) in self._live_values:
            against_zero = (
                operation in _COMPARISONS and type(args[1]) in (int, float) and not args[1]
            )
            if against_zero or operation == "bool":
                live, part = self._live_values[id(args[0])]
                live.branched_on = True
                value = float(live.value[part] if isinstance(live.value, tuple) else live.value)
                return getattr(value, f"__{operation}__")(*args[1:])
        if operation == "item" and self._counts_on_device:
            return args[0].double()
        if operation in _FACTORS:
            keyword, operand = _FACTORS[operation]
            if keyword == "value" and len(args) == 4 and isinstance(args[3], Tensor):
                kwargs[keyword] = args.pop()
            if isinstance(kwargs.get(keyword), Tensor):
                args[operand] = _scaled(args[operand], kwargs.pop(keyword))
        if name.startswith(compat.FOREACH_PREFIX):
            return _foreach(func, name, args, kwargs)
        if operation == "lerp" and len(args) == 3 and isinstance(args[2], Tensor):
            args[2] = args[2].to(args[0].dtype)
        if name.startswith(compat.FUSED_PREFIX) and isinstance(kwargs.get("lr"), Tensor):
            # CUDA's fused kernels read a float32, and the CPU's a double.
            kwargs["lr"] = kwargs["lr"].float() if kwargs["lr"].is_cuda else kwargs["lr"]
        return func(*args, **kwargs)
