"""Optimizers that come from other packages, or that they have wrapped."""

import logging
import warnings

import stepgraph
import torch
from packaging.version import Version
from stepgraph.torch import graphed
from support import DEVICE, OnGpu, batches, marked_line, mlp, on_stand_in, training_step
from torch import nn
from wrapping import checked, imported


def decaying(make, steps=9):
    """A loop in which the rate changes on every step."""

    def loop(wrap):
        model = mlp()
        optimizer = make(model)
        train = wrap(training_step(model, optimizer), model=model, optimizer=optimizer)
        for x, y in batches([8] * steps):
            train(x, y)
            for group in optimizer.param_groups:
                group["lr"] *= 0.9
        return model.state_dict()

    return loop


def from_timm(name):
    return lambda model: imported("timm.optim").create_optimizer_v2(model, name, lr=0.01)


class Timm(OnGpu):
    def test_those_that_can_be_captured_follow_their_rate(self):
        for name in ("nadamw", "adopt", "rmsproptf"):
            with self.subTest(name):
                if name == "adopt" and Version(imported("timm").__version__) < Version("1.0.31"):
                    with self.assertRaisesRegex(stepgraph.Error, "adopt.py.*reads a tensor"):
                        decaying(from_timm(name))(graphed)
                    continue
                self.assert_equals_eager(decaying(from_timm(name)), replays=4)
                self.assertTrue(checked(decaying(from_timm(name))).ok)

    @on_stand_in
    def test_the_others_are_refused_with_a_remedy_that_works(self):
        def stepped_outside(wrap, name):
            model = mlp()
            optimizer = from_timm(name)(model)

            def passes(x, y):
                model.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()

            step = wrap(passes, model=model)
            for x, y in batches([8] * 9):
                step(x, y)
                optimizer.step()
            return model.state_dict()

        for name in ("lamb", "adan", "adabelief", "lookahead_sgd"):
            with self.subTest(name):
                for run in (checked, lambda loop: loop(graphed)):
                    with self.assertRaisesRegex(stepgraph.Error, r"in timm/.*step\(\) outside"):
                        run(decaying(from_timm(name)))
                self.assert_equals_eager(lambda wrap, name=name: stepped_outside(wrap, name))

    def test_a_line_of_any_other_library_gets_a_remedy_too(self):
        metric = imported("torchmetrics.functional").auroc

        def step(x, y):
            return metric(x[:, 0], y % 2, task="binary")  # Blamed.

        with self.assertRaisesRegex(stepgraph.Error, marked_line() + ".*make that call outside"):
            stepgraph.torch.check(step, batches([8]))


class Wrapped(OnGpu):
    def accelerator(self):
        accelerate = imported("accelerate")
        self.addCleanup(accelerate.state.AcceleratorState._reset_state, reset_partial_state=True)
        return accelerate.Accelerator(cpu=DEVICE == "cpu")

    def test_by_accelerate(self):
        loop = decaying(lambda m: self.accelerator().prepare(torch.optim.AdamW(m.parameters())))
        self.assert_equals_eager(loop, replays=4)
        self.assertTrue(checked(loop).ok)

    def test_by_accelerate_with_a_scaler_whose_skips_it_cannot_see(self):
        def loop(wrap):
            accelerator, model = self.accelerator(), mlp()
            accelerator.scaler = torch.amp.GradScaler(DEVICE)
            optimizer = accelerator.prepare(torch.optim.Adam(model.parameters()))

            def train(x):
                optimizer.zero_grad()
                accelerator.backward(model(x).square().mean())
                optimizer.step()

            step = wrap(train, model=model, optimizer=optimizer)
            for x, _ in batches([8] * 9):
                step(x)
            return model.state_dict()

        self.assert_equals_eager(loop, replays=4)
        self.assertIn("step_was_skipped", str(checked(loop)))

    def test_by_fabric(self):
        fabric = imported("lightning").Fabric(accelerator=DEVICE, devices=1)
        loop = decaying(lambda m: fabric.setup_optimizers(torch.optim.AdamW(m.parameters())))
        self.assert_equals_eager(loop, replays=4)
        self.assertTrue(checked(loop).ok)

    def test_by_lightning_whose_hooks_see_unscaled_gradients(self):
        lightning = imported("lightning.pytorch")
        self.stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        logging.disable(logging.INFO)
        self.addCleanup(logging.disable, logging.NOTSET)

        class Task(lightning.LightningModule):
            def __init__(self, wrap):
                super().__init__()
                self.net, self.wrap, self.automatic_optimization = mlp(), wrap, False

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)

            def on_train_start(self):
                self.update = self.wrap(self.update, model=self, optimizer=self.optimizers())

            def on_before_optimizer_step(self, optimizer):
                nn.utils.clip_grad_value_(self.parameters(), 0.05)

            def update(self, x):
                self.optimizers().zero_grad()
                self.manual_backward(self.net(x).square().mean())
                self.optimizers().step()

            def training_step(self, batch, _):
                with torch.autocast(DEVICE, enabled=False):
                    self.update(batch)

        def loop(wrap):
            scaled = lightning.plugins.MixedPrecision(
                "16-mixed", DEVICE, torch.amp.GradScaler(DEVICE)
            )
            trainer = lightning.Trainer(
                accelerator=DEVICE, devices=1, max_epochs=1, barebones=True, plugins=scaled
            )
            trainer.fit(task := Task(wrap), iter([x for x, _ in batches([8] * 9)]))
            return task.state_dict()

        # Lightning counts its steps in Python, which is no concern of this test.
        self.assert_equals_eager(loop, replays=0)
