import copy
import itertools
import random
import types
import warnings
from unittest import mock

import numpy
import stepgraph
import torch
from stepgraph.torch import check, graphed
from stepgraph.torch._audit.hazards import Hazards
from stepgraph.torch._key.tracked_state import TrackedState
from support import DEVICE, Quiet, batches, marked_line, mlp, on_stand_in, training_step
from torch import nn


class Check(Quiet):
    def setUp(self):
        super().setUp()
        self.model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.3))
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.train = training_step(self.model, self.optimizer)

    def check(self, step, sizes=(8, 8, 3)):
        return check(step, batches(sizes), model=self.model, optimizer=self.optimizer)

    def assert_blamed(self, step, pattern):
        with self.assertRaisesRegex(stepgraph.Error, pattern):
            self.check(step)

    def everything(self):
        return copy.deepcopy(
            (
                self.model.state_dict(),
                self.optimizer.state_dict(),
                [(p.grad, p.data_ptr()) for p in self.model.parameters()],
                [module.training for module in self.model.modules()],
                torch.get_rng_state(),
            )
        )

    def test_a_good_step_passes_and_nothing_is_changed(self):
        for _ in ("without state", "with state"):
            before = self.everything()
            report = self.check(self.train)
            torch.testing.assert_close(self.everything(), before, rtol=0, atol=0)
            self.assertGreaterEqual(report.replays, 2)
            self.assertEqual((report.ok, report.warnings), (True, ()))
            self.assertIn("Not exercised", str(report))
            self.train(*batches([8])[0])

    def test_nothing_is_changed_by_a_step_that_fails(self):
        def step(x, y):
            self.model.eval()
            self.optimizer.param_groups[0]["lr"] *= 0.5
            return self.train(x, y)

        before = self.everything()
        self.assert_blamed(step, 'assigns param_groups\\["lr"\\]')
        torch.testing.assert_close(self.everything(), before, rtol=0, atol=0)

    def test_no_optimizer_is_blamed_for_what_the_wrapper_fixes(self):
        for make in (torch.optim.Adam, torch.optim.Adadelta, torch.optim.Adagrad, torch.optim.ASGD):
            self.optimizer = make(self.model.parameters())
            self.assertEqual(self.check(training_step(self.model, self.optimizer)).warnings, ())

    def test_a_graphed_function_brings_its_model(self):
        step = graphed(self.train, model=self.model, optimizer=self.optimizer)
        self.assertEqual(check(step, batches([8])).replays, 1)

    def test_each_way_to_read_a_tensor(self):
        reads = [float, bool, str, "{:.2f}".format, torch.Tensor.tolist, torch.Tensor.cpu]
        reads += [torch.Tensor.item, lambda x: x.cpu().numpy(), lambda x: torch.equal(x, x)]
        for read in reads:

            def step(x, y, read=read):
                loss = self.train(x, y)
                read(loss)  # Blamed.

            line = "" if read.__name__ == "<lambda>" else marked_line()
            with self.subTest(read):
                self.assert_blamed(step, line + ": the step reads a tensor")

    def test_shapes_that_depend_on_the_data(self):
        def step(x, y):
            return x[y > 0].sum()  # Blamed.

        self.assert_blamed(step, marked_line() + ": the shape of indexing with a mask")
        self.assert_blamed(lambda x, y: y.nonzero(), "the shape of nonzero")
        self.assert_blamed(lambda x, y: y.unique(), "the shape of .*unique")

    def test_what_only_looks_like_that_passes(self):
        def step(x, y):
            x = x.clone()
            x[x < 0] = 0
            return x[y], nn.functional.one_hot(y, 3), nn.functional.one_hot(y, num_classes=3)

        self.assertEqual(self.check(step).warnings, ())

    def test_a_scalar_that_changes(self):
        counter = itertools.count()

        def step(x, y):
            x = x * 0.9 ** next(counter)  # Blamed.
            return self.train(x, y)

        self.assert_blamed(step, marked_line() + ": a scalar .* changed between steps")

    def test_a_constant_that_changes(self):
        counter = itertools.count()
        self.assert_blamed(lambda x, y: x * torch.tensor(next(counter)), "torch.tensor")

    def test_a_branch_that_changes_late_in_the_batches(self):
        counter = itertools.count()

        def step(x, y):
            if next(counter) == 6:
                x = x.abs()  # Blamed.
            return x.sum()

        with self.assertRaisesRegex(stepgraph.Error, marked_line() + ": .*other operations"):
            self.check(step, [8] * 8)

    def test_a_plain_result_that_changes(self):
        counter = itertools.count()
        self.assert_blamed(lambda x, y: (x + 1, next(counter)), "another plain value")

    def test_host_work_that_no_dispatcher_sees(self):
        hidden = torch.zeros(1)
        array = hidden.numpy()

        def step(x, y):
            array[0] += 1
            return x + hidden

        if DEVICE == "cpu":
            self.assert_blamed(step, "gave other results")

    def test_seeding_and_the_hosts_generators(self):
        own = torch.Generator(DEVICE)

        def step(x, y):
            torch.manual_seed(0)  # Blamed.
            return torch.rand_like(x)

        self.assert_blamed(step, marked_line() + ": the step seeds")
        self.assert_blamed(
            lambda x, y: torch.rand(1, generator=own.manual_seed(0), device=DEVICE), "seeded anew"
        )
        for draw in (random.random, numpy.random.rand):
            with mock.patch("threading.active_count", lambda: 1):
                self.assert_blamed(lambda x, y, d=draw: -x if d() < 2 else x, "Python's or NumPy's")

    def test_a_counter_that_the_step_acts_on(self):
        calls = types.SimpleNamespace(count=0)

        def step(x, y):
            calls.count += 1
            if calls.count % 100 == 0:  # Blamed.
                self.train(x, y)
            return -x

        self.assert_blamed(step, marked_line() + ": the step changes calls.count and depends")

    def test_a_scheduler_that_writes_a_tensor(self):
        self.optimizer = torch.optim.SGD(
            self.model.parameters(), lr=torch.tensor(0.1, device=DEVICE)
        )
        scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 100)
        train = training_step(self.model, self.optimizer)
        self.assertEqual(self.check(train).warnings, ())
        self.assert_blamed(
            lambda x, y: (train(x, y), scheduler.step()), "step the scheduler outside"
        )

    def test_reads_inside_pytorch_have_their_own_remedies(self):
        self.assert_blamed(
            lambda x, y: torch.distributions.Normal(x, x.exp(), True).mean, "validate_args=False"
        )
        self.assert_blamed(lambda x, y: self.model(x).prod().backward(), "backward pass of prod")

    def test_a_list_that_the_step_appends_to_is_no_fault(self):
        history = []
        report = self.check(lambda x, y: history.append(loss := self.train(x, y)) or loss)
        self.assertEqual((report.ok, report.warnings), (True, ()))

    def test_the_steps_own_generator_is_put_back(self):
        own = torch.Generator(DEVICE)
        before = own.get_state()
        self.check(lambda x, y: torch.rand(1, generator=own, device=DEVICE))
        self.assertTrue(torch.equal(own.get_state(), before))

    def test_flex_attention_proves_nothing_and_says_so(self):
        from torch.nn.attention.flex_attention import flex_attention

        def attend():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                q = torch.ones(1, 1, 4, 16, device=DEVICE)
                return check(lambda q: flex_attention(q, q, q), [(q,)])

        if torch.__version__ < "2.7":
            self.assertRaisesRegex(stepgraph.Error, "an op that takes functions", attend)
            return
        report = attend()
        self.assertEqual((report.ok, report.replays), (False, 0))
        self.assertRegex(str(report), "^The step was not shown to replay(?s:.*)takes functions")

    def test_a_key_that_never_settles_is_not_ok(self):
        counter = itertools.count()
        report = check(lambda x: -x, [(torch.ones(1, device=DEVICE),)], key=lambda: next(counter))
        self.assertEqual((report.ok, report.replays), (False, 0))
        self.assertIn("never settled", report.warnings[0])

    @on_stand_in
    def test_what_only_a_gpu_refuses_is_named_with_its_line(self):
        def step(x, y):
            rows = torch.arange(len(y))
            return self.model(x)[rows, y].sum().backward()  # Blamed.

        report = self.check(step)
        self.assertFalse(report.ok)
        self.assertRegex(report.warnings[0], marked_line() + ": on a GPU, .*Pass device=x.device")

    @on_stand_in
    def test_a_draw_or_a_loss_is_not_excused_by_passing_through_the_host(self):
        self.assert_blamed(
            lambda x, y: -x if torch.empty(()).uniform_() < 2 else x, "reads a tensor"
        )
        self.assert_blamed(lambda x, y: torch.zeros(()).add_(x.sum()).item(), "reads a tensor")

    def test_a_number_that_is_worked_out_on_the_host_may_be_read(self):
        self.assertTrue(self.check(lambda x, y: x / torch.tensor(4.0).sqrt().item()).ok)

    def test_what_was_not_declared(self):
        undeclared = mlp()
        other = torch.optim.Adam(self.model.parameters())
        dropout = nn.Dropout()
        self.assert_blamed(
            lambda x, y: undeclared(x).sum().backward(), "trains a tensor that is in neither"
        )
        self.assert_blamed(training_step(self.model, other), r"optimizer \(Adam\)")
        self.assertEqual((len(other.state), undeclared[0].weight.grad), (0, None))
        self.assert_blamed(lambda x, y: dropout(x), "Dropout that is not in model=")

    def test_a_scaler_split_over_two_functions(self):
        scaler = torch.amp.GradScaler(DEVICE)

        def step(x, y):
            scaler._per_optimizer_states.clear()
            scaler.scale(self.model(x).sum()).backward()
            scaler.unscale_(self.optimizer)  # Blamed.

        self.assert_blamed(step, marked_line() + ": a GradScaler")

    def test_compiling_with_graphs_of_its_own_is_refused(self):
        with self.assertRaisesRegex(stepgraph.Error, "reduce-overhead"):
            graphed(len, model=torch.compile(self.model, mode="reduce-overhead"))
        compiled = torch.compile(lambda x: x, mode="reduce-overhead")
        with self.assertRaisesRegex(stepgraph.Error, "reduce-overhead"):
            graphed(lambda x: compiled(x))
        self.model.compile(mode="reduce-overhead")
        with self.assertRaisesRegex(stepgraph.Error, "reduce-overhead"):
            self.check(self.train)

    def test_wrong_batches_are_named(self):
        for given, words in (
            ([], "at least one"),
            ([torch.ones(1)], "tuple of the step's"),
            ([(1, 2)], "whole batch"),
        ):
            with self.assertRaisesRegex(stepgraph.Error, words):
                check(len, given)

    def test_plain_arguments_that_vary_earn_a_warning(self):
        report = check(lambda x, n: x * n, [(torch.ones(1), n) for n in range(3)])
        self.assertIn("graph of its own (argument 2)", str(report))


class BetweenHostAndDevice(Quiet):
    """The meta device stands for the GPU."""

    def problems(self, step):
        hazards = Hazards(TrackedState(len, None, None), torch.device("meta"), [], for_check=False)
        with hazards.watching():
            step(types.SimpleNamespace(host=self.host, gpu=self.gpu))
        return " ".join(hazards.errors.values())

    def test_each_crossing_is_named(self):
        self.host, self.gpu = torch.ones(()), torch.ones(2, device="meta")
        for step, words in (
            (lambda t: t.host.to("meta"), "copies from the host"),
            (lambda t: t.gpu.copy_(t.host), "copies from the host"),
            (lambda t: t.gpu * t.host, "a tensor on the CPU"),
            (lambda t: t.host.add_(1), "a tensor on the CPU"),
            (lambda t: t.host.item(), "a tensor on the CPU"),
            (lambda t: torch.rand(1), "random numbers"),
        ):
            self.assertIn(words, self.problems(step))

    def test_constants_and_work_on_the_device_pass(self):
        self.host, self.gpu = torch.ones(()), torch.ones(2, device="meta")
        self.assertEqual(self.problems(lambda t: t.gpu.half() * torch.tensor(2.0).sqrt()), "")
        self.assertEqual(self.problems(lambda t: torch.rand(1, device="meta") + t.gpu), "")
