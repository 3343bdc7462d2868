"""A GPT loop with accumulation, clipping, a gradient scaler and a rate assigned on each step."""

import math

import stepgraph
import torch
from torch import Tensor, nn

STEPS, MICRO_STEPS, CONTEXT, WIDTH = 16, 4, 16, 32


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(64, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 64, batch_first=True, norm_first=True)
        self.head = nn.Linear(WIDTH, 64)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        future = torch.ones(CONTEXT, CONTEXT, dtype=torch.bool, device=x.device).triu(1)
        hidden = self.block(self.tokens(x) + self.positions, future, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), y.flatten())


def get_batch() -> tuple[Tensor, Tensor]:
    text = ((torch.randint(64, (4, 1)) + torch.arange(CONTEXT + 1)) % 64).to(device)
    return text[:, :-1], text[:, 1:]


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = Gpt().to(device)
optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
scaler = torch.amp.GradScaler(device)


@stepgraph.torch.graphed(model=model, audit="recurring")
def micro_step(x: Tensor, y: Tensor) -> Tensor:
    with torch.autocast(device, torch.float16, enabled=device == "cuda"):
        loss = model(x, y) / MICRO_STEPS
    scaler.scale(loss).backward()
    return torch.detach(loss)


@stepgraph.torch.graphed(model=model, optimizer=optimizer, audit="recurring")
def update() -> None:
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)


for step in range(STEPS):
    for group in optimizer.param_groups:
        group["lr"] = 0.01 * min((step + 1) / 4, (1 + math.cos(math.pi * step / STEPS)) / 2)
    for _ in range(MICRO_STEPS):
        x, y = get_batch()
        loss = micro_step(x, y)
    update()
    print(f"step {step}: loss {loss.item() * MICRO_STEPS:.4f}")
