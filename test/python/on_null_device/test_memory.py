"""What fits eagerly fits graphed. A step here has 34 GB of activations, which are only mapped."""

import gc

import null_device
import stepgraph
import torch
from stepgraph.torch import graphed
from support import Quiet, totals, training_step
from torch import nn

ROWS = 1 << 20
DEVICE_MB = 60_000
torch.cuda.get_device_properties(0)  # PyTorch remembers the size that the device has now.


def reserved_mb():
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() >> 20


def batch(share=1.0):
    rows = int(ROWS * share)
    return torch.empty(rows, 256, device="cuda"), torch.empty(rows, dtype=torch.long, device="cuda")


def deep_model():
    layers = [part for _ in range(16) for part in (nn.Linear(256, 256), nn.GELU())]
    return nn.Sequential(*layers, nn.Linear(256, 4)).cuda()


def wide_model():
    """Its weights, its gradients and its activations for 8,192 rows take 24 GB each."""
    with torch.device("cuda"):
        return nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(96)))


def trainer(wrap=graphed, model=None, **options):
    model = model or deep_model()
    optimizer = torch.optim.AdamW(model.parameters())
    step = wrap(training_step(model, optimizer), model=model, optimizer=optimizer, **options)
    return step, optimizer


def eagerly(step, **options):
    return step


def fails_only_in_a_capture(model, **options):
    def step(x, y):
        loss = model(x).sum()
        if torch.cuda.graphs.is_current_stream_capturing():
            loss.item()
        loss.backward()

    return graphed(step, model=model, **options)


class Memory(Quiet):
    def setUp(self):
        super().setUp()
        null_device.set_memory(DEVICE_MB)
        self.addCleanup(null_device.set_memory, 80_000)
        self.before = reserved_mb()

    def assert_all_is_given_back(self):
        self.assertLess(reserved_mb() - self.before, 200)  # cuBLAS keeps its workspaces.

    def assert_peaks_like_eager(self, loop, replays):
        """`loop(wrap)` returns the steps that it made."""
        peaks = []
        for wrap in (eagerly, graphed):
            reserved_mb()
            null_device.take_peak()
            steps = loop(wrap)
            peaks.append(null_device.take_peak())
            counts = [totals(step)["replays"] for step in steps if wrap is graphed]
            del steps
        self.assertGreater(peaks[0], DEVICE_MB / 2)
        self.assertLess(peaks[1], 1.1 * peaks[0])
        self.assertEqual(counts, replays)
        self.assertFalse(self.printed.getvalue())

    def test_one_shape(self):
        def loop(wrap):
            step, _ = trainer(wrap)
            for _ in range(10):
                step(*batch())
            return [step]

        self.assert_peaks_like_eager(loop, [6])

    def test_epochs_that_end_in_a_short_batch(self):
        def loop(wrap):
            step, _ = trainer(wrap)
            for share in ([1] * 10 + [0.75]) * 5:
                step(*batch(share))
            return [step]

        for megabytes in (DEVICE_MB, 140_000):
            null_device.set_memory(megabytes)
            self.assert_peaks_like_eager(loop, [46 + 2])

    def test_a_drop_in_the_rate(self):
        def loop(wrap):
            step, optimizer = trainer(wrap)
            for i in range(20):
                step(*batch())
                optimizer.param_groups[0]["lr"] /= 10 if i == 9 else 1
            return [step]

        self.assert_peaks_like_eager(loop, [6 + 7])

    def test_two_functions_of_one_model(self):
        def loop(wrap):
            model = deep_model()
            train, _ = trainer(wrap, model)
            saliency = wrap(
                lambda x: torch.autograd.grad(model(x).sum(), model[0].bias), model=model
            )
            for _ in range(12):
                train(*batch())
                saliency(batch()[0])
            return [train, saliency]

        self.assert_peaks_like_eager(loop, [8, 9])

    def test_two_models_that_fit_only_in_one_pool(self):
        def loop(wrap):
            steps = [trainer(wrap)[0] for _ in range(2)]
            for step in steps * 12:
                step(*batch())
            return steps

        self.assert_peaks_like_eager(loop, [8, 8])

    def test_growing_shapes_and_then_any_order_without_a_capture(self):
        step, _ = trainer()
        for eighths in range(1, 9):
            for _ in range(6):
                step(*batch(eighths / 8))
        for _ in range(2):
            before = totals(step)
            for eighths in (3, 8, 1, 5, 2, 7, 4, 6):
                step(*batch(eighths / 8))
        after = totals(step)
        self.assertEqual(after["captures"], before["captures"])
        self.assertEqual(after["replays"], before["replays"] + 8)

    def test_a_step_that_stays_eager_does_not_make_another_thrash(self):
        model = deep_model()
        train, _ = trainer(model=model)
        reading = graphed(lambda x: model(x).sum().item(), model=model, fall_back=True)
        for _ in range(150):
            train(*batch())
            reading(batch()[0])
        self.assertLess(totals(train)["captures"], 16)
        self.assertIn("make room for eager steps", str(train.report().to_dict()))

    def test_small_graphs_are_left_alone(self):
        step, _ = trainer()
        for rows in [*range(1, 13)] * 6:
            step(*batch(rows / ROWS))
        self.assertEqual(totals(step)["captures"], 12)

    def test_a_limit_on_the_process_counts_like_the_devices_size(self):
        null_device.set_memory(80_000)
        torch.cuda.set_per_process_memory_fraction(DEVICE_MB / 80_000)
        self.addCleanup(torch.cuda.set_per_process_memory_fraction, 1.0)
        step, _ = trainer()
        for share in [1] * 5 + [x for i in range(12) for x in (1, 0.9 - i / 100)]:
            step(*batch(share))
        self.assertGreater(totals(step)["replays"], 4)

    def test_a_capture_that_alone_is_too_large_runs_eagerly_and_says_so(self):
        # An eager step gives each size back for the next, and a capture cannot.
        def step(x):
            for gigabytes in (20, 25, 30):
                x = x + torch.empty(gigabytes << 28, device="cuda")[:1]
            return x

        step = graphed(step)
        for _ in range(6):
            step(torch.ones(1, device="cuda"))
        self.assertEqual(totals(step)["eager_steps"], 6)
        self.assertEqual(self.printed.getvalue().count("ran out of memory"), 1)
        self.assert_all_is_given_back()

    def test_a_failed_capture_gives_its_memory_back_even_while_the_error_is_held(self):
        step = fails_only_in_a_capture(deep_model())
        try:
            for _ in range(5):
                step(*batch(0.1))
        except stepgraph.Error as error:
            self.assertIn("the capture failed", str(error))
            self.assertLess(reserved_mb() - self.before, 300)  # With the batch.
        else:
            self.fail("the capture did not fail")

    def test_so_does_one_that_fails_in_the_backward_pass(self):
        def wait_in_a_capture(gradient):
            if torch.cuda.graphs.is_current_stream_capturing():
                gradient.sum().item()

        model = deep_model()
        model[-1].bias.register_hook(wait_in_a_capture)
        step, _ = trainer(model=model)
        with self.assertRaisesRegex(stepgraph.Error, "the capture failed"):
            for _ in range(5):
                step(*batch(0.1))
        self.assert_all_is_given_back()

    def test_falling_back_needs_no_more_than_the_eager_loop(self):
        step = fails_only_in_a_capture(deep_model(), fall_back=True)
        for _ in range(8):
            step(*batch())
        self.assertIn("the capture failed", self.printed.getvalue())
        self.assert_all_is_given_back()

    def test_a_deleted_or_invalidated_step_gives_its_memory_back_though_it_shares_a_pool(self):
        model = deep_model()
        small = graphed(torch.no_grad()(lambda x: model(x)), model=model)
        for deleted in (True, False):
            step, _ = trainer(model=model)
            for _ in range(8):
                step(*batch())
                small(batch(1 / ROWS)[0])
            self.assertGreater(reserved_mb(), DEVICE_MB / 2)
            step = None if deleted else step.invalidate() or step
            self.assert_all_is_given_back()

    def test_a_model_that_is_mostly_weights_needs_no_second_set_of_gradients(self):
        def loop(wrap):
            with torch.device("cuda"):
                model = nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(80)))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            step = wrap(training_step(model, optimizer), model=model, optimizer=optimizer)
            for _ in range(8):
                step(torch.empty(8, 8192, device="cuda"), batch(8 / ROWS)[1])
            return [step]

        self.assert_peaks_like_eager(loop, [4])

    def wide_trainer(self, clear):
        model = wide_model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def train(x):
            if clear:
                clear(model, optimizer)
            model(x).sum().backward()
            optimizer.step()

        return graphed(train, model=model, optimizer=optimizer), model

    def test_activations_take_the_memory_of_gradients_however_those_are_dropped(self):
        def by_hand(model, optimizer):
            for parameter in model.parameters():
                parameter.grad = None

        for clear in (lambda model, optimizer: optimizer.zero_grad(), by_hand, None):
            step, model = self.wide_trainer(clear)
            for _ in range(10):
                step(torch.empty(8192, 8192, device="cuda"))
                if not clear:
                    model.zero_grad()
            self.assertGreaterEqual(totals(step)["replays"], 4)
            self.assertEqual((null_device.dangling(), self.printed.getvalue()), ([], ""))
            del step, model
            self.assert_all_is_given_back()

    def test_so_they_do_beside_an_evaluation_and_a_short_batch(self):
        train, model = self.wide_trainer(lambda model, optimizer: model.zero_grad())
        evaluate = graphed(torch.no_grad()(lambda x: model(x).sum()), model=model)
        for _ in range(4):
            for _ in range(5):
                evaluate(torch.empty(64, 8192, device="cuda"))
            for rows in [8192] * 30 + [6000]:
                train(torch.empty(rows, 8192, device="cuda"))
        self.assertGreater(totals(train)["replays"], 100)
        self.assertGreater(totals(evaluate)["replays"], 10)
        self.assertEqual(self.printed.getvalue(), "")

    def test_so_they_do_beside_a_graphed_update_which_has_no_temporaries(self):
        model = wide_model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        update = graphed(optimizer.step, model=model, optimizer=optimizer)

        @graphed(model=model)
        def backward(x):
            model.zero_grad()
            model(x).sum().backward()

        for rows in [8192] * 10 + [8000] * 4:
            backward(torch.empty(rows, 8192, device="cuda"))
            update()
        self.assertGreater(totals(backward)["replays"], 2)

    def test_gradients_that_the_step_assigns_itself_are_never_held_twice(self):
        model = wide_model()

        @graphed(model=model)
        def backward(x):
            model.zero_grad()
            gradients = torch.autograd.grad(model(x).sum(), list(model.parameters()))
            for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                parameter.grad = gradient

        for _ in range(8):
            backward(torch.empty(8, 8192, device="cuda"))
        self.assertEqual(totals(backward)["steps"], 8)

    def test_buffers_that_hold_no_gradient_make_way_for_other_work(self):
        def evaluate_graphed(step, model):
            graphed(torch.no_grad()(lambda x: model(x).sum()), model=model)(large())

        def evaluate_plainly(step, model):
            step.invalidate()
            torch.no_grad()(model)(large())

        def train_one_layer(step, model):
            model[:-1].requires_grad_(False)
            step(large())

        def large():
            return torch.empty(200_000, 8192, device="cuda")  # 6 GB, and as much for each layer.

        for work in (evaluate_graphed, evaluate_plainly, train_one_layer):
            step, model = self.wide_trainer(None)
            for _ in range(8):
                step(torch.empty(8192, 8192, device="cuda"))
                model.zero_grad()
            work(step, model)
            self.assertLess(torch.cuda.memory_allocated() >> 20, 25_000)  # Weights take 24,580.
            del step, model
            self.assert_all_is_given_back()

    def test_a_step_whose_capture_cannot_fit_trains_eagerly_and_says_so(self):
        step, _ = self.wide_trainer(lambda model, optimizer: optimizer.zero_grad())
        for _ in range(8):
            step(torch.empty(7000, 8192, device="cuda"))  # No gradient fits an activation's block.
        self.assertEqual((totals(step)["steps"], totals(step)["captures"]), (8, 0))
        self.assertIn("will run eagerly: its capture ran out of memory", self.printed.getvalue())

    def test_gradients_do_not_keep_a_pool_that_has_no_graph(self):
        step, _ = self.wide_trainer(lambda model, optimizer: optimizer.zero_grad())
        for _ in range(8):
            step(torch.empty(9000, 8192, device="cuda"))
        step.invalidate()
        reserved_mb()
        pooled = [
            s["total_size"] for s in torch.cuda.memory_snapshot() if any(s["segment_pool_id"])
        ]
        self.assertEqual((totals(step)["captures"], sum(pooled) >> 28), (1, 0))

    def test_the_inputs_and_results_of_many_shapes_do_not_add_up(self):
        step = graphed(lambda x: x * 2)
        for _ in range(6):
            for gigabytes in (8, 7.5, 7, 6.5, 6, 5.5, 5, 4.5):
                step(torch.empty(int(gigabytes * 2**28), device="cuda"))
        self.assertEqual((totals(step)["captures"], totals(step)["replays"]), (8, 24))

    def test_shapes_that_differ_by_little_share_one_pool_in_any_order(self):
        step, _ = trainer()
        shares = [0.97, 0.99, 0.96, 1, 0.98, 0.95]
        null_device.take_peak()
        for share in shares * 6:
            step(*batch(share))
        before = totals(step)
        for share in shares:
            step(*batch(share))
        self.assertEqual(totals(step)["captures"], before["captures"])
        self.assertEqual(totals(step)["replays"], before["replays"] + len(shares))
        self.assertLess(null_device.take_peak(), 45_000)
