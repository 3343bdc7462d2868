"""A graphed module under DistributedDataParallel: torchrun --nproc-per-node 2 with_ddp.py"""

import os

import stepgraph
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
torch.manual_seed(dist.get_rank())
network = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))

model = DistributedDataParallel(stepgraph.torch.graphed_module(network.to(device)))

optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for step in range(100):
    # The graphs hold no collective, so ranks may meet new shapes, and capture, at different steps.
    x = torch.randn(32 - step % (1 + dist.get_rank()), 16, device=device)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), x[:, :4].argmax(1)).backward()
    optimizer.step()
if dist.get_rank() == 0:
    print(stepgraph.torch.graphs_of(model).report())
dist.destroy_process_group()
