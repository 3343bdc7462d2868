"""What the null device leaves out: cuDNN, fused attention, compiled kernels, other allocators."""

import functools
import os
import subprocess
import sys
import unittest
import warnings
from pathlib import Path

import stepgraph
import torch
from support import OnGpu, batches, mlp, on_hardware, training_step
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from wrapping import imported


def training(make, loss_of, data, optimizer=torch.optim.SGD):
    """A loop that returns its losses and its weights."""

    def loop(wrap):
        model = make().cuda()
        own = optimizer(model.parameters(), lr=0.01)

        def train(*batch):
            own.zero_grad()
            loss = loss_of(model, *batch)
            loss.backward()
            own.step()
            return loss.detach()

        step = wrap(train, model=model, optimizer=own)
        return [step(*batch) for batch in data], model.state_dict()

    return loop


def noise(*shape):
    return [(torch.randn(shape, device="cuda"),) for _ in range(10)]


def attending(attend):
    def loss(model, x):
        with torch.autocast("cuda", torch.bfloat16):
            q, k, v = model(x).view(2, 128, 3, 2, 64).permute(2, 0, 3, 1, 4)
            return attend(q, k, v).float().square().mean()

    return training(lambda: nn.Linear(32, 3 * 2 * 64), loss, noise(2, 128, 32))


@on_hardware
class Libraries(OnGpu):
    def test_each_fused_attention_draws_the_masks_of_the_eager_loop(self):
        def attend(q, k, v):
            return nn.functional.scaled_dot_product_attention(q, k, v, None, 0.5, is_causal=True)

        for kind in ("FLASH", "EFFICIENT", "CUDNN"):
            with self.subTest(kind), sdpa_kernel(getattr(SDPBackend, f"{kind}_ATTENTION")):
                self.assert_equals_eager(attending(attend), replays=4)

    def test_convolutions_that_cudnn_picks_by_timing(self):
        def make():
            layers = nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3)
            return nn.Sequential(*layers).to(memory_format=torch.channels_last)

        data = noise(4, 8, 16, 16) + noise(3, 8, 20, 20)
        self.stack.enter_context(torch.backends.cudnn.flags(True, True, allow_tf32=False))
        loop = training(make, lambda model, x: model(x).square().mean(), data)
        self.assert_equals_eager(loop, replays=8)

    def test_the_dropout_between_the_layers_of_cudnns_lstm(self):
        loop = training(
            lambda: nn.LSTM(8, 16, num_layers=2, dropout=0.5),
            lambda model, x: model(x)[0].square().sum(),
            noise(5, 4, 8),
        )
        self.assert_equals_eager(loop, replays=4)

    def test_float16_skips_the_steps_that_overflow(self):
        def loop(wrap):
            model = mlp()
            optimizer = torch.optim.Adam(model.parameters(), fused=True)
            scaler = torch.amp.GradScaler(init_scale=2.0**26, growth_interval=2)

            def train(x, y):
                optimizer.zero_grad()
                with torch.autocast("cuda", torch.float16):
                    loss = nn.functional.cross_entropy(model(x), y)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()

            step = wrap(train, model=model, optimizer=optimizer)
            scales = [(step(x, y), scaler.get_scale())[1] for x, y in batches([8] * 20)]
            self.assertLess(scales[6], scales[5])
            self.assertNotEqual(scales[12:], sorted(scales[12:], reverse=True))
            return scales, model.state_dict()

        self.assert_equals_eager(loop, replays=12)

    def test_a_loader_whose_thread_pins_memory(self):
        def loop(wrap, shows_address):
            model = mlp(nn.Dropout())
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            train = training_step(model, optimizer)

            def step(x, y):
                if shows_address:  # As for a kernel of one's own, which brings the streams' guard.
                    x.data_ptr()
                return train(x, y)

            step = wrap(step, model=model, optimizer=optimizer)
            data = batches([*range(4, 24)] * 6, "cpu")
            loader = torch.utils.data.DataLoader(data, None, num_workers=2, pin_memory=True)
            return [step(*(part.cuda(non_blocking=True) for part in batch)) for batch in loader]

        for shows in (False, True):
            self.assert_equals_eager(functools.partial(loop, shows_address=shows), replays=40)

    def test_under_pytorchs_profiler(self):
        loop = training(mlp, lambda model, x: model(x).square().mean(), noise(8, 6))
        with torch.profiler.profile() as profile:
            self.assert_equals_eager(loop, replays=4)
        self.assertIn("cudaGraphLaunch", {event.name for event in profile.events()})


@on_hardware
class CompiledKernels(OnGpu):
    def setUp(self):
        super().setUp()
        self.addCleanup(torch.compiler.reset)
        self.stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "flex_attention called without|.*deprecated")

    def test_flex_attention_under_the_compiler(self):
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 128, 128)
        compiled = torch.compile(flex_attention)
        loop = attending(lambda q, k, v: compiled(q, k, v, block_mask=mask))
        self.assert_equals_eager(loop, replays=4, tolerance=2e-2)
        self.assertEqual(self.printed.getvalue(), "")

    def test_a_triton_kernel_follows_a_number_that_changes(self):
        scale = imported("triton_kernels").scale

        def loop(wrap):
            settings = {"factor": 2.0}
            step = wrap(lambda x: scale(x, settings["factor"]))
            results = []
            for settings["factor"] in [2.0] * 8 + [3.0] * 8:
                results.append(step(torch.full((100,), len(results) + 0.0, device="cuda")))
            return results

        self.assert_equals_eager(loop, replays=4)

    def test_a_triton_kernel_that_changes_its_argument(self):
        scale = imported("triton_kernels").scale

        def loop(wrap):
            step = wrap(lambda x, start: scale(x, 2.0, out=x) + start.sum())
            return [(step(x, x[:50]), x) for (x,) in noise(100)]

        self.assert_equals_eager(loop, replays=4)

    def test_cupy_replays_on_the_current_stream_and_is_refused_on_the_default_one(self):
        cupy = imported("cupy")

        def double(x, stream):
            y = x + 1
            with stream():
                view = cupy.asarray(y)
                cupy.multiply(view, 2, out=view)
            return y

        def current():
            return cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream)

        def loop(wrap, stream=current):
            step = wrap(lambda x: double(x, stream))
            return [step(x) for (x,) in noise(100)]

        self.assert_equals_eager(loop, replays=4)
        with self.assertRaisesRegex(stepgraph.Error, "default stream"):
            loop(stepgraph.torch.graphed, lambda: cupy.cuda.Stream.null)

    def test_a_compiler_that_makes_graphs_of_its_own_is_refused(self):
        loop = training(
            lambda: torch.compile(mlp(), mode="reduce-overhead"),
            lambda model, x: model(x).square().mean(),
            noise(8, 6),
        )
        with self.assertRaisesRegex(stepgraph.Error, "reduce-overhead"):
            loop(stepgraph.torch.graphed)


@on_hardware
class Allocators(unittest.TestCase):
    def run_tests(self, setting, *names):
        return subprocess.run(
            [sys.executable, "-B", "-m", "unittest", *names],
            cwd=Path(__file__).parent,
            env=os.environ | {"PYTORCH_CUDA_ALLOC_CONF": setting},
            capture_output=True,
            text=True,
            check=False,
        )

    def test_expandable_segments_work(self):
        names = "test_pieces", "test_failures", "test_streams", "test_on_hardware.Libraries"
        done = self.run_tests("expandable_segments:True", *names)
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_cuda_malloc_async_is_refused(self):
        done = self.run_tests("backend:cudaMallocAsync", "test_models.Models.test_an_lstm")
        self.assertIn("PyTorch's own allocator, and this is cudaMallocAsync", done.stderr)
