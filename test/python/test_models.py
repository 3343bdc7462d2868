"""Code that was not written for stepgraph."""

import functools
import importlib.util
import unittest

import stepgraph
import torch
from stepgraph.torch import check
from support import DEVICE, OnGpu, batches, mlp, training_step
from torch import nn


def needs(package):
    return unittest.skipUnless(importlib.util.find_spec(package), f"needs {package}")


class Models(OnGpu):
    def assert_trains(self, make, loss_of, data, optimizer=torch.optim.SGD, **tolerance):
        def loop(wrap):
            model = make().to(DEVICE)
            own = optimizer(model.parameters(), lr=1e-3)

            def train(*batch):
                own.zero_grad()
                loss = loss_of(model, *batch)
                loss.backward()
                own.step()
                return loss

            step = wrap(train, model=model, optimizer=own)
            if step is not train:
                self.assertEqual(check(step, data[:1]).replays, 1)
            return [step(*batch).detach() for batch in data]

        self.assert_equals_eager(loop, replays=2, **tolerance)
        self.assertFalse(self.printed.getvalue())

    @needs("torchvision")
    def test_resnet(self):
        from torchvision.models import resnet18

        data = [(torch.randn(8, 3, 32, 32, device=DEVICE), y) for _, y in batches([8] * 6)]
        loss = nn.CrossEntropyLoss(label_smoothing=0.1)
        self.assert_trains(
            resnet18, lambda model, x, y: loss(model(x), y), data, exact=True, tolerance=2e-2
        )

    @needs("transformers")
    def test_gpt2(self):
        from transformers import GPT2Config, GPT2LMHeadModel, logging

        logging.set_verbosity_error()
        config = GPT2Config(vocab_size=50, n_positions=16, n_embd=32, n_layer=2, n_head=2)
        data = [
            (torch.randint(50, (2, 16), device=DEVICE), torch.ones(2, 16, device=DEVICE))
            for _ in range(6)
        ]

        def loss(model, tokens, mask):
            return model(tokens, attention_mask=mask, labels=tokens).loss

        self.assert_trains(lambda: GPT2LMHeadModel(config), loss, data, torch.optim.AdamW)

    def test_a_transformer_with_checkpointing(self):
        def loss(model, x):
            return torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).square().mean()

        data = [(torch.randn(5, 2, 8, device=DEVICE),) for _ in range(6)]
        make = functools.partial(nn.TransformerEncoderLayer, 8, 2, 16)
        if DEVICE == "cuda" and torch.__version__ < "2.10":
            with self.assertRaisesRegex(stepgraph.Error, "preserve_rng_state=False"):
                self.assert_trains(make, loss, data)
        else:
            self.assert_trains(make, loss, data)

    def test_an_lstm(self):
        data = [(torch.randn(5, 2, 4, device=DEVICE),) for _ in range(6)]
        self.assert_trains(
            lambda: nn.LSTM(4, 3), lambda model, x: model(x)[0].square().mean(), data
        )

    def test_weights_that_a_hook_derives(self):
        data = [(x,) for x, _ in batches([4] * 6)]
        self.assert_trains(
            lambda: nn.utils.spectral_norm(nn.Linear(6, 2)),
            lambda model, x: model(x).square().mean(),
            data,
        )

    @unittest.skipIf(torch.__version__ < "2.7", "its compiler cannot trace an adapted optimizer")
    def test_a_step_that_is_compiled_whole_under_a_schedule(self):
        def loop(wrap):
            model = mlp(nn.Linear(8, 1024), nn.Linear(1024, 1024), nn.Linear(1024, 8))  # One large.
            optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3)
            schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
            step = torch.compile(training_step(model, optimizer), backend="aot_eager")
            train = wrap(step, model=model, optimizer=optimizer)
            return [(train(x, y), schedule.step())[0] for x, y in batches([8] * 12)]

        self.addCleanup(torch.compiler.reset)
        self.assert_equals_eager(loop, replays=4)
        self.assertNotIn("Dynamo does not know how to trace", self.printed.getvalue())

    def test_a_compiled_model(self):
        def loop(wrap):
            # The default back end's kernels bypass the dispatcher, where the stand-in listens.
            model = torch.compile(mlp(), backend="inductor" if DEVICE == "cuda" else "aot_eager")
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            train = wrap(training_step(model, optimizer), model=model, optimizer=optimizer)
            return [train(x, y) for x, y in batches([8] * 8)]

        self.assert_equals_eager(loop, replays=4)
