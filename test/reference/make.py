"""Train reference cases in PyTorch, in float64: make.py CASE_FOLDER...

A case starts from `init.safetensors`, `data.safetensors` and the `arguments` in `expected.json`,
which are those of `stepgraph train`. This writes the losses there, and `final.safetensors`.
For a new case, `stepgraph train WORKLOAD --steps 1 --lr 0 --save` gives weights to start from.
"""

import argparse
import json
import math
import sys
from pathlib import Path

import torch
import workloads
from safetensors.torch import load_file, save_file

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def parse(arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("workload")
    parser.add_argument("--no-shuffle", action="store_true", required=True)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adam")
    parser.add_argument("--schedule", choices=["constant", "cosine"], default="constant")
    for name, default in {"batch": 128, "epochs": 1, "accumulate": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for name, default in {"lr": 1e-3, "momentum": 0, "weight-decay": 0, "clip": 0}.items():
        parser.add_argument(f"--{name}", type=float, default=default)
    return parser.parse_args(arguments)


def converted(tensors, dtype):
    return {k: x.detach().to(dtype) if x.is_floating_point() else x for k, x in tensors.items()}


def train(case):
    """Returns the losses, and the final weights in float32."""
    flags = parse(json.loads((case / "expected.json").read_text())["arguments"])
    options = dict(setting.split("=") for setting in flags.set)
    weights = converted(load_file(case / "init.safetensors"), torch.float64)
    data = converted(load_file(case / "data.safetensors"), torch.float64)
    trained = [
        tensor.requires_grad_()
        for name, tensor in weights.items()
        if tensor.is_floating_point() and ".running_" not in name
    ]
    momentum = {"momentum": flags.momentum} if flags.optimizer == "sgd" else {}
    optimizer = OPTIMIZERS[flags.optimizer](trained, weight_decay=flags.weight_decay, **momentum)
    pieces = zip(*(tensor.split(flags.batch) for tensor in data.values()), strict=True)
    batches = [dict(zip(data, piece, strict=True)) for piece in pieces] * flags.epochs

    losses = []
    for done, batch in enumerate(batches):
        loss = getattr(workloads, flags.workload)(weights, batch, options)
        losses.append(loss.item())
        (loss / flags.accumulate).backward()
        if len(losses) % flags.accumulate == 0:
            if flags.clip:
                torch.nn.utils.clip_grad_norm_(trained, flags.clip)
            angle = math.pi * done / len(batches) if flags.schedule == "cosine" else 0
            optimizer.param_groups[0]["lr"] = flags.lr * (1 + math.cos(angle)) / 2
            optimizer.step()
            optimizer.zero_grad()
    return losses, converted(weights, torch.float32)


if __name__ == "__main__":
    for case in map(Path, sys.argv[1:]):
        losses, final = train(case)
        save_file(final, case / "final.safetensors")
        expected = json.loads((case / "expected.json").read_text())
        expected |= {"torch": torch.__version__, "losses": losses}
        (case / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
