"""An island runs once in each call, on real values, and the step is what it was eagerly."""

import gc
import itertools
import random
import types
import weakref

import stepgraph
import torch
from stepgraph.torch import check, eager, graphed, graphed_module
from support import DEVICE, marked_line, on_cuda, out_of_sight, totals
from torch import nn
from torch.utils.checkpoint import checkpoint
from wrapping import checked

from parts.modules import (
    Custom,
    WithModules,
    mean_square,
    net,
    passes,
    rows,
    sgd,
    state_of,
    training,
)


class Routed(nn.Module):
    """How many rows each expert gets depends on the data."""

    def __init__(self):
        super().__init__()
        self.a, self.b = net(nn.Dropout(0.1)), net(nn.Dropout(0.1))
        self.experts = nn.ModuleList(nn.Linear(6, 6) for _ in range(2)).to(DEVICE)

    @eager
    def route(self, hidden):
        result, side = torch.rand_like(hidden) / 100, hidden[:, 0] > hidden[:, 0].mean()
        for expert, mask in zip(self.experts, (side, ~side), strict=True):
            chosen = mask.nonzero()[:, 0]
            result = result.index_add(0, chosen, expert(hidden[chosen]).to(result.dtype))
        return result

    def forward(self, x):
        hidden = self.a(x)
        return self.b(hidden + self.route(hidden))


def stepping(
    make=net, loss_of=mean_square, between=lambda *_: None, after=lambda *_: None, steps=12
):
    """A loop for `assert_equals_eager`. `between` runs before the backward pass, and `after` it."""

    def loop(wrap):
        model = make()
        optimizer, log = sgd(model), []

        def train(x):
            optimizer.zero_grad()
            loss = loss_of(model, x)
            between(loss, log)
            loss.backward()
            after(model, log)
            optimizer.step()
            return loss.detach()

        train = wrap(train, model=model, optimizer=optimizer)
        return [train(rows(4 + step % 2)) for step in range(steps)], model.state_dict(), log

    return loop


@eager
def note(loss, log):
    log.append(loss.item())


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


class Refused(WithModules):
    def assert_refused(self, words, loss_of, make=net):
        """By `graphed` and by `check`. If the step may fall back, it stays right."""
        loop = stepping(make, loss_of)
        for action in (lambda: loop(graphed), lambda: checked(loop)):
            with self.assertRaisesRegex(stepgraph.Error, words):
                action()
        self.assert_equals_eager(
            lambda wrap: loop(lambda step, **options: wrap(step, fall_back=True, **options)),
            exact=True,
            replays=0,
        )

    def test_a_plain_result(self):
        def loss_of(model, x):
            return mean_square(model, x) * eager(torch.Tensor.item)(x[0, 0])  # Blamed.

        self.assert_refused(marked_line() + ": the island item returns a float", loss_of)

    @on_cuda
    def test_a_result_on_the_cpu(self):
        on_cpu = eager(lambda x: x.sum().cpu())
        self.assert_refused("returns a tensor on cpu", lambda m, x: mean_square(m, x) * on_cpu(x))

    def test_a_shape_that_varies(self):
        lengths = itertools.cycle(range(5, 12))
        some = eager(lambda y: y.flatten()[: next(lengths)])
        words = r"returned float32\[\d+\] on \S+ after float32\[\d+\] on"
        self.assert_refused(words, lambda m, x: some(m(x)).sum() * 0)

    def test_a_plain_argument_that_varies(self):
        scaled, ticks = eager(lambda y, by: y * by), out_of_sight(0)
        step = graphed(lambda x: scaled(x, ticks.value))
        with self.assertRaisesRegex(stepgraph.Error, "given to <lambda> changed between steps"):
            for count in range(6):
                ticks.value = count
                step(rows())

    def test_a_tensor_of_the_step_that_is_no_argument(self):
        def loss_of(model, x):
            y = model(x)
            return eager(lambda z: y * z)(y).mean()  # Blamed.

        self.assert_refused(
            marked_line() + ".* a tensor of the step that is not among its", loss_of
        )

    def test_a_variable_of_the_step_that_it_sets(self):
        def loss_of(model, x):
            is_large = False

            @eager
            def compare(y):
                nonlocal is_large
                is_large = bool(y.sum() > 1e9)

            compare(x)
            return mean_square(model, x) * (1 + is_large)

        self.assert_refused("has in its closure, another object", loss_of)

    def test_another_trainable_tensor(self):
        models = []
        hidden = eager(lambda y: models[-1][-1](y.repeat(1, 2)[:, :10]))
        words = "neither an argument nor a parameter of one"
        self.assert_refused(
            words, lambda m, x: hidden(m(x)).mean(), lambda: models.append(net()) or models[-1]
        )

    def test_a_generator_that_is_set_back_across_it(self):
        def loss_of(model, x):
            y = checkpoint(model, x, use_reentrant=False)
            return eager(torch.tanh)(y).mean()

        self.assert_refused("a generator is set back", loss_of, lambda: net(nn.Dropout(0.3)))

    def test_one_within_a_checkpoint(self):
        def loss_of(model, x):
            return checkpoint(eager(torch.tanh), model(x), use_reentrant=False).mean()

        self.assert_refused("is called within a checkpoint", loss_of)

    def test_a_change_of_flags(self):
        def loss_of(model, x):
            eager(lambda m: m.eval() and None)(model.train())
            return mean_square(model, x)

        with self.assertRaisesRegex(stepgraph.Error, "changes a module's mode"):
            stepping(net, loss_of)(graphed)

    def test_python_state_that_the_step_reads(self):
        state = types.SimpleNamespace(skip=False)

        @eager
        def decide(x):
            state.skip = bool(x.sum() > 1e9)  # Blamed.

        words = marked_line() + ": the island decide changes state.skip, which the step uses too"
        self.assert_refused(words, lambda m, x: decide(x) or mean_square(m, x) * (not state.skip))

    def test_a_tensor_that_the_step_has_stored(self):
        state = types.SimpleNamespace(last=None)
        count = eager(lambda: len(state.last) and None)

        def loss_of(model, x):
            state.last = x * 2
            return count() or mean_square(model, x)

        self.assert_refused("reads state.last, which the step has changed", loss_of)

    def test_a_tensor_that_the_step_has_stored_and_that_it_reads_only_later(self):
        state = types.SimpleNamespace(last=None, all=[])
        for read in (lambda: state.last.sum(), lambda: state.all[-1] + 1):
            look = eager(lambda x, read=read: read() if x.sum() == 0 else None)

            def keep(x, look=look):
                state.last = x * 2
                state.all.append(x * 3)
                look(x)

            step = graphed(keep)
            for _ in range(6):
                step(rows())
            with self.assertRaisesRegex(
                stepgraph.Error, "reads state.*, which the step has changed"
            ):
                step(rows() * 0)
        self.assertEqual(list(map(type, state.all)), [torch.Tensor] * 12)

    def test_a_gradient_that_comes_to_its_argument_in_another_way(self):
        @eager
        def guarded_backward(loss):
            if loss.isfinite():
                loss.backward(retain_graph=True)

        @eager
        def keeps_penalty(model, y):
            model.penalty[0] = y.square().mean()

        def by_backward(model, x):
            guarded_backward(loss := mean_square(model.a, x))
            return loss

        def by_storing(model, x):
            keeps_penalty(model, y := model.a(x))
            return y

        words = "has a backward pass come to its argument other than from its results"
        self.assert_refused(words, by_backward, lambda: Custom(None))
        loop = training(
            lambda: Custom(by_storing, penalty={}), lambda m, x: m(x).sum() + m.penalty[0]
        )
        self.assert_like_eager(loop, replays=0, tolerance=1e-5, warning=words)
        hands_on = eager(lambda notes: notes[0] * 2)
        loop = training(
            lambda: Custom(lambda m, x: by_storing(m, x) + hands_on(m.penalty), penalty={})
        )
        self.assert_like_eager(loop, replays=0, tolerance=1e-5, warning="is neither an argument")
        asks = eager(
            lambda model, loss: torch.autograd.grad(loss, model[0].bias, retain_graph=True)
        )
        with self.assertRaisesRegex(stepgraph.Error, words):
            stepping(loss_of=lambda m, x: asks(m, mean_square(m, x))[0].sum() + mean_square(m, x))(
                graphed
            )

    def test_a_hook_on_its_argument(self):
        hook = eager(lambda y: y.register_hook(torch.neg) and None)
        self.assert_refused("puts a hook on an argument", lambda m, x: hook(y := m(x)) or y.sum())

    def test_changes_to_memory_that_is_shared(self):
        def returned(model, x):
            eager(torch.t)(y := x * 2).mul_(2)
            return mean_square(model, y)

        def overlapping(model, x):
            eager(lambda y, row: row.zero_() is None or None)(y := x * 2, y[0])
            return mean_square(model, y)

        for loss_of, words in (
            (returned, "returns a view of an argument"),
            (overlapping, "shares its memory"),
        ):
            with self.assertRaisesRegex(stepgraph.Error, words):
                stepping(loss_of=loss_of)(graphed)

    def test_a_result_that_requires_a_gradient_only_at_times(self):
        turns = itertools.cycle([True, False, False])
        some = eager(lambda y: y.mean() if next(turns) else y.new_zeros(()))
        with self.assertRaisesRegex(stepgraph.Error, r"return something like x.sum\(\) \* 0"):
            stepping(loss_of=lambda m, x: (y := m(x)).sum() + some(y), steps=30)(graphed)

    def test_a_container_of_the_steps_that_it_changes(self):
        def between(loss, log):
            note(loss, [])

        with self.assertRaisesRegex(stepgraph.Error, "changes a container that the step has made"):
            stepping(between=between)(graphed)

    def test_a_scheduler(self):
        model = net()
        optimizer = sgd(model)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        advance = eager(scheduler.step)

        def train(x):
            mean_square(model, x).backward()
            optimizer.step()
            advance()

        with self.assertRaisesRegex(stepgraph.Error, "Step the scheduler outside"):
            check(train, [(rows(),)], model=model, optimizer=optimizer)

    def test_a_second_derivative(self):
        model = net()

        def train(x):
            y = eager(torch.tanh)(model(x))
            torch.autograd.grad(y.sum(), model[0].weight, create_graph=True)[0].sum().backward()

        with self.assertRaisesRegex(stepgraph.Error, "cannot be differentiated twice"):
            check(train, [(rows(),)], model=model)

    def test_what_changes_only_in_a_replay_says_that_the_step_is_half_done(self):
        state, model = types.SimpleNamespace(scale=1.0), net()

        def longer(x):
            return x[1:]

        def rescaled(x):
            state.scale = 2.0
            return x

        def overwriting(x):
            return x.add_(1) * 2

        def evaluating(x):
            model.eval()
            return x

        for late, words in (
            (longer, r"returned float32\[3, 6\] on \S+ after float32\[4, 6\]"),
            (rescaled, "changed state.scale, which the graphs depend on"),
            (overwriting, "changed an argument of the step, as it did not in the audit"),
            (evaluating, "changes a module's mode"),
        ):
            island = eager(lambda x, late=late: late(x) if x.sum() == 0 else x)
            step = graphed(
                lambda x, island=island: model(island(x)).detach() * state.scale, model=model
            )
            for _ in range(6):
                step(rows())
            with self.assertRaisesRegex(stepgraph.Error, words + ".* The step is half done"):
                step(rows() * 0)

    def test_a_graphed_function_within_it(self):
        inner = eager(graphed(lambda x: x * 2))
        with self.assertRaisesRegex(stepgraph.Error, "called within an island"):
            graphed(inner)(rows())
