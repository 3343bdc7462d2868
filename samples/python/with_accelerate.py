"""A graphed module under Accelerate, with mixed precision, accumulation and clipping."""

import stepgraph
import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
features = torch.randn(800, 16)
loader = DataLoader(TensorDataset(features, features[:, :4].argmax(1)), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 4))

model = stepgraph.torch.graphed_module(model)

accelerator = Accelerator(mixed_precision="bf16", gradient_accumulation_steps=5)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for _ in range(4):
    for x, y in loader:
        with accelerator.accumulate(model):
            loss = nn.functional.cross_entropy(model(x), y)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    accelerator.print(f"loss {loss.item():.3f}")
accelerator.print(stepgraph.torch.graphs_of(model).report())
