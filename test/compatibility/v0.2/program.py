"""Uses what the Python API gained in 0.2, as a program of that time would. Never edit it."""

import stepgraph
import torch
from stepgraph.torch import Buckets, check, eager, graphed, graphed_module, graphs_of

model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
seen = []


@eager
def log(loss):
    seen.append(loss.item())


def step(x):
    optimizer.zero_grad()
    loss = model(x).sum()
    loss.backward()
    optimizer.step()
    log(loss.detach())


x = torch.ones(3, 2)
declared = {"model": model, "optimizer": optimizer, "excuse": ["timer.last"]}
train = graphed(step, audit="recurring", strict=False, name="released", **declared)
records = []
train.on_step(records.append)
for _ in range(6):
    train(x)
assert train.report().to_dict()["cache"] == "released" and len(seen) == 6
assert [record["step"] for record in records] == [1, 2, 3, 4, 5, 6]
fields = {"step", "mode", "key", "batch", "starved", "begin_us", "dispatch_us", "execute_us"}
assert fields <= set(records[0])
assert check(step, [(x,)], strict=False, **declared).ok

module = torch.nn.Linear(2, 1)
buckets = Buckets([4, 8], input=(0, 0))
assert graphed_module(module, lambda: 0, 8, True, [buckets], excuse=[], name="part") is module
for rows in (3, 2, 3, 1, 3, 2):
    result = module(torch.ones(rows, 2))
    result.sum().backward()
    assert result.shape == (rows, 1)
assert module.bias.grad.item() == 14
graphs = graphs_of(module)
graphs.on_step(None)
assert graphs.report().to_dict()["cache"] == "part"
graphs.invalidate()


@stepgraph.timed(name="doubling")
def double(number):
    return 2 * number


double.on_step(records.append)
assert double(2) == 4 and records[-1]["mode"] == "warmup"
assert issubclass(stepgraph.Warning, UserWarning)
