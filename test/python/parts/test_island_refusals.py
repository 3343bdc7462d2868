"""What an island may not do is refused with its line, and never goes unnoticed in a replay."""

import itertools
import types

import stepgraph
import torch
from stepgraph.torch import check, eager, graphed
from support import marked_line, on_cuda, out_of_sight
from torch import nn
from torch.utils.checkpoint import checkpoint
from wrapping import checked

from parts.islands import note, stepping
from parts.modules import (
    Custom,
    WithModules,
    mean_square,
    net,
    rows,
    sgd,
    training,
)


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
