import copy
import functools
import unittest
import warnings

import stepgraph
import torch
from stepgraph.torch import graphed
from support import DEVICE, OnGpu, batches, marked_line, mlp, totals, training_step
from torch import nn, optim
from torch.optim import lr_scheduler

REFUSED = {"LBFGS", "SparseAdam", "Adafactor"}
ALL = [
    kind for kind in optim.Optimizer.__subclasses__() if kind.__module__.startswith("torch.optim")
]
CAPTURABLE = {kind.__name__: kind for kind in [*ALL, optim.AdamW] if kind.__name__ not in REFUSED}
VARIANTS = {
    "SGD with Nesterov": functools.partial(
        optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1
    ),
    "fused SGD": functools.partial(optim.SGD, momentum=0.9, fused=True),
    "fused AdamW": functools.partial(optim.AdamW, fused=True),
    "AMSGrad one by one": functools.partial(
        optim.Adam, amsgrad=True, foreach=False, weight_decay=0.1
    ),
    "RMSprop with momentum": functools.partial(optim.RMSprop, momentum=0.5, centered=True),
    "Adagrad with decay": functools.partial(optim.Adagrad, lr_decay=0.1, weight_decay=0.1),
}


class SignDescent(optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.add_(parameter.grad.sign(), alpha=-group["lr"])


def loop_with(make, schedule, steps=14):
    def loop(wrap):
        model = mlp()
        optimizer = make([model[0].weight, model[2].weight], lr=0.01)
        train = wrap(training_step(model, optimizer), model=model, optimizer=optimizer)
        model[0].bias.requires_grad = model[2].bias.requires_grad = False
        after_step = schedule(optimizer)
        losses = []
        for x, y in batches([8] * steps):
            losses.append(train(x, y))
            after_step()
        return losses, model.state_dict()

    return loop


def scaling(*names):
    def schedule(optimizer):
        def after_step():
            for group in optimizer.param_groups:
                for name in set(names) & set(group):
                    value = group[name]
                    group[name] = (
                        tuple(0.99 * x for x in value) if isinstance(value, tuple) else 0.9 * value
                    )

        return after_step

    return schedule


class Optimizers(OnGpu):
    def each_optimizer(self, schedule):
        self.assertGreaterEqual(len(CAPTURABLE), 11)
        for name, make in (CAPTURABLE | VARIANTS | {"own": SignDescent}).items():
            with self.subTest(name):
                tolerance = 2e-2 if name == "Muon" else 2e-4  # It works in bfloat16.
                (train,) = self.assert_equals_eager(
                    loop_with(make, schedule), replays=8, tolerance=tolerance
                )
                self.assertEqual(totals(train)["captures"], 1)

    def test_each_with_fixed_settings(self):
        self.each_optimizer(scaling())

    def test_each_with_a_rate_that_changes_on_every_step(self):
        self.each_optimizer(scaling("lr"))

    def test_each_with_all_settings_changing(self):
        names = [
            "lr",
            "weight_decay",
            "momentum",
            "betas",
            "eps",
            "rho",
            "alpha",
            "lr_decay",
            "lambd",
        ]
        self.each_optimizer(scaling(*names))

    def test_one_cycle(self):
        for make in (optim.AdamW, VARIANTS["fused AdamW"], VARIANTS["SGD with Nesterov"]):
            loop = loop_with(make, lambda own: lr_scheduler.OneCycleLR(own, 0.05, 20).step)
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)
                (train,) = self.assert_equals_eager(loop, replays=8)
            self.assertIn("change often", str(train.report()))

    def test_a_rate_that_passes_through_zero(self):
        def schedule(optimizer):
            return lr_scheduler.LambdaLR(optimizer, lambda step: step % 4).step

        for make in (optim.Adam, VARIANTS["AMSGrad one by one"]):
            self.assert_equals_eager(loop_with(make, schedule), replays=8)

    def test_a_live_decay_that_starts_from_zero_again(self):
        def schedule(optimizer):
            decays = iter([0.1, 0.2, 0.3, *[0.0] * 6, *[0.5] * 7])
            return lambda: optimizer.param_groups[0].update(weight_decay=next(decays))

        self.assert_equals_eager(loop_with(optim.SGD, schedule, steps=16), replays=6)

    def test_a_rare_change_recaptures_and_is_exact(self):
        loop = loop_with(optim.SGD, lambda own: lr_scheduler.StepLR(own, 40).step, steps=100)
        (train,) = self.assert_equals_eager(loop, exact=True, replays=90)
        self.assertEqual(totals(train)["captures"], 3)

    def test_groups_keep_plain_values_and_checkpoints_load_anywhere(self):
        model = mlp()
        optimizer = optim.Adam(model.parameters())
        plain = training_step(model, optimizer)
        plain(*batches([8])[0])
        before = copy.copy(optimizer.param_groups[0]), set(vars(optimizer))
        train = graphed(plain, model=model, optimizer=optimizer)
        for i, (x, y) in enumerate(batches([8] * 9)):
            optimizer.param_groups[0]["lr"] = 0.001 * (9 - i)
            train(x, y)
        self.assertEqual((optimizer.param_groups[0], set(vars(optimizer))), before)
        fresh = optim.Adam(model.parameters())
        fresh.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        training_step(model, fresh)(x, y)
        self.assertEqual(fresh.state[model[0].weight]["step"].item(), 11)

    def test_a_scaler_skips_overflows_as_it_does_eagerly(self):
        def loop(wrap, make, overflows, unscale):
            model = mlp()
            optimizer = make(model.parameters(), lr=0.01)
            scaler = torch.amp.GradScaler(DEVICE, init_scale=64.0, growth_interval=3)

            def train(x, y, poison):
                optimizer.zero_grad()
                scaler.scale(nn.functional.cross_entropy(model(x), y) * poison).backward()
                if unscale:
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
                scaler.update()

            train = wrap(train, model=model, optimizer=optimizer)
            for i, (x, y) in enumerate(batches([8] * 16)):
                poison = torch.full((), torch.inf if i in overflows else 1.0, device=DEVICE)
                train(x, y, poison)
            return (
                model.state_dict(),
                [t.cpu() for s in optimizer.state.values() for t in s.values()],
                scaler.get_scale(),
            )

        for make in (
            optim.Adam,
            optim.Adadelta,
            VARIANTS["fused AdamW"],
            VARIANTS["SGD with Nesterov"],
        ):
            for overflows, unscale in (({0, 1, 2, 3, 12}, True), ({9, 10}, False)):
                with self.subTest(make=make, overflows=overflows):
                    self.assert_equals_eager(
                        functools.partial(loop, make=make, overflows=overflows, unscale=unscale)
                    )

    def test_a_scheduler_inside_the_step_is_refused(self):
        model = mlp()
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        scheduler = lr_scheduler.StepLR(optimizer, 1000)

        @graphed(model=model, optimizer=optimizer)
        def train(x, y):
            training_step(model, optimizer)(x, y)
            scheduler.step()  # Blamed.

        with self.assertRaisesRegex(stepgraph.Error, marked_line() + ".*outside"):
            for x, y in batches([8] * 5):
                train(x, y)


class Refusals(unittest.TestCase):
    def test_optimizers_that_cannot_be_captured_are_refused_when_wrapped(self):
        parameters = list(mlp().parameters())
        for name in REFUSED:
            with self.assertRaisesRegex(stepgraph.Error, f"{name} cannot be captured: it .*\\. "):
                graphed(len, optimizer=getattr(optim, name)(parameters))
        with self.assertRaisesRegex(stepgraph.Error, "differentiable"):
            graphed(len, optimizer=optim.Adam(parameters, differentiable=True))
