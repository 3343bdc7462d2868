"""The built-in workloads' losses in JAX, as test/reference/workloads.py has them in PyTorch.

Each takes the weights `w` in JAX's own layouts, a batch, and the workload's `--set` options.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

Tree = dict[str, Any]
cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def in_own_layout(name: str, weight: Any) -> Any:
    if weight.ndim == 4:
        return weight.transpose(2, 3, 1, 0)
    return weight if name.startswith(("tokens.", "positions.")) else weight.T


def numbered(w: Tree, prefix: str) -> list[str]:
    count = len({name.split(".")[1] for name in w if name.startswith(f"{prefix}.")})
    return [f"{prefix}.{number}" for number in range(count)]


def with_bias(w: Tree, name: str, x: Any) -> Any:
    return x + w[f"{name}.bias"] if f"{name}.bias" in w else x


def linear(w: Tree, name: str, x: Any) -> Any:
    return with_bias(w, name, x @ w[f"{name}.weight"])


def convolution(w: Tree, name: str, x: Any) -> Any:
    layout = "NHWC", "HWIO", "NHWC"
    weight = w[f"{name}.weight"]
    y = jax.lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=layout)
    return with_bias(w, name, y)


def norm(w: Tree, name: str, x: Any, axes: tuple[int, ...] = (-1,)) -> Any:
    return with_bias(w, name, jax.nn.standardize(x, axes, epsilon=1e-5) * w[f"{name}.weight"])


def perceptron(w: Tree, x: Any) -> Any:
    *hidden, last = numbered(w, "layers")
    for name in hidden:
        x = jax.nn.relu(linear(w, name, x))
    return linear(w, last, x)


def mlp(w: Tree, batch: Tree, options: Tree) -> Any:
    return cross_entropy(perceptron(w, batch["x"]), batch["y"]).mean()


def deep(w: Tree, batch: Tree, options: Tree) -> Any:
    return optax.squared_error(perceptron(w, batch["x"]), batch["y"]).mean()


def cnn(w: Tree, batch: Tree, options: Tree) -> Any:
    x, window = batch["x"], (1, 2, 2, 1)
    for name in ("conv1", "conv2"):
        x = jax.nn.relu(convolution(w, name, x))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # In PyTorch's order.
    return cross_entropy(linear(w, "fc2", jax.nn.relu(linear(w, "fc1", x))), batch["y"]).mean()


def siamese(w: Tree, batch: Tree, options: Tree) -> Any:
    """It keeps no running statistics, which are a few dozen numbers."""

    def encode(images: Any) -> Any:
        normed = norm(w, "norm", convolution(w, "conv1", images), (0, 1, 2))
        return convolution(w, "conv2", jax.nn.relu(normed))

    reference, a, b = (encode(batch[name]) for name in ("reference", "a", "b"))
    to_a, to_b = (jnp.sqrt(((reference - x) ** 2).sum((1, 2, 3)).clip(1e-8)) for x in (a, b))
    return optax.sigmoid_binary_cross_entropy(to_a - to_b, batch["y"]).mean()


def rollout(w: Tree, batch: Tree, options: Tree) -> Any:
    def advance(state: Any, noise: Any) -> tuple[Any, Any]:
        state += 0.1 * linear(w, "layers.1", jnp.tanh(linear(w, "layers.0", state)))
        state += options["noise"] * noise
        return state, (state**2).mean()

    noise = jax.random.normal(batch["key"], (options["horizon"], *batch["x"].shape))
    return jax.lax.scan(advance, batch["x"], noise)[1].mean()


def gpt(w: Tree, batch: Tree, options: Tree) -> Any:
    x = w["tokens.weight"][batch["x"]] + w["positions.weight"]
    for block in numbered(w, "blocks"):
        parts = jnp.split(linear(w, f"{block}.qkv", norm(w, f"{block}.norm1", x)), 3, axis=-1)
        heads = (part.reshape(*x.shape[:2], options["heads"], -1) for part in parts)
        attended = jax.nn.dot_product_attention(*heads, is_causal=True)
        x += linear(w, f"{block}.proj", attended.reshape(x.shape))
        wide = linear(w, f"{block}.up", norm(w, f"{block}.norm2", x))
        x += linear(w, f"{block}.down", jax.nn.gelu(wide))
    return cross_entropy(linear(w, "head", norm(w, "norm", x)), batch["y"]).mean()


def lstm_layer(w: Tree, name: str, x: Any) -> Any:
    """Time is the first axis."""

    def advance(state: Any, given: Any) -> tuple[Any, Any]:
        hidden, cell = state
        i, f, g, o = jnp.split(given + hidden @ w[f"{name}.weight_hh_l0"], 4, axis=-1)
        cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
        return (hidden, cell), hidden

    given = x @ w[f"{name}.weight_ih_l0"] + w[f"{name}.bias_ih_l0"] + w[f"{name}.bias_hh_l0"]
    return jax.lax.scan(advance, (jnp.zeros_like(x[0]),) * 2, given)[1]


def lstm(w: Tree, batch: Tree, options: Tree) -> Any:
    x = w["tokens.weight"][batch["x"].T]
    for name in numbered(w, "layers"):
        x = lstm_layer(w, name, x)
    return cross_entropy(linear(w, "head", x), batch["y"].T).mean()
