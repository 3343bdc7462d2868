"""Kernels other than PyTorch's, which may write to an argument with no sign of it."""

import functools

import torch
from support import DEVICE, OnGpu, on_cuda


@torch.library.custom_op("stepgraph_test::clip_unseen", mutates_args=())
def clip_unseen(x: torch.Tensor) -> torch.Tensor:
    """Writes its argument as an extension's kernel does, with no sign of that."""
    return x.data.clamp_(max=10).sum()


@on_cuda
class OtherLibrariesKernels(OnGpu):
    def test_what_they_write_to_an_argument_reaches_the_caller(self):
        def loop(wrap, largest):
            step = wrap(lambda x: clip_unseen(x) + x)
            tables = [torch.randn(4, 4).to(DEVICE) + value for value in largest]
            pairs = zip(tables[::2], tables[1::2], strict=True)
            return [(step(x), step(y[:, 1:]), x, y) for x, y in pairs]

        for largest in ([20] * 16, [0] * 10 + [20] * 6):  # In the second, no audit sees a change.
            self.assert_equals_eager(functools.partial(loop, largest=largest), replays=8)
