"""Each private name of PyTorch's must still do what the package relies on it for.

The tests that need CUDA code run on the null device.
"""

import collections
import contextlib
import gc
import importlib
import inspect
import sys
import threading
import traceback
import warnings
import weakref
from pathlib import Path
from unittest import mock

import torch
from stepgraph._frameworks import torch_compilations
from stepgraph.torch import _torch_compat as compat
from support import Quiet, on_cuda, on_stand_in
from torch import nn
from torch.nn.utils import prune
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

GRAPHS = []  # PyTorch may go on pointing at a graph whose capture broke.
TORCH = f"{Path(torch.__file__).parent}/"


def torch_files():
    """The files of PyTorch's that are on the stack, the innermost first."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return [file.removeprefix(TORCH) for file in files if file.startswith(TORCH)]


def ops_of(action):
    """Each op that an action dispatches, with the files that it was called from."""
    ops = []

    class Recorder(compat.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            ops.append((func, torch_files()))
            return func(*args, **kwargs or {})

    with Recorder():
        action()
    return ops


def packets_of(action):
    return [func.overloadpacket for func, _ in ops_of(action)]


def trained(kind, device="cpu", **options):
    """An optimizer whose one parameter has a gradient."""
    weight = nn.Parameter(torch.ones(2, device=device))
    weight.grad = torch.ones_like(weight)
    return kind([weight], **options)


class Tensors(Quiet):
    def test_a_loaders_thread_looks_up_the_function_that_pins(self):
        loop = inspect.getsource(compat.PINNING_MODULE._pin_memory_loop)
        self.assertIn("data = pin_memory(data", loop)

    def test_the_modules_that_pass_calls_on(self):
        for name in (*compat.PLUMBING_MODULES, compat.HIGHER_ORDER_MODULE):
            self.assertEqual(importlib.import_module(name).__name__, name)

    def test_each_setting_is_read_as_by_its_public_name(self):
        def assign(name):
            owner, _, attribute = name.rpartition(".")
            return lambda value: setattr(eval(owner), attribute, value)

        calls = {"torch.get_default_dtype()": torch.set_default_dtype}
        calls["torch.are_deterministic_algorithms_enabled()"] = torch.use_deterministic_algorithms
        for kind in ("flash", "mem_efficient", "math", "cudnn"):
            enable = getattr(torch.backends.cuda, f"enable_{kind}_sdp")
            calls[f"torch.backends.cuda.{kind}_sdp_enabled()"] = enable
        others = {"none": "tf32", "ieee": "tf32", "tf32": "ieee", torch.float32: torch.float64}
        for name, read in compat.SETTINGS.items():
            put, before = calls.get(name) or assign(name), eval(name)
            for value in (others.get(before, not before), before):
                put(value)
                with self.subTest(name):
                    self.assertEqual(read(), value)

    def test_a_version_counts_changes_through_any_alias(self):
        x = torch.zeros(2)
        before = compat.version_of(x)
        x.neg()
        self.assertEqual(compat.version_of(x), before)
        x.detach()[:1].add_(1)
        self.assertGreater(compat.version_of(x), before)
        before = compat.version_of(x)
        compat.advance_versions([x.detach()])
        self.assertEqual(compat.version_of(x), before + 1)

    def test_only_a_view_has_a_base(self):
        flat = torch.zeros(4)
        self.assertIs(compat.base_of(flat[:2].view(1, 2)), flat)
        self.assertIsNone(compat.base_of(flat))

    def test_a_swap_gives_a_parameter_a_new_node_over_the_same_memory(self):
        weight = nn.Parameter(torch.ones(2))
        loss, address, twin = weight.sum(), weight.data_ptr(), weight.detach()
        old = loss.grad_fn.next_functions[0][0]
        compat.swap_tensor_impl(weight, twin)
        self.assertIsNot(weight.requires_grad_().sum().grad_fn.next_functions[0][0], old)
        self.assertEqual((type(weight), weight.data_ptr()), (nn.Parameter, address))
        compat.swap_tensor_impl(weight, twin)
        self.assertIs(weight.sum().grad_fn.next_functions[0][0], old)

    def test_hooks_fire_on_the_tensor_that_they_are_assigned_to(self):
        fired, (old, new) = [], (torch.ones(1, requires_grad=True) for _ in range(2))
        old.register_hook(lambda _: fired.append("before"))
        old.register_post_accumulate_grad_hook(lambda _: fired.append("after"))
        for name in compat.TENSOR_HOOKS:
            setattr(new, name, getattr(old, name))
        new.sum().backward()
        self.assertEqual(fired, ["before", "after"])

    def test_a_storage_at_an_address_shares_memory_and_does_not_keep_it(self):
        x = torch.zeros(2)
        alias = compat.storage_at_address(x.data_ptr(), x.device, x.nbytes)
        torch.empty(0).set_(alias).fill_(3)
        self.assertEqual(x.tolist(), [3, 3])
        owner = weakref.ref(x.untyped_storage())
        del x
        self.assertIsNone(owner())

    def test_the_wrappers_of_vmap_and_grad_are_told_from_tensors(self):
        seen = []

        def note(x):
            seen.append(compat.is_functorch_wrapper(x))
            return x.sum()

        for function in (note, torch.func.vmap(note), torch.func.grad(note)):
            function(torch.ones(2))
        self.assertEqual(seen, [False, True, True])

    def test_aliases_and_references_from_cpp_count_as_holders(self):
        x, weight = torch.ones(2), nn.Parameter(torch.ones(2))
        self.assertFalse(compat.has_other_holders(x, aliases=0))
        alias = x.detach()
        self.assertTrue(compat.has_other_holders(x, aliases=0))
        self.assertFalse(compat.has_other_holders(x, aliases=1))
        del alias
        weight.grad = x
        self.assertTrue(compat.has_other_holders(x, aliases=1))

    def test_subclasses_can_be_kept_from_overriding_functions(self):
        class Marked(torch.Tensor):
            pass

        x = torch.ones(1).as_subclass(Marked)
        with compat.subclasses_disabled():
            self.assertIs(type(-x), torch.Tensor)
        self.assertIs(type(-x), Marked)

    def test_the_pytree_registry_takes_a_class_apart_and_makes_it_again(self):
        registration, queue = compat.PYTREE_NODES[collections.deque], collections.deque([1], 2)
        children, context = registration.flatten_fn(queue)
        pairs, _ = registration.flatten_with_keys_fn(queue)
        self.assertEqual((children, [(str(key), x) for key, x in pairs]), ([1], [("[0]", 1)]))
        self.assertEqual(registration.unflatten_fn(children, context).maxlen, 2)

    def test_a_weak_reference_lasts_as_long_as_its_storage(self):
        x, y = torch.ones(1), torch.ones(1)
        ours = weakref.ref(compat.for_weak_reference(x.untyped_storage()))
        plain = weakref.ref(y.untyped_storage())
        garbage = [x.untyped_storage(), y.untyped_storage()]
        garbage.append(garbage)
        del garbage
        gc.collect()
        self.assertIs(ours(), x.untyped_storage())
        self.assertEqual(plain() is None, compat.LOSES_WEAK_REFERENCES)
        del x
        self.assertIsNone(ours())

    def test_the_default_device_is_none_unless_one_was_chosen(self):
        self.assertIsNone(compat.default_device())
        with torch.device("cpu"), torch.device("meta"):
            self.assertEqual(compat.default_device(), torch.device("meta"))
        # After set_default_device(None), get_default_device raises in 2.6 unless this is undone.
        self.stack.enter_context(mock.patch("torch._GLOBAL_DEVICE_CONTEXT", threading.local()))
        self.stack.callback(torch.set_default_device, None)
        torch.set_default_device("meta")
        self.assertEqual(compat.default_device(), torch.device("meta"))


class Ops(Quiet):
    def test_a_mode_sees_the_overloads_of_both_passes(self):
        x = torch.ones(2, requires_grad=True)
        ops = [func for func, _ in ops_of(lambda: x.sin().sum().backward())]
        self.assertLessEqual({torch.ops.aten.sin.default, torch.ops.aten.cos.default}, set(ops))
        self.assertTrue(all(isinstance(func, compat.OpOverload) for func in ops))

    def test_an_op_that_takes_functions_reaches_a_mode_from_2_11(self):
        seen, x = [], torch.ones(1)

        class Mode(compat.DispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                seen.append(isinstance(func, compat.HigherOrderOperator))
                return func(*args, **kwargs or {})

        refused = self.assertRaisesRegex(NotImplementedError, compat.HIGHER_ORDER_ERROR)
        with refused if torch.__version__ < "2.7" else contextlib.nullcontext(), Mode():
            torch.ops.higher_order.cond(torch.tensor(True), torch.sin, torch.cos, (x,))
            self.assertIn(True, seen)

    def test_arguments_say_which_of_them_an_op_writes(self):
        def written(func):
            arguments = compat.arguments_of(func)
            return [each.name for each in arguments if each.alias_info and each.alias_info.is_write]

        aten = torch.ops.aten
        ops = (aten.add.Tensor, aten.add_.Tensor, aten.add.out)
        self.assertEqual(list(map(written, ops)), [[], ["self"], ["out"]])

    def test_autocast_can_be_disabled(self):
        x = torch.ones(2, 2)
        with torch.autocast("cpu"):
            with compat.autocast_disabled():
                self.assertEqual((x @ x).dtype, torch.float32)
            self.assertEqual((x @ x).dtype, torch.bfloat16)

    def test_a_move_to_another_device_is_a_to_copy(self):
        x = torch.ones(1)
        self.assertEqual(packets_of(lambda: x.to("meta")), [compat.TO_COPY])

    def test_index_put_impl_takes_a_mask_and_values_where_index_put_does(self):
        x = torch.zeros(2)
        compat.INDEX_PUT_IMPL(x, [torch.tensor([False, True])], torch.tensor(3.0))
        self.assertEqual(x.tolist(), [0, 3])

    def test_functions_that_wait_on_a_gpu_dispatch_the_named_ops(self):
        x, padding = torch.eye(4), torch.zeros(1, 4, dtype=torch.bool)
        layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 1).eval()
        for name, action in {
            compat.LINALG_CHECK: lambda: torch.linalg.inv(x),
            compat.EIGH: lambda: torch.linalg.eigvalsh(x),
            compat.SVD: lambda: torch.linalg.svdvals(x),
            compat.NESTED_MASK_CHECK: lambda: encoder(x[None], src_key_padding_mask=padding),
        }.items():
            with self.subTest(name):
                self.assertIn(name, [packet.__name__ for packet in packets_of(action)])

    def test_packing_dispatches_the_named_op(self):
        ops = packets_of(lambda: nn.utils.rnn.pack_padded_sequence(torch.ones(2, 1), [2]))
        self.assertIn(compat.PACK, [op.__name__ for op in ops])

    def test_foreach_functions_work_on_each_tensor(self):
        xs, ys = [torch.tensor(6.0), torch.tensor(8.0)], [torch.tensor(1.0), torch.tensor(2.0)]
        self.assertEqual(list(compat.foreach_add(xs, ys)), [7, 10])
        self.assertEqual(list(compat.foreach_sub(xs, ys)), [5, 6])
        self.assertEqual(list(compat.foreach_mul(xs, ys[1])), [12, 16])
        compat.foreach_add_(xs, ys)
        compat.foreach_mul_(xs, ys[1])
        compat.foreach_copy_(ys, xs)
        self.assertEqual(ys, [14, 20])


class Modules(Quiet):
    def test_members_are_kept_in_dicts_that_assignment_updates(self):
        module = nn.Module()
        dicts = [vars(module)[x] for x in (compat.PARAMETERS, compat.BUFFERS, compat.SUBMODULES)]
        module.weight, module.layer = nn.Parameter(torch.ones(1)), nn.ReLU()
        module.register_buffer("count", torch.ones(1))
        self.assertEqual([list(each) for each in dicts], [["weight"], ["count"], ["layer"]])
        self.assertTrue(all(isinstance(each, dict) for each in dicts))

    def test_forward_hooks_are_added_to_their_dicts(self):
        module = nn.ReLU()
        dicts = [vars(module)[name] for name in compat.FORWARD_HOOKS]
        module.register_forward_hook(min)
        module.register_forward_pre_hook(max)
        self.assertEqual([list(each.values()) for each in dicts], [[min], [max]])

    def test_a_module_compiled_in_place_tells_whether_it_makes_graphs(self):
        module = nn.ReLU()
        module.compile(mode="reduce-overhead")
        config = vars(vars(module)[compat.COMPILED_CALL])["get_compiler_config"]()
        self.assertTrue(config["triton.cudagraphs"])

    def test_a_derived_weight_is_an_attribute_named_after_its_parameter(self):
        self.stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")  # weight_norm is deprecated.
        for derive in (prune.identity, nn.utils.spectral_norm, nn.utils.weight_norm):
            layer = derive(nn.Linear(2, 2), "weight")
            names = {name for name, _ in layer.named_parameters()}
            self.assertTrue(names & {"weight" + suffix for suffix in compat.DERIVED_FROM})
            self.assertIn("weight", vars(layer))

    @on_stand_in  # Nothing is compiled under the mode that gives the null device its values.
    def test_compilations_are_counted_and_cached_calls_are_not(self):
        compiled, counts = torch.compile(lambda x: x + 1, backend="eager"), []
        for _ in range(2):
            before = torch_compilations()
            compiled(torch.ones(1))
            counts.append(torch_compilations() > before)
        self.assertEqual(counts, [True, False])


class Optimizers(Quiet):
    def test_step_hooks_are_added_to_their_dicts(self):
        optimizer = trained(torch.optim.SGD)
        dicts = [getattr(optimizer, name) for name in compat.STEP_HOOKS]
        optimizer.register_step_pre_hook(min)
        optimizer.register_step_post_hook(max)
        self.assertEqual([list(each.values()) for each in dicts], [[min], [max]])

    def test_the_prefixes_are_those_of_an_optimizers_calls(self):
        class Names(TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                names.append(func.__name__)
                return func(*args, **kwargs or {})

        names = []
        with Names():
            trained(torch.optim.Adam, foreach=True).step()
            trained(torch.optim.Adam, fused=True).step()
        self.assertIn(compat.FOREACH_PREFIX + "lerp_", names)
        self.assertIn(compat.FUSED_PREFIX + "adam_", names)

    def test_a_scaler_hands_an_overflow_to_an_optimizer_that_skips_by_itself(self):
        for skips_itself, expected in ((False, []), (True, [(1, 4)])):
            optimizer, seen = trained(torch.optim.SGD), []
            optimizer.step = lambda o=optimizer, s=seen: s.append((o.found_inf, o.grad_scale))
            setattr(optimizer, compat.SKIPS_OVERFLOW, skips_itself)
            scaler = torch.amp.GradScaler("cpu", init_scale=4)
            scaler.scale(optimizer.param_groups[0]["params"][0].sum() * torch.inf).backward()
            scaler.step(optimizer)
            self.assertEqual(seen, expected)

    def test_a_scaler_works_in_the_named_file(self):
        ops = ops_of(lambda: torch.amp.GradScaler("cpu").scale(torch.ones(1)))
        self.assertIn(compat.SCALER_FILE, ops[-1][1])

    def test_a_scaler_unscales_and_updates_with_its_ops_and_keeps_states_in_between(self):
        optimizer, scaler = trained(torch.optim.SGD), torch.amp.GradScaler("cpu")
        scaler.scale(torch.ones(1))
        self.assertIn(compat.SCALER_UNSCALE, dict(ops_of(lambda: scaler.unscale_(optimizer))))
        self.assertRaisesRegex(RuntimeError, "already been called", scaler.unscale_, optimizer)
        compat.scaler_states(scaler).clear()
        scaler.unscale_(optimizer)
        self.assertIn(compat.SCALER_UPDATE, dict(ops_of(scaler.update)))

    def test_a_capturable_optimizer_can_be_let_run_on_the_cpu(self):
        for kind in ("Adam", "AdamW", "RMSprop"):
            optimizer = trained(getattr(torch.optim, kind), capturable=True, foreach=True)
            setattr(optimizer, compat.WARNED_UNCAPTURED, True)
            self.assertRaisesRegex((AssertionError, RuntimeError), "devices", optimizer.step)
            module = sys.modules[type(optimizer).step.__module__]
            with mock.patch.object(module, compat.CAPTURABLE_DEVICES, lambda **_: ["cpu"]):
                optimizer.step()

    @on_cuda
    def test_the_warning_about_a_step_outside_a_capture_can_be_turned_off(self):
        for warned in (False, True):
            optimizer = trained(torch.optim.Adam, "cuda", capturable=True)
            setattr(optimizer, compat.WARNED_UNCAPTURED, warned)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                optimizer.step()
            self.assertEqual(any("capturable" in str(x.message) for x in caught), not warned)


class SourceFiles(Quiet):
    def test_each_file_reads_a_tensor_on_the_host(self):
        x, length = torch.ones(2, 2, 4), torch.tensor(2)
        packed = nn.utils.rnn.pack_sequence(list(x))
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 1, None, False)
        averaged = torch.optim.swa_utils.AveragedModel(encoder)
        for file, action in {
            compat.DISTRIBUTION_FILE: lambda: torch.distributions.Normal(x, x, validate_args=True),
            compat.TRANSFORMER_FILE: lambda: encoder(x, torch.zeros(2, 2)),
            compat.BATCH_NORM_FILE: lambda: nn.BatchNorm1d(2, momentum=None)(x),
            compat.PACKING_FILE: lambda: nn.utils.rnn.pad_packed_sequence(
                packed, total_length=length
            ),
            compat.AVERAGED_MODEL_FILE: lambda: averaged.update_parameters(encoder),
            compat.OPTIM_FOLDER: trained(torch.optim.Adam).step,
        }.items():
            ops = ops_of(action)
            reads = [files for func, files in ops if torch.Tag.data_dependent_output in func.tags]
            with self.subTest(file):
                self.assertTrue(any(at.startswith(file) for files in reads for at in files), reads)

    def test_a_scheduler_writes_a_tensor_rate_in_place(self):
        optimizer = trained(torch.optim.SGD, lr=torch.tensor(1.0))
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        optimizer.step()
        writes = [files for func, files in ops_of(scheduler.step) if "fill_" in func.__name__]
        self.assertIn(compat.SCHEDULER_FILE, writes[0])

    @on_cuda
    def test_an_optimizer_asks_whether_it_is_being_captured_up_to_2_11(self):
        askers, optimizer = [], trained(torch.optim.Adam, "cuda")
        with mock.patch(
            "torch.cuda.is_current_stream_capturing", lambda: askers.extend(torch_files()[:1])
        ):
            optimizer.step()
        self.assertLessEqual(set(askers), {compat.OPTIMIZER_FILE})
        self.assertTrue(askers or torch.__version__ >= "2.12")

    @on_cuda
    def test_setting_the_generators_state_clones_it_in_2_6(self):
        state = torch.cuda.get_rng_state()
        ops = dict(ops_of(lambda: torch.cuda.set_rng_state(state)))
        if torch.ops.aten.clone.default in ops or torch.__version__ < "2.7":
            self.assertIn(compat.CUDA_RANDOM_FILE, ops[torch.ops.aten.clone.default])


@on_cuda
class Cuda(Quiet):
    def setUp(self):
        super().setUp()
        self.x = torch.ones(2, device="cuda")
        # The mode that gives the null device its values would stand in for the code under test.
        self.stack.enter_context(_disable_current_modes())

    def capture(self, body):
        graph, self.pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        GRAPHS.append(graph)
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(self.pool, "thread_local")
            try:
                self.x.add(1)
                body()
            finally:
                graph.capture_end()

    def warnings_of(self, action):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                action()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return [str(each.message) for each in caught]

    def test_only_a_wait_is_warned_of(self):
        for action, waits in ((self.x.cpu, True), (self.x.neg, False)):
            texts = self.warnings_of(action)
            self.assertEqual(any(text.startswith(compat.WAIT_WARNING) for text in texts), waits)

    def test_the_debug_mode_warns_that_it_is_a_prototype(self):
        self.addCleanup(torch.set_warn_always, torch.is_warn_always_enabled())
        torch.set_warn_always(True)  # Otherwise it warns once in a process.
        self.assertTrue(self.warnings_of(self.x.neg)[0].startswith(compat.PROTOTYPE_WARNING))

    def test_packing_refuses_lengths_on_the_gpu(self):
        with self.assertRaisesRegex(RuntimeError, compat.LENGTHS_ERROR):
            nn.utils.rnn.pack_padded_sequence(torch.ones(2, 1), torch.tensor([2], device="cuda"))

    def test_assigning_a_number_waits_before_2_16(self):
        texts = self.warnings_of(lambda: self.x.__setitem__(0, 1.0))
        self.assertEqual(any(compat.WAIT_WARNING in text for text in texts), compat.BEFORE_2_16)

    def test_a_generator_must_be_registered_before_2_16(self):
        own = torch.Generator("cuda")
        with self.assertRaises(RuntimeError) if compat.BEFORE_2_16 else contextlib.nullcontext():
            self.capture(lambda: torch.rand(1, device="cuda", generator=own))

    def test_a_capture_can_save_the_generator_from_2_11(self):
        refused = self.assertRaisesRegex(RuntimeError, compat.GENERATOR_ERROR)
        with refused if torch.__version__ < "2.10" else contextlib.nullcontext():
            self.capture(torch.cuda.get_rng_state)

    def test_a_broken_capture_gives_its_pool_back(self):
        def pools():
            return [segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()]

        self.assertRaises(RuntimeError, self.capture, self.x[0].item)
        self.addCleanup(self.capture, lambda: None)  # It takes the generator out of capture.
        self.assertIn(self.pool, pools())
        compat.release_pool(self.x.device, self.pool)
        GRAPHS[-1].reset()
        torch.cuda.empty_cache()
        self.assertNotIn(self.pool, pools())
