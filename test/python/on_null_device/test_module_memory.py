"""A graphed module stays near the eager loop's memory, and leaves the loop the room it needs."""

import null_device
import torch
from parts.modules import passes
from stepgraph.torch import graphed_module, graphs_of
from support import Quiet
from test_memory import reserved_mb
from torch import nn

SIZES = [16384 - 1536 * index for index in range(8)]


def wide(width=1024):
    with torch.device("cuda"):
        return nn.Sequential(*(x for _ in range(12) for x in (nn.Linear(width, width), nn.GELU())))


def plain(module):
    return module


def trainer(model, loss_of=torch.sum, kind=torch.optim.SGD, calls=1):
    optimizer, width = kind(model.parameters(), 0.1), model[0].in_features

    def step(size, update=True):
        outputs = (model(torch.empty(size, width, device="cuda")) for _ in range(calls))
        step.loss = sum(map(loss_of, outputs))
        step.loss.backward()
        if update:
            optimizer.step()
            optimizer.zero_grad()

    return step


class ModuleMemory(Quiet):
    def setUp(self):
        super().setUp()
        self.addCleanup(null_device.set_memory, 80_000)
        self.before = reserved_mb()

    def warm_mb(self, wrap, sizes, calls):
        model = wrap(wide())
        step = trainer(model, calls=calls)
        for size in sizes * 2:
            for _ in range(5):
                step(size)
        torch.cuda.empty_cache()
        eager_before = wrap is graphed_module and passes(model)[1]
        for size in SIZES:  # In the other order, the eager loop would need several times as much.
            step(size)
        self.assertEqual(wrap is graphed_module and passes(model)[1], eager_before)
        return (torch.cuda.memory_reserved() >> 20) - self.before

    def test_eight_shapes_in_either_order(self):
        for sizes, calls in ((SIZES, 1), (SIZES[::-1], 1), (SIZES, 4)):
            with self.subTest(first=sizes[0], calls=calls):
                eager = self.warm_mb(plain, sizes, calls)
                reserved_mb()
                graphed = self.warm_mb(graphed_module, sizes, calls)
                reserved_mb()
                self.assertGreater(eager, 1500)
                self.assertLessEqual(graphed, 1.35 * eager)

    def assert_fits_wherever_eager_does(self, loop):
        """`loop(wrap)` returns its module. Returns the replays on devices of growing size."""
        null_device.set_memory(80_000)
        reserved_mb()
        null_device.take_peak()
        loop(plain)
        peak, replays = null_device.take_peak(), []
        for room in (1.02, 1.15, 1.3, 1.6, 2.5):
            reserved_mb()
            null_device.set_memory(int(room * peak))
            with self.subTest(room=room):
                replays.append(passes(loop(graphed_module))[0])
        self.assertGreater(replays[-1], 0)
        return replays

    def test_shapes_that_come_and_go(self):
        def loop(wrap):
            step = trainer(model := wrap(wide()))
            for size in [*sorted(SIZES[::2] * 6), *SIZES * 5]:
                step(size)
            return model

        self.assertGreater(self.assert_fits_wherever_eager_does(loop)[2], 0)

    def test_a_loss_that_needs_as_much_as_the_module(self):
        def loop(wrap):
            step = trainer(model := wrap(wide()), lambda y: y.repeat(1, 8).softmax(1).sum())
            for _ in range(10):
                step(SIZES[0])
            return model

        self.assert_fits_wherever_eager_does(loop)

    def test_other_work_between_its_calls(self):
        def loop(wrap):
            step = trainer(model := wrap(wide()))
            for _ in range(10):
                step(SIZES[0])
                torch.empty(1500 << 20, dtype=torch.uint8, device="cuda")
            return model

        self.assert_fits_wherever_eager_does(loop)

    def test_an_optimizer_whose_first_step_comes_late(self):
        def loop(wrap):
            step = trainer(model := wrap(wide(4096)), kind=torch.optim.Adam)
            for count in range(24):
                step(2048, update=count % 8 == 7)
            return model

        self.assert_fits_wherever_eager_does(loop)

    def test_several_waiting_calls(self):
        def loop(wrap):
            step = trainer(model := wrap(wide()), calls=3)
            for _ in range(6):
                step(SIZES[0])
            return model

        self.assert_fits_wherever_eager_does(loop)

    def test_more_calls_wait_than_did_in_the_warm_up(self):
        def loop(wrap):
            model = wrap(wide())
            for calls in [1] * 6 + [3] * 4:
                trainer(model, calls=calls)(SIZES[0])
            return model

        self.assert_fits_wherever_eager_does(loop)

    def test_deleting_the_module_frees_its_pool(self):
        step = trainer(model := graphed_module(wide()))
        for _ in range(6):
            step(SIZES[0])
        old_loss = step.loss.detach()
        self.assertGreater(reserved_mb() - self.before, 1500)
        del step, model
        self.assertLess(reserved_mb() - self.before, 100, old_loss.shape)

    def test_invalidating_frees_it_though_an_old_loss_is_held(self):
        step = trainer(model := graphed_module(wide()))
        for _ in range(6):
            step(SIZES[0])
        graphs_of(model).invalidate()
        self.assertLess(reserved_mb() - self.before, 250)

    def test_cudnn_and_attention_leave_nothing_dangling(self):
        layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Flatten(2)]
        layers.append(nn.TransformerEncoderLayer(64, 4, 32, batch_first=True))
        offsets = []
        for wrap in (plain, graphed_module):
            torch.manual_seed(0)
            model = wrap(nn.Sequential(*layers).cuda())
            for _ in range(8):
                with torch.autocast("cuda"):
                    x = torch.empty(4, 3, 10, 10, device="cuda")
                    loss = model(x).sum() + model(x).sum()
                loss.backward()
            offsets.append(torch.cuda.default_generators[0].get_offset())
        self.assertEqual((passes(model), null_device.dangling()), ((13, 3, 13), []))
        self.assertEqual(*offsets)

    def test_cudnn_keeps_an_lstms_weights_where_they_are(self):
        lstm = graphed_module(nn.LSTM(16, 32, 2).cuda())
        place = lstm.weight_ih_l0.data_ptr()
        for step in range(16):
            lstm.zero_grad()
            lstm(torch.empty(5 + step % 2, 4, 16, device="cuda"))[0].sum().backward()
        self.assertEqual((passes(lstm), lstm.weight_ih_l0.data_ptr()), ((10, 6, 10), place))
        self.assertFalse(self.printed.getvalue())
