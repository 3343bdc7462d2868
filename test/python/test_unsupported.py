"""What no graph can hold gets a message that names it, from `graphed` and from `check` alike."""

import stepgraph
import torch
from stepgraph.torch import check, graphed
from support import DEVICE, OnGpu, batches, marked_line, mlp, training_step
from wrapping import checked, imported


class Unsupported(OnGpu):
    def assert_refused(self, loop, pattern):
        self.assertRaisesRegex(stepgraph.Error, pattern, checked, loop)
        self.assertRaisesRegex(stepgraph.Error, pattern, loop, graphed)

    def test_a_branch_on_the_data_is_named_and_its_steps_are_right(self):
        def loop(wrap):
            model = mlp()

            def step(x):
                y = torch.cond(x.sum() > 0, lambda v: v * 2, lambda v: -v, (model(x),))  # Blamed.
                y.sum().backward()

            wrapped = wrap(step, model=model)
            for x, _ in batches([4] * 5):
                wrapped(x)
            return [parameter.grad for parameter in model.parameters()]

        self.assert_refused(loop, marked_line() + ": torch.cond .*torch.where")
        self.assert_equals_eager(
            lambda wrap: loop(lambda step, **given: wrap(step, fall_back=True, **given)), replays=0
        )

    def test_a_loop_on_the_data(self):
        from torch._higher_order_ops import while_loop

        def loop(wrap):
            step = wrap(lambda x: while_loop(lambda x: x.sum() < 9, lambda x: (x * 2,), (x,)))
            for _ in range(4):
                self.assertEqual(step(torch.ones(1, device=DEVICE))[0].item(), 16)

        self.assert_refused(loop, "torch.while_loop reads its condition")

    def test_a_sharded_model(self):
        from torch import distributed
        from torch.distributed.fsdp import fully_shard
        from torch.testing._internal.distributed.fake_pg import FakeStore

        distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
        self.addCleanup(distributed.destroy_process_group)
        mesh = distributed.init_device_mesh(DEVICE, (2,))

        def loop(wrap):
            model = fully_shard(mlp(), mesh=mesh)
            optimizer = torch.optim.SGD(model.parameters())
            wrap(training_step(model, optimizer), model=model, optimizer=optimizer)(
                *batches([4])[0]
            )

        self.assert_refused(loop, "sharded, as by FSDP.*collectives")

    def test_a_cache_in_the_result_and_the_remedy_for_it(self):
        transformers = imported("transformers")
        sizes = {"n_layer": 1, "n_head": 1, "n_embd": 4, "vocab_size": 5}
        model = transformers.GPT2Model(transformers.GPT2Config(**sizes)).to(DEVICE)
        tokens = [(torch.ones(1, 3, dtype=torch.long, device=DEVICE),)]
        with self.assertRaisesRegex(stepgraph.Error, "is a DynamicCache.*use_cache=False"):
            check(lambda x: model(x), tokens, model=model)
        self.assertEqual(check(lambda x: model(x, use_cache=False), tokens, model=model).replays, 1)

    def test_packing_by_lengths_that_are_or_would_be_on_the_gpu(self):
        def step(x, lengths):
            return torch.nn.utils.rnn.pack_padded_sequence(x, lengths).data  # Blamed.

        batch, pattern = (torch.ones(3, 2), torch.tensor([3, 1])), marked_line() + ".*Pad and mask"
        if DEVICE == "cuda":
            self.assertRaisesRegex(stepgraph.Error, pattern, graphed(step, model=mlp()), *batch)
        else:
            report = check(step, [batch])
            self.assertFalse(report.ok)
            self.assertRegex(report.warnings[0], pattern)
