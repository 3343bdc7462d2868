"""Trains a small classifier with Adadelta and StepLR, and evaluates it after each epoch."""

from typing import Any

import stepgraph
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
labels = torch.randint(10, (1300,))
images = torch.randn(10, 1, 12, 12)[labels] + 2 * torch.randn(1300, 1, 12, 12)
pinned = device == "cuda"
loader = DataLoader(TensorDataset(images[:1100], labels[:1100]), 64, pin_memory=pinned)
test_loader = DataLoader(TensorDataset(images[1100:], labels[1100:]), 40, pin_memory=pinned)

layers = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Dropout(0.25), nn.Flatten(), nn.Linear(800, 10)]
model = nn.Sequential(*layers).to(device)
loss_fn = nn.CrossEntropyLoss()
optimizer = torch.optim.Adadelta(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.7)


@stepgraph.torch.graphed(model=model, optimizer=optimizer, audit="recurring")
def train(x: Tensor, y: Tensor) -> Any:
    optimizer.zero_grad()
    loss = loss_fn(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.detach()


@stepgraph.torch.graphed(model=model, audit="recurring")
@torch.no_grad()
def count_correct(x: Tensor, y: Tensor) -> Tensor:
    return torch.sum(model(x).argmax(1) == y)


print(stepgraph.torch.check(train, list(loader)[:3]))
for epoch in range(3):
    model.train()
    losses = [train(x, y) for x, y in loader]  # No call waits for the GPU.
    model.eval()
    correct = sum(count_correct(x, y) for x, y in test_loader)
    print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}, {correct} of 200 correct")
    scheduler.step()
print(train.report())
