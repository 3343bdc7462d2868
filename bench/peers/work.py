"""The weights and batches that every contestant starts from, as safetensors files."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

LEARNING_RATE = 1e-3
# One repeated batch would be memorised, and the gradients would then underflow.
SAMPLES = 8192
# The `--set` options that the weights' shapes do not tell. Each contestant draws other noise, so it
# is too faint to move the loss.
OPTIONS: dict[str, dict[str, float]] = {
    "mlp": {},
    "cnn": {},
    "deep": {},
    "siamese": {},
    "rollout": {"horizon": 64, "noise": 1e-6},
    "gpt": {"heads": 4, "context": 128},
    "lstm": {"context": 64},
}

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Case:
    workload: str
    batch: int

    def __str__(self) -> str:
        return f"{self.workload}:{self.batch}"

    @staticmethod
    def parse(text: str) -> "Case":
        workload, _, batch = text.partition(":")
        if workload not in OPTIONS or not 1 <= int(batch) <= SAMPLES:
            raise ValueError(text)
        return Case(workload, int(batch))

    @property
    def options(self) -> dict[str, float]:
        return OPTIONS[self.workload]

    def command(self, program: Path) -> list[str]:
        """Trains on the data that `write` leaves, when run in its folder."""
        command = [str(program), "train", self.workload, "--batch", str(self.batch)]
        command += [f"--set={name}={value}" for name, value in self.options.items()]
        return [*command, "--no-shuffle", "--data", "data"]

    def data(self) -> Arrays:
        """Images have their channels last, which is the fast layout for every contestant."""
        random = np.random.default_rng(0)
        count = SAMPLES // self.batch * self.batch

        def uniform(*shape: int) -> NDArray[np.float32]:
            return random.uniform(-1, 1, (count, *shape)).astype(np.float32)

        match self.workload:
            case "mlp" | "cnn":
                x = uniform(784) if self.workload == "mlp" else uniform(28, 28, 1)
                return {"x": x, "y": random.integers(10, size=count)}
            case "deep":
                return {"x": uniform(10), "y": uniform(1)}
            case "siamese":
                images = {name: uniform(16, 16, 3) for name in ("reference", "a", "b")}
                return {**images, "y": abs(uniform())}
            case "rollout":
                return {"x": uniform(8)}
        shape = count, int(self.options["context"])
        return {name: random.integers(256, size=shape) for name in "xy"}

    def write(self, folder: Path, program: Path) -> None:
        save_file(self.data(), folder / "data")
        unmoved = ["--device", "cpu", "--optimizer", "sgd", "--lr", "0", "--steps", "1"]
        command = [*self.command(program), *unmoved, "--save", "saved"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        saved = load_file(folder / "saved")
        save_file({k: v for k, v in saved.items() if "optimizer." not in k}, folder / "init")

    def batches(self, folder: Path) -> list[Arrays]:
        data = load_file(folder / "data")
        starts = range(0, SAMPLES // self.batch * self.batch, self.batch)
        return [{k: v[start : start + self.batch] for k, v in data.items()} for start in starts]
