"""An island runs once in each call, on real values, and the step is what it was eagerly."""

import gc
import random
import types
import weakref

import stepgraph
import torch
from stepgraph.torch import eager, graphed, graphed_module
from support import DEVICE, totals
from torch import nn
from wrapping import checked

from parts.islands import Routed, note, stepping
from parts.modules import (
    Custom,
    WithModules,
    mean_square,
    net,
    passes,
    rows,
    state_of,
    training,
)


class InSteps(WithModules):
    def assert_replays_and_checks(self, loop, replays=5):
        (step,) = self.assert_equals_eager(loop, exact=True, replays=replays)
        self.assertEqual(self.printed.getvalue(), "")
        report = checked(loop)
        self.assertTrue(report.ok and not report.warnings, report)
        return step

    def test_the_loss_is_read_between_the_passes(self):
        step = self.assert_replays_and_checks(stepping(between=note))
        self.assertRegex(" ".join(step.report().to_dict()["notes"]), "Replays run eager islands")

    def test_the_audit_offers_one(self):
        with self.assertRaisesRegex(
            stepgraph.Error, "or read it in a function under @stepgraph.torch.eager"
        ):
            stepping(between=lambda loss, log: loss.item())(graphed)

    def test_gradients_flow_through_it(self):
        self.assert_replays_and_checks(stepping(Routed))

    def test_under_autocast(self):
        def loss_of(model, x):
            with torch.autocast(DEVICE, torch.bfloat16):
                return model(x).float().square().mean()

        self.assert_equals_eager(stepping(Routed, loss_of), exact=True, replays=5)

    def test_hooks_on_its_parameters_fire_once(self):
        def make():
            model = Routed()
            model.experts[0].weight.register_hook(lambda gradient: gradient / 2)
            return model

        self.assert_equals_eager(stepping(make), exact=True, replays=5)

    def test_it_reads_and_changes_gradients(self):
        @eager
        def clip(model, log):
            log.append(sum(p.grad.square().sum().item() for p in model.parameters()) ** 0.5)
            for parameter in model.parameters() if log[-1] > 0.6 else ():
                parameter.grad.mul_(0.6 / log[-1])

        self.assert_replays_and_checks(stepping(after=clip))

    def test_it_takes_the_optimizers_step_or_skips_it(self):
        def loop(wrap):
            model = net()
            optimizer = torch.optim.Adam(model.parameters())

            @eager
            def update_if_small(loss):
                if loss < 0.2:
                    optimizer.step()

            def train(x):
                model.zero_grad()
                (loss := mean_square(model, x)).backward()
                update_if_small(loss.detach())

            train = wrap(train, model=model)
            for _ in range(16):
                train(rows())
            self.assertIn(int(optimizer.state[model[0].bias]["step"]), range(3, 15))
            return model.state_dict()

        self.assert_equals_eager(loop, exact=True, replays=10)

    def test_it_changes_an_argument_and_keeps_it(self):
        @eager
        def centre(x, kept):
            x -= x.mean().item()
            kept.append(x)

        def loop(wrap):
            kept = []
            step = wrap(lambda x: centre(x, kept) or 2 * x)
            return [(step(x := rows()), x) for _ in range(8)], kept

        self.assert_equals_eager(loop, exact=True, replays=3)

    def test_it_changes_memory_in_ways_that_no_version_shows(self):
        @eager
        def clamp(y, row):
            y.data.clamp_(-0.2, 0.2)
            row += 1

        def loss_of(model, x):
            clamp(y := model.a(x), model.counts[1])
            return model.b(y).square().mean()

        loop = stepping(lambda: Custom(None, counts=nn.Buffer(torch.zeros(2, 2))), loss_of)
        self.assert_equals_eager(loop, exact=True, replays=5)

    def test_it_changes_gradients_that_are_its_arguments(self):
        @eager
        def scale(model, gradients):
            gradients[0].mul_(2)
            model[0].weight.grad.add_(1)

        after = lambda model, log: scale(model, [p.grad for p in model.parameters()])  # noqa: E731
        self.assert_equals_eager(stepping(after=after), exact=True, replays=5)

    def test_its_result_keeps_its_layout(self):
        flipped = eager(lambda y: y.t() * 2)
        self.assert_replays_and_checks(
            stepping(loss_of=lambda m, x: flipped(m(x)).t().view(-1).sum())
        )

    def test_it_takes_a_gradient_of_its_own(self):
        @eager
        def penalty(model, x):
            x = x.detach().requires_grad_()
            return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().mean()

        self.assert_equals_eager(
            stepping(loss_of=lambda m, x: penalty(m, x) + mean_square(m, x)), exact=True, replays=5
        )

    def test_an_argument_that_it_skips_gets_a_warning(self):
        model, either = Custom(None), eager(lambda a, b: a * 2 if a.isfinite().all() else b)
        step = graphed(lambda x: either(model.a(x), model.b(x)).sum().backward(), model=model)
        for _ in range(8):
            step(rows())
        self.assertEqual(self.printed.getvalue().count("gets zeros where eagerly"), 1)

    def test_it_draws_on_the_host_and_keeps_its_own_state(self):
        def loop(wrap):
            random.seed(0)
            state = types.SimpleNamespace(calls=0)

            @eager
            def scale(like):
                state.calls += 1
                return {"by": torch.full_like(like, state.calls + random.random()), "no": None}

            return stepping(loss_of=lambda m, x: mean_square(m, x * scale(x)["by"]))(wrap)

        self.assert_replays_and_checks(loop)

    def test_it_sees_what_the_step_has_counted_and_stored(self):
        def loop(wrap):
            state = types.SimpleNamespace(count=0, phase="idle")

            @eager
            def note_state(log):
                if state.count > 6:
                    log.append([state.count, len(state.phase)])

            def between(loss, log):
                state.count += 2
                state.phase = "forward"
                note_state(log)
                state.count -= 1
                state.phase = "idle"

            return stepping(between=between)(wrap), state.count

        self.assert_replays_and_checks(loop)

    def test_one_that_is_made_in_the_step_or_is_a_layer(self):
        def loss_of(model, x):
            return eager(lambda y: y * y.abs().max().item())(eager(model)(x)).mean()

        self.assert_replays_and_checks(stepping(loss_of=loss_of))

    def test_a_parameter_that_it_skips_gets_zeros_and_a_warning(self):
        model = Custom(eager(lambda m, x: m.a(x) if x.sum() > 0 else m.b(x)))
        step = graphed(lambda x: model.zero_grad() or model(x).sum().backward(), model=model)
        for _ in range(12):
            step(rows().abs())
        self.assertGreater(totals(step)["replays"], 1)
        self.assertEqual(model.b[0].bias.grad.tolist(), [0] * 10)
        self.assertIn("that no graph uses: model.a.0.weight, ", self.printed.getvalue())
        self.assertEqual(self.printed.getvalue().count("gets zeros where eagerly"), 1)

    def test_an_error_in_it_reaches_the_caller(self):
        @eager
        def require_finite(x):
            if not x.isfinite().all():
                raise ValueError("not finite")

        step = graphed(lambda x: require_finite(x) or x * 2)
        for _ in range(5):
            step(rows())
        with self.assertRaisesRegex(ValueError, "not finite"):
            step(rows() / 0)
        torch.testing.assert_close(step(x := rows()), x * 2)

    def test_outside_graphed_code_it_is_a_plain_call(self):
        self.assertEqual(eager(sorted)([2, 1], reverse=False), [1, 2])
        self.assertEqual(note.__name__, "note")
        with self.assertRaisesRegex(stepgraph.Error, "eager takes a function"):
            eager(3)


class InModules(WithModules):
    def test_several_calls_wait_and_one_is_retained(self):
        def loss_of(model, x):
            first, second = model(x), model(rows(7))
            first.square().mean().backward(retain_graph=True)
            return first.mean() + second.square().mean()

        model = self.assert_like_eager(training(Routed, loss_of))
        self.assertEqual(passes(model), (14, 6, 21))

    def test_it_runs_once_in_each_call(self):
        def loop(wrap):
            log = []
            training(lambda: Custom(lambda m, x: note((y := m.a(x)).sum(), log) or m.b(y)))(wrap)
            return log

        self.assert_like_eager(loop, replays=7)

    def test_a_late_double_backward(self):
        def loop(wrap):
            model = wrap(Routed())
            for _ in range(5):
                mean_square(model, rows().requires_grad_()).backward()
            y = model(x := rows().requires_grad_())
            torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().sum().backward()
            return state_of(model)

        self.assert_like_eager(loop, replays=3, tolerance=1e-5)

    def test_its_graphs_do_not_keep_the_module(self):
        model = graphed_module(Routed())
        for _ in range(5):
            mean_square(model, rows()).backward()
        self.assertEqual(passes(model), (2, 3, 2))
        model = weakref.ref(model)
        gc.collect()
        self.assertIsNone(model())
