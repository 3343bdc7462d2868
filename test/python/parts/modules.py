"""What the tests of graphed modules share."""

import torch
from stepgraph.torch import graphed_module, graphs_of
from support import DEVICE, OnGpu
from torch import nn


def net(*middle):
    layers = [nn.Linear(6, 10), nn.LayerNorm(10), nn.GELU(), *middle, nn.Linear(10, 6)]
    return nn.Sequential(*layers).to(DEVICE)


def rows(count=4, width=6):
    return torch.randn(count, width).to(DEVICE)


def sgd(model):
    """Its decay and momentum tell a gradient of zero from None."""
    return torch.optim.SGD(model.parameters(), 0.02, momentum=0.5, weight_decay=0.01)


def state_of(model):
    return dict(model.state_dict()), [p.grad for p in model.parameters()]


class Custom(nn.Module):
    """Its forward is `function(self, ...)`. It has two networks, and any other members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function, self.a, self.b = function, net(), net()
        for name, member in members.items():
            setattr(self, name, member)
        self.to(DEVICE)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def mean_square(model, x):
    return model(x).square().mean()


def training(make, loss_of=mean_square, steps=10, sizes=(4,), **options):
    """A loop for `assert_like_eager`."""

    def loop(wrap):
        model = wrap(make(), **options)
        optimizer, losses = sgd(model), []
        for step in range(steps):
            optimizer.zero_grad()
            loss = loss_of(model, rows(sizes[step % len(sizes)]))
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return losses, state_of(model)

    return loop


def passes(model):
    """How many forward passes replayed and how many did not; and how many backward passes did."""
    shapes = graphs_of(model).report().to_dict()["shapes"]
    forward = [each for each in shapes if "pass=backward" not in each["key"]]
    replays = sum(each["replays"] for each in forward)
    eager = sum(each["eager_steps"] for each in forward)
    return replays, eager, sum(each["replays"] for each in shapes) - replays


class WithModules(OnGpu):
    def assert_like_eager(self, loop, *, replays=1, tolerance=1e-6, warning=None):
        """`loop(wrap)` returns tensors. It must give exactly this one warning, or none.

        Returns the first module that it wrapped.
        """
        modules = []

        def wrap(module, **options):
            modules.append(graphed_module(module, **options))
            return module

        torch.manual_seed(0)
        expected = loop(lambda module, **options: module)
        self.printed.truncate(self.printed.seek(0))
        torch.manual_seed(0)
        torch.testing.assert_close(loop(wrap), expected, rtol=tolerance, atol=tolerance)
        printed = self.printed.getvalue()
        if warning:
            self.assertEqual(printed.count("Warning: "), 1, printed)
            self.assertRegex(printed, warning)
        else:
            self.assertEqual(printed, "")
        for module in modules:
            self.assertGreaterEqual(passes(module)[0], replays, graphs_of(module).report())
        return modules[0]
