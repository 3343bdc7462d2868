"""A graphed module under Lightning. Graph the network, and not the LightningModule around it."""

import lightning
import stepgraph
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        layers = [
            nn.Linear(16, 32),
            nn.BatchNorm1d(32),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(32, 4),
        ]
        self.network = stepgraph.torch.graphed_module(nn.Sequential(*layers))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        loss = nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self.log("accuracy", (self.network(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


torch.manual_seed(0)
features = torch.randn(800, 16)
loader = DataLoader(TensorDataset(features, features[:, :4].argmax(1)), batch_size=32, shuffle=True)
model = Classifier()
trainer = lightning.Trainer(
    devices=1,
    max_epochs=4,
    accumulate_grad_batches=2,
    gradient_clip_val=1.0,
    limit_val_batches=4,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(model, loader, DataLoader(loader.dataset, batch_size=32))
print(f"accuracy {trainer.callback_metrics['accuracy']:.2f}")
print(stepgraph.torch.graphs_of(model).report())
