"""Explains a backward pass on the result of a step that ran only the forward pass.

PyTorch would say just that the result does not require a gradient. A graph has kept nothing for a
backward pass, so that is true, and such a result behaves as any detached tensor. But it is of a
subclass, as is all that is computed from it without gradients, which knows the reason.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import Error
from .._audit.op_recorder import tensors_in
from .._torch_compat import subclasses_disabled

_NO_BACKWARD = (
    "a graphed function's results are detached, so no gradient can flow back through them. Call "
    "backward inside the graphed function, and return loss.detach()"
)
_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
# What these return must be the very object that the tensor holds.
_FIELDS = torch.overrides.get_default_nowrap_functions()


class DetachedResult(Tensor):
    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in _BACKWARD and any(_is_detached(x) for x in tensors_in(args[:1])):
            raise Error(_NO_BACKWARD)
        if not all(issubclass(cls, kind) for kind in types):  # Another subclass has its own rules.
            return func(*_plain_all(args), **{k: _plain_all(x) for k, x in (kwargs or {}).items()})
        with subclasses_disabled():
            result = func(*args, **kwargs or {})
            if torch.is_grad_enabled() and func not in _FIELDS:
                given = set(map(id, tensors_in(args, list((kwargs or {}).values()))))
                for x in tensors_in(result):
                    if id(x) not in given and not x.requires_grad:
                        marked(x)
        return result

    # It is shown, saved and copied as a plain tensor.
    def __repr__(self) -> str:  # type: ignore[override]
        return repr(plain(self))

    def __format__(self, specification: str) -> str:
        return format(plain(self), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        copy: Tensor = plain(self).detach().clone()
        return copy.requires_grad_(self.requires_grad)


def _is_detached(x: Tensor) -> bool:
    return type(x) is DetachedResult and not x.requires_grad


def marked(fresh: Tensor) -> Tensor:
    """Make a new tensor a DetachedResult, if a gradient could have flowed through it."""
    if type(fresh) is Tensor and (fresh.is_floating_point() or fresh.is_complex()):
        fresh.__class__ = DetachedResult
    return fresh


def plain(x: Any) -> Any:
    if type(x) is not DetachedResult:
        return x
    with subclasses_disabled():
        return x.as_subclass(Tensor)


def _plain_all(value: Any) -> Any:
    return type(value)(map(_plain_all, value)) if type(value) in (tuple, list) else plain(value)
