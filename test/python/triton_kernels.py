"""Triton reads a kernel's source from its module."""

import torch
import triton
import triton.language as tl


@triton.jit
def _scale(x, out, factor, count):
    places = tl.arange(0, 128)
    tl.store(out + places, tl.load(x + places, places < count) * factor, places < count)


def scale(x, factor, out=None):
    out = torch.empty_like(x) if out is None else out
    _scale[(1,)](x, out, factor, x.numel())
    return out
