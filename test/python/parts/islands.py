"""What the tests of islands share."""

import torch
from stepgraph.torch import eager
from support import DEVICE
from torch import nn

from parts.modules import (
    mean_square,
    net,
    rows,
    sgd,
)


class Routed(nn.Module):
    """How many rows each expert gets depends on the data."""

    def __init__(self):
        super().__init__()
        self.a, self.b = net(nn.Dropout(0.1)), net(nn.Dropout(0.1))
        self.experts = nn.ModuleList(nn.Linear(6, 6) for _ in range(2)).to(DEVICE)

    @eager
    def route(self, hidden):
        result, side = torch.rand_like(hidden) / 100, hidden[:, 0] > hidden[:, 0].mean()
        for expert, mask in zip(self.experts, (side, ~side), strict=True):
            chosen = mask.nonzero()[:, 0]
            result = result.index_add(0, chosen, expert(hidden[chosen]).to(result.dtype))
        return result

    def forward(self, x):
        hidden = self.a(x)
        return self.b(hidden + self.route(hidden))


def stepping(
    make=net, loss_of=mean_square, between=lambda *_: None, after=lambda *_: None, steps=12
):
    """A loop for `assert_equals_eager`. `between` runs before the backward pass, and `after` it."""

    def loop(wrap):
        model = make()
        optimizer, log = sgd(model), []

        def train(x):
            optimizer.zero_grad()
            loss = loss_of(model, x)
            between(loss, log)
            loss.backward()
            after(model, log)
            optimizer.step()
            return loss.detach()

        train = wrap(train, model=model, optimizer=optimizer)
        return [train(rows(4 + step % 2)) for step in range(steps)], model.state_dict(), log

    return loop


@eager
def note(loss, log):
    log.append(loss.item())
