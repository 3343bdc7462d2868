"""What test_distributed.py starts under torchrun, for graphed modules."""

import contextlib
import os
import sys
from unittest import mock

import cuda_stand_in
import torch
import torch.distributed as dist
from stepgraph.torch import Buckets, graphed_module
from torch.nn.parallel import DistributedDataParallel

from parts.modules import Custom, passes, rows, sgd
from parts.recipes import eager_model_of, model_of


def train(wrap, **options):
    torch.manual_seed(dist.get_rank())
    network = Custom(lambda m, x: (m.a(x), m.b(x)))
    network.b.requires_grad_("find_unused_parameters" in options)
    model = wrap(DistributedDataParallel(network, **options))
    optimizer = sgd(model)
    for step in range(24):
        updates = step % 2 or "static_graph" in options
        with contextlib.nullcontext() if updates else model.no_sync():
            model(rows(4 + step % (2 + dist.get_rank())))[0].square().mean().backward()
        if updates:
            optimizer.step()
            optimizer.zero_grad()
    return model


def assert_same(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


dist.init_process_group("gloo")
with (
    cuda_stand_in.installed(),
    mock.patch.multiple(dist, init_process_group=mock.DEFAULT, destroy_process_group=mock.DEFAULT),
):
    model = model_of("with_ddp.py")
    assert_same(model, eager_model_of("with_ddp.py"))
    print(f"replays {passes(model)[2]}")
    for option in ("find_unused_parameters", "gradient_as_bucket_view", "static_graph"):
        # One rank is graphed, and the other is not.
        model = train(graphed_module if dist.get_rank() == 0 else lambda m: m, **{option: True})
        assert_same(model, train(lambda module: module, **{option: True}))
        assert dist.get_rank() or passes(model)[2] == 18, passes(model)
    # Only one rank's call is padded, and a trial of it must not start a collective.
    summing = Custom(lambda m, x: dist.all_reduce(torch.ones(1)) or m.a(x))
    graphed_module(summing, buckets=Buckets([5], args=(0, 0)))(rows(4 + dist.get_rank()))
dist.barrier()
sys.stdout.flush()
os._exit(0)  # Gloo's threads may still be freeing a tensor, and abort if Python ends meanwhile.
