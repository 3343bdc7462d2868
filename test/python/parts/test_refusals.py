"""What a module's graphs cannot repeat runs eagerly and rightly, with one warning and a line."""

import functools
import itertools
import time
import types
from unittest import mock

import numpy
import stepgraph
import torch
from stepgraph.torch import graphed_module, graphs_of
from support import DEVICE, marked_line, on_cuda, on_stand_in, totals
from torch import nn
from torch.utils.checkpoint import checkpoint

from parts.modules import Custom, WithModules, mean_square, net, passes, rows, training

CALL = r"modules.py:\d+"  # The line of `mean_square`, which calls the module.


class Refusals(WithModules):
    def assert_refused(self, forward, warning, loss_of=mean_square, **members):
        """With three shapes. It raises the same if it may not fall back."""

        def make():
            return Custom(forward, **{name: made() for name, made in members.items()})

        loop = training(make, loss_of, steps=15, sizes=(4, 5, 7))
        model = self.assert_like_eager(loop, replays=0, warning=warning)
        self.assertEqual(passes(model)[0], 0)
        with self.assertRaisesRegex(stepgraph.Error, warning):
            training(make, loss_of, fall_back=False)(graphed_module)
        return model

    def test_a_read_on_the_host(self):
        def forward(m, x):
            return m.a(x) * x.abs().max().item()  # Blamed.

        self.assert_refused(forward, marked_line() + ": the step reads a tensor on the host")

    def test_new_sizes_are_spared_the_audit(self):
        model = graphed_module(Custom(lambda m, x: m.a(x)[x > 0]))
        for size in (4, 4, 5, 5, 6, 6):
            model(rows(size))
        self.assertEqual(totals(graphs_of(model))["fallbacks"], 4)

    def test_dropout_in_a_checkpoint(self):
        def forward(m, x):
            return checkpoint(m.dropping, x, use_reentrant=False)

        warning = "its backward pass draws random numbers"
        self.assert_refused(forward, warning, dropping=lambda: net(nn.Dropout(0.3)))

    def test_a_reentrant_checkpoint(self):
        def forward(m, x):
            return checkpoint(m.b, m.a(x), use_reentrant=True)

        self.assert_refused(forward, "its backward pass failed .* use_reentrant")

    def test_a_tensor_stored_on_the_module(self):
        def forward(m, x):
            m.penalty = (y := m.a(x)).square().mean()  # Blamed.
            return m.b(y)

        warning = (
            marked_line()
            + ": its forward pass stores a tensor that requires a gradient in model.penalty"
        )
        self.assert_refused(forward, warning, lambda m, x: mean_square(m, x) + m.penalty)

    def test_a_tensor_stored_by_a_layers_hook(self):
        def layer():
            made = net()
            made[1].register_forward_hook(lambda _, __, y: features.append(y))  # Blamed.
            return made

        features = []
        self.assert_refused(
            lambda m, x: m.layer(x),
            marked_line() + ".* stores a tensor that requires a gradient in features",
            lambda m, x: mean_square(m, x) + features.pop().sum(),
            layer=layer,
        )

    def test_a_stored_tensor_can_be_excused(self):
        def forward(m, x):
            m.attention = m.a(x)
            return m.b(m.attention)

        def loss_of(model, x):
            return mean_square(model, x) * model.attention.detach().norm()

        loop = training(lambda: Custom(forward), loss_of, excuse=["attention"])
        self.assert_like_eager(loop, replays=7)

    def test_a_timestamp(self):
        def forward(m, x):
            m.began = time.perf_counter()  # Blamed.
            return m.a(x)

        self.assert_refused(forward, marked_line() + ".*model.began")

    def test_a_hook_on_a_parameter_behind_an_unused_result(self):
        def hooked(kind):
            layer = net()
            getattr(layer[0].weight, kind)(lambda _: self.fail("eagerly it is not called"))
            return layer

        for kind in ("register_hook", "register_post_accumulate_grad_hook"):
            self.assert_refused(
                lambda m, x: (m.a(x), m.hooked(x)),
                "with a hook, or an argument, affects only results that get no gradient",
                lambda m, x: m(x)[0].sum(),
                hooked=lambda kind=kind: hooked(kind),
            )

    def test_an_argument_behind_an_unused_result(self):
        self.assert_refused(
            lambda m, x, y: (m.a(x), m.b(y)),
            "affects only results that get no gradient",
            lambda m, x: m(x, x.clone().requires_grad_())[0].sum(),
        )

    def test_a_layer_with_a_backward_hook(self):
        def hooked():
            layer = net()
            layer.register_full_backward_hook(lambda _, gradients, __: (gradients[0] / 2,))
            return layer

        warning = CALL + ": model.hooked has a backward hook"
        self.assert_refused(lambda m, x: m.hooked(m.a(x)), warning, hooked=hooked)

    def test_a_write_to_an_argument_that_requires_a_gradient(self):
        def loss_of(model, x):
            hidden = model.b(x)
            return mean_square(model, hidden) + hidden.sum()

        warning = "changes an argument that requires a gradient"
        self.assert_refused(lambda m, x: m.a(x.relu_()), warning, loss_of)

    def test_an_argument_that_is_made_to_require_a_gradient(self):
        self.assert_refused(lambda m, x: m.a(x.requires_grad_()), "gives an argument other memory")

    def test_a_trainable_tensor_that_is_no_parameter(self):
        def forward(m, x):
            return m.a(x) * m.loose  # Blamed.

        self.assert_refused(
            forward,
            marked_line() + ".* is neither an argument nor one of its parameters",
            lambda m, x: mean_square(m, x) + (0 if m.loose.grad is None else m.loose.grad.sum()),
            loose=lambda: torch.ones(6, device=DEVICE, requires_grad=True),
        )

    def test_a_result_of_an_earlier_call_that_it_keeps(self):
        def loss_of(model, x):
            model.context[0] = model.b(x)
            return mean_square(model, x)

        warning = "neither an argument nor one of its parameters|keep running eagerly"
        self.assert_refused(lambda m, x: m.a(x) + m.context[0], warning, loss_of, context=dict)

    def test_state_that_never_comes_to_rest_is_not_audited_for_ever(self):
        def loss_of(model, x):
            calls[0] += 1
            if calls[0] % 2:
                model.notes.latest = types.SimpleNamespace(scale=2)
            return mean_square(model, x)

        calls = [0]
        make = functools.partial(
            Custom, lambda m, x: m.a(x) * m.notes.latest.scale, notes=types.SimpleNamespace()
        )
        model = self.assert_like_eager(
            training(make, loss_of, steps=200), replays=0, warning="again and again"
        )
        (shape,) = graphs_of(model).report().to_dict()["shapes"]
        self.assertLess(shape["warmup_us"]["count"], 40)
        self.assertRegex(shape["eager_reason"], "model.notes.latest changed again and again")

    def test_what_needs_the_parameters_themselves(self):
        def renormed(m, x):
            m.a[0].weight.data = m.a[0].weight.data.renorm(2, 0, 0.5)
            return m.a(x)

        def frozen_meanwhile(m, x):
            m.b.requires_grad_(False)
            y = m.b(m.a(x))
            m.b.requires_grad_(True)
            return y

        def trains_itself(m, x):
            m.b(x).sum().backward()
            return m.a(x)

        for forward, what in (
            (renormed, "a parameter's data"),
            (frozen_meanwhile, "a parameter's requires_grad_"),
            (lambda m, x: m.a(x) * (m.b[0].bias.grad is None), "a parameter's grad"),
            (trains_itself, "backward"),
        ):
            with self.subTest(what):
                self.assert_refused(forward, f"its forward pass uses {what}, ")

    def test_the_gradient_of_a_result_that_feeds_another(self):
        def forward(m, x):
            return (y := m.a(x)), m.b(y).square().mean()

        def by_hook(model, x):
            y, loss = model(x)
            y.register_hook(lambda gradient: -gradient)
            return loss

        def by_asking(model, x):
            y, loss = model(x)
            return loss * torch.autograd.grad(loss, y, retain_graph=True)[0].norm()

        def by_retaining(model, x):
            y, loss = model(x)
            y.retain_grad()
            loss.backward(retain_graph=True)
            return loss * y.grad.norm()

        for loss_of in (by_hook, by_asking, by_retaining):
            with self.subTest(loss_of.__name__):
                self.assert_refused(forward, "results is computed from another", loss_of)

        def beside_a_parameter(model, x):
            y, loss = model(x)
            torch.autograd.grad(loss + y.sum(), [y, model.a[0].bias], retain_graph=True)
            return loss

        for calls, late in itertools.product(
            (1, 5), (by_hook, by_asking, by_retaining, beside_a_parameter)
        ):
            model = graphed_module(Custom(forward))
            for _ in range(calls):
                model(rows())[1].backward()
            with self.assertRaisesRegex(stepgraph.Error, "Call the module again"):
                late(model, rows()).backward()
            late(model, rows()).backward()

    def test_a_change_to_a_result_that_shares_its_memory(self):
        def loss_of(model, x):
            whole, part = model(x)
            whole.mul_(2)
            return part.square().mean()

        def forward(m, x):
            return (y := m.a(x)), y[:, :3]

        self.assert_refused(forward, "shares memory with another", loss_of)
        model = self.assert_like_eager(
            training(lambda: Custom(forward), lambda m, x: m(x)[1].sum())
        )
        for _ in range(2):
            loss_of(model, rows())
        self.assertIn("shares memory with another", self.printed.getvalue())

    def test_a_weight_that_its_own_hook_derives(self):
        loop = training(lambda: nn.utils.spectral_norm(nn.Linear(6, 6)).to(DEVICE))
        self.assert_like_eager(loop, replays=0, warning="Graph a Sequential around it")

    def test_a_backward_pass_that_keeps_notes(self):
        def forward(m, x):
            (y := m.a(x)).register_hook(lambda gradient: m.notes.append(gradient))  # Blamed.
            return y

        def loss_of(model, x):
            return mean_square(model, x) * (1 + len(model.notes))

        warning = marked_line() + ": its backward pass changes model.notes"
        self.assert_refused(forward, warning, loss_of, notes=list)

    def test_a_backward_pass_that_sets_another_flag_each_time(self):
        def forward(m, x):
            def note(gradient):
                m.flags[time.perf_counter_ns()] = True

            (y := m.a(x)).register_hook(note)
            return y

        self.assert_refused(forward, "its backward pass changes model.flags", flags=dict)

    def test_a_backward_pass_that_reads_on_the_host(self):
        def forward(m, x):
            (y := m.a(x)).register_hook(lambda g: g / g.norm().item())  # Blamed.
            return y

        self.assert_refused(forward, marked_line() + ": the step reads a tensor on the host")

    @on_stand_in
    def test_a_sparse_gradient(self):
        def loop(wrap):
            table = wrap(nn.Embedding(5, 3, sparse=True).to(DEVICE))
            return [table(torch.arange(4, device=DEVICE)).detach() for _ in range(6)]

        self.assert_like_eager(loop, replays=0, warning="sparse")

    def test_too_many_sets_of_results(self):
        def loss_of(model, x):
            model.calls[0] += 1
            return model(x)[model.calls[0] % 20].sum()

        loop = training(
            lambda: Custom(lambda m, x: m.a(x).flatten().unbind(), calls=[0]), loss_of, steps=24
        )
        self.assert_like_eager(loop, warning="over 16 sets of its results get gradients")

    def test_results_and_arguments_that_a_graph_cannot_carry(self):
        for forward, loss_of, warning in (
            (
                lambda m, x: (m.a(x), m.b),
                lambda m, x: m(x)[0].sum(),
                r"result\[1\] is a Sequential",
            ),
            (
                lambda m, x, f: f(m.a(x)),
                lambda m, x: m(x, torch.sum),
                "the argument .* is a builtin",
            ),
            (lambda m, x, n: m.a(x) * n[0], lambda m, x: m(x, numpy.ones(1)).sum(), "NumPy array"),
        ):
            with self.subTest(warning):
                self.assert_refused(forward, warning, loss_of)

    @on_cuda
    def test_an_argument_on_the_cpu(self):
        self.assert_refused(
            lambda m, x: m.a(x.cuda()), "an argument is on cpu", lambda m, x: m(x.cpu()).sum()
        )

    def test_a_capture_that_fails(self):
        def forward(m, x):
            y = m.a(x)
            if torch.cuda.graphs.is_current_stream_capturing():
                y.sum().item()  # Blamed.
            return y

        is_capturing = torch.cuda.is_current_stream_capturing
        with mock.patch.object(torch.cuda.graphs, "is_current_stream_capturing", is_capturing):
            self.assert_refused(forward, marked_line() + ": the capture failed, and nothing ran")
        self.assert_like_eager(training(net), replays=7)
