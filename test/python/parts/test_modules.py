"""A graphed module is the module that it was, however it is written and used."""

import collections
import copy
import dataclasses
import gc
import inspect
import io
import tempfile
import types
import warnings
import weakref
from pathlib import Path
from unittest import mock

import stepgraph
import torch
from stepgraph.torch import check, graphed_module, graphs_of
from support import DEVICE, Quiet, on_stand_in, totals, training_step
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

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


@dataclasses.dataclass
class Heads:
    loss: torch.Tensor
    more: dict


class Reversed(torch.autograd.Function):
    settings = types.SimpleNamespace(scale=1.0)

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -Reversed.settings.scale * gradient


class HowItIsWritten(WithModules):
    def test_several_shapes(self):
        model = self.assert_like_eager(training(net, steps=24, sizes=(3, 8, 5)))
        self.assertEqual(passes(model), (15, 9, 15))

    def test_keywords_nested_results_and_unused_parameters(self):
        def forward(m, x, *, scale, extra=None):
            y = m.a(x["rows"]) * scale
            return Heads(y.square().mean(), {"y": y, "rest": (m.b(y), y.argmax(1), None, "text")})

        def loss_of(model, x):
            heads = model(x={"rows": x}, scale=2.0)
            self.assertEqual(heads.more["rest"][2:], (None, "text"))
            return heads.loss

        model = self.assert_like_eager(
            training(lambda: Custom(forward, never=nn.Linear(2, 2)), loss_of)
        )
        self.assertEqual(passes(model), (7, 3, 7))
        self.assertEqual({p.grad for p in (*model.b.parameters(), model.never.bias)}, {None})

    def test_a_result_that_is_an_object(self):
        def forward(m, x):
            return torch.distributions.Normal(m.a(x), m.b(x).exp(), validate_args=False)

        def loss_of(model, x):
            return -model(x).log_prob(x).mean()

        self.assert_like_eager(training(lambda: Custom(forward), loss_of), replays=7)

    def test_results_that_are_its_parameters_or_arguments(self):
        def loss_of(model, x):
            y, bias, same, again = model(x.requires_grad_())
            self.assertIs(y, again)
            return (y * same).mean() + bias.square().sum()

        def forward(m, x):
            return (y := m.a(x)), m.b[0].bias, x, y

        self.assert_like_eager(training(lambda: Custom(forward), loss_of), replays=7)

    def test_a_result_that_is_its_buffer_stays_so(self):
        def loss_of(model, x):
            y, state = model(x)
            state.add_(y.detach().mean())
            return y.square().mean()

        def make():
            return Custom(lambda m, x: (m.a(x + m.state), m.state), state=nn.Buffer(torch.zeros(6)))

        self.assert_like_eager(training(make, loss_of), replays=7)

    def test_results_that_it_stores_in_an_argument(self):
        def forward(m, features):
            features["hidden"] = m.a(features["x"])
            return features

        def loss_of(model, x):
            features = {"x": x}
            return model(features)["hidden"].sum() + features["hidden"].square().mean()

        self.assert_like_eager(training(lambda: Custom(forward), loss_of), replays=7)

    def test_a_result_that_the_caller_changes_in_place(self):
        self.assert_like_eager(training(net, lambda m, x: m(x).relu_().sum()), replays=7)

    def test_an_argument_that_it_changes_in_place(self):
        def loss_of(model, x):
            return model(x).square().mean() + x.sum()

        loop = training(lambda: Custom(lambda m, x: m.a(x.div_(2))), loss_of)
        self.assert_like_eager(loop, replays=6)

    def test_one_tensor_as_several_arguments(self):
        def loss_of(attention, x):
            x.requires_grad_()
            loss = attention(x, x, x)[0].square().mean()
            return loss + torch.autograd.grad(loss, x, retain_graph=True)[0].sum()

        loop = training(lambda: nn.MultiheadAttention(6, 2).to(DEVICE), loss_of)
        self.assert_like_eager(loop, replays=7)

    def test_a_gradient_that_it_takes_itself(self):
        def forces(m, x):
            x = x.detach().requires_grad_()
            return torch.autograd.grad(m.a(x).sum(), x, create_graph=True)[0]

        self.assert_like_eager(training(lambda: Custom(forces)), replays=7)

    def test_tied_weights_and_one_that_a_list_holds(self):
        def make():
            model = Custom(lambda m, x: m.b(m.a(x)) * m.listed[0], w=nn.Parameter(torch.ones(6)))
            model.listed, model.b[0].weight = [model.w], model.a[0].weight
            return model

        self.assert_like_eager(training(make), replays=7)

    def test_weights_that_a_hook_derives(self):
        def make():
            model = net(nn.utils.spectral_norm(nn.Linear(10, 10)))
            prune.l1_unstructured(model[0], "weight", 0.3)
            return model

        def loss_of(model, x):
            return mean_square(model, x) + mean_square(model, x) + model[0].weight.abs().sum()

        self.assert_like_eager(training(make, loss_of), replays=16)

    def test_an_lstm_keeps_its_weights_where_they_are(self):
        def loss_of(lstm, x):
            places.add(lstm.weight_ih_l0.data_ptr())
            return lstm(x)[0].square().mean()

        places = set()
        loop = training(lambda: places.clear() or nn.GRU(6, 5, 2).to(DEVICE), loss_of)
        self.assert_like_eager(loop, replays=7)
        self.assertEqual(len(places), 1)

    def test_a_checkpoint_within_it(self):
        if DEVICE == "cuda" and torch.__version__ < "2.10":
            self.skipTest("this PyTorch cannot save a generator in a capture")

        def forward(m, x):
            scale = x.mean()
            return checkpoint(
                lambda y: m.b(y) * scale,
                checkpoint(m.a, x, use_reentrant=False),
                use_reentrant=False,
            )

        self.assert_like_eager(training(lambda: Custom(forward)), replays=7)

    def test_a_flag_that_its_backward_pass_sets_on_each_new_thread(self):
        def note(gradient):
            flags.is_set = True

        def forward(m, x):
            (y := m.a(x)).register_hook(note)
            return y

        def loop(wrap):
            model = wrap(Custom(forward))
            for step in range(8):
                if step == 1:
                    del flags.is_set  # As the audit's thread finds it, if autograd's has set it.
                mean_square(model, rows()).backward()
            return state_of(model)

        flags = types.SimpleNamespace()
        self.assert_like_eager(loop, replays=5)

    def test_what_it_counts_and_stores(self):
        def forward(m, x):
            m.calls += 1
            m.sizes.append((y := m.a(x)).detach().norm())
            y.register_hook(lambda gradient: gradient / 2)
            return y

        def loop(wrap):
            model = Custom(forward, calls=0, sizes=[])
            return training(lambda: model)(wrap), model.calls, model.sizes

        self.assert_like_eager(loop, replays=7)

    def test_a_setting_that_only_its_backward_pass_reads(self):
        def loop(wrap):
            model = wrap(Custom(lambda m, x: m.b(Reversed.apply(m.a(x)))))
            for step in range(16):
                Reversed.settings.scale = 1.0 + (step >= 8)
                mean_square(model, rows()).backward()
            return state_of(model)

        self.assert_like_eager(loop, replays=10)

    def test_a_setting_that_changes_between_its_passes(self):
        def loop(wrap):
            model = wrap(Custom(lambda m, x: m.b(Reversed.apply(m.a(x)))))
            for _ in range(8):
                Reversed.settings.scale = 1.0
                loss = mean_square(model, rows())
                Reversed.settings.scale = 3.0
                loss.backward()
            return state_of(model)

        self.assert_like_eager(loop, warning="reads Reversed.settings.scale, which changes after")

    def test_a_compiled_module(self):
        self.addCleanup(torch.compiler.reset)
        self.assert_like_eager(
            training(lambda: torch.compile(net(), backend="aot_eager")), replays=6
        )


class HowItIsUsed(WithModules):
    def test_autocast(self):
        def loss_of(model, x):
            with torch.autocast(DEVICE, torch.bfloat16):
                return model(x).float().square().mean()

        self.assert_like_eager(training(net, loss_of), replays=7)

    def test_evaluation_and_freezing(self):
        def loop(wrap):
            model = wrap(net(nn.BatchNorm1d(10), nn.Dropout(0.5)))
            optimizer, outputs = sgd(model), []
            for step in range(16):
                model[0].requires_grad_(step < 8)
                optimizer.zero_grad()
                mean_square(model.train(), rows()).backward()
                optimizer.step()
                with torch.inference_mode() if step % 2 else torch.no_grad():
                    outputs.append(model.eval()(rows()))
            return outputs, state_of(model)

        self.assertEqual(passes(self.assert_like_eager(loop)), (14, 18, 10))

    def test_deterministic_algorithms(self):
        self.addCleanup(torch.use_deterministic_algorithms, False)
        self.stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*CuBLAS")  # PyTorch 2.6 wants a variable for it.
        torch.use_deterministic_algorithms(True, warn_only=True)
        self.assert_like_eager(training(net), replays=7)

    def test_hooks_fire_once_for_each_pass(self):
        def loop(wrap):
            model, calls = net(), collections.Counter()
            old_loss = model(rows()).sum()  # It holds autograd's nodes, with their stream.
            model[0].weight.register_hook(lambda gradient: calls.update("t") or gradient / 2)
            model[0].bias.register_post_accumulate_grad_hook(lambda _: calls.update("p"))
            model.register_forward_hook(lambda *_: calls.update("f"))
            model.register_full_backward_pre_hook(lambda *_: calls.update("b"))
            trained = training(lambda: model, lambda m, x: mean_square(m, x.requires_grad_()))(wrap)
            self.assertEqual(calls, dict.fromkeys("tpfb", 10))
            return trained, old_loss.detach()

        self.assert_like_eager(loop, replays=7)

    def test_a_layer_or_its_class_is_replaced(self):
        class Scaled(nn.Linear):
            pass

        def loop(wrap):
            Scaled.forward = nn.Linear.forward
            model = wrap(Scaled(6, 6).to(DEVICE))
            for step in range(18):
                if step == 6:
                    model.bias = nn.Parameter(torch.ones(6, device=DEVICE))
                if step == 12:
                    Scaled.forward = lambda self, x: 2 * nn.Linear.forward(self, x)
                mean_square(model, rows()).backward()
            return state_of(model)

        self.assertEqual(passes(self.assert_like_eager(loop)), (9, 9, 9))

    def test_it_is_saved_and_copied_as_before(self):
        def loop(wrap):
            model = net()
            training(lambda: model)(wrap)
            file = io.BytesIO()
            torch.save(model, file)
            file.seek(0)
            others[:] = copy.deepcopy(model), torch.load(file, weights_only=False)
            trained = [training(lambda each=each: each)(lambda each: each) for each in others]
            self.assertEqual(
                str(inspect.signature(model.forward)), str(inspect.signature(net().forward))
            )
            return trained, state_of(model)

        others = []
        model = self.assert_like_eager(loop)
        self.assertIs(type(model), nn.Sequential)
        self.assertEqual([passes(each) for each in (model, *others)], [(7, 3, 7)] * 3)

    def test_a_shallow_copy_is_its_own_plain_module(self):
        model = Custom(lambda m, x: m.a(x) * m.scale, scale=1)
        training(lambda: model)(graphed_module)
        other = copy.copy(model)
        other.scale = 2
        torch.testing.assert_close(other(x := rows()), 2 * model(x))
        self.assertIn("Calls of a shallow copy", str(graphs_of(model).report()))

    def test_it_wraps_an_earlier_forward(self):
        def make():
            model = net()
            plain = model.forward
            model.forward = lambda x: 2 * plain(x)
            return model

        self.assert_like_eager(training(make), replays=7)

    def test_it_is_a_plain_module_where_something_else_is_in_charge(self):
        def counted(model, x):
            with FlopCounterMode(display=False) as counter:
                loss = mean_square(model, x)
            return loss * counter.get_total_flops() / 1000

        uses = {
            "within a checkpoint": lambda m, x: checkpoint(m, x, use_reentrant=False).sum(),
            "within a backward pass": lambda m, x: checkpoint(
                m, x.requires_grad_(), use_reentrant=True
            ).sum(),
            "under torch.func": lambda m, x: torch.vmap(m)(x).sum(),
            "under a mode": counted,
        }
        for words, use in uses.items():
            with self.subTest(words):
                loop = training(net, lambda m, x, use=use: mean_square(m, x) + use(m, x))
                report = graphs_of(self.assert_like_eager(loop, replays=7)).report()
                self.assertRegex(" ".join(report.to_dict()["notes"]), f"Calls {words}.*: 10")

    def test_a_graphed_step_takes_it_in_and_follows_its_state(self):
        def loop(wrap):
            model = Custom(lambda m, x: m.a(x)[:, :3] * m.scale, scale=1.0)
            optimizer = sgd(model)
            step = wrap(training_step(model, optimizer), model=model, optimizer=optimizer)
            if isinstance(step, stepgraph.torch.Graphed):
                graphed_module(model.a), graphed_module(model)
                self.assertTrue(check(step, [(torch.ones(4, 6, device=DEVICE), labels)]).ok)
            for count in range(16):
                model.scale, model.a[1].eps = 1.0 + (count >= 6), 0.1 + (count >= 11)
                step(rows(), labels)
            return state_of(model)

        labels = torch.zeros(4, dtype=torch.long, device=DEVICE)
        self.assert_equals_eager(loop, replays=6)

    def test_a_compiler_around_it_is_told_what_to_do(self):
        self.addCleanup(torch.compiler.reset)

        def loop(wrap):
            return training(lambda: torch.compile(wrap(net()), backend="eager"))(lambda each: each)

        self.assert_like_eager(loop, replays=0, warning="compile first")

    def test_recurring_audits(self):
        with mock.patch.dict("os.environ", STEPGRAPH_CHECK="1"):
            self.assertEqual(passes(self.assert_like_eager(training(net))), (1, 9, 1))

    def test_the_report_has_both_passes(self):
        model = self.assert_like_eager(training(net, name="encoder"))
        report = graphs_of(nn.Sequential(model)).report().to_dict()
        self.assertEqual(report["cache"], "encoder")
        self.assertEqual((report["totals"]["steps"], report["totals"]["captures"]), (17, 1))
        forward, backward = report["shapes"]
        self.assertEqual(backward["key"], forward["key"] + ", pass=backward")
        self.assertEqual([each["execute_us"]["count"] for each in report["shapes"]], [7, 7])

    def test_a_report_that_the_environment_asks_for_has_its_notes_too(self):
        path = Path(self.stack.enter_context(tempfile.TemporaryDirectory())) / "run.json"
        with mock.patch.dict("os.environ", STEPGRAPH_REPORT=str(path)):
            model = graphed_module(net())
            for size in [4] * 5 + list(range(5, 15)):
                mean_square(model, rows(size)).backward()
        del model
        gc.collect()
        (written,) = path.parent.glob("*.json")
        self.assertIn("Pass buckets=Buckets(", written.read_text())

    def test_nothing_of_a_call_keeps_it_alive(self):
        model = graphed_module(Custom(lambda m, x: (y := m.a(x), y.sum())))
        for _ in range(6):
            model.last = model(rows())[1]
            model.last.backward()
        model, old_loss = weakref.ref(model), model.last
        gc.collect()
        self.assertIsNone(model())
        self.assertIsNotNone(old_loss.grad_fn)

    def test_bad_options_are_named(self):
        for action, words in (
            (lambda: graphed_module(mean_square), "takes a Module, not a function"),
            (lambda: graphed_module(net(), max_graphs=0), "max_graphs is 0"),
            (lambda: graphed_module(net(), key=3), "key must be a function"),
            (lambda: graphed_module(graphed_module(net())), "graphed already"),
            (lambda: graphed_module(nn.DataParallel(net())), "DistributedDataParallel"),
            (lambda: graphs_of(net()), "holds 0 graphed modules"),
        ):
            with self.assertRaisesRegex(stepgraph.Error, words):
                action()


@on_stand_in
class WithoutAGpu(Quiet):
    def test_it_runs_as_it_is_and_says_so(self):
        torch.manual_seed(0)
        expected = training(net)(lambda module: module)
        torch.manual_seed(0)
        model = net()
        torch.testing.assert_close(
            training(lambda: model)(graphed_module), expected, rtol=0, atol=0
        )
        self.assertEqual(self.printed.getvalue().count("the module is not on a CUDA device"), 1)
        self.assertEqual(totals(graphs_of(model))["eager_steps"], 10)
