"""Padding changes nothing but the number of graphs; a module that it does change is refused."""

import copy
import functools
import itertools
import random
import re

import stepgraph
import torch
from stepgraph.torch import Buckets, eager, graphed_module, graphs_of
from stepgraph.torch._padding import advice
from support import DEVICE, Quiet, marked_line, on_stand_in
from torch import nn
from torch.utils.checkpoint import checkpoint

from parts.modules import Custom, WithModules, passes, rows, sgd, state_of, training

WORDS = 11
ARGUMENTS = {"ids": (1, 0), "mask": (1, False), "labels": (1, -100)}


class Tagger(nn.Module):
    """A masked transformer, or with a `fault` one that padding changes."""

    def __init__(self, fault="", dropout=0.0):
        super().__init__()
        self.fault, self.embedding, self.head = fault, nn.Embedding(WORDS, 8), nn.Linear(8, WORDS)
        self.layer = nn.TransformerEncoderLayer(8, 1, 8, dropout, batch_first=True)
        self.norm = nn.BatchNorm1d(8)
        self.to(DEVICE)

    def forward(self, ids, mask, labels=None):
        x = self.embedding(ids)
        x = self.norm(x.mT).mT if self.fault == "batch norm" else x
        logits = self.head(
            self.layer(x, src_key_padding_mask=None if self.fault == "no mask" else ~mask)
        )
        if labels is None:
            return {"logits": logits}
        each = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        return {
            "loss": each.mean() if self.fault == "mean" else each.sum() / mask.sum(),
            "logits": logits,
        }


def sentences(length, count=2):
    ids, labels = torch.randint(1, WORDS, (2, count, length)).to(DEVICE)
    return ids, torch.ones_like(ids, dtype=torch.bool), labels


def tagging(lengths, sizes, **options):
    def loop(wrap):
        model = wrap(Tagger(**options), buckets=Buckets(sizes, **ARGUMENTS))
        optimizer, losses = sgd(model), []
        for length in lengths:
            optimizer.zero_grad()
            result = model(*sentences(length, count=1))
            result["loss"].backward()
            optimizer.step()
            losses.append(result["loss"].detach())
            assert result["logits"].view(-1).shape == (length * WORDS,)
        return torch.stack(losses), model.state_dict()

    return loop


def notes_of(model):
    return " ".join(graphs_of(model).report().to_dict()["notes"])


class Padding(WithModules):
    def test_a_thousand_batches_of_any_length(self):
        lengths = random.Random(0).choices(range(1, 513), k=1000)
        loop = tagging(lengths, range(64, 513, 64))
        model = self.assert_like_eager(loop, replays=901, tolerance=1e-4)
        self.assertEqual(passes(model), (960, 40, 960))
        self.assertRegex(
            notes_of(model),
            r"buckets of ids, mask, labels make 1\d% of that dimension padding\.(?! With)",
        )

    def test_a_loss_that_is_taken_outside_and_an_argument_with_a_gradient(self):
        def loss_of(model, x):
            loss = model(x.requires_grad_()).square().mean()
            return loss + torch.autograd.grad(loss, x, retain_graph=True)[0].sum()

        loop = training(
            lambda: Custom(lambda m, x: m.a(x)),
            loss_of,
            16,
            (3, 5, 7),
            buckets=Buckets([8], args=(0, 9)),
        )
        self.assert_like_eager(loop, replays=11, tolerance=1e-5)

    def test_evaluation_is_checked_apart_and_a_larger_call_is_not_padded(self):
        def loop(wrap):
            model, results = wrap(Tagger(), buckets=Buckets([8], **ARGUMENTS)), []
            for length in (3, 4, 5, 6, 7, 8, 2, 12):
                with torch.inference_mode():
                    results.append(model.eval()(*sentences(length)[:2]))
            return results

        model = self.assert_like_eager(loop, replays=2, tolerance=1e-5)
        self.assertRegex(notes_of(model), r"not padded: 1\. With \[12\] it would be")

    def test_the_nodes_and_edges_of_a_graph(self):
        def forward(m, graph):
            source, target = graph["edges"]
            x = m.a(graph["nodes"])
            graph["messages"] = m.b(x[source])
            return x.index_add(0, target, graph["messages"])

        def loop(wrap):
            nodes = Buckets([8], nodes=(0, 0))
            model = wrap(Custom(forward), buckets=[nodes, Buckets([8], edges=(1, nodes))])
            for n, e in [(5, 5), (6, 6), (4, 7), (7, 3), (5, 6), (8, 3)] * 3:
                graph = {"nodes": rows(n), "edges": torch.randint(n, (2, e)).to(DEVICE)}
                (model(graph).square().mean() + graph["messages"].mean()).backward()
            return state_of(model)

        warning = "edges is not padded where the group that it points into has no padding"
        model = self.assert_like_eager(loop, replays=8, tolerance=1e-5, warning=warning)
        self.assertRegex(notes_of(model), r"nodes make 27% .* not padded: 3\. With \[9\]")

    def test_a_check_leaves_no_trace(self):
        @eager
        def note(log):
            log.append(len(log))

        def forward(m, x):
            m.calls += 1
            m.seen.add_(1)
            note(m.log)
            return m.a(x)

        def loop(wrap):
            model = Custom(forward, calls=0, log=[], seen=nn.Buffer(torch.zeros(())))
            model.a[0].weight.register_hook(lambda gradient: hooks.append(0))
            hooks = []
            trained = training(lambda: model, buckets=Buckets([8], args=(0, 0)))(wrap)
            return trained, model.calls, model.log, hooks, torch.rand(1, device=DEVICE)

        self.assert_like_eager(loop, replays=5, tolerance=1e-5)

    def test_dropout_is_off_in_the_check_and_the_report_says_what_that_means(self):
        model = graphed_module(Tagger(dropout=0.3), buckets=Buckets([8], **ARGUMENTS))
        for _ in range(8):
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = model(*sentences(7))["loss"]
            loss.backward()
        self.assertEqual((passes(model), self.printed.getvalue()), ((3, 5, 3), ""))
        self.assertIn("draw other dropout masks", notes_of(model))

    def test_groups_that_are_always_equal(self):
        def loop(wrap):
            groups = [Buckets([8], x=(dim, 0)) for dim in (0, 1)]
            model = wrap(Custom(lambda m, x: m.a(x["x"]).transpose(0, 1)), buckets=groups)
            for height, width in [(5, 5), (6, 6)] * 4 + [(5, 6), (6, 5)]:
                y = model({"x": rows(height * width).view(height, width, 6)})
                (
                    y.transpose(0, 1).view(-1) * torch.arange(y.numel(), device=DEVICE)
                ).mean().backward()
            return state_of(model)

        self.assert_like_eager(loop, replays=5, tolerance=1e-4)

    def test_what_takes_in_the_padding_beside_the_training_gets_a_warning(self):
        def counts(m, x):
            m.rows += len(x)
            return m.a(x)

        def keeps(m, x):
            m.last = x * 2
            return m.a(x)

        for forward, warning in (
            (counts, "stores in model.rows takes in the padding"),
            (keeps, "stores in model.last takes in the padding"),
            (lambda m, x: eager(lambda y: None)(x) or m.a(x), "island <lambda> is given padded"),
        ):
            make = functools.partial(Custom, forward, rows=0)
            loop = training(make, buckets=Buckets([8], args=(0, 0)))
            self.assert_like_eager(loop, replays=5, tolerance=1e-5, warning=warning)
        loop = training(
            lambda: Custom(counts, rows=0), buckets=Buckets([8], args=(0, 0)), excuse=["rows"]
        )
        self.assert_like_eager(loop, replays=5, tolerance=1e-5)

    def test_a_module_that_cannot_be_checked_is_not_padded(self):
        def forward(m, x):
            return checkpoint(m.b, m.a(x), use_reentrant=True)

        loop = training(lambda: Custom(forward), steps=1, buckets=Buckets([8], args=(0, 0)))
        self.assert_like_eager(loop, replays=0, warning="cannot be checked.* will not be padded")

    def test_a_copy_is_padded_too(self):
        model = copy.deepcopy(graphed_module(Tagger(), buckets=Buckets([8], **ARGUMENTS)))
        for length in range(1, 8):
            model(*sentences(length))["loss"].backward()
        self.assertEqual(passes(model), (2, 5, 2))

    def test_the_report_proposes_buckets_that_work(self):
        model = graphed_module(Tagger())
        for length in range(1, 25):
            model(*sentences(length))
        (proposal,) = re.findall(r"took 24 sizes.* Pass buckets=(.*), with fills", notes_of(model))
        self.assertEqual(
            proposal,
            f"Buckets({list(range(3, 25, 3))}, ids=(1, FILL), mask=(1, FILL), labels=(1, FILL))",
        )

    def test_proposed_buckets_are_the_best(self):
        for seed in range(20):
            sizes = advice.Sizes(random.Random(seed).choices(range(1, 12), k=30))
            others = ([*each, max(sizes)] for each in itertools.combinations(sorted(sizes)[:-1], 2))
            least = min(advice.padding_share(sizes, each) for each in others)
            self.assertEqual(advice.padding_share(sizes, advice.best_buckets(sizes, 3)), least)


class RefusedPadding(WithModules):
    def assert_refused(self, model, words, *args, **arguments):
        """Even with the least padding there can be. Nothing has changed then."""
        before = copy.deepcopy(model.state_dict())
        graphed_module(model, buckets=Buckets([128], **arguments))
        for _ in range(2):
            with self.assertRaisesRegex(stepgraph.Error, "padded from 127 to 128.*" + words):
                model(*args)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)

    def assert_tagger_refused(self, fault, words):
        with torch.autocast(DEVICE, torch.bfloat16):  # Whose rounding would hide each of these.
            self.assert_refused(Tagger(fault, dropout=0.1), words, *sentences(127), **ARGUMENTS)

    def assert_rows_refused(self, forward, words, **members):
        self.assert_refused(Custom(forward, **members), words, rows(127), args=(0, 0))

    def test_a_plain_mean(self):
        self.assert_tagger_refused("mean", "changes its result.loss by .* Use ignore_index")

    def test_a_missing_mask(self):
        self.assert_tagger_refused(
            "no mask", "by the end of model.layer.self_attn. Most likely a mask"
        )

    def test_batch_norm_in_training(self):
        self.assert_tagger_refused("batch norm", r"test_padding.py:\d+: batch norm in training")

    def test_batch_norm_in_evaluation_is_fine(self):
        model = graphed_module(Tagger("batch norm").eval(), buckets=Buckets([8], **ARGUMENTS))
        for _ in range(6):
            model(*sentences(5))["loss"].backward()
        self.assertEqual(passes(model), (1, 5, 1))

    def test_a_change_in_the_gradients_alone(self):
        def forward(m, x):
            y = m.a(x)
            return y + y.mean(0) - y.mean(0).detach()

        self.assert_rows_refused(forward, "padding changes the gradients")

    def test_a_change_in_a_small_gradient_alone(self):
        def forward(m, x):
            return m.a(x), 1e-2 * (balance := m.b(x).square().mean()) - 1e-2 * balance.detach() + 1

        self.assert_rows_refused(forward, "padding changes the gradients")

    def test_a_fault_that_only_more_padding_or_later_weights_show(self):
        def forward(m, x):
            return m.a(x) + m.weight * x.mean(0) + (x.sum(1) == 0).sum().gt(2)

        for weight, size, calls in ((0.0, 2, 1), (1.0, 7, 60)):
            model = Custom(forward, weight=nn.Buffer(torch.zeros(())))
            graphed_module(model, buckets=Buckets([8], args=(0, 0)))
            for _ in range(4):
                model(rows(7))
            model.weight.fill_(weight)
            self.printed.truncate(self.printed.seek(0))
            for _ in range(calls):
                result = model(x := rows(size))
            self.assertRegex(
                self.printed.getvalue(), "may have been wrong. Such calls will not be padded"
            )
            torch.testing.assert_close(result, forward(model, x))

    def test_a_change_in_a_buffer_alone(self):
        def forward(m, x):
            m.average.lerp_(x.mean(0), 0.1)
            return m.a(x)

        self.assert_rows_refused(forward, "changes a buffer", average=nn.Buffer(torch.zeros(6)))

    def test_other_draws(self):
        def forward(m, x):
            return m.a(x + torch.randn_like(x))  # Blamed.

        self.assert_rows_refused(forward, marked_line() + ": the module draws random numbers")
        self.assert_rows_refused(lambda m, x: m.a(x) * random.random(), "draws random numbers")

    def test_results_that_cannot_be_cut_back(self):
        self.assert_rows_refused(lambda m, x: m.a(x).flatten(), r"the shape \[768\] for \[762\]")
        self.assert_rows_refused(lambda m, x: (m.a(x), len(x)), "returns other plain values")

    def test_a_write_to_a_padded_argument(self):
        self.assert_rows_refused(lambda m, x: m.a(x.relu_()), "changes a padded argument in place")

    def test_an_argument_that_was_left_out(self):
        words = "the padded call fails.* Buckets does not name labels"
        self.assert_refused(Tagger(), words, *sentences(127), ids=(1, 0), mask=(1, False))

    def test_a_shape_that_matched_only_by_chance(self):
        model = graphed_module(
            Custom(lambda m, x: m.a(x).flatten(0, 1)), buckets=Buckets([8], args=(1, 0))
        )
        for _ in range(3):
            model(rows(5)[None])
        with self.assertRaisesRegex(
            stepgraph.Error, "other shapes than when its bucket was checked"
        ):
            model(rows(10).view(2, 5, 6))

    def test_a_hook_on_a_cut_result_that_feeds_another(self):
        model = graphed_module(Tagger(), buckets=Buckets([8], **ARGUMENTS))
        for _ in range(2):
            model(*sentences(5))
        result = model(*sentences(5))
        result["logits"].retain_grad()
        with self.assertRaisesRegex(stepgraph.Error, "computed from another"):
            result["loss"].backward()

    @on_stand_in
    def test_16_bits_are_checked_coarsely_with_a_warning(self):
        model = graphed_module(Tagger().bfloat16(), buckets=Buckets([8], **ARGUMENTS))
        for _ in range(2):
            model(*sentences(5))
        self.assertEqual(self.printed.getvalue().count("checked only to 2e-02"), 1)

    def test_bad_declarations_are_named(self):
        def call(**arguments):
            graphed_module(Tagger(), buckets=Buckets([8], **arguments))(*sentences(5))

        for action, words in (
            (lambda: Buckets([], x=(0, 0)), "must be whole numbers from 1"),
            (lambda: Buckets(8, x=(0, 0)), "must be whole numbers from 1"),
            (lambda: Buckets([8]), "names no argument"),
            (lambda: Buckets([8], x=1), "was given x=1. Give each argument a dimension and a fill"),
            (lambda: graphed_module(Tagger(), buckets=[8, 16]), "takes a Buckets or a list"),
            (lambda: call(ids=(1, Buckets([4], x=(0, 0)))), "a Buckets that is not in buckets="),
            (lambda: call(ids=(2, 0)), r"dimension 2 of ids, whose shape is \[2, 5\]"),
            (
                lambda: call(ids=(1, 0), mask=(0, 0)),
                "ids and mask together, and their sizes are 5 and 2",
            ),
        ):
            with self.assertRaisesRegex(stepgraph.Error, words):
                action()
        call(tokens=(1, 0))
        self.assertIn("names tokens, and no call has had such an argument", self.printed.getvalue())


@on_stand_in
class WithoutAGpu(Quiet):
    def test_it_is_checked_and_not_padded(self):
        with self.assertRaisesRegex(stepgraph.Error, "a mask is missing"):
            tagging([5], [8], fault="no mask")(graphed_module)
        results = []
        for wrap in (lambda module, **options: module, graphed_module):
            torch.manual_seed(0)
            results.append(tagging([5, 6, 7, 3], [8], dropout=0.1)(wrap))
        torch.testing.assert_close(*results, rtol=0, atol=0)
