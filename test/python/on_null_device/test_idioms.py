"""`check` on a CPU must object to exactly what this PyTorch's CUDA code cannot capture."""

from contextlib import nullcontext

import numpy
import stepgraph
import torch
from stepgraph.torch import check
from stepgraph.torch._audit.audit import Audit
from stepgraph.torch._runtime import capture, shared_gpu
from stepgraph.torch._runtime.memory import Pool
from support import Quiet
from torch.distributions import Categorical, Normal
from torch.nn import functional


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def identity(x):
    return torch.eye(len(x), device=x.device)


def packed(x, lengths, **options):
    return torch.nn.utils.rnn.pack_padded_sequence(x.detach(), lengths, **options).data + x.sum()


def under(device, function, *args):
    with device:
        return function(*args)


# `x` is a square of floats that requires a gradient, and `i` holds a row's number for each row.
IDIOMS = {
    "a list as an index": lambda x, i: x[[0, 2]],
    "a range as an index": lambda x, i: x[:, range(2)],
    "an array as an index": lambda x, i: x[numpy.array([1, 0])],
    "an index made on the host": lambda x, i: x[torch.arange(len(i)), i],
    "an index made on the device": lambda x, i: x[torch.arange(len(i), device=x.device), i],
    "a shuffle on the host": lambda x, i: x[torch.randperm(len(x))],
    "slices, numbers and new axes": lambda x, i: x[1:, None, ..., 0],
    "a number put by index": lambda x, i: assigned(x, i, 2.0),
    "a number put in one element": lambda x, i: assigned(x, (1, 1), 2.0),
    "a number put in a row": lambda x, i: assigned(x, 1, 2.0),
    "a number put by mask": lambda x, i: assigned(x, x < 0, 2.0),
    "a tensor put by mask": lambda x, i: assigned(x, x < 0, x.detach().max()),
    "a tensor put by index": lambda x, i: assigned(x, i, x.detach()),
    "a host row put in": lambda x, i: assigned(x, 0, torch.ones(len(x))),
    "numbers sent with device=": lambda x, i: x + torch.tensor([1.0], device=x.device),
    "numbers sent by new_tensor": lambda x, i: x + x.new_tensor([1.0]),
    "a table sent by to": lambda x, i: x + torch.linspace(0, 1, len(x)).sin().to(x.device),
    "a table sent by type_as": lambda x, i: x + torch.eye(len(x)).type_as(x),
    "a table sent by copy_": lambda x, i: x + torch.empty_like(x).copy_(torch.eye(len(x))),
    "an array sent": lambda x, i: x + torch.from_numpy(numpy.ones(1, "f")).to(x),
    "a table made in place": lambda x, i: x + torch.ones_like(x) + x.new_ones(1) + identity(x),
    "a change of dtype": lambda x, i: x.to(torch.float64).type_as(x).to(x.device),
    "a host scalar in arithmetic": lambda x, i: torch.minimum(x / torch.tensor(3.0), x),
    "a host scalar that is read": lambda x, i: x * torch.tensor(4.0).rsqrt().item(),
    "a host scalar in where": lambda x, i: torch.where(x < 0, torch.tensor(1.0), x),
    "a number in where": lambda x, i: torch.where(x < 0, 1.0, x),
    "masked_fill with a device scalar": lambda x, i: x.masked_fill(x < 0, x.detach().max()),
    "masked_fill with a host scalar": lambda x, i: x.masked_fill(x < 0, torch.tensor(1.0)),
    "index_fill with a device scalar": lambda x, i: x.index_fill(0, i, x.detach().max()),
    "masked_scatter": lambda x, i: x.masked_scatter(x < 0, x * 2),
    "linspace to a tensor": lambda x, i: (
        x + torch.linspace(0, x.max().detach(), 4, device=x.device)
    ),
    "a distribution of a number": lambda x, i: Normal(x, 2.0, validate_args=False).entropy() + x,
    "a reparameterized draw": lambda x, i: Normal(x, x.exp(), validate_args=False).rsample(),
    "a categorical draw": lambda x, i: x[Categorical(logits=x, validate_args=False).sample()],
    "an inverse": lambda x, i: torch.linalg.inv(x @ x.T + identity(x)),
    "an inverse, unchecked": lambda x, i: torch.linalg.inv_ex(x @ x.T + identity(x))[0],
    "singular values": lambda x, i: torch.linalg.svdvals(x),
    "eigenvalues": lambda x, i: torch.linalg.eigvalsh(x @ x.T),
    "a shape from the host": lambda x, i: x.view_as(torch.empty(2, 8)),
    "a trace": lambda x, i: x.trace(),
    "a histogram": lambda x, i: x * x.detach().histc(4),
    "a histogram with a range": lambda x, i: x * x.detach().histc(4, -1, 1),
    "losses": lambda x, i: functional.cross_entropy(x, i) + x * functional.one_hot(i, len(x)),
    "an embedding": lambda x, i: functional.embedding(i, x),
    "packing by fixed lengths": lambda x, i: packed(x, [4, 2, 2, 1]),
    "packing that sorts": lambda x, i: packed(x, [1, 2, 2, 4], enforce_sorted=False),
    "an index made under a device": lambda x, i: x[under(x.device, torch.arange, 2)],
    "numbers made under a device": lambda x, i: x + under(x.device, torch.tensor, [1.0]),
    "sorting": lambda x, i: x.topk(2).values.sum() + x.median(),
}


def step_and_batch(idiom, device):
    layer = torch.nn.Linear(4, 4).to(device)

    def step(x, i):
        layer.zero_grad()
        idiom(layer(x), i).sum().backward()

    return step, (torch.randn(4, 4).to(device), torch.arange(4).to(device)), layer


def passes_check(idiom):
    step, batch, layer = step_and_batch(idiom, "cpu")
    try:
        return check(step, [batch], model=layer).ok
    except stepgraph.Error:
        return False


def can_be_captured(idiom):
    """With no audit before it."""
    step, batch, _ = step_and_batch(idiom, "cuda")
    gpu = shared_gpu.gpu_of(batch[0].device)
    with torch.autograd.set_multithreading_enabled(False):
        step(*batch)
        try:
            capture.capture(
                gpu,
                Pool(),
                lambda r: r.program(lambda: step(*batch)),
                Audit(),
                nullcontext(),
                print,
            )
        except RuntimeError:
            return False
    return True


class Idioms(Quiet):
    def test_check_agrees_with_a_real_capture(self):
        for name, idiom in IDIOMS.items():
            with self.subTest(name):
                self.assertEqual(passes_check(idiom), can_be_captured(idiom))

    def test_check_agrees_within_a_block_that_names_the_device(self):
        for name in ("an index made on the host", "a shuffle on the host", "a list as an index"):
            with self.subTest(name):
                verdict = under(torch.device("cpu"), passes_check, IDIOMS[name])
                self.assertEqual(
                    verdict, under(torch.device("cuda"), can_be_captured, IDIOMS[name])
                )

    def test_an_encoders_fast_path_is_named_on_either_device(self):
        def fault(device):
            layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
            model = torch.nn.TransformerEncoder(layer, 1).to(device).eval()
            step = torch.no_grad()(lambda x, padding: model(x, src_key_padding_mask=padding))
            batch = torch.zeros(2, 3, 8).to(device), torch.zeros(2, 3, dtype=torch.bool).to(device)
            try:
                return str(check(step, [batch], model=model))
            except stepgraph.Error as error:
                return str(error)

        for device in ("cpu", "cuda"):
            self.assertIn("enable_nested_tensor=False", fault(device))
