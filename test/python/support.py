"""With STEPGRAPH_TEST_DEVICE=cuda, the wrapper's tests use a GPU or the null device;
otherwise, the stand-in.
"""

import contextlib
import ctypes
import importlib.util
import inspect
import io
import os
import unittest
from pathlib import Path

import cuda_stand_in
import stepgraph
import torch
from torch import nn

DEVICE = os.environ.get("STEPGRAPH_TEST_DEVICE", "cpu")
on_stand_in = unittest.skipIf(DEVICE == "cuda", "needs the stand-in")
on_cuda = unittest.skipUnless(DEVICE == "cuda", "needs a GPU or the null device")
on_hardware = unittest.skipUnless(
    DEVICE == "cuda" and not importlib.util.find_spec("null_device"), "needs a GPU"
)
torch.set_num_threads(1)


def mlp(*middle, device=DEVICE):
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Linear(8, 3)).to(device)


def batches(sizes, device=DEVICE):
    random = torch.Generator().manual_seed(1)
    return [
        (
            torch.randn(size, 6, generator=random).to(device),
            torch.randint(3, (size,), generator=random).to(device),
        )
        for size in sizes
    ]


def training_step(model, optimizer):
    def train(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train


def marked_line():
    """`file.py:LINE` of the line that is marked as blamed in the calling test."""
    frame = inspect.currentframe().f_back
    lines, first = inspect.getsourcelines(frame)
    (offset,) = (i for i, line in enumerate(lines) if line.rstrip().endswith("# Blamed."))
    return f"{Path(frame.f_code.co_filename).name}:{first + offset}\\b"


def out_of_sight(value):
    """A holder in C, whose `value` no tracing sees."""
    return ctypes.py_object(value)


def totals(step):
    return step.report().to_dict()["totals"]


class Quiet(unittest.TestCase):
    """Keeps what stepgraph prints."""

    def setUp(self):
        self.stack = contextlib.ExitStack()
        self.addCleanup(self.stack.close)
        self.printed = self.stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        torch.manual_seed(0)


class OnGpu(Quiet):
    def setUp(self):
        super().setUp()
        if DEVICE == "cpu":
            self.gpu = self.stack.enter_context(cuda_stand_in.installed())

    def assert_equals_eager(self, loop, *, exact=False, replays=1, tolerance=2e-4):
        """`loop(wrap)` returns tensors. Returns the steps that it wrapped."""
        steps = []

        def wrap(step, **options):
            steps.append(stepgraph.torch.graphed(step, **options))
            return steps[-1]

        torch.manual_seed(0)
        expected = loop(lambda step, **options: step)
        torch.manual_seed(0)
        tolerance = 0 if exact and DEVICE == "cpu" else tolerance
        torch.testing.assert_close(loop(wrap), expected, rtol=tolerance, atol=tolerance / 10)
        for step in steps:
            self.assertGreaterEqual(totals(step)["replays"], replays, self.printed.getvalue())
        return steps
