"""What real graphs hold: their nodes, their pointers, and the waits around them."""

import importlib.util
import unittest
from concurrent.futures import ThreadPoolExecutor

import null_device
import stepgraph
import torch
from stepgraph.torch import graphed
from support import Quiet, batches, marked_line, mlp, totals, training_step
from torch import nn


def needs(package):
    return unittest.skipUnless(importlib.util.find_spec(package), f"needs {package}")


def scaled_step(model, optimizer, scaler, between=lambda: None):
    def train(x, y):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = nn.functional.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        between()
        scaler.step(optimizer)
        scaler.update()

    return train


class Graphs(Quiet):
    def replayed(self, step, data, **options):
        """The nodes of its graph, which must have been recorded without a word."""
        step = graphed(step, **options)
        for batch in data:
            step(*batch)
        self.assertGreater(totals(step)["replays"], 1)
        self.assertEqual((null_device.dangling(), self.printed.getvalue()), ([], ""))
        self.step = step
        return [node.name for node in null_device.nodes()]

    @unittest.skipIf(torch.__version__ < "2.7", "it cannot audit an op that takes functions")
    def test_flex_attention_passes_the_audit_and_uncompiled_fails_its_capture(self):
        from torch.nn.attention.flex_attention import flex_attention

        def step(q):
            flex_attention(q, q, q).sum().backward()  # Blamed.

        data = [(torch.ones(1, 1, 4, 16, device="cuda", requires_grad=True),) for _ in range(8)]
        expected = marked_line() + ".*the capture failed.*An op there waits"
        self.assertRaisesRegex(stepgraph.Error, expected, self.replayed, step, data)

    def test_a_replay_launches_one_graph_and_never_waits_for_a_stream(self):
        model = mlp(nn.Dropout())
        optimizer = torch.optim.AdamW(model.parameters())
        data = batches([8] * 8)
        self.replayed(training_step(model, optimizer), data, model=model, optimizer=optimizer)

        def counts():
            graphs = null_device.calls("cudaGraphLaunch")
            allocations = null_device.calls("cudaMalloc", "cudaFree")
            return torch.tensor([graphs, null_device.launches(), null_device.waits(), allocations])

        before = counts()
        self.step(*data[0])
        # The launches are for two inputs, the loss, and the generator's seed and offset.
        self.assertEqual((counts() - before).tolist(), [1, 5, 0, 0])

    def test_dangling_pointers_can_be_seen(self):
        graph, x = torch.cuda.CUDAGraph(), torch.ones(8, device="cuda")
        with torch.cuda.graph(graph):
            x.add_(1)
        graph.replay()
        self.assertEqual(null_device.dangling(), [])
        del x
        self.assertEqual(len(null_device.dangling()), 1)

    def test_no_pointer_dangles_after_evictions_or_when_cublas_is_cleared(self):
        model = mlp(nn.Dropout())
        optimizer = torch.optim.AdamW(model.parameters())
        step = graphed(
            training_step(model, optimizer), model=model, optimizer=optimizer, max_graphs=2
        )
        for size in (3, 4, 5, 3):
            for batch in batches([size] * 12):
                step(*batch)
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()
            step(*batch)  # The device would fault on memory that went to cudaFree.
            self.assertEqual(null_device.dangling(), [])
        self.assertEqual(totals(step)["captures"], 4)

    @needs("torchvision")
    def test_a_scaler_adds_few_nodes_to_any_optimizer(self):
        from torchvision.models import resnet18

        def nodes(make, scaled):
            model = resnet18(num_classes=3).cuda().to(memory_format=torch.channels_last)
            optimizer = make(model.parameters())
            step = scaled_step(model, optimizer, torch.amp.GradScaler(enabled=scaled))
            data = [(torch.zeros(2, 3, 32, 32), torch.zeros(2, dtype=torch.long))] * 8
            return len(self.replayed(step, data, model=model, optimizer=optimizer))

        fused = nodes(lambda parameters: torch.optim.AdamW(parameters, fused=True), True)
        self.assertEqual(nodes(torch.optim.AdamW, True), fused)
        self.assertLess(nodes(torch.optim.RMSprop, True), nodes(torch.optim.RMSprop, False) + 50)

    def test_a_scaler_is_usable_after_a_capture_fails_in_mid_update(self):
        model, scaler = mlp(), torch.amp.GradScaler()
        optimizer = torch.optim.AdamW(model.parameters())

        def between():
            scaler.unscale_(optimizer)
            if torch.cuda.graphs.is_current_stream_capturing():
                model[0].bias.sum().item()

        step = scaled_step(model, optimizer, scaler, between)
        step = graphed(step, model=model, optimizer=optimizer, fall_back=True)
        for batch in batches([8] * 8):
            step(*batch)
        self.assertEqual(totals(step)["eager_steps"], 8)
        self.assertIn("the capture failed", self.printed.getvalue())

    def test_a_step_that_fell_back_does_not_wait_for_its_step_counts(self):
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        train = training_step(model, optimizer)
        step = graphed(
            lambda x, y: train(x, y).item(), model=model, optimizer=optimizer, fall_back=True
        )
        for batch in batches([8] * 5):
            before = null_device.waits()
            step(*batch)
        self.assertEqual(null_device.waits() - before, 1)
        self.assertFalse(optimizer.param_groups[0]["capturable"])

    def test_an_optimizer_that_was_not_declared_finishes_its_step(self):
        model = mlp()
        train = training_step(model, torch.optim.Adam(model.parameters()))
        step = graphed(train, model=model, fall_back=True)
        for batch in batches([8] * 5):
            step(*batch)
        self.assertIn("Add it to optimizer=", self.printed.getvalue())

    def test_a_wait_within_an_op_is_refused_before_any_capture(self):
        step = graphed(lambda x: x.masked_fill(x > 0, x.min()))  # Blamed.
        before = null_device.calls("cudaStreamBeginCapture")
        with self.assertRaisesRegex(stepgraph.Error, marked_line() + ": masked_fill with a"):
            for _ in range(5):
                step(torch.ones(4, device="cuda"))
        self.assertEqual(null_device.calls("cudaStreamBeginCapture"), before)
        self.assertEqual(torch.cuda.get_sync_debug_mode(), 0)

    def test_a_step_may_move_to_another_thread_before_its_capture(self):
        model = nn.Conv1d(1, 1, 1).cuda()
        step = graphed(torch.no_grad()(lambda x: model(x)), model=model)
        x = torch.ones(1, 1, 1, device="cuda")
        for _ in range(3):
            step(x)
        with ThreadPoolExecutor(1) as other:
            list(other.map(step, [x] * 6))
        self.assertEqual(totals(step)["replays"], 5)

    def test_an_update_after_an_lstms_eager_backward(self):
        model = nn.LSTM(4, 8, 2, bidirectional=True).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        update = graphed(optimizer.step, optimizer=optimizer)
        for _ in range(8):
            optimizer.zero_grad()
            model(torch.zeros(5, 2, 4, device="cuda"))[0].sum().backward()
            update()
        self.assertEqual(totals(update)["replays"], 5)

    def test_nothing_is_compiled_during_a_capture(self):
        class Lazy(nn.Linear):
            table = None

            def forward(self, x):
                if self.table is None:
                    self.table = torch.arange(6.0, device=x.device)
                return super().forward(x + self.table)

        def backend(graph, inputs):
            in_capture.append(torch.cuda.graphs.is_current_stream_capturing())
            return graph.forward

        in_capture, model = [], Lazy(6, 3).cuda()
        compiled = torch.compile(model, backend=backend)
        self.replayed(torch.no_grad()(lambda x, y: compiled(x)), batches([8] * 12), model=model)
        self.assertEqual(in_capture, [False, False])

    @needs("transformers")
    def test_gpt2_keeps_flash_attention_without_a_mask(self):
        from packaging.version import Version
        from transformers import GPT2Config, GPT2LMHeadModel, __version__, logging

        if Version(__version__) < Version("5.27"):
            self.skipTest("older Transformers, such as 5.17, build a mask in every capture")
        logging.set_verbosity_error()
        model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=128, n_head=2, vocab_size=64)).cuda()

        def train(tokens):
            model.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(tokens, labels=tokens).loss
            loss.backward()

        data = [(torch.zeros(32, 128, dtype=torch.long),)] * 7
        self.assertTrue(
            any("flash_fwd" in name for name in self.replayed(train, data, model=model))
        )
