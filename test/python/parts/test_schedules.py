"""Any order of forward and backward passes gives what it gives eagerly."""

import random
from unittest import mock

import torch
from stepgraph.torch import graphed, graphed_module, graphs_of
from stepgraph.torch._module.waiting import WaitingCall
from support import DEVICE, on_stand_in
from torch import nn

from parts.modules import Custom, WithModules, net, passes, rows, sgd, state_of, training


def schedule(seed, events=300):
    def loop(wrap):
        choose = random.Random(seed)
        model = wrap(net(nn.BatchNorm1d(10), nn.Dropout(0.2)))
        optimizer, waiting, seen = sgd(model), [], []
        for _ in range(events):
            event = choose.choices(["call", "evaluate", "finish", "update"], [9, 2, 8, 1])[0]
            size = choose.choice([2, 5, 16, 33])
            if event == "call" and len(waiting) < 6:
                x = rows(size).requires_grad_(size == 5)
                waiting.append((x, model(x)))
                seen.append(waiting[-1][1].detach())
            elif event == "evaluate":
                with torch.no_grad():
                    seen.append(model(rows(size)))
            elif event == "update":
                waiting.clear()
                optimizer.step()
                optimizer.zero_grad()
            elif waiting:
                x, y = waiting.pop(choose.randrange(len(waiting)))
                how = choose.choices(["drop", "retain", "free"], [1, 2, 6])[0]
                if how != "drop":
                    y.square().mean().backward(retain_graph=how == "retain")
                waiting += [(x, y)] * (how == "retain")
                seen.append(None if x.grad is None else x.grad.clone())
        return seen, state_of(model)

    return loop


def penalized(model, x):
    y = model(x.requires_grad_())
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return y.square().mean() + slope.square().mean()


class Schedules(WithModules):
    def test_random_ones(self):
        for seed in range(4):
            with self.subTest(seed):
                model = self.assert_like_eager(schedule(seed), replays=100)
                self.assertGreater(passes(model)[2], 50)

    def test_they_need_the_activations_to_move_out(self):
        def stay(waiting):
            waiting._copy = []

        with mock.patch.object(WaitingCall, "move_out", stay), self.assertRaises(AssertionError):
            self.assert_like_eager(schedule(0))

    def test_a_module_that_is_fed_its_own_output(self):
        def unrolled(model, x):
            for _ in range(8):
                x = x + model(x)
            return x.square().mean() / 100

        self.assertEqual(passes(self.assert_like_eager(training(net, unrolled, 4))), (22, 10, 22))

    def test_accumulation(self):
        def loop(wrap):
            model = wrap(net())
            optimizer = sgd(model)
            for step in range(16):
                model(rows()).square().mean().backward()
                if step % 4 == 3:
                    optimizer.step()
                    optimizer.zero_grad(set_to_none=step < 8)
            return state_of(model)

        self.assertEqual(passes(self.assert_like_eager(loop)), (13, 3, 13))

    def test_a_late_double_backward(self):
        def make():
            spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(10, 10))
            return net(spectral, nn.BatchNorm1d(10), nn.Dropout(0.2))

        def loop(wrap):
            model = wrap(make())
            optimizer = sgd(model)
            for step in range(12):
                optimizer.zero_grad()
                x = rows().requires_grad_()
                y, other = model(x), model(rows())
                loss = y.square().mean() + other.mean()
                if step >= 8:
                    model.eval()
                    loss += torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().mean()
                    model.train()
                loss.backward()
                optimizer.step()
            return state_of(model)

        self.assert_like_eager(loop, replays=12, tolerance=1e-5, warning="create_graph=True")

    def test_a_double_backward_from_the_start(self):
        blame = r"test_schedules.py:\d+: its backward pass is differentiated"
        model = self.assert_like_eager(training(net, penalized), replays=0, warning=blame)
        self.assertEqual(passes(model), (0, 10, 0))

    @on_stand_in
    def test_a_late_batch_of_gradients(self):
        def loop(wrap):
            model = wrap(net())
            for _ in range(5):
                model(rows().requires_grad_()).sum().backward()
            return [
                torch.autograd.functional.jacobian(model, rows(), vectorize=True) for _ in range(2)
            ]

        self.assert_like_eager(loop, replays=3, warning="a batch of gradients")

    def test_other_results_get_gradients_later(self):
        def loop(wrap):
            model = wrap(Custom(lambda m, x: (m.a(x), m.b(x))))
            optimizer, missing = sgd(model), []
            for step in range(24):
                optimizer.zero_grad()
                first, second = model(rows(4 + step % 2))
                (
                    first.sum() + second.sum() if step % 5 == 4 and step > 8 else first.sum()
                ).backward()
                optimizer.step()
                missing.append(sum(p.grad is None for p in model.parameters()))
            return state_of(model), missing

        report = graphs_of(self.assert_like_eager(loop, replays=18)).report().to_dict()
        self.assertEqual(report["totals"]["captures"], 4)
        reasons = [each["eager_reason"] for each in report["shapes"] if each["eager_reason"]]
        self.assertEqual(
            reasons, ["the forward pass was run again, as other results got gradients than before"]
        )

    def test_unrelated_results_get_a_backward_pass_each(self):
        for first_step in (0, 8):

            def loop(wrap, first_step=first_step):
                model = wrap(Custom(lambda m, x: (m.a(x), m.b(x))))
                for step in range(12):
                    actor, critic = model(rows())
                    actor.sum().backward()
                    if step >= first_step:
                        critic.sum().backward()
                return state_of(model)

            self.assert_like_eager(loop, replays=0, warning="a second backward pass")

    def test_calls_that_never_get_a_backward_pass(self):
        def loop(wrap):
            model = wrap(net())
            outputs = [model(rows()).detach() for _ in range(8)]
            for _ in range(4):
                model(rows()).sum().backward()
            return outputs, state_of(model)

        self.assertEqual(passes(self.assert_like_eager(loop)), (9, 3, 3))

    def test_a_call_outlives_its_graphs(self):
        def loop(wrap):
            model = wrap(net(), max_graphs=1)
            for _ in range(5):
                model(rows()).sum().backward()
            waiting = model(rows())
            for _ in range(8):
                model(rows(7)).sum().backward()
            waiting.sum().backward()
            return state_of(model)

        self.assert_like_eager(loop, replays=5)

    def test_a_step_replays_in_the_pool_while_a_call_waits(self):
        def loop(wrap):
            model = wrap(net())
            evaluate = torch.no_grad()(lambda x: model(x).sum())
            evaluate = graphed(evaluate, model=model) if "forward" in vars(model) else evaluate
            sums = []
            for _ in range(10):
                loss = model(rows()).square().mean()
                sums.append(evaluate(rows(9)))
                loss.backward()
            return sums, state_of(model)

        self.assertEqual(passes(self.assert_like_eager(loop)), (7, 3, 7))

    def test_its_results_feed_a_graphed_step(self):
        def loop(wrap):
            body, head = wrap(net()), nn.Linear(6, 1).to(DEVICE)

            def finish(features):
                head(features).sum().backward()

            finish = graphed(finish, model=head) if "forward" in vars(body) else finish
            for _ in range(10):
                finish(body(rows()))
            return state_of(body), state_of(head)

        self.assertEqual(passes(self.assert_like_eager(loop)), (7, 3, 7))

    def test_misuse_is_an_error_as_it_is_eagerly(self):
        model = graphed_module(net())
        optimizer = sgd(model)
        for _ in range(5):
            model(rows()).sum().backward()
        for misuse, words in (
            (lambda loss: optimizer.step(), "modified by an inplace operation"),
            (lambda loss: loss.backward(), "backward through the graph a second time"),
        ):
            loss = model(rows()).sum()
            misuse(loss)
            with self.assertRaisesRegex(RuntimeError, words):
                loss.backward()
        self.assertEqual(passes(model), (4, 3, 3))

    def test_a_forward_pass_is_not_repeated_on_other_values(self):
        model = graphed_module(net())
        for _ in range(5):
            model(rows().requires_grad_()).sum().backward()
        x = rows().requires_grad_()
        y = model(x)
        with torch.no_grad():
            model[-1].bias.add_(1)
        with self.assertRaisesRegex(RuntimeError, "a parameter or a buffer has changed since"):
            torch.autograd.grad(y.sum(), x, create_graph=True)
