"""The built-in workloads' losses in plain PyTorch, as functions of the weights by their names.

Each takes the weights `w`, a batch by its tensors' names, and the workload's `--set` options. The
sizes of layers are those of the weights. `./dev race` times these same functions.
"""

import torch
from torch.nn import functional


def linear(w, name, x):
    return functional.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))


def convolution(w, name, x):
    return functional.conv2d(x, w[f"{name}.weight"], w.get(f"{name}.bias"), padding=1)


def layer_norm(w, name, x):
    return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])


def numbered(w, prefix):
    """`prefix.0`, `prefix.1` and so on, for as long as there are weights under them."""
    count = len({name.split(".")[1] for name in w if name.startswith(f"{prefix}.")})
    return [f"{prefix}.{number}" for number in range(count)]


def perceptron(w, x):
    *hidden, last = numbered(w, "layers")
    for name in hidden:
        x = linear(w, name, x).relu()
    return linear(w, last, x)


def mlp(w, batch, options):
    return functional.cross_entropy(perceptron(w, batch["x"].flatten(1)), batch["y"])


def deep(w, batch, options):
    return functional.mse_loss(perceptron(w, batch["x"]), batch["y"])


def cnn(w, batch, options):
    x = batch["x"]
    for name in ("conv1", "conv2"):
        x = functional.max_pool2d(convolution(w, name, x).relu(), 2)
    return functional.cross_entropy(
        linear(w, "fc2", linear(w, "fc1", x.flatten(1)).relu()), batch["y"]
    )


def siamese(w, batch, options):
    """The label says which of two images is farther from the reference, after one encoder."""

    def encode(images):
        norm = (w[f"norm.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        normed = functional.batch_norm(convolution(w, "conv1", images), *norm, training=True)
        w["norm.num_batches_tracked"] += 1
        return convolution(w, "conv2", normed.relu())

    reference, a, b = (encode(batch[name]) for name in ("reference", "a", "b"))
    to_a, to_b = ((reference - x).square().sum((1, 2, 3)).clamp(min=1e-8).sqrt() for x in (a, b))
    return functional.binary_cross_entropy_with_logits(to_a - to_b, batch["y"])


def rollout(w, batch, options):
    """A policy steers the state towards the origin. PyTorch draws other noise than stepgraph."""
    state, costs = batch["x"], []
    for _ in range(int(options["horizon"])):
        state = state + 0.1 * linear(w, "layers.1", linear(w, "layers.0", state).tanh())
        state = state + float(options["noise"]) * torch.randn_like(state)
        costs.append(state.square().mean())
    return torch.stack(costs).mean()


def gpt(w, batch, options):
    tokens = batch["x"]
    x = w["tokens.weight"][tokens] + w["positions.weight"][: tokens.shape[1]]
    for block in numbered(w, "blocks"):
        parts = linear(w, f"{block}.qkv", layer_norm(w, f"{block}.norm1", x)).chunk(3, dim=-1)
        heads = (part.unflatten(-1, (int(options["heads"]), -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + linear(w, f"{block}.proj", attended.transpose(1, 2).flatten(2))
        wide = linear(w, f"{block}.up", layer_norm(w, f"{block}.norm2", x))
        x = x + linear(w, f"{block}.down", functional.gelu(wide, approximate="tanh"))
    scores = linear(w, "head", layer_norm(w, "norm", x))
    return functional.cross_entropy(scores.flatten(0, 1), batch["y"].flatten())


def lstm(w, batch, options):
    x = w["tokens.weight"][batch["x"]]
    for layer in numbered(w, "layers"):
        weights = [
            w[f"{layer}.{part}_l0"] for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        ]
        start = [x.new_zeros(1, len(x), x.shape[-1])] * 2
        # What torch.nn.LSTM calls: biases, one layer, no dropout, training, one way, batch first.
        x = torch.lstm(x, start, weights, True, 1, 0.0, True, False, True)[0]
    return functional.cross_entropy(linear(w, "head", x).flatten(0, 1), batch["y"].flatten())
