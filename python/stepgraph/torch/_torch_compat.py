"""Every private name, source path and message of PyTorch's that the package relies on.

Any release may change these, so no other module names one, and each has a test of what it does.
They were checked on 2.6, 2.11 and 2.16. An entry is for all three unless it names versions.
"""

import collections
import contextlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from types import FrameType
from typing import Any

import torch
import torch.utils._device
import torch.utils._pytree
import torch.utils.data._utils.pin_memory
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from .._core import hide_from_collector

# 2.6 and 2.11 must be told of a graph's generators, and wait for the GPU in more ops than 2.16.
BEFORE_2_16 = bool(torch.__version__ < "2.16")
# 2.6: the collector ends weak references to a storage that is in use, if only garbage holds its
# Python object. torch.save leaves such garbage.
LOSES_WEAK_REFERENCES = bool(torch.__version__ < "2.11")

# Tensors and storages.
version_of = attrgetter("_version")  # Counts a tensor's changes in place.
advance_versions = torch._C._increment_version  # Of a list. Its public wrapper takes as long again.
base_of = attrgetter("_base")  # The tensor that a view was taken from, or None.
swap_tensor_impl = torch._C._swap_tensor_impl
storage_at_address = torch._C._construct_storage_from_data_pointer  # It owns no memory.
is_functorch_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
subclasses_disabled = torch._C.DisableTorchFunctionSubclass
PYTREE_NODES = torch.utils._pytree.SUPPORTED_NODES  # How to take each registered class apart.

# Autograd. The first two are about the backward pass that is running, whose number is else -1.
backward_pass_number = torch._C._current_graph_task_id
backward_retains_graph = torch._C._autograd._get_current_graph_task_keep_graph
is_batched = torch._C._functorch.is_legacy_batchedtensor  # A gradient under is_grads_batched.
GRADIENT_HOOKS = TENSOR_HOOKS[0]  # Those of `register_hook`.

# What a call runs under. The compiler's callback is None or False outside compiled functions.
# Setting it returns the old one. 2.6's getter loses a reference to it, and ends in a crash.
dispatch_mode_count = torch._C._len_torch_dispatch_stack
set_compiler_callback = torch._C._dynamo.eval_frame.set_eval_frame

# Ops, and the names of ops.
OpOverload, HigherOrderOperator = torch._ops.OpOverload, torch._ops.HigherOrderOperator
arguments_of = attrgetter("_schema.arguments")
autocast_disabled = torch._C._DisableAutocast
TO_COPY, INDEX_PUT_IMPL = torch.ops.aten._to_copy, torch.ops.aten._index_put_impl_
SCALER_UNSCALE = torch.ops.aten._amp_foreach_non_finite_check_and_unscale_.default
SCALER_UPDATE = torch.ops.aten._amp_update_scale_.default
LINALG_CHECK, EIGH, SVD = "_linalg_check_errors", "_linalg_eigh", "_linalg_svd"
NESTED_MASK_CHECK = "_nested_tensor_from_mask_left_aligned"
PACK = "_pack_padded_sequence"  # Its second argument has the lengths.
FOREACH_PREFIX, FUSED_PREFIX = "_foreach_", "_fused_"
foreach_add, foreach_add_ = torch._foreach_add, torch._foreach_add_
foreach_mul, foreach_mul_ = torch._foreach_mul, torch._foreach_mul_
foreach_sub, foreach_copy_ = torch._foreach_sub, torch._foreach_copy_

# Attributes of a module.
PARAMETERS, BUFFERS, SUBMODULES = "_parameters", "_buffers", "_modules"
FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
COMPILED_CALL = "_compiled_call_impl"  # What module.compile() makes.
DERIVED_FROM = ("_orig", "_g")  # Suffixes of the parameters of pruning, spectral and weight norm.

# Attributes of an optimizer. The last is a function in the module of each capturable one.
STEP_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
SKIPS_OVERFLOW = "_step_supports_amp_scaling"  # A GradScaler then leaves the skipping to `step`.
WARNED_UNCAPTURED = "_warned_capturable_if_run_uncaptured"
CAPTURABLE_DEVICES = "_get_capturable_supported_devices"
scaler_states = attrgetter("_per_optimizer_states")  # A GradScaler's, from unscale_ until update.

# Source files, by which the stack tells what part of PyTorch is running.
DISTRIBUTION_FILE, PACKING_FILE = "distributions/distribution.py", "nn/utils/rnn.py"
TRANSFORMER_FILE, BATCH_NORM_FILE = "nn/modules/transformer.py", "nn/modules/batchnorm.py"
OPTIM_FOLDER = "optim/"
OPTIMIZER_FILE = "optim/optimizer.py"  # 2.6, 2.11: it calls torch.cuda.is_current_stream_capturing.
SCHEDULER_FILE, AVERAGED_MODEL_FILE = "optim/lr_scheduler.py", "optim/swa_utils.py"
SCALER_FILE = "amp/grad_scaler.py"
CUDA_RANDOM_FILE = "cuda/random.py"  # 2.6: it clones a generator's state to set it.
# Modules that pass a call on to a mode, a compiler or an op, and keep only registries of their own.
PLUMBING_MODULES = (
    *("torch._dynamo", "torch._compile", "torch._ops", "torch._library"),
    *("torch.overrides", "torch.utils._python_dispatch"),
)
# A DataLoader's thread looks up `pin_memory` here for each batch.
PINNING_MODULE: Any = torch.utils.data._utils.pin_memory
# Ops that take functions, which they may trace anew in each call.
HIGHER_ORDER_MODULE = "torch._higher_order_ops"

# Settings that choose kernels, by their public names. Each replay reads them all, and so directly.
SETTINGS: dict[str, Callable[[], object]] = {
    "torch.backends.cudnn.enabled": torch._C._get_cudnn_enabled,
    "torch.backends.cudnn.deterministic": torch._C._get_cudnn_deterministic,
    "torch.backends.cuda.flash_sdp_enabled()": torch._C._get_flash_sdp_enabled,
    "torch.backends.cuda.mem_efficient_sdp_enabled()": torch._C._get_mem_efficient_sdp_enabled,
    "torch.backends.cuda.math_sdp_enabled()": torch._C._get_math_sdp_enabled,
    "torch.backends.cuda.cudnn_sdp_enabled()": torch._C._get_cudnn_sdp_enabled,
    "torch.are_deterministic_algorithms_enabled()": torch._C._get_deterministic_algorithms,
    "torch.get_default_dtype()": torch.get_default_dtype,
}
if hasattr(torch.backends.cudnn, "conv"):  # 2.11, 2.16: reading the older names may raise.
    SETTINGS["torch.backends.cuda.matmul.fp32_precision"] = partial(
        torch._C._get_fp32_precision_getter, "cuda", "matmul"
    )
    SETTINGS["torch.backends.cudnn.conv.fp32_precision"] = partial(
        torch._C._get_fp32_precision_getter, "cuda", "conv"
    )
else:
    SETTINGS["torch.backends.cuda.matmul.allow_tf32"] = torch._C._get_cublas_allow_tf32
    SETTINGS["torch.backends.cudnn.allow_tf32"] = torch._C._get_cudnn_allow_tf32

# Parts of messages. The warnings are those of torch.cuda.set_sync_debug_mode.
WAIT_WARNING = "called a synchronizing CUDA operation"
PROTOTYPE_WARNING = "Synchronization debug mode is a prototype"
HIGHER_ORDER_ERROR = "no rule registered"  # 2.6: such an op cannot run under a DispatchMode.
UNUSED_ERROR = "appears to not have been used in the graph"  # From autograd.grad.
LENGTHS_ERROR = "'lengths' argument should be a 1D CPU int64 tensor, but got 1D cuda"
GENERATOR_ERROR = "CUDAGeneratorImpl"  # 2.6: a generator cannot be saved or seeded in a capture.


class DispatchMode(TorchDispatchMode):
    supports_higher_order_operators = True  # 2.6 ignores it.


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn TF32 off for matrix products. From 2.9 there are two ways, which must not be mixed."""
    try:
        before, full, choose = (
            torch.get_float32_matmul_precision(),
            "highest",
            torch.set_float32_matmul_precision,
        )
    except RuntimeError:
        matmul = torch.backends.cuda.matmul
        before, full, choose = (
            matmul.fp32_precision,
            "ieee",
            partial(setattr, matmul, "fp32_precision"),
        )
    if before == full:  # Choosing it would still change what the other way reports.
        yield
        return
    choose(full)
    try:
        yield
    finally:
        choose(before)


def is_under_transform() -> bool:
    """Whether torch.func, forward-mode differentiation or torch.jit.trace is at work."""
    functional = torch._C._are_functorch_transforms_active()
    return functional or forward_ad._current_level >= 0 or torch._C._is_tracing()


def hooks_saved_tensors() -> bool:
    """Whether autograd hands what it saves to hooks, as within a checkpoint."""
    if torch._C._autograd._saved_tensors_hooks_get_disabled_error_message() is not None:
        return False
    try:  # 2.6 has no more direct way to ask.
        torch._C._autograd._saved_tensors_hooks_disable("")
    except RuntimeError:
        return True
    finally:
        torch._C._autograd._saved_tensors_hooks_enable()
    return False


def backward_targets() -> list[object]:
    """The inputs that were given to each `autograd.grad` or `backward` that is running."""
    # A thread that has started a backward pass is either this one, or waits for it.
    frames = [
        *sys._current_frames().values(),
        *(each for each, _ in traceback.walk_stack(sys._getframe())),
    ]
    waiting = (each for each in frames if each.f_code.co_name == "_engine_run_backward")
    return [x for frame in waiting for x in frame.f_locals["args"][3]]


def module_calling(frame: FrameType) -> object:
    """The module whose `__call__` this frame is a part of, if it is one that calls `forward`."""
    return frame.f_locals.get("self") if frame.f_code.co_name in ("_call_impl", "inner") else None


def gradient_hooks_of(result: Any) -> dict[int, Any]:
    """The table into which `register_hook` will put the hooks of a tensor that is no leaf."""
    if result._backward_hooks is None:
        result._backward_hooks = collections.OrderedDict()
        result.grad_fn._register_hook_dict(result)
    table: dict[int, Any] = result._backward_hooks
    return table


def versions_of(tensors: Iterable[torch.Tensor]) -> list[int]:
    """An inference tensor counts no changes."""
    return [0 if x.is_inference() else x._version for x in tensors]


def default_device() -> torch.device | None:
    """The device that `with torch.device(...)` or torch.set_default_device has chosen, if any."""
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    chosen = (mode.device for mode in modes if isinstance(mode, torch.utils._device.DeviceContext))
    return next(chosen, torch.utils._device.CURRENT_DEVICE)


def has_other_holders(tensor: torch.Tensor, aliases: int) -> bool:
    """Whether C++ holds the tensor, or more than `aliases` other tensors share its storage."""
    storage = tensor.untyped_storage()  # This variable and `tensor` are two of its holders.
    return tensor._use_count() > 1 or torch._C._storage_Use_Count(storage._cdata) > aliases + 2


def for_weak_reference(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """Makes weak references to the storage last for as long as a tensor uses it."""
    if LOSES_WEAK_REFERENCES:
        hide_from_collector(storage)
    return storage


def release_pool(device: torch.device, pool: tuple[int, int]) -> None:
    """After capture_end has raised, 2.6 and 2.11 go on allocating from the pool, and holding it."""
    for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):  # 2.11; 2.6.
        with contextlib.suppress(AttributeError, TypeError, RuntimeError):
            getattr(torch._C, name)(device.index, pool)
    if BEFORE_2_16:
        torch._C._cuda_releasePool(device.index, pool)
