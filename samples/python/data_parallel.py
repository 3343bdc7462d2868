"""Data-parallel training in two graphs: torchrun --nproc-per-node 2 data_parallel.py"""

import os

import stepgraph
import torch
import torch.distributed as dist
from torch import Tensor, nn

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
torch.manual_seed(0)  # The same weights on every rank,
model = nn.Linear(1, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
torch.manual_seed(1 + dist.get_rank())  # and other data.


@stepgraph.torch.graphed(model=model, optimizer=optimizer, audit="recurring")
def compute_gradients(x: Tensor, y: Tensor) -> None:
    optimizer.zero_grad()
    (nn.functional.mse_loss(model(x), y) / dist.get_world_size()).backward()


@stepgraph.torch.graphed(model=model, optimizer=optimizer, audit="recurring")
def update() -> None:
    optimizer.step()


for _ in range(40):
    x = torch.randn(16, 1, device=device)
    compute_gradients(x, 3 * x + 1)
    for parameter in model.parameters():
        if parameter.grad is not None:
            dist.all_reduce(parameter.grad)
    update()
print(f"slope {model.weight.item():.3f}")
dist.destroy_process_group()
